"""Scaled dot-product attention and its gradient.

`capture` turns scaled_dot_product_attention into our op before PyTorch picks one of its own
variants, on any device. The CPU's variant still appears in graphs that call it by name.
"""

from __future__ import annotations

import math
import struct
from typing import Any

import torch

from greenroom.torch import fused_ops
from greenroom.torch.rules import Call, aten, lowers, require
from greenroom.torch.values import Value, compute_type


def _attributes(scale: float, causal: bool, ratio: float, stream: int) -> dict[str, Any]:
    return {"scale": float(scale), "causal": int(causal), "ratio": float(ratio), "stream": stream}


def _rest_of_scale(q: Value, scale: float) -> float:
    """What an attribute, being float32, loses of `scale`. float64 queries make up for it."""
    rounded: float = struct.unpack("f", struct.pack("f", scale))[0]
    return scale / rounded if q.dtype == torch.float64 and rounded else 1


@lowers(fused_ops.attention)
def _attention(call: Call, q: Value, *rest: Any) -> list[Value]:
    k, v, mask, key, *options = rest
    types = [(q.dtype, call.shape), (compute_type(q.dtype), q.shape[:-1])]
    inputs = [q * _rest_of_scale(q, options[0]), k, v, mask, key]
    return call.emit.ops("ai.greenroom.Attention", inputs, types, **_attributes(*options))


@lowers(fused_ops.attention_backward)
def _attention_backward(call: Call, *args: Any) -> list[Value]:
    inputs, options = list(args[:8]), args[8:]
    types = [(x.dtype, x.shape) for x in inputs[1:4]]
    rest = _rest_of_scale(inputs[1], options[0])
    inputs[1] *= rest
    dq, dk, dv = call.emit.ops("ai.greenroom.AttentionGrad", inputs, types, **_attributes(*options))
    return [dq * rest, dk, dv]


def _flash_options(
    q: Value,
    k: Value,
    ratio: float = 0,
    causal: bool = False,
    *,
    attn_mask: Value | None = None,
    scale: float | None = None,
) -> list[Any]:
    require(ratio == 0 and q.shape[:2] == k.shape[:2] and q.size > 0)
    scale = 1 / math.sqrt(q.shape[-1]) if scale is None else scale
    return [attn_mask and attn_mask.to(q.dtype), None, scale, causal, 0, 0]


@lowers(aten._scaled_dot_product_flash_attention_for_cpu)
def _flash(call: Call, q: Value, k: Value, v: Value, *args: Any, **kwargs: Any) -> list[Value]:
    return _attention(call, q, k, v, *_flash_options(q, k, *args, **kwargs))


@lowers(aten._scaled_dot_product_flash_attention_for_cpu_backward)
def _flash_backward(call: Call, *args: Any, **kwargs: Any) -> list[Value]:
    options = _flash_options(*args[1:3], *args[6:], **kwargs)
    return _attention_backward(call, *args[:6], *options)
