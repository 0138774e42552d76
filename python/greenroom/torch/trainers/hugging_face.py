"""Runs the steps of `transformers.Trainer` and its subclasses."""

from __future__ import annotations

import contextlib
import functools
import math
from typing import Any, TypeVar

import torch

from greenroom.torch.overrides import overridden
from greenroom.torch.trainers import sft
from greenroom.torch.trainers.driver import Driver
from greenroom.torch.trainers.sharded_trainer import ShardedTrainer, resume_optimizer

_Trainer = TypeVar("_Trainer")


def attach(trainer: _Trainer, memory_budget: int | str | None = None, **options: Any) -> _Trainer:
    """Makes a `transformers.Trainer` train on the engine, and returns it.

    It takes TrainStep's options, apart from those that the trainer's arguments decide.
    `trainer.greenroom.stats()` then gives the step's.
    """
    import transformers

    if not isinstance(trainer, transformers.Trainer):
        raise TypeError(f"attach takes a transformers.Trainer, not a {type(trainer).__name__}")
    if hasattr(trainer, "greenroom"):
        raise ValueError("the trainer is already attached")
    if memory_budget is not None:
        options["memory_budget"] = memory_budget
    adaptor = _Adaptor(trainer, Driver(options))
    vars(trainer).update(
        greenroom=adaptor.driver,
        training_step=adaptor.training_step,
        prediction_step=adaptor.prediction_step,
    )
    vars(trainer.accelerator).update(clip_grad_norm_=adaptor.clip_grad_norm)
    if adaptor.driver.wants_shards:
        adaptor.driver.spread(trainer.model)
    if adaptor.driver.group is not None:
        ShardedTrainer(trainer, adaptor.driver.group).install()
    vars(trainer)["_load_optimizer_and_scheduler"] = functools.partial(
        resume_optimizer, trainer, adaptor.driver.group, trainer._load_optimizer_and_scheduler
    )
    return trainer


def _obstacle(trainer: Any, is_sharded: bool) -> str | None:
    """Why the update cannot happen within `training_step`."""
    import transformers

    if (trainer.accelerator.num_processes > 1 and not is_sharded) or trainer.args.n_gpu > 1:
        return "it runs on several devices"
    if trainer.accelerator.scaler is not None:
        return "it scales the loss for float16"
    is_plain = type(trainer).training_step is transformers.Trainer.training_step
    if not (is_plain or sft.is_plain(trainer)):
        return f"{type(trainer).__name__} has a training_step of its own"
    idle = transformers.TrainerCallback.on_pre_optimizer_step
    for callback in trainer.callback_handler.callbacks:
        if getattr(callback.on_pre_optimizer_step, "__func__", None) is not idle:
            return f"{type(callback).__name__} may read the gradients"
    return None


class _Adaptor:
    def __init__(self, trainer: Any, driver: Driver) -> None:
        self.driver = driver
        self._trainer = trainer
        self._training_step = trainer.training_step
        self._prediction_step = trainer.prediction_step
        self._state = None  # Each training has another.
        self._clip_grad_norm = trainer.accelerator.clip_grad_norm_

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
        trainer, driver = self._trainer, self.driver
        if self._state is not trainer.state:
            self._state = trainer.state
            driver.restart()
        if not driver.in_pieces and (cause := _obstacle(trainer, driver.group is not None)):
            driver.fall_back(cause)
        if not driver.in_pieces:
            loss = self._whole_step(model, inputs, num_items_in_batch)
            if loss is not None:
                return loss
        with driver.pieces(trainer.model, [trainer.model]):
            return self._training_step(model, inputs, num_items_in_batch)

    def prediction_step(self, *args: Any, **kwargs: Any) -> Any:
        with self.driver.evaluating(self._trainer.model):
            return self._prediction_step(*args, **kwargs)

    def clip_grad_norm(self, *args: Any, **kwargs: Any) -> Any:
        if self.driver.in_pieces or self.driver.grad_norm is None:
            return self._clip_grad_norm(*args, **kwargs)
        return self.driver.grad_norm

    def _whole_step(self, model: Any, inputs: Any, items: Any) -> torch.Tensor | None:
        trainer = self._trainer
        # The trainer's own code prepares the batch, and shows how it would scale the loss.
        one, prepared = torch.ones((), device=trainer.args.device, requires_grad=True), []

        def stand_in(model: Any, inputs: Any, **_: Any) -> torch.Tensor:
            prepared.append(dict(inputs))
            return one * 1

        with overridden(trainer, "compute_loss", stand_in):
            reported = self._training_step(model, inputs, items)

        limit, is_sft = trainer.args.max_grad_norm, sft.is_plain(trainer)
        self.driver.begin(
            model,
            functools.partial(sft.loss, trainer.model, sft.ranks_in_count(trainer))
            if is_sft
            else self._loss,
            trainer.optimizer,
            trainer.args.gradient_accumulation_steps > 1,
            clip_grad_norm=limit if limit and limit > 0 else math.inf,
        )
        ends = trainer.accelerator.sync_gradients
        items = torch.tensor(items, device=one.device) if isinstance(items, int) else items
        with (
            trainer.compute_loss_context_manager(),
            sft.traceable() if is_sft else contextlib.nullcontext(),
        ):
            results = self.driver.step((prepared[0], items), float(one.grad), ends)
        if results is None:
            return None
        if is_sft:
            sft.keep_metrics(trainer, prepared[0], items, *results)
        if ends:
            _skip_next_step(trainer.optimizer)
        return results[0] * reported

    def _loss(self, inputs: Any, items: Any) -> tuple[torch.Tensor, None]:
        trainer = self._trainer
        return trainer.compute_loss(trainer.model, inputs, num_items_in_batch=items), None


def _skip_next_step(wrapper: Any) -> None:
    """Some optimizers count a step even where there is no gradient."""
    wrapper._opt_called = True  # Or its scheduler warns.
    undo = contextlib.ExitStack()
    undo.enter_context(overridden(wrapper, "step", lambda *_: undo.close()))
