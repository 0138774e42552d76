"""Ops that read or write at positions which a tensor gives."""

from __future__ import annotations

import math
from typing import Any

import torch

from greenroom.torch import fused_ops
from greenroom.torch.rules import Call, aten, lowers, require
from greenroom.torch.specs import inverse
from greenroom.torch.values import Operand, Value, broadcast, concat

_REDUCTIONS = {
    "add": "add",
    "sum": "add",
    "mean": "add",
    "multiply": "mul",
    "prod": "mul",
    "amax": "max",
    "amin": "min",
}


def from_the_start(index: Value, size: int) -> Value:
    """The engine counts a negative index from the end. Where PyTorch refuses one, so must we."""
    index = index.to(torch.int64)
    return (index < 0).select(index - size, index)


@lowers(aten.index_select)
def _index_select(call: Call, x: Value, dim: int, index: Value) -> Value:
    x, axis = x.with_axis(), x.axis(dim)
    return x.gather(axis, from_the_start(index, x.shape[axis]))


lowers(aten.embedding)(lambda call, table, index, *_: _index_select(call, table, 0, index))
lowers(fused_ops.sparse_gradient)(lambda call, dense: dense)


@lowers(aten.embedding_dense_backward)
def _embedding_backward(
    call: Call, dy: Value, index: Value, rows: int, padding: int, by_frequency: bool
) -> Value:
    def summed(x: Value) -> Value:
        shape = (rows, x.shape[-1])
        return x.op(
            "ai.greenroom.EmbeddingGrad", index, shape=shape, rows=rows, padding_index=padding
        )

    if not by_frequency:
        return summed(dy)
    dy = dy.widened()
    return summed(dy) / summed(dy.like(1).expand((*index.shape, 1))).map("Max", 1)


@lowers(aten.gather)
def gather(call: Call, x: Value, dim: int, index: Value, *, sparse_grad: bool = False) -> Value:
    x, axis = x.with_axis(), x.axis(dim)
    index = from_the_start(index.with_axis(), x.shape[axis])
    return x.op("GatherElements", index, shape=index.shape, axis=axis)


@lowers(aten.scatter)
def _scatter(
    call: Call, x: Value, dim: int, index: Value, source: Operand, *, reduce: str | None = None
) -> Value:
    if index.size == 0:
        return x
    x, axis = x.with_axis(), x.axis(dim)
    index = from_the_start(index.with_axis(), x.shape[axis])
    if reduce is not None:
        x = x.to(torch.int64) if x.dtype == torch.bool else x.widened()
    updates = x.like(source)
    for other, size in enumerate(index.shape if updates.rank else ()):
        updates = updates.slice(other, 0, size)
    reduction = _REDUCTIONS[reduce] if reduce else "none"
    return x.op(
        "ScatterElements", index, updates.expand(index.shape), axis=axis, reduction=reduction
    )


lowers(aten.scatter_add)(lambda call, *args: _scatter(call, *args, reduce="add"))


def _neutral(reduce: str, dtype: torch.dtype) -> float:
    if reduce not in ("amax", "amin"):
        return reduce == "prod"
    if dtype == torch.bool:
        return reduce == "amin"
    if dtype.is_floating_point:
        return math.inf if reduce == "amin" else -math.inf
    return int(torch.iinfo(dtype).max if reduce == "amin" else torch.iinfo(dtype).min)


@lowers(aten.scatter_reduce.two)
def _scatter_reduce(
    call: Call,
    x: Value,
    dim: int,
    index: Value,
    source: Value,
    reduce: str,
    *,
    include_self: bool = True,
) -> Value:
    if not include_self:
        x = _scatter(call, x, dim, index, _neutral(reduce, x.dtype))
    total = _scatter(call, x, dim, index, source, reduce=reduce)
    if reduce != "mean":
        return total
    start = total.like(include_self).expand(x.shape)
    count = _scatter(call, start, dim, index, 1, reduce="add").map("Max", 1)
    return (total if total.dtype.is_floating_point else total - total.map("Mod", count)) / count


def _set_before(mask: Value) -> Value:
    """For each element, how many of those before it in row-major order are true."""
    counts = mask.flat().to(torch.int64).op("CumSum", mask.emit.integers([0]), exclusive=1)
    return counts.reshape(mask.shape)


@lowers(aten.masked_scatter)
def _masked_scatter(call: Call, x: Value, mask: Value, source: Value) -> Value:
    require(source.size > 0)
    mask = mask.expand(call.shape)
    return mask.select(source.flat().gather(0, mask.select(_set_before(mask), 0)), x)


@lowers(aten.masked_scatter_backward)
def _masked_scatter_backward(call: Call, dy: Value, mask: Value, shape: list[int]) -> Value:
    size, mask = math.prod(shape), mask.expand(dy.shape).flat()
    places = mask.select(_set_before(mask), size)
    # What the mask leaves out goes to one more element, which is dropped.
    spread = _scatter(call, dy.like(0).expand((size + 1,)), 0, places, dy.flat())
    return spread.slice(0, 0, size)


class _Selection:
    """x[indices], for integer indices. The engine wants the indexed axes in front."""

    def __init__(self, x: Value, indices: list[Value | None]) -> None:
        given = {axis: index for axis, index in enumerate(indices) if index is not None}
        require(given and all(i.dtype not in (torch.bool, torch.uint8) for i in given.values()))
        axes = list(given)
        self.order = axes + [axis for axis in range(x.rank) if axis not in given]
        points = broadcast(*(index.shape for index in given.values()))
        columns = [i.to(torch.int64).expand(points).reshape((*points, 1)) for i in given.values()]
        self.points = concat(columns, len(points))
        self.shape = (*points, *(x.shape[axis] for axis in self.order[len(axes) :]))
        # PyTorch leaves the points' axes where the indexed ones were, if those are neighbours.
        first = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
        rest = list(range(len(points), len(self.shape)))
        self.result_order = [*rest[:first], *range(len(points)), *rest[first:]]


@lowers(aten.index.Tensor, aten._unsafe_index)
def _index(call: Call, x: Value, indices: list[Value | None]) -> Value:
    selection = _Selection(x, indices)
    given = [index for index in indices if index is not None]
    if len(given) == 1:
        return x.gather(selection.order[0], given[0])
    picked = x.permute(selection.order).op("GatherND", selection.points, shape=selection.shape)
    return picked.permute(selection.result_order)


@lowers(aten.index_put.default, aten._unsafe_index_put)
def _index_put(
    call: Call, x: Value, indices: list[Any], source: Value, accumulate: bool = False
) -> Value:
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if accumulate:
        x = x.to(torch.int64) if x.dtype == torch.bool else x.widened()
    source = source.to(x.dtype)
    if len(given) == 1 and given[0][1].dtype == torch.bool and source.size == 1:
        axis = given[0][0]
        mask: Value = given[0][1]
        mask = mask.reshape(mask.shape + (1,) * (x.rank - axis - mask.rank))
        source = source.reshape(())
        return mask.select(x + source if accumulate else source, x)
    selection = _Selection(x, indices)
    if 0 in selection.shape:
        return x
    shape = [selection.shape[axis] for axis in selection.result_order]
    source = source.reshape(source.shape[max(source.rank - len(shape), 0) :]).expand(shape)
    updates = source.permute(inverse(selection.result_order))
    reduction = "add" if accumulate else "none"
    written = x.permute(selection.order).op(
        "ScatterND", selection.points, updates, reduction=reduction
    )
    return written.permute(inverse(selection.order))
