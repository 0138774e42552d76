"""Maximum and average pools, fixed and adaptive, and their gradients."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from greenroom.torch import fused_ops
from greenroom.torch.ops.convolutions import per_axis
from greenroom.torch.ops.reductions import position_of
from greenroom.torch.rules import Call, Rule, aten, lowers, require
from greenroom.torch.values import Shape, Value


def _batched(shape: Shape, rank: int) -> tuple[int, ...]:
    """PyTorch's pools also take an input with no batch axis."""
    return (1,) * (rank + 2 - len(shape)) + tuple(shape)


def _pool(op: str, rank: int, result: Shape, *inputs: Value, **attributes: Any) -> Value:
    first, *rest = (x.reshape(_batched(x.shape, rank)) for x in inputs)
    require(first.dtype.is_floating_point)
    return first.op(op, *rest, shape=_batched(result, rank), **attributes)


def _window(
    rank: int, kernel: Any, stride: Any = (), padding: Any = 0, dilation: Any = 1, ceil: Any = False
) -> dict[str, Any]:
    return {
        "kernel_shape": per_axis(kernel, rank),
        "strides": per_axis(stride or kernel, rank),
        "pads": per_axis(padding, rank) * 2,
        "dilations": per_axis(dilation, rank),
        "ceil_mode": int(ceil),
    }


def _max_pool(rank: int, call: Call, x: Value, *options: Any) -> tuple[Value, Value]:
    window = _window(rank, *options)
    indices = _pool("ai.greenroom.MaxPoolIndices", rank, call.shape, x, dtype=torch.int64, **window)
    return _pool("MaxPool", rank, call.shape, x, **window), indices


@lowers(fused_ops.max_pool_backward)
def _max_pool_backward(call: Call, dy: Value, x: Value, rank: int, *options: Any) -> Value:
    return _pool("ai.greenroom.MaxPoolGrad", rank, x.shape, dy, x, **_window(rank, *options))


