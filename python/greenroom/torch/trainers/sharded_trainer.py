"""How a `transformers.Trainer` wraps, saves and resumes a model that is sharded."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Any

import torch

from greenroom.torch.overrides import overridden
from greenroom.torch.train import distributed_checkpoint, optimizers, shards, weights_file

_OPTIMIZER, _SCHEDULER = "optimizer", "scheduler.pt"


class ShardedTrainer:
    def __init__(self, trainer: Any, group: shards.Group) -> None:
        self._trainer = trainer
        self._group = group
        self._save_model = trainer.save_model
        self._prepare_model = trainer.accelerator.prepare_model

    def install(self) -> None:
        vars(self._trainer).update(
            save_model=self.save_model,
            _save_optimizer_and_scheduler=self.save_optimizer,
        )
        vars(self._trainer.accelerator).update(prepare_model=self.prepare_model)

    def prepare_model(self, model: Any, *_: Any, **__: Any) -> Any:
        """With no DistributedDataParallel around it."""
        return self._prepare_model(model, device_placement=False, evaluation_mode=True)

    def save_model(self, output_dir: str | None = None, *args: Any, **kwargs: Any) -> None:
        import transformers

        model, folder = self._trainer.model, Path(output_dir or self._trainer.args.output_dir)
        with contextlib.ExitStack() as stack:
            if hasattr(model, "peft_config"):
                stack.enter_context(
                    shards.gathered(p for p in model.parameters() if p.requires_grad)
                )
            elif isinstance(model, transformers.PreTrainedModel):
                folder.mkdir(parents=True, exist_ok=True)
                weights_file.save(folder / "model.safetensors", model, self._group)
                stack.enter_context(overridden(model, "save_pretrained", self._save_settings))
            else:
                stack.enter_context(shards.gathered(model.parameters()))
            self._save_model(output_dir, *args, **kwargs)

    def _save_settings(self, folder: str, **_: Any) -> None:
        model = self._trainer.model
        if self._trainer.args.should_save:
            model.config.architectures, model.config.dtype = [type(model).__name__], model.dtype
            model.config.save_pretrained(folder)
            if model.can_generate():
                model.generation_config.save_pretrained(folder)

    def save_optimizer(self, folder: str) -> None:
        optimizer = optimizers.unwrapped(self._trainer.optimizer)
        distributed_checkpoint.save(Path(folder, _OPTIMIZER), {}, optimizer, self._group)
        if self._trainer.args.should_save:
            torch.save(self._trainer.lr_scheduler.state_dict(), Path(folder, _SCHEDULER))


def resume_optimizer(
    trainer: Any, group: shards.Group | None, original: Any, folder: str | None
) -> None:
    """A trainer that is not sharded resumes such a checkpoint too."""
    if folder is None or not distributed_checkpoint.found(Path(folder, _OPTIMIZER)):
        original(folder)
        return
    optimizer = optimizers.unwrapped(trainer.optimizer)
    distributed_checkpoint.load(Path(folder, _OPTIMIZER), {}, optimizer, group)
    trainer.lr_scheduler.load_state_dict(torch.load(Path(folder, _SCHEDULER), weights_only=True))
