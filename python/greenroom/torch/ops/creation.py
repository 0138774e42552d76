"""Ops that make, copy and convert tensors. Of their options only type and shape matter here."""

from __future__ import annotations

from typing import Any

import torch

from greenroom.torch import fused_ops
from greenroom.torch.rules import Call, aten, lowers, prims
from greenroom.torch.values import Operand, Value


@lowers(aten.zeros, aten.zeros_like, aten.new_zeros, aten.zero, aten._efficientzerotensor)
@lowers(aten.empty, aten.empty_like, aten.new_empty)
@lowers(aten.empty_strided, aten.empty_permuted, aten.new_empty_strided)
def _zeros(call: Call, *_: Any, **options: Any) -> Value:
    return call.emit.scalar(0, call.dtype)


@lowers(aten.ones, aten.ones_like, aten.new_ones)
def _ones(call: Call, *_: Any, **options: Any) -> Value:
    return call.emit.scalar(1, call.dtype)


@lowers(aten.full, aten.full_like, aten.new_full, aten.fill, aten.scalar_tensor)
def _full(call: Call, *args: Operand, **options: Any) -> Value:
    return call.emit.scalar(args[-1], call.dtype)


@lowers(
    aten.clone, aten.lift_fresh_copy, aten._to_copy, prims.convert_element_type, prims.copy_strided
)
def _copy_of(call: Call, x: Value, *_: Any, **options: Any) -> Value:
    return x


@lowers(aten.copy.default)
def _copy(call: Call, destination: Value, source: Operand, non_blocking: bool = False) -> Value:
    return call.emit.scalar(source, call.dtype)


def _sequence(call: Call, start: float, step: float) -> Value:
    exact = torch.float64 if call.dtype.is_floating_point else torch.int64
    if call.dtype != torch.int64 and float in (type(start), type(step)):
        exact = torch.float64
    return call.emit.range(call.shape[0]).to(exact) * step + start


@lowers(aten.arange)
def _arange(call: Call, *bounds: float, **options: Any) -> Value:
    return _sequence(call, bounds[0] if bounds[1:] else 0, bounds[2] if bounds[2:] else 1)


@lowers(prims.iota)
def _iota(call: Call, length: int, *, start: int, step: int, **options: Any) -> Value:
    return _sequence(call, start, step)


@lowers(fused_ops.uniform)
def _uniform(call: Call, key: Value, size: list[int], stream: int) -> Value:
    types = [(torch.float32, call.shape)]
    inputs = [key, call.emit.integers(size)]
    return call.emit.ops("ai.greenroom.RandomUniform", inputs, types, stream=stream)[0]
