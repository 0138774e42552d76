"""Activations, softmax and dropout, with their gradients.

A gradient's formula shares no step with its forward formula. The engine would merge the two, and
then keep that step's result from one pass to the other.
"""

from __future__ import annotations

import math

import torch

from greenroom.torch import fused_ops
from greenroom.torch.ops.arithmetic import clamp
from greenroom.torch.rules import Call, aten, lowers, pointwise
from greenroom.torch.values import Value

lowers(aten.relu)(lambda call, x: x.map("Relu"))
lowers(aten.gelu)(lambda call, x, approximate="none": x.map("Gelu", approximate=approximate))
lowers(aten.hardswish)(lambda call, x: x.map("HardSwish"))
pointwise(aten.hardsigmoid)(lambda x: clamp(x + 3, 0, 6) / 6)
pointwise(aten.hardtanh)(lambda x, low=-1, high=1: clamp(x, low, high))
pointwise(aten.silu)(lambda x: x * x.map("Sigmoid"))
pointwise(aten.threshold)(lambda x, threshold, value: (x <= threshold).select(value, x))
pointwise(aten.sigmoid_backward, operands=2)(lambda dy, y: dy * (1 - y) * y)
pointwise(aten.tanh_backward, operands=2)(lambda dy, y: dy * (1 - y * y))


@lowers(aten.threshold_backward)
def _threshold_backward(call: Call, dy: Value, x: Value, threshold: float) -> Value:
    if threshold == 0 and call.dtype.is_floating_point:
        return dy.to(call.dtype).map("ai.greenroom.ReluGrad", x)
    return (x.widened() <= threshold).select(0, dy)


@lowers(aten.gelu_backward)
def _gelu_backward(call: Call, dy: Value, x: Value, *, approximate: str = "none") -> Value:
    return dy.to(call.dtype).map("ai.greenroom.GeluGrad", x, approximate=approximate)


@pointwise(aten.hardtanh_backward, operands=2)
def _hardtanh_backward(dy: Value, x: Value, low: float, high: float) -> Value:
    return ((x > low) & (x < high)).select(dy, 0)


@pointwise(aten.silu_backward, operands=2)
def _silu_backward(dy: Value, x: Value) -> Value:
    sigmoid = 1 / (1 + (-x).map("Exp"))
    return dy * sigmoid * (1 + x * (1 - sigmoid))


@pointwise(aten.hardswish_backward, operands=2)
def _hardswish_backward(dy: Value, x: Value) -> Value:
    return (x <= -3).select(0, (x >= 3).select(dy, dy * (x / 3 + 0.5)))


@pointwise(aten.hardsigmoid_backward, operands=2)
def _hardsigmoid_backward(dy: Value, x: Value) -> Value:
    return ((x > -3) & (x < 3)).select(dy / 6, 0)


@pointwise(aten.leaky_relu)
def _leaky_relu(x: Value, slope: float = 0.01) -> Value:
    if x.dtype == torch.float32:
        return x.map("LeakyRelu", alpha=float(slope))
    return x.map("PRelu", slope)


@pointwise(aten.leaky_relu_backward, operands=2)
def _leaky_relu_backward(dy: Value, x: Value, slope: float, is_result: bool) -> Value:
    return (x > 0).select(dy, dy * slope)


@pointwise(aten.elu)
def _elu(x: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Value:
    negative = (x * input_scale).map("ai.greenroom.Expm1") * (alpha * scale)
    return (x <= 0).select(negative, x * scale)


@pointwise(aten.elu_backward, operands=1)
def _elu_backward(
    dy: Value, alpha: float, scale: float, input_scale: float, is_result: bool, x: Value
) -> Value:
    x = x.widened()
    slope = x + alpha * scale if is_result else (x * input_scale).map("Exp") * (alpha * scale)
    return (x > 0).select(dy * scale, dy * input_scale * slope)


@pointwise(aten.softplus)
def _softplus(x: Value, beta: float = 1, threshold: float = 20) -> Value:
    return (x * beta > threshold).select(x, (x * beta).map("Softplus") / beta)


def _softmax(op: str, x: Value, dim: int) -> Value:
    return x.with_axis().op(op, axis=x.axis(dim))


lowers(aten._softmax)(lambda call, x, dim, _: _softmax("Softmax", x.to(call.dtype), dim))
lowers(aten._log_softmax)(lambda call, x, dim, _: _softmax("LogSoftmax", x.to(call.dtype), dim))


@lowers(aten._safe_softmax)
def _safe_softmax(call: Call, x: Value, dim: int, dtype: torch.dtype | None = None) -> Value:
    x = x.to(call.dtype)
    sees_nothing = x.reduce("Max", [x.axis(dim)]).equals(-math.inf)
    return sees_nothing.select(0, _softmax("Softmax", x, dim))


@pointwise(aten._softmax_backward_data, operands=2)
def _softmax_backward(dy: Value, y: Value, dim: int, dtype: torch.dtype) -> Value:
    return y * (dy - (dy * y).sum([y.axis(dim)]))


@pointwise(aten._log_softmax_backward_data, operands=2)
def _log_softmax_backward(dy: Value, y: Value, dim: int, dtype: torch.dtype) -> Value:
    return dy - y.map("Exp") * dy.sum([y.axis(dim)])


@lowers(fused_ops.dropout)
def _dropout(call: Call, x: Value, key: Value, ratio: float, stream: int) -> Value:
    return x.op("ai.greenroom.Dropout", key, ratio=float(ratio), stream=stream)


pointwise(aten.native_dropout_backward, operands=2)(lambda dy, kept, scale: dy * kept * scale)
