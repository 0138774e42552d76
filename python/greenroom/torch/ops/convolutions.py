"""Convolutions, plain and transposed, and their gradients."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from greenroom.torch.rules import Call, aten, lowers, require
from greenroom.torch.values import Value


def per_axis(sizes: int | Sequence[int], rank: int) -> list[int]:
    """PyTorch lets one size stand for every spatial axis."""
    listed = list(sizes) if isinstance(sizes, Sequence) else [sizes]
    return listed * rank if len(listed) == 1 else listed


def _window(w: Value, stride: Any, padding: Any, dilation: Any, groups: int) -> dict[str, Any]:
    require(w.dtype.is_floating_point and w.size > 0)
    rank = w.rank - 2
    return {
        "strides": per_axis(stride, rank),
        "pads": per_axis(padding, rank) * 2,
        "dilations": per_axis(dilation, rank),
        "group": groups,
    }


@lowers(aten.convolution.default)
def _convolution(
    call: Call,
    x: Value,
    w: Value,
    bias: Value | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    output_padding: list[int],
    groups: int,
) -> Value:
    require(x.size > 0)
    window = _window(w, stride, padding, dilation, groups)
    if transposed:
        window["output_padding"] = per_axis(output_padding, w.rank - 2)
    op = "ConvTranspose" if transposed else "Conv"
    return x.op(op, w, bias and bias.to(x.dtype), shape=call.shape, **window)


def _cropped_to_windows(dy: Value, x: Value, w: Value, window: dict[str, Any]) -> Value:
    """A transposed convolution's `dy`, such that the plain one over it has `x`'s shape.

    Output padding adds elements that no window reaches. This also sets the pads at the end.
    """
    rank = x.rank - 2
    for i in range(rank):
        reach = (w.shape[2 + i] - 1) * window["dilations"][i] + 1
        end = (x.shape[2 + i] - 1) * window["strides"][i] + reach - window["pads"][i]
        require(end > 0)
        dy = dy.slice(2 + i, 0, min(dy.shape[2 + i], end))
        window["pads"][rank + i] = end - dy.shape[2 + i]
    return dy


@lowers(aten.convolution_backward.default)
def _convolution_backward(
    call: Call,
    dy: Value,
    x: Value,
    w: Value,
    bias_shape: Any,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    output_padding: list[int],
    groups: int,
    wanted: list[bool],
) -> list[Value | None]:
    require(x.size > 0 and dy.size > 0)
    window = _window(w, stride, padding, dilation, groups)
    dbias = dy.sum([0, *range(2, dy.rank)]) if wanted[2] else None
    if transposed:
        # The roles swap: x is what a convolution over dy gives.
        x, dy = _cropped_to_windows(dy, x, w, window), x
        dx = x.op("Conv", w, shape=dy.shape, **window)
    else:
        dx = dy.op(
            "ai.greenroom.ConvInputGrad", w, call.emit.integers(x.shape), shape=x.shape, **window
        )
    dw = dy.op("ai.greenroom.ConvWeightGrad", x, shape=w.shape, kernel_shape=w.shape[2:], **window)
    return [dx, dw, dbias]
