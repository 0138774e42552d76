"""Elementwise arithmetic, comparisons and logic."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from greenroom.torch.rules import Call, aten, lowers, pointwise
from greenroom.torch.sizes import hint, is_open
from greenroom.torch.values import Operand, Value

_FUNCTIONS = {
    aten.acos: "Acos",
    aten.acosh: "Acosh",
    aten.asin: "Asin",
    aten.asinh: "Asinh",
    aten.atan: "Atan",
    aten.atanh: "Atanh",
    aten.cos: "Cos",
    aten.cosh: "Cosh",
    aten.erf: "Erf",
    aten.erfc: "ai.greenroom.Erfc",
    aten.exp: "Exp",
    aten.expm1: "ai.greenroom.Expm1",
    aten.log: "Log",
    aten.log1p: "ai.greenroom.Log1p",
    aten.neg: "Neg",
    aten.reciprocal: "Reciprocal",
    aten.sigmoid: "Sigmoid",
    aten.sin: "Sin",
    aten.sinh: "Sinh",
    aten.sqrt: "Sqrt",
    aten.tan: "Tan",
    aten.tanh: "Tanh",
}
for _target, _op in _FUNCTIONS.items():
    pointwise(_target)(operator.methodcaller("map", _op))


def _rounded(x: Value, op: str) -> Value:
    return x.map(op) if x.dtype.is_floating_point else x


pointwise(aten.floor)(lambda x: _rounded(x, "Floor"))
pointwise(aten.ceil)(lambda x: _rounded(x, "Ceil"))
pointwise(aten.trunc)(lambda x: _rounded(x, "ai.greenroom.Trunc"))
pointwise(aten.abs)(lambda x: x if x.dtype == torch.bool else abs(x))
pointwise(aten.rsqrt)(lambda x: 1 / x.map("Sqrt"))
pointwise(aten.exp2)(lambda x: x.like(2).map("Pow", x))
pointwise(aten.log2)(lambda x: x.map("Log") / math.log(2))
pointwise(aten.log10)(lambda x: x.map("Log") / math.log(10))
pointwise(aten.atan2, operands=2)(lambda y, x: y.map("ai.greenroom.Atan2", x))
pointwise(aten.bitwise_not)(operator.invert)
pointwise(aten.bitwise_and, operands=2)(operator.and_)
pointwise(aten.bitwise_or, operands=2)(operator.or_)
pointwise(aten.bitwise_xor, operands=2)(operator.xor)
pointwise(aten.logical_not)(operator.invert)
pointwise(aten.logical_and, operands=2)(operator.and_)
pointwise(aten.logical_or, operands=2)(operator.or_)
pointwise(aten.logical_xor, operands=2)(operator.xor)


def _operands(call: Call, *operands: Operand) -> list[Value]:
    """For an op of one step, which rounds once as it is and may then join a product's kernel."""
    if all(isinstance(x, Value) and x.dtype == call.dtype for x in operands):
        return [x for x in operands if isinstance(x, Value)]
    return list(map(call.wide, operands))


@lowers(aten.add)
def _add(call: Call, x: Operand, y: Operand, alpha: float = 1) -> Value:
    if alpha != 1:
        return call.wide(x) + call.wide(y) * alpha
    a, b = _operands(call, x, y)
    return a + b


@lowers(aten.mul)
def _mul(call: Call, x: Operand, y: Operand) -> Value:
    a, b = _operands(call, x, y)
    return a * b


pointwise(aten.sub, operands=2)(lambda x, y, alpha=1: x - y * alpha)
pointwise(aten.rsub, operands=2)(lambda x, y, alpha=1: y - x * alpha)
pointwise(aten.addcmul, operands=3)(lambda x, a, b, value=1: x + a * value * b)
pointwise(aten.addcdiv, operands=3)(lambda x, a, b, value=1: x + a * value / b)


@pointwise(aten.fmod, operands=2)
def _fmod(x: Value, y: Value) -> Value:
    return x.map("Mod", y, fmod=1)


def _signs_differ(rest: Value, y: Value) -> Value:
    return ~rest.equals(0) & ((rest < 0) ^ (y < 0))


@pointwise(aten.remainder, operands=2)
def _remainder(x: Value, y: Value) -> Value:
    if not x.dtype.is_floating_point:
        return x.map("Mod", y)
    rest = _fmod(x, y)
    return _signs_differ(rest, y).select(rest + y, rest)


@pointwise(aten.floor_divide, operands=2)
def _floor_divide(x: Value, y: Value) -> Value:
    # Through the exact remainder, since x / y may round up to the next whole number.
    rest = _fmod(x, y)
    quotient = (x - rest) / y - _signs_differ(rest, y).to(x.dtype)
    if not x.dtype.is_floating_point:
        return quotient
    return y.equals(0).select(x / y, quotient.map("Round"))


