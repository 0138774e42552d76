"""An update by the optimizer's own `step`, from the gradients that the graphs have added up."""

from __future__ import annotations

from collections.abc import Mapping

import torch

from greenroom.torch.train import layout as names
from greenroom.torch.train.updates import GradientOptions


def take_gradients(
    layout: names.Layout, accumulated: Mapping[str, torch.Tensor], divisor: int
) -> dict[torch.Tensor, torch.Tensor]:
    """Copies of the sums over `divisor`, by weight. The accumulation starts again."""
    trained = set(layout.trained)
    gradients = {
        each.weight: accumulated[names.ACCUMULATOR + each.name] / divisor
        for each in layout.optimized
        if each.name in trained
    }
    torch._foreach_zero_([accumulated[name] for name in (*layout.accumulators, names.ACCUMULATED)])
    return gradients


def update(
    optimizer: torch.optim.Optimizer,
    gradients: Mapping[torch.Tensor, torch.Tensor],
    options: GradientOptions,
) -> torch.Tensor | None:
    """Returns the norm before clipping, if it clips by that. Each `.grad` ends as it was."""
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]
    before, norm = [weight.grad for weight in weights], None
    try:
        for weight in weights:
            weight.grad = gradients.get(weight)
        if options.clip_value is not None:
            torch.nn.utils.clip_grad_value_(weights, options.clip_value)
        if options.clip_norm is not None:
            norm = torch.nn.utils.clip_grad_norm_(weights, options.clip_norm).float()
        with torch.autocast(weights[0].device.type, enabled=False):
            optimizer.step()
    finally:
        for weight, gradient in zip(weights, before, strict=True):
            weight.grad = gradient
    return norm
