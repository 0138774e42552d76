"""Ops that address elements by shape, strides and offset."""

from __future__ import annotations

import torch

from greenroom.torch.ops.views import Places, replace_range
from greenroom.torch.rules import Call, aten, lowers
from greenroom.torch.specs import Spec, inverse, row_major_strides
from greenroom.torch.values import Shape, Value


def _positions(call: Call, shape: Shape, strides: Shape, start: int) -> Value:
    positions = call.emit.scalar(start, torch.int64)
    for axis, (size, stride) in enumerate(zip(shape, strides, strict=True)):
        positions = positions + (call.emit.range(size) * stride).along(axis, len(shape))
    return positions


# The lowering hands these two the whole memory as a vector, and an offset into that.
@lowers(aten.as_strided, aten.as_strided_copy)
def read(call: Call, memory: Value, shape: Shape, strides: Shape, start: int) -> Value:
    distinct = tuple(size if stride else 1 for size, stride in zip(shape, strides, strict=True))
    spec = Spec(memory.dtype, distinct, tuple(strides), start, call.results[0].device)
    if spec.is_dense:
        nested = memory.slice(0, start, spec.size).reshape([distinct[a] for a in spec.order])
        return nested.permute(inverse(spec.order)).expand(shape)
    return memory.gather(0, _positions(call, distinct, strides, start)).expand(shape)


@lowers(aten.as_strided_scatter)
def _write(
    call: Call, memory: Value, source: Value, shape: Shape, strides: Shape, start: int
) -> Value:
    if source.size == 0:
        return memory
    spec = Spec(memory.dtype, tuple(shape), tuple(strides), start, call.results[0].device)
    if spec.is_dense:
        places = Places(start, spec.size)
        return replace_range(memory, source.permute(spec.order), 0, places)
    positions = _positions(call, shape, strides, start).flat()
    return memory.op("ScatterElements", positions, source.to(memory.dtype).flat())


def _diagonal(x: Value, offset: int = 0, dim1: int = 0, dim2: int = 1) -> tuple[Shape, int]:
    """Strides and start of a diagonal among `x`'s elements in row-major order."""
    strides = row_major_strides(x.shape)
    others = [s for axis, s in enumerate(strides) if axis not in (x.axis(dim1), x.axis(dim2))]
    start = offset * strides[dim2] if offset >= 0 else -offset * strides[dim1]
    return [*others, strides[dim1] + strides[dim2]], start


@lowers(aten.diagonal.default, aten.diagonal_copy)
def _read_diagonal(call: Call, x: Value, *place: int) -> Value:
    return read(call, x.flat(), call.shape, *_diagonal(x, *place))


@lowers(aten.diagonal_scatter)
def _write_diagonal(call: Call, x: Value, source: Value, *place: int) -> Value:
    return _write(call, x.flat(), source, source.shape, *_diagonal(x, *place))


@lowers(aten.unfold)
def _unfold(call: Call, x: Value, dim: int, size: int, step: int) -> Value:
    if x.rank == 0:
        return x
    axis = x.axis(dim)
    windows = x.gather(axis, _positions(call, (call.shape[axis], size), (step, 1), 0))
    return windows.permute([*range(axis + 1), *range(axis + 2, windows.rank), axis + 1])