@lowers(aten.div)
def _div(call: Call, x: Operand, y: Operand, *, rounding_mode: str | None = None) -> Value:
    a, b = call.wide(x), call.wide(y)
    if rounding_mode == "floor":
        return _floor_divide(a, b)
    if rounding_mode == "trunc":
        return _rounded((a / b).to(call.dtype), "ai.greenroom.Trunc")
    return a / b


# PyTorch refuses a negative power of integers, and gives floats for a fractional one.
_POWERS: dict[float, Callable[[Value], Value]] = {
    0: lambda x: x.like(1),
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: lambda x: x.map("Sqrt"),
    -0.5: lambda x: 1 / x.map("Sqrt"),
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
}


@lowers(aten.pow)
def _pow(call: Call, base: Operand, exponent: Operand) -> Value:
    x = call.wide(base)
    if not isinstance(exponent, Value) and exponent in _POWERS:
        return _POWERS[exponent](x)
    return x.map("Pow", exponent)


@pointwise(aten.round)
def _round(x: Value, *, decimals: int = 0) -> Value:
    if decimals == 0:
        return _rounded(x, "Round")
    unit = 10.0 ** abs(decimals)
    return (x * unit).map("Round") / unit if decimals > 0 else (x / unit).map("Round") * unit


@pointwise(aten.sign, aten.sgn)
def _sign(x: Value) -> Value:
    if x.dtype.is_floating_point:
        return x.map("IsNaN").select(0, x.map("Sign"))
    return x if x.dtype == torch.bool else x.map("Sign")


@lowers(aten.signbit)
def _signbit(call: Call, x: Value) -> Value:
    if x.dtype.is_floating_point:
        return (x < 0) | (1 / x.widened() < 0)
    return x < 0


@lowers(aten.copysign)
def _copysign(call: Call, x: Value, y: Operand) -> Value:
    size = abs(call.wide(x))
    return _signbit(call, call.wide(y)).select(-size, size)


@pointwise(aten.maximum, aten.max.other, operands=2)
def maximum(x: Value, y: Value) -> Value:
    return x | y if x.dtype == torch.bool else x.map("Max", y)


@pointwise(aten.minimum, aten.min.other, operands=2)
def minimum(x: Value, y: Value) -> Value:
    return x & y if x.dtype == torch.bool else x.map("Min", y)


pointwise(aten.fmax, operands=2)(lambda x, y: (x.equals(x) & ~(y > x)).select(x, y))
pointwise(aten.fmin, operands=2)(lambda x, y: (x.equals(x) & ~(y < x)).select(x, y))


@pointwise(aten.clamp)
def clamp(x: Value, low: Operand | None = None, high: Operand | None = None) -> Value:
    bounds = [None if bound is None else x.like(bound) for bound in (low, high)]
    if x.dtype.is_floating_point and all(b is None or b.rank == 0 for b in bounds):
        return x.op("Clip", *bounds)
    raised = x if bounds[0] is None else maximum(x, bounds[0])
    return raised if bounds[1] is None else minimum(raised, bounds[1])


pointwise(aten.clamp_min)(clamp)
pointwise(aten.clamp_max)(lambda x, high: clamp(x, None, high))


@lowers(aten.where.self)
def _where(call: Call, condition: Value, x: Operand, y: Operand) -> Value:
    then, otherwise = _operands(call, x, y)
    return condition.to(torch.bool).select(then, otherwise)


lowers(aten.masked_fill)(lambda call, x, mask, value: _where(call, mask, value, x))


def _promoted(x: Operand, y: Operand) -> torch.dtype:
    """PyTorch's type for an op on both. Numbers count least, then 0-d tensors."""
    stand_ins = (
        torch.empty((0,) * min(a.rank, 1), dtype=a.dtype, device="cpu")
        if isinstance(a, Value)
        else (hint(a) if is_open(a) else a)
        for a in (x, y)
    )
    return torch.result_type(*stand_ins)


def _comparison(compare: Callable[[Value, Value], Value]) -> Callable[..., Value]:
    def rule(call: Call, x: Operand, y: Operand) -> Value:
        dtype = _promoted(x, y)
        return compare(call.emit.scalar(x, dtype), call.emit.scalar(y, dtype))

    return rule


_COMPARISONS: dict[Any, Callable[[Value, Value], Value]] = {
    aten.eq: Value.equals,
    aten.ne: lambda x, y: ~x.equals(y),
    aten.lt: operator.lt,
    aten.le: operator.le,
    aten.gt: operator.gt,
    aten.ge: operator.ge,
}
for _target, _compare in _COMPARISONS.items():
    lowers(_target)(_comparison(_compare))


def _float_test(op: str) -> Callable[[Call, Value], Value]:
    return lambda call, x: x.map(op) if x.dtype.is_floating_point else call.wide(False)


lowers(aten.isnan)(_float_test("IsNaN"))
lowers(aten.isinf)(_float_test("IsInf"))
