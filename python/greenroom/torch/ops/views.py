"""Ops that rearrange, cut, join and pad."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from greenroom.torch.rules import Call, aten, lowers
from greenroom.torch.sizes import greatest, least, same
from greenroom.torch.values import Operand, Value, concat


@lowers(aten.view.default, aten._unsafe_view, aten._reshape_alias, aten.squeeze, aten.unsqueeze)
@lowers(aten.alias, aten.detach, aten.lift_fresh, aten.expand)
def _same_elements(call: Call, x: Value, *_: Any, **options: Any) -> Value:
    """Every result is reshaped or broadcast to its shape anyway."""
    return x


lowers(aten.permute)(lambda call, x, dims: x.permute([x.axis(dim) for dim in dims]))
lowers(aten.t)(lambda call, x: transposed(x, 0, -1))
lowers(aten.transpose.int)(lambda call, x, a, b: transposed(x, a, b))


def transposed(x: Value, dim0: int, dim1: int) -> Value:
    swap = {x.axis(dim0): x.axis(dim1), x.axis(dim1): x.axis(dim0)}
    return x.permute([swap.get(axis, axis) for axis in range(x.rank)])


class Places(NamedTuple):
    start: int
    length: int
    step: int = 1


def _places(size: int, start: int | None, end: int | None, step: int) -> Places:
    """Those of `range(size)[start:end:step]`, for a positive step."""

    def clamped(bound: int) -> int:
        return greatest(bound + size, 0) if bound < 0 else bound if bound <= size else size

    first, stop = clamped(start or 0), size if end is None else clamped(least(end, 2**48))
    return Places(first, 0 if stop < first else (stop - first + step - 1) // step, step)


def _from_either_end(index: int, size: int) -> int:
    return index + size if index < 0 else index


@lowers(aten.slice.Tensor)
def _slice(
    call: Call, x: Value, dim: int = 0, start: int | None = None, end: Any = None, step: int = 1
) -> Value:
    first, length, _ = _places(x.shape[dim], start, end, step)
    return x.slice(x.axis(dim), first, length, 1 if same(length, 1) else step)


@lowers(aten.select.int)
def _select(call: Call, x: Value, dim: int, index: int) -> Value:
    return x.slice(x.axis(dim), _from_either_end(index, x.shape[dim]), 1)


@lowers(aten.split.Tensor, aten.split_with_sizes, aten.unsafe_split, aten.unsafe_split_with_sizes)
def _split(call: Call, x: Value, sizes: Any, dim: int = 0) -> list[Value]:
    parts, start = [], 0
    for spec in call.results:
        parts.append(x.slice(x.axis(dim), start, spec.shape[dim]))
        start += spec.shape[dim]
    return parts


@lowers(aten.unbind.int)
def _unbind(call: Call, x: Value, dim: int = 0) -> list[Value]:
    return [x.slice(x.axis(dim), index, 1) for index in range(x.shape[dim])]


@lowers(aten.flip)
def _flip(call: Call, x: Value, dims: list[int]) -> Value:
    for axis in map(x.axis, dims if x.rank else ()):
        x = x.slice(axis, x.shape[axis] - 1, x.shape[axis], -1)
    return x


@lowers(aten.repeat)
def _repeat(call: Call, x: Value, repeats: list[int]) -> Value:
    x = x.reshape((1,) * (len(repeats) - x.rank) + x.shape)
    return x.op("Tile", call.emit.integers(repeats), shape=call.shape) if repeats else x


@lowers(aten.cat.default)
def _cat(call: Call, parts: list[Value], dim: int = 0) -> Value:
    return concat([part.to(call.dtype) for part in parts], dim % len(call.shape))


@lowers(aten.stack.default)
def _stack(call: Call, parts: list[Value], dim: int = 0) -> Value:
    axis = dim % len(call.shape)
    return _cat(call, [x.reshape((*x.shape[:axis], 1, *x.shape[axis:])) for x in parts], axis)


def replace_range(x: Value, source: Value, axis: int, places: Places) -> Value:
    """`x`, with `source` at `places` along `axis`."""
    start, length, step = places
    if length == 0:
        return x
    source = source.to(x.dtype).reshape(x.shape_with(axis, length))
    if step == 1 or same(length, 1):
        end = start + length
        before, after = x.slice(axis, 0, start), x.slice(axis, end, x.shape[axis] - end)
        return concat([before, source, after], axis)
    index = (x.emit.range(length) * step + start).along(axis, x.rank).expand(source.shape)
    return x.op("ScatterElements", index, source, axis=axis)


@lowers(aten.slice_scatter)
def _slice_scatter(
    call: Call,
    x: Value,
    source: Value,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Value:
    return replace_range(x, source, x.axis(dim), _places(x.shape[dim], start, end, step))


@lowers(aten.select_scatter)
def _select_scatter(call: Call, x: Value, source: Value, dim: int, index: int) -> Value:
    return replace_range(x, source, x.axis(dim), Places(_from_either_end(index, x.shape[dim]), 1))


def _into_zeros(scatter: Callable[..., Value]) -> Callable[..., Value]:
    def rule(call: Call, dy: Value, shape: list[int], *place: Any) -> Value:
        return scatter(call, call.emit.full(shape, 0, call.dtype), dy, *place)

    return rule


lowers(aten.slice_backward)(_into_zeros(_slice_scatter))
lowers(aten.select_backward)(_into_zeros(_select_scatter))


def _padded_axes(rank: int, pads: Sequence[int]) -> list[tuple[int, int, int]]:
    """(axis, before, after). PyTorch lists the last axis first."""
    sides = zip(range(rank - 1, -1, -1), pads[::2], pads[1::2], strict=False)
    return [
        (axis, before, after)
        for axis, before, after in sides
        if not (same(before, 0) and same(after, 0))
    ]


@lowers(aten.constant_pad_nd)
def _constant_pad(call: Call, x: Value, pads: list[int], value: Operand = 0) -> Value:
    for axis, before, after in _padded_axes(x.rank, pads):
        size = x.shape[axis] + before + after
        borders = (x.like(value).expand(x.shape_with(axis, max(n, 0))) for n in (before, after))
        x = concat([next(borders), x, next(borders)], axis).slice(axis, max(-before, 0), size)
    return x


def _reflected(place: Value, size: int) -> Value:
    return size - 1 - abs(size - 1 - abs(place))


def _replicated(place: Value, size: int) -> Value:
    return place.map("Max", 0).map("Min", size - 1)


def _lower_padding(name: str, source: Callable[[Value, int], Value]) -> None:
    """Padding with the input's own elements, and its gradient. `source` says which element."""

    def sources(x: Value, pads: list[int]) -> list[tuple[int, Value]]:
        return [
            (axis, source(x.emit.range(before + x.shape[axis] + after) - before, x.shape[axis]))
            for axis, before, after in _padded_axes(x.rank, pads)
        ]

    def forward(call: Call, x: Value, pads: list[int]) -> Value:
        for axis, index in sources(x, pads):
            x = x.gather(axis, index)
        return x

    def backward(call: Call, dy: Value, x: Value, pads: list[int]) -> Value:
        dy = dy.widened()
        for axis, index in sources(x, pads):
            zeros = dy.like(0).expand(dy.shape_with(axis, x.shape[axis]))
            index = index.along(axis, dy.rank).expand(dy.shape)
            dy = zeros.op("ScatterElements", index, dy, axis=axis, reduction="add")
        return dy

    for rank in (1, 2, 3):
        lowers(getattr(aten, f"{name}_pad{rank}d"))(forward)
        lowers(getattr(aten, f"{name}_pad{rank}d_backward"))(backward)


_lower_padding("reflection", _reflected)
_lower_padding("replication", _replicated)


def _triangle(upper: int) -> Callable[..., Value]:
    return lambda call, x, diagonal=0: x.op("Trilu", call.emit.integers([diagonal]), upper=upper)


lowers(aten.tril)(_triangle(0))
lowers(aten.triu)(_triangle(1))
