"""An update by the optimizer's own `step`, from the gradients that the graphs have added up."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence

import torch

from greenroom.torch.train import names, optimizers
from greenroom.torch.train.layout import Layout
from greenroom.torch.train.mapped import SwapMemory
from greenroom.torch.train.updates import GradientOptions


def add_rows(
    layout: Layout, accumulated: dict[str, torch.Tensor], results: Sequence[torch.Tensor]
) -> None:
    """A step's `results` end with the ids and the rows of its sparse gradients."""
    parts = iter(results[len(results) - 2 * len(layout.sparse) :])
    for name, ids, rows in zip(layout.sparse, parts, parts, strict=False):
        kept, shape, key = ids >= 0, layout.types[name].shape, names.SPARSE_ACCUMULATOR + name
        new = torch.sparse_coo_tensor(ids[kept][None], rows[kept], shape, check_invariants=False)
        accumulated[key] = accumulated[key] + new if key in accumulated else new


def take_gradients(
    layout: Layout,
    accumulated: dict[str, torch.Tensor],
    divisor: int,
    swap: SwapMemory | None,
) -> dict[torch.Tensor, torch.Tensor]:
    """Copies of the sums over `divisor`, by weight. The accumulation starts again."""
    gradients = {}
    for each in layout.optimized:
        if (total := accumulated.pop(names.SPARSE_ACCUMULATOR + each.name, None)) is not None:
            gradients[each.weight] = total.coalesce() / divisor
        if names.ACCUMULATOR + each.name in layout.types:
            total = accumulated[names.ACCUMULATOR + each.name]
            mean = torch.div(total, divisor, out=swap.zeros_like(total) if swap else None)
            gradients[each.weight] = (
                mean.add_(gradients[each.weight]) if each.weight in gradients else mean
            )
    torch._foreach_zero_([accumulated[name] for name in (*layout.accumulators, names.ACCUMULATED)])
    return gradients


def _clip(gradients: list[torch.Tensor], options: GradientOptions) -> torch.Tensor | None:
    """As torch.nn.utils does, which takes no sparse gradient."""
    if options.clip_value is not None:
        for gradient in gradients:
            gradient.clamp_(-options.clip_value, options.clip_value)
    if options.clip_norm is None:
        return None
    norm = torch.nn.utils.get_total_norm(gradients)
    torch._foreach_mul_(gradients, (options.clip_norm / (norm + 1e-6)).clamp(max=1))
    return norm.float()


def update(
    optimizer: torch.optim.Optimizer,
    gradients: Mapping[torch.Tensor, torch.Tensor],
    options: GradientOptions,
    swap: SwapMemory | None,
) -> torch.Tensor | None:
    """Returns the norm before clipping, if it clips by that. Each `.grad` ends as it was."""
    weights = optimizers.parameters(optimizer)
    before = [weight.grad for weight in weights]
    norm = _clip([g._values() if g.is_sparse else g for g in gradients.values()], options)
    makes_state = not all(map(optimizer.state.get, gradients))
    try:
        for weight in weights:
            weight.grad = gradients.get(weight)
        with (
            torch.autocast(weights[0].device.type, enabled=False),
            swap if swap and makes_state else contextlib.nullcontext(),
        ):
            optimizer.step()
    finally:
        for weight, gradient in zip(weights, before, strict=True):
            weight.grad = gradient
    return norm
