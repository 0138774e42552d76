"""The loss of trl's SFTTrainer as one graph. Its own code reads values, to keep its metrics."""

from __future__ import annotations

import sys
import types
from contextlib import AbstractContextManager
from typing import Any

import torch

from greenroom.torch import fused_ops
from greenroom.torch.overrides import overridden

_HOME, _SCORER = "trl.trainer.utils", "_ChunkedLogProbFunction"
_RESULTS = ("log_probs", "label_mask", "entropy", "is_top1")


def is_plain(trainer: Any) -> bool:
    """Whether it is an SFTTrainer whose loss is the tokens' mean negative log-likelihood."""
    module = sys.modules.get("trl.trainer.sft_trainer")
    return (
        module is not None
        and type(trainer).training_step is module.SFTTrainer.training_step
        and getattr(trainer.compute_loss, "__func__", None) is module.SFTTrainer.compute_loss
        and hasattr(sys.modules[_HOME], _SCORER)
        and trainer.args.loss_type in ("nll", "chunked_nll")
        and not (trainer.compute_loss_func or trainer.label_smoother or trainer.aux_loss_enabled)
        and not trainer.args.activation_offloading
    )


class _Scorer:
    """trl's output layer in ordinary ops, which the lowering cuts into parts again."""

    @staticmethod
    def apply(x: Any, weight: Any, bias: Any, targets: Any, *options: Any) -> tuple[Any, ...]:
        temperature, _, cap, scale, _, _, _, classes = options
        logits = torch.nn.functional.linear(x, weight, bias).float()
        logits = logits if classes is None else logits[:, :classes]
        logits = logits if scale == 1 else logits * scale
        logits = logits if cap is None else (logits / cap).tanh() * cap
        logits = logits if temperature == 1 else logits / temperature
        losses = torch.nn.functional.cross_entropy(logits, targets, reduction="none")
        best, entropy = fused_ops.top_and_entropy(logits.detach())
        return -losses, entropy, None, None, best == targets, None


def traceable() -> AbstractContextManager[None]:
    return overridden(sys.modules[_HOME], _SCORER, _Scorer)


def ranks_in_count(trainer: Any) -> int:
    """Over how many ranks the trainer counts a batch's tokens."""
    return int(
        trainer.accelerator.num_processes if trainer.args.average_tokens_across_devices else 1
    )


def loss(
    model: Any, ranks: int, inputs: Any, items: Any
) -> tuple[torch.Tensor, list[torch.Tensor]]:
    outputs = model(**{**inputs, "use_cache": False}, fused_lm_head=True)
    tokens = outputs.label_mask.sum().clamp(min=1) if items is None else items.clamp(min=1) / ranks
    return -outputs.log_probs.sum() / tokens, [outputs[name] for name in _RESULTS]


def keep_metrics(trainer: Any, inputs: Any, items: Any, ours: torch.Tensor, results: Any) -> None:
    """Runs the trainer's own code on the model's results."""
    outputs = types.SimpleNamespace(**dict(zip(_RESULTS, results, strict=True)))
    theirs = trainer.compute_loss(lambda **_: outputs, inputs, num_items_in_batch=items)
    if not torch.isclose(ours, theirs, rtol=1e-3, equal_nan=True):
        raise RuntimeError(
            f"this version of trl has the loss {theirs} where Greenroom trained on {ours}; "
            "train it without attach"
        )
