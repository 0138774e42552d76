"""Ops that rearrange, cut, join and pad."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from greenroom.torch.rules import Call, aten, lowers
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


@lowers(aten.slice.Tensor)
def _slice(
    call: Call, x: Value, dim: int = 0, start: int | None = None, end: Any = None, step: int = 1
) -> Value:
    taken = range(x.shape[dim])[start:end:step]
    return x.slice(x.axis(dim), taken.start, len(taken), step if len(taken) > 1 else 1)


@lowers(aten.select.int)
def _select(call: Call, x: Value, dim: int, index: int) -> Value:
    return x.slice(x.axis(dim), index % x.shape[dim], 1)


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


def replace_range(x: Value, source: Value, axis: int, places: range) -> Value:
    """`x`, with `source` at `places` along `axis`."""
    if not places:
        return x
    source = source.to(x.dtype).reshape(x.shape_with(axis, len(places)))
    if places.step == 1 or len(places) == 1:
        end = places[-1] + 1
        before, after = x.slice(axis, 0, places.start), x.slice(axis, end, x.shape[axis] - end)
        return concat([before, source, after], axis)
    index = x.emit.integers(places).along(axis, x.rank).expand(source.shape)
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
    return replace_range(x, source, x.axis(dim), range(x.shape[dim])[start:end:step])


@lowers(aten.select_scatter)
def _select_scatter(call: Call, x: Value, source: Value, dim: int, index: int) -> Value:
    start = index % x.shape[dim]
    return replace_range(x, source, x.axis(dim), range(start, start + 1))


def _into_zeros(scatter: Callable[..., Value]) -> Callable[..., Value]:
    def rule(call: Call, dy: Value, shape: list[int], *place: Any) -> Value:
        return scatter(call, call.emit.full(shape, 0, call.dtype), dy, *place)

    return rule


lowers(aten.slice_backward)(_into_zeros(_slice_scatter))
lowers(aten.select_backward)(_into_zeros(_select_scatter))


def _padded_axes(rank: int, pads: Sequence[int]) -> list[tuple[int, int, int]]:
    """(axis, before, after). PyTorch lists the last axis first."""
    sides = zip(range(rank - 1, -1, -1), pads[::2], pads[1::2], strict=False)
    return [(axis, before, after) for axis, before, after in sides if before or after]


@lowers(aten.constant_pad_nd)
def _constant_pad(call: Call, x: Value, pads: list[int], value: Operand = 0) -> Value:
    for axis, before, after in _padded_axes(x.rank, pads):
        size = x.shape[axis] + before + after
        borders = (x.like(value).expand(x.shape_with(axis, max(n, 0))) for n in (before, after))
        x = concat([next(borders), x, next(borders)], axis).slice(axis, max(-before, 0), size)
    return x


def _reflected(place: int, size: int) -> int:
    return size - 1 - abs(size - 1 - abs(place))


def _replicated(place: int, size: int) -> int:
    return min(max(place, 0), size - 1)


def _lower_padding(name: str, source: Callable[[int, int], int]) -> None:
    """Padding with the input's own elements, and its gradient. `source` says which element."""

    def sources(x: Value, pads: list[int]) -> list[tuple[int, Value]]:
        return [
            (axis, x.emit.integers(source(i, size) for i in range(-before, size + after)))
            for axis, before, after in _padded_axes(x.rank, pads)
            for size in [x.shape[axis]]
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
