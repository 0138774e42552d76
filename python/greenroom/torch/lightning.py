"""A strategy that runs Lightning's steps on the engine."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import lightning
import torch
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy, Strategy, ddp
from lightning.pytorch.utilities.model_helpers import is_overridden

from greenroom.torch.overrides import overridden
from greenroom.torch.train import TrainStats, distributed_checkpoint, optimizers, weights_file
from greenroom.torch.trainers.driver import Driver

# Each may read or change the gradients, which one graph does not show.
_CALLBACK_HOOKS = ("on_before_backward", "on_after_backward", "on_before_optimizer_step")
_MODULE_HOOKS = (
    *_CALLBACK_HOOKS,
    "backward",
    "configure_gradient_clipping",
    "optimizer_step",
    "optimizer_zero_grad",
)


class _Recorder:
    """Stands in for `log` and `log_dict` in a trace, which returns their arguments as results."""

    def __init__(self, module: Any) -> None:
        self.module = module
        self.calls: list[Any] = []

    def log(self, *args: Any, **kwargs: Any) -> None:
        self.calls.append(("log", args, kwargs))

    def log_dict(self, *args: Any, **kwargs: Any) -> None:
        self.calls.append(("log_dict", args, kwargs))

    def training_step(self, *args: Any) -> tuple[Any, Any]:
        try:
            output = self.module.training_step(*args)
            calls = list(self.calls)
        finally:
            self.calls.clear()
        return output["loss"] if isinstance(output, Mapping) else output, (output, calls)


class _OnEngine(Strategy):
    strategy_name = "greenroom"

    def _drive(self, memory_budget: int | str | None, options: dict[str, Any]) -> None:
        if memory_budget is not None:
            options["memory_budget"] = memory_budget
        self._driver = Driver(options)
        self._recorder: _Recorder | None = None

    def stats(self) -> TrainStats | None:
        """None while the step runs in pieces."""
        return self._driver.stats()

    def training_step(self, *args: Any, **kwargs: Any) -> Any:
        module, driver = self.lightning_module, self._driver
        if not driver.in_pieces and (cause := self._obstacle()):
            driver.fall_back(cause)
        if not driver.in_pieces:
            with self.precision_plugin.train_step_context():
                if (output := self._whole_step(args)) is not None:
                    return output
        layers = (child for child in module.children() if any(True for _ in child.parameters()))
        with driver.pieces(module, layers):
            return super().training_step(*args, **kwargs)

    def on_train_start(self) -> None:
        self._driver.restart()
        super().on_train_start()

    def validation_step(self, *args: Any, **kwargs: Any) -> Any:
        with self._driver.evaluating(self.lightning_module):
            return super().validation_step(*args, **kwargs)

    def backward(self, closure_loss: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if self._driver.in_pieces:
            return super().backward(closure_loss, *args, **kwargs)
        return closure_loss

    def optimizer_step(
        self, optimizer: Any, closure: Callable[[], Any], *args: Any, **kwargs: Any
    ) -> Any:
        if optimizers.needs_closure(optimizer):
            self._driver.fall_back(f"{type(optimizer).__name__} needs a closure")
        if self._driver.in_pieces or self._obstacle():
            return super().optimizer_step(optimizer, closure, *args, **kwargs)
        loss = closure()
        if self._driver.in_pieces:
            return super().optimizer_step(optimizer, lambda: loss, *args, **kwargs)
        return loss

    def _obstacle(self) -> str | None:
        module = self.lightning_module
        if not module.automatic_optimization:
            return "the module optimizes by hand"
        if self.precision_plugin.precision == "16-mixed":
            return "it scales the loss for float16"
        for owner in (module, *module.trainer.callbacks):
            for hook in _MODULE_HOOKS if owner is module else _CALLBACK_HOOKS:
                if is_overridden(hook, owner):
                    return f"{type(owner).__name__} has its own {hook}"
        return None

    def _whole_step(self, args: tuple[Any, ...]) -> Any:
        module = self.lightning_module
        trainer = module.trainer
        if self._recorder is None or self._recorder.module is not module:
            self._recorder = _Recorder(module)
        recorder, batches = self._recorder, trainer.accumulate_grad_batches
        by_value = trainer.gradient_clip_algorithm == "value"
        clipping = {
            f"clip_grad_{'value' if by_value else 'norm'}": trainer.gradient_clip_val or None
        }
        self._driver.begin(
            module, recorder.training_step, self.optimizers[0], batches > 1, **clipping
        )
        # As a tensor, the batch's index needs no graph of its own.
        args = (args[0], *(torch.tensor(index, device=self.root_device) for index in args[1:]))
        with (
            overridden(module, "log", recorder.log),
            overridden(module, "log_dict", recorder.log_dict),
        ):
            ends = not trainer.fit_loop._should_accumulate()
            results = self._driver.step(args, 1 / batches, ends)
        if results is None:
            return None
        output, calls = results[1]
        for method, positional, keywords in calls:
            getattr(module, method)(*positional, **keywords)
        return output


class GreenroomStrategy(_OnEngine, SingleDeviceStrategy):
    """`lightning.Trainer(strategy=GreenroomStrategy(memory_budget="2GiB"))`.

    It takes TrainStep's options, apart from those that the trainer's settings decide. With
    `shard_weights=True` it spans the trainer's devices and nodes, and a checkpoint is a folder.
    """

    def __new__(cls, *args: Any, **options: Any) -> Any:
        return _Sharded(*args, **options) if options.get("shard_weights") else super().__new__(cls)

    def __init__(
        self, memory_budget: int | str | None = None, *, device: Any = None, **options: Any
    ) -> None:
        super().__init__(device or "cpu")
        self._follows_accelerator = device is None
        self._drive(memory_budget, options)

    @property
    def root_device(self) -> torch.device:
        on_gpu = isinstance(self.accelerator, lightning.pytorch.accelerators.CUDAAccelerator)
        return torch.device("cuda:0") if on_gpu and self._follows_accelerator else self._root_device


class _Sharded(_OnEngine, DDPStrategy):
    _REST = "lightning.pt"  # What a checkpoint has beside the model and the optimizer.

    def __init__(self, memory_budget: int | str | None = None, **options: Any) -> None:
        super().__init__()
        self._drive(memory_budget, options)
        self._folder: Any = None  # Of the checkpoint that is being loaded.

    @property
    def restore_checkpoint_after_setup(self) -> bool:
        return True

    def configure_ddp(self) -> None:
        self._driver.spread(self.lightning_module)

    def setup(self, trainer: Any) -> None:
        with overridden(ddp, "_sync_module_states", self._driver.spread):
            super().setup(trainer)

    def teardown(self) -> None:
        with overridden(self.lightning_module, "cpu", lambda: None):
            super().teardown()

    def save_checkpoint(
        self, checkpoint: dict[str, Any], filepath: Any, *_: Any, **__: Any
    ) -> None:
        has_optimizer = bool(checkpoint.get("optimizer_states"))
        rest = (
            checkpoint | {"state_dict": {}} | ({"optimizer_states": [{}]} if has_optimizer else {})
        )
        distributed_checkpoint.save(
            self.broadcast(filepath),
            weights_file.tensors_of(self.lightning_module),
            self.optimizers[0] if has_optimizer else None,
            self._driver.group,
            lambda folder: torch.save(rest, folder / self._REST),
        )

    def load_checkpoint(self, checkpoint_path: Any, *args: Any, **kwargs: Any) -> Any:
        """It also takes the file of another strategy."""
        self._folder = distributed_checkpoint.found(checkpoint_path)
        path = self._folder / self._REST if self._folder else checkpoint_path
        return super().load_checkpoint(path, *args, **kwargs)

    def load_model_state_dict(self, checkpoint: Mapping[str, Any], strict: bool = True) -> None:
        if self._folder is None:
            super().load_model_state_dict(checkpoint, strict)
        else:
            tensors = weights_file.tensors_of(self.lightning_module)
            distributed_checkpoint.load(self._folder, tensors, None, self._driver.group)

    def load_optimizer_state_dict(self, checkpoint: Mapping[str, Any]) -> None:
        if self._folder is None:
            super().load_optimizer_state_dict(checkpoint)
        else:
            distributed_checkpoint.load(self._folder, {}, self.optimizers[0], self._driver.group)
