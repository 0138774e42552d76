"""Batch, layer, group and weight normalisation, and their gradients."""

from __future__ import annotations

import math
from typing import Any

import torch

from greenroom.torch.rules import Call, aten, lowers, pointwise, require
from greenroom.torch.sizes import same_shape
from greenroom.torch.values import Shape, Value, compute_type


def _fused(op: str, inputs: list[Any], statistics: list[Shape], **attributes: Any) -> list[Value]:
    """An op that gives a value like its first input, and then statistics of the given shapes."""
    x = inputs[0]
    types = [(x.dtype, x.shape), *((compute_type(x.dtype), shape) for shape in statistics)]
    results: list[Value] = x.emit.ops(f"ai.greenroom.{op}", inputs, types, **attributes)
    return results


@lowers(aten._native_batch_norm_legit_no_training)
def _batch_norm_inference(call: Call, x: Value, scale: Any, bias: Any, *rest: Any) -> list[Any]:
    mean, variance, _, epsilon = rest
    rstd = 1 / (call.wide(variance) + epsilon).map("Sqrt")
    factor = rstd if scale is None else rstd * scale
    shift = call.wide(0 if bias is None else bias) - factor * mean
    return [x.widened() * factor.along(1, x.rank) + shift.along(1, x.rank), mean, rstd]


@lowers(aten._native_batch_norm_legit_functional, aten.native_batch_norm)
def _batch_norm(
    call: Call,
    x: Value,
    scale: Value | None,
    bias: Value | None,
    running_mean: Any,
    running_variance: Any,
    training: bool,
    momentum: float,
    epsilon: float,
) -> list[Any]:
    """y, mean, rstd, and the new running mean and variance."""
    running = [running_mean, running_variance]
    if not training:
        return _batch_norm_inference(call, x, scale, bias, *running, momentum, epsilon) + running
    require(x.size > 0)
    channels = x.shape[1:2]
    y, mean, rstd, variance = _fused(
        "BatchNormTraining", [x, scale, bias], [channels] * 3, epsilon=float(epsilon)
    )
    if running_mean is None:
        return [y, mean, rstd]
    count = call.emit.scalar(x.size // x.shape[1], torch.float64)
    unbiased = count / (count - 1)
    return [
        y,
        mean,
        rstd,
        call.wide(running_mean) * (1 - momentum) + mean * momentum,
        call.wide(running_variance) * (1 - momentum) + variance * (unbiased * momentum),
    ]


@lowers(aten._native_batch_norm_legit.no_stats)
def _batch_norm_alone(call: Call, x: Value, scale: Any, bias: Any, *options: Any) -> list[Any]:
    return _batch_norm(call, x, scale, bias, None, None, *options)


@lowers(aten._batch_norm_with_update_functional)
def _batch_norm_with_update(call: Call, *args: Any) -> list[Any]:
    """The fourth result is cuDNN's scratch space."""
    results = _batch_norm(call, *(*args[:5], True, *args[5:]))
    return [*results[:3], None, *results[3:]]


@lowers(aten.native_batch_norm_backward, aten.batch_norm_backward)
def _batch_norm_backward(
    call: Call,
    dy: Value,
    x: Value,
    scale: Value | None,
    running_mean: Any,
    running_variance: Any,
    mean: Value | None,
    rstd: Any,
    training: bool,
    epsilon: float,
    *_: Any,
) -> list[Value]:
    if training:
        return _fused("BatchNormGrad", [dy, x, scale, mean, rstd], [x.shape[1:2]] * 2)
    dy = dy.widened()
    rstd = (1 / (dy.like(running_variance) + epsilon).map("Sqrt")).along(1, x.rank)
    factor = rstd if scale is None else rstd * scale.along(1, x.rank)
    centered = x.widened() - running_mean.along(1, x.rank)
    axes = [0, *range(2, x.rank)]
    return [dy * factor, (dy * centered).sum(axes) * rstd, dy.sum(axes)]


def _normalize_rows(x: Value, width: int, scale: Any, bias: Any, epsilon: float) -> list[Value]:
    inputs = [x.reshape(_as_rows(x, width)), scale and scale.flat(), bias and bias.flat()]
    y, *statistics = _fused(
        "LayerNormTraining", inputs, [(*inputs[0].shape[:-1], 1)] * 2, epsilon=float(epsilon)
    )
    return [y.reshape(x.shape), *statistics]


def _as_rows(x: Value, width: int) -> Shape:
    """Leading axes stay apart where they can, because joining them may take a copy."""
    return x.shape if same_shape(x.shape[-1:], (width,)) else (x.size // width, width)


def _rows_backward(
    dy: Value, x: Value, width: int, scale: Any, mean: Value, rstd: Value
) -> list[Value]:
    shape = _as_rows(x, width)
    statistics = (statistic.reshape((*shape[:-1], 1)) for statistic in (mean, rstd))
    inputs = [dy.to(x.dtype).reshape(shape), x.reshape(shape), scale and scale.flat(), *statistics]
    return _fused("LayerNormGrad", inputs, [(width,)] * 2)


@lowers(aten.native_layer_norm)
def _layer_norm(
    call: Call, x: Value, shape: Shape, scale: Any, bias: Any, epsilon: float
) -> list[Any]:
    if x.size == 0:
        return call.zeros()
    return _normalize_rows(x, math.prod(shape), scale, bias, epsilon)


@lowers(aten.native_layer_norm_backward)
def _layer_norm_backward(
    call: Call, dy: Value, x: Value, shape: Shape, mean: Value, rstd: Value, scale: Any, *_: Any
) -> list[Any]:
    if x.size == 0:
        return call.zeros()
    return _rows_backward(dy, x, math.prod(shape), scale, mean, rstd)


@lowers(aten.native_group_norm)
def _group_norm(call: Call, x: Value, scale: Any, bias: Any, *options: Any) -> list[Any]:
    _, channels, area, groups, epsilon = options
    if x.size == 0:
        return call.zeros()
    y, mean, rstd = _normalize_rows(x.widened(), channels // groups * area, None, None, epsilon)
    if scale is not None:
        y = y * scale.along(1, x.rank)
    return [y if bias is None else y + bias.along(1, x.rank), mean, rstd]


@lowers(aten.native_group_norm_backward)
def _group_norm_backward(
    call: Call, dy: Value, x: Value, mean: Value, rstd: Value, scale: Any, *options: Any
) -> list[Any]:
    batch, channels, area, groups, _ = options
    if x.size == 0:
        return call.zeros()
    dy, x = dy.widened(), x.widened()
    scaled = dy if scale is None else dy * scale.along(1, x.rank)
    dx = _rows_backward(scaled, x, channels // groups * area, None, mean, rstd)[0]
    dy, x = (part.reshape((batch, groups, channels // groups, area)) for part in (dy, x))
    mean, rstd = (statistic.reshape((batch, groups, 1, 1)) for statistic in (mean, rstd))
    return [dx, ((dy * (x - mean)).sum([3]) * rstd).sum([0]), dy.sum([0, 3])]


@pointwise(aten._weight_norm_interface_backward, operands=4)
def _weight_norm_backward(dw: Value, v: Value, gain: Value, norm: Value, dim: int) -> list[Value]:
    norm = norm.reshape(gain.shape)
    dgain = (dw * v).sum(set(range(v.rank)) - {v.axis(dim)}) / norm
    return [gain / norm * (dw - v * (dgain / norm)), dgain]