def _to_indices(rank: int, call: Call, dy: Value, x: Value, *options: Any) -> Value:
    """The gradient of a maximum pool whose indices, the last option, may be any."""
    planes = math.prod(x.shape[:-rank])
    dy, indices = (part.reshape((planes, dy.size // planes)) for part in (dy, options[-1]))
    zeros = call.wide(0).expand((planes, x.size // planes))
    return zeros.op("ScatterElements", indices, dy.widened(), axis=1, reduction="add")


def _average_window(
    rank: int,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil: bool = False,
    counts_padding: bool = True,
    divisor: int | None = None,
) -> tuple[dict[str, Any], int | None]:
    window = _window(rank, kernel, stride, padding, 1, ceil)
    return {**window, "count_include_pad": int(counts_padding)}, divisor


def _window_table(
    x: Value, windows: Sequence[Sequence[int]], filler: Callable[[Sequence[int]], int]
) -> Value:
    """A row of positions for each window, with short ones filled up."""
    width = max(1, *map(len, windows))
    rows = ([*window, *[filler(window)] * (width - len(window))] for window in windows)
    return x.emit.integers(i for row in rows for i in row).reshape((len(windows), width))


def _sum_windows(x: Value, axis: int, windows: Sequence[Sequence[int]]) -> Value:
    """For each window, the sum of the elements at its positions along `axis`."""
    index = _window_table(x, windows, lambda _: -1)
    real = (index >= 0).reshape(index.shape + (1,) * (x.rank - axis - 1))
    sums = real.select(x.gather(axis, index), 0).sum([axis + 1])
    return sums.reshape(x.shape_with(axis, len(windows)))


def _sum_boxes(x: Value, boxes: list[list[range]]) -> Value:
    """Sums over windows of any extents. `boxes` has them for each of the last axes."""
    for axis, windows in enumerate(boxes, x.rank - len(boxes)):
        x = _sum_windows(x, axis, windows)
    return x


def _spread_boxes(dy: Value, boxes: list[list[range]], shape: Shape) -> Value:
    """The gradient of _sum_boxes."""
    for axis, windows in enumerate(boxes, dy.rank - len(boxes)):
        covering: list[list[int]] = [[] for _ in range(shape[axis])]
        for number, window in enumerate(windows):
            for position in window:
                covering[position].append(number)
        dy = _sum_windows(dy, axis, covering)
    return dy


def _fixed_boxes(window: dict[str, Any], source: Shape, result: Shape) -> list[list[range]]:
    rank = len(window["strides"])
    axes = (source[-rank:], result[-rank:], window["kernel_shape"], window["strides"])
    return [
        [range(max(i * step - pad, 0), min(i * step - pad + width, size)) for i in range(count)]
        for size, count, width, step, pad in zip(*axes, window["pads"][:rank], strict=True)
    ]


def _average_pool(rank: int, call: Call, x: Value, *options: Any) -> Value:
    window, divisor = _average_window(rank, *options)
    if divisor is None:
        return _pool("AveragePool", rank, call.shape, x, **window)
    return _sum_boxes(x.widened(), _fixed_boxes(window, x.shape, call.shape)) / divisor


def _average_pool_backward(rank: int, call: Call, dy: Value, x: Value, *options: Any) -> Value:
    window, divisor = _average_window(rank, *options)
    if divisor is None:
        whole = _batched(x.shape, rank)
        require(dy.dtype.is_floating_point)
        dy = dy.reshape(_batched(dy.shape, rank))
        return dy.op("ai.greenroom.AveragePoolGrad", dy.emit.integers(whole), shape=whole, **window)
    return _spread_boxes(dy.widened() / divisor, _fixed_boxes(window, x.shape, dy.shape), x.shape)


def _adaptive_boxes(rank: int, source: Shape, result: Shape) -> list[list[range]]:
    require(0 not in result)
    return [
        [range(i * size // count, -(-(i + 1) * size // count)) for i in range(count)]
        for size, count in zip(source[-rank:], result[-rank:], strict=True)
    ]


def _even_kernel(rank: int, source: Shape, result: Shape) -> list[int] | None:
    """The fixed window that an adaptive pool amounts to, if there is one."""
    parts = [divmod(s, max(r, 1)) for s, r in zip(source[-rank:], result[-rank:], strict=True)]
    return None if 0 in result or any(rest for _, rest in parts) else [size for size, _ in parts]


def _per_box(x: Value, boxes: list[list[range]]) -> Value:
    volume = x.emit.scalar(1, torch.int64)
    for axis, windows in enumerate(boxes):
        volume = volume * x.emit.integers(map(len, windows)).along(axis, len(boxes))
    return x / volume


def _adaptive_average(rank: int, call: Call, x: Value, size: Any) -> Value:
    if kernel := _even_kernel(rank, x.shape, call.shape):
        return _average_pool(rank, call, x, kernel)
    boxes = _adaptive_boxes(rank, x.shape, call.shape)
    return _per_box(_sum_boxes(x.widened(), boxes), boxes)


def _adaptive_average_backward(rank: int, call: Call, dy: Value, x: Value) -> Value:
    if kernel := _even_kernel(rank, x.shape, dy.shape):
        return _average_pool_backward(rank, call, dy, x, kernel)
    boxes = _adaptive_boxes(rank, x.shape, dy.shape)
    return _spread_boxes(_per_box(dy.widened(), boxes), boxes, x.shape)


def _adaptive_max(rank: int, call: Call, x: Value, size: Any) -> tuple[Value, Value]:
    if kernel := _even_kernel(rank, x.shape, call.shape):
        return _max_pool(rank, call, x, kernel)
    area = x.shape[-rank:]
    places = call.emit.range(math.prod(area)).reshape(area).expand(x.shape)
    # The last axis goes first, so that of equal maxima the first in row-major order wins.
    boxes = list(enumerate(_adaptive_boxes(rank, x.shape, call.shape), x.rank - rank))
    for axis, windows in reversed(boxes):
        index = _window_table(x, windows, lambda window: window[-1])
        shape = x.shape_with(axis, len(windows))
        x, places = x.gather(axis, index), places.gather(axis, index)
        best = position_of("Max", x, axis + 1)
        x, places = (
            part.op("GatherElements", best, shape=best.shape, axis=axis + 1).reshape(shape)
            for part in (x, places)
        )
    return x, places


_RULES: dict[str, Rule] = {
    "max_pool{}d_with_indices": _max_pool,
    "max_pool{}d_with_indices_backward": _to_indices,
    "avg_pool{}d": _average_pool,
    "avg_pool{}d_backward": _average_pool_backward,
    "_adaptive_avg_pool{}d": _adaptive_average,
    "_adaptive_avg_pool{}d_backward": _adaptive_average_backward,
    "adaptive_max_pool{}d": _adaptive_max,
    "adaptive_max_pool{}d_backward": _to_indices,
}
for _name, _rule in _RULES.items():
    for _rank in (2, 3):
        lowers(getattr(aten, _name.format(_rank)))(partial(_rule, _rank))
