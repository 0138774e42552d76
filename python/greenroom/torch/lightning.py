"""A strategy that runs Lightning's steps on the engine."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import lightning
import torch
from lightning.pytorch.strategies import SingleDeviceStrategy
from lightning.pytorch.utilities.model_helpers import is_overridden

from greenroom.torch.overrides import overridden
from greenroom.torch.train import TrainStats, optimizers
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


class GreenroomStrategy(SingleDeviceStrategy):
    """`lightning.Trainer(strategy=GreenroomStrategy(memory_budget="2GiB"))`.

    It takes TrainStep's options, apart from those that the trainer's settings decide.
    """

    strategy_name = "greenroom"

    def __init__(
        self, memory_budget: int | str | None = None, *, device: Any = None, **options: Any
    ) -> None:
        super().__init__(device or "cpu")
        self._follows_accelerator = device is None
        if memory_budget is not None:
            options["memory_budget"] = memory_budget
        self._driver = Driver(options)
        self._recorder: _Recorder | None = None

    def stats(self) -> TrainStats | None:
        """None while the step runs in pieces."""
        return self._driver.stats()

    @property
    def root_device(self) -> torch.device:
        on_gpu = isinstance(self.accelerator, lightning.pytorch.accelerators.CUDAAccelerator)
        return torch.device("cuda:0") if on_gpu and self._follows_accelerator else self._root_device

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
