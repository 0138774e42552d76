"""Cross entropies and the negative log-likelihood, and their gradients."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch

from greenroom.torch import fused_ops
from greenroom.torch.ops.indexing import gather
from greenroom.torch.rules import Call, aten, lowers
from greenroom.torch.values import Value, compute_type, concat

_NONE, _MEAN = 0, 1  # ATen's numbers for a loss's reduction.


class Targets:
    """The class of each row, and the weight that the row has in the loss."""

    def __init__(
        self, call: Call, target: Value, weight: Value | None, reduction: int, ignored: int
    ) -> None:
        target = target.to(torch.int64)
        self.counts = ~target.equals(ignored)
        self.classes = self.counts.select(target, 0)
        self._reduction = reduction
        self._weighted = weight is not None
        each = call.wide(1 if weight is None else weight.gather(0, self.classes))
        self._weights = self.counts.select(each, 0)

    def reduce(self, losses: Value, batched: bool = True) -> tuple[Value, Value]:
        """The loss and the total weight, from `losses`, which are zero in ignored rows."""
        if self._weighted:
            losses = losses * self._weights
        axes = range(losses.rank)
        total = self._weights.sum(axes)
        if self._reduction == _NONE:
            return losses, total.like(0) if batched else total
        return losses.sum(axes) / total if self._reduction == _MEAN else losses.sum(axes), total

    def row_gradients(self, dloss: Value, total: Value) -> Value:
        each = self._weights * dloss
        return self.counts.select(each / total if self._reduction == _MEAN else each, 0)


def _with_class_axis(rows: Value, axis: int) -> Value:
    return rows.reshape((*rows.shape[:axis], 1, *rows.shape[axis:]))


@lowers(aten.nll_loss_forward, aten.nll_loss2d_forward)
def _nll_loss(call: Call, x: Value, target: Value, *options: Any) -> tuple[Value, Value]:
    axis = min(x.rank - 1, 1)
    targets = Targets(call, target if axis else target.reshape(()), *options)
    picked = gather(call, x, axis, _with_class_axis(targets.classes, axis))
    losses = targets.counts.select(-picked.widened().reshape(targets.classes.shape), 0)
    return targets.reduce(losses, batched=axis > 0)


@lowers(aten.nll_loss_backward, aten.nll_loss2d_backward)
def _nll_loss_backward(call: Call, dloss: Value, x: Value, target: Value, *options: Any) -> Value:
    axis = min(x.rank - 1, 1)
    targets = Targets(call, target if axis else target.reshape(()), *options[:-1])
    chosen = _with_class_axis(targets.classes, axis)
    is_chosen = call.emit.range(x.shape[axis]).along(axis, x.rank).equals(chosen)
    return is_chosen.select(_with_class_axis(-targets.row_gradients(dloss, options[-1]), axis), 0)


@lowers(fused_ops.cross_entropy)
def _cross_entropy(call: Call, logits: Value, target: Value, *options: Any) -> list[Value]:
    types = [(compute_type(logits.dtype), target.shape)] * 2
    losses, lse = call.emit.ops(
        "ai.greenroom.CrossEntropy", [logits, target], types, ignore_index=options[-1]
    )
    return [*Targets(call, target, *options).reduce(losses), lse]


@lowers(fused_ops.cross_entropy_backward)
def _cross_entropy_backward(
    call: Call, dloss: Value, logits: Value, target: Value, *options: Any
) -> Value:
    weight, reduction, ignored, total, lse = options
    rows = Targets(call, target, weight, reduction, ignored).row_gradients(dloss, total)
    return logits.op("ai.greenroom.CrossEntropyGrad", target, lse, rows, ignore_index=ignored)


class Softmax:
    """The statistics of rows of logits that come in parts, each of which is read at once."""

    def __init__(self, with_entropy: bool) -> None:
        self._with_entropy = with_entropy
        self._classes = 0
        self._parts: list[list[Value]] = []

    def add(self, logits: Value) -> None:
        top = logits.reduce("Max", [1]).map("Max", torch.finfo(logits.dtype).min)
        powers = (logits - top).map("Exp")
        self._parts.append([top, powers.sum([1])])
        if self._with_entropy:
            best = logits.op("ArgMax", shape=top.shape, dtype=torch.int64, axis=1) + self._classes
            self._parts[-1] += [best, powers.equals(0).select(0, powers * (logits - top)).sum([1])]
        self._classes += logits.shape[1]

    def _joined(self) -> Iterable[Value]:
        return (concat(column, 1) for column in zip(*self._parts, strict=True))

    def top_and_sum(self) -> tuple[Value, Value]:
        """Each row's largest logit, and the sum of the powers of the logits less that."""
        tops, sums, *_ = self._joined()
        top = tops.reduce("Max", [1])
        return top, ((tops - top).map("Exp") * sums).sum([1])

    def best_and_entropy(self) -> list[Value]:
        (tops, sums, bests, moments), (top, total) = self._joined(), self.top_and_sum()
        part = tops.op("ArgMax", shape=top.shape, dtype=torch.int64, axis=1)
        mean = ((tops - top).map("Exp") * (moments + sums * (tops - top))).sum([1]) / total
        best = bests.op("GatherElements", part, shape=part.shape, axis=1)
        return [best.flat(), (total.map("Log") - mean).flat()]


@lowers(fused_ops.top_and_entropy)
def _top_and_entropy(call: Call, logits: Value) -> list[Value]:
    softmax = Softmax(with_entropy=True)
    softmax.add(logits.widened())
    return softmax.best_and_entropy()


@lowers(aten.binary_cross_entropy)
def _binary_cross_entropy(
    call: Call, x: Value, target: Value, weight: Value | None = None, reduction: int = _MEAN
) -> Value:
    x, target = call.wide(x), call.wide(target)
    log_p, log_q = (log.map("Max", -100) for log in (x.map("Log"), (-x).map("ai.greenroom.Log1p")))
    losses = ((target - 1) * log_q - target * log_p) * (1 if weight is None else weight)
    if reduction != _NONE:
        losses = losses.reduce("Mean" if reduction == _MEAN else "Sum", range(losses.rank))
    if x.size == 0:
        return losses
    # The engine has no assertion, but an index out of range fails the step with the node's name.
    is_bad = ~((x >= 0) & (x <= 1) & (target >= 0) & (target <= 1))
    any_bad = is_bad.to(torch.int64).reduce("Max", range(x.rank)).reshape(())
    call.emit.name += " needs values between 0 and 1"
    return losses + call.wide(0).flat().gather(0, any_bad)
