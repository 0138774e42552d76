"""The ops that tracing replaces with simpler ones, because they have no rule of their own."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import _core_aten_decompositions_post_autograd, get_decompositions
from torch._decomp.decompositions import pw_cast_for_opmath
from torch.fx.experimental.symbolic_shapes import statically_known_true

from greenroom.torch import fused_ops, ops  # noqa: F401 (`ops` fills the table of rules)
from greenroom.torch.capture import can_fuse, next_draw
from greenroom.torch.rules import aten, rule_for
from greenroom.torch.values import is_native

# Beyond PyTorch's decompositions into its core ops.
_MORE = (
    aten._upsample_nearest_exact1d,
    aten._upsample_nearest_exact2d,
    aten._upsample_nearest_exact3d,
    aten.addmv,
    aten.dist,
    aten.linalg_vector_norm,
    aten.narrow_copy,
    aten.permute_copy,
    aten.unbind_copy,
    aten.upsample_bicubic2d,
    aten.upsample_nearest1d,
    aten.upsample_nearest2d,
    aten.upsample_nearest3d,
    aten.view_copy,
)
# These would only become other ops that we lack.
_KEPT_WHOLE = (aten.mvlgamma, aten.special_log_ndtr)
# PyTorch's formulas for these divide a Python number by the count of elements.
_MEAN_GRADIENTS = (
    aten.huber_loss_backward.default,
    aten.mse_loss_backward.default,
    aten.smooth_l1_loss_backward.default,
)


def _uniform(size: Any, device: torch.device, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    """Draws from [0, 1), of 53 bits for float64 and otherwise of 24, as float32."""

    def draw() -> torch.Tensor:
        key, stream = next_draw(device)
        return fused_ops.uniform(key, size, stream)

    if dtype != torch.float64:
        return draw()
    return draw().double() + draw().double() * 2**-24 + (draw() * 32).floor().double() * 2**-53


def _below_one(size: Any, device: torch.device, dtype: torch.dtype) -> torch.Tensor:
    """Uniform draws that do not round up to 1 in `dtype`."""
    draws = _uniform(size, device, dtype)
    if dtype.itemsize > 2:
        return draws
    steps = 2 / torch.finfo(dtype).eps
    return (draws * steps).floor() / steps


def _above_zero(size: Any, device: torch.device, dtype: torch.dtype) -> torch.Tensor:
    """Uniform draws whose logarithm is neither infinite nor zero."""
    return _uniform(size, device, dtype).clamp_min(2**-54 if dtype == torch.float64 else 2**-25)


def _normal(size: Any, device: torch.device, dtype: torch.dtype) -> torch.Tensor:
    radius = (-2 * _above_zero(size, device, dtype).log()).sqrt()
    return radius * (2 * math.pi * _uniform(size, device, dtype)).cos()


def _fills(draw: Callable[..., torch.Tensor]) -> Callable[..., Any]:
    """The op that returns `draw(model, ...)` with the type and strides of the tensor `model`."""

    def op(model: torch.Tensor, *args: Any, generator: Any = None, **kwargs: Any) -> Any:
        if generator is not None or not is_native(model.dtype) or not can_fuse(model.device):
            return NotImplemented
        return aten.copy(torch.empty_like(model), draw(model, *args, **kwargs))

    return op


def _random_ops() -> dict[Any, Callable[..., Any]]:
    uniform = _fills(
        lambda x, low=0.0, high=1.0: low + (high - low) * _below_one(x.shape, x.device, x.dtype)
    )
    normal = _fills(lambda x, mean=0.0, std=1.0: mean + std * _normal(x.shape, x.device, x.dtype))
    bernoulli = _fills(
        lambda x, p=None: _uniform(x.shape, x.device, x.dtype) < (x if p is None else p)
    )
    exponential = _fills(lambda x, rate=1.0: -_above_zero(x.shape, x.device, x.dtype).log() / rate)
    return {
        aten.exponential.default: exponential,
        aten.bernoulli.default: bernoulli,
        aten.bernoulli.p: bernoulli,
        aten.bernoulli.Tensor: bernoulli,
        aten.native_dropout.default: _native_dropout,
        aten.normal_functional.default: normal,
        aten.rand.default: lambda size, **options: uniform(torch.empty(size, **options)),
        aten.rand_like.default: lambda x, **options: uniform(torch.empty_like(x, **options)),
        aten.randn.default: lambda size, **options: normal(torch.empty(size, **options)),
        aten.randn_like.default: lambda x, **options: normal(torch.empty_like(x, **options)),
        aten.uniform.default: uniform,
    }


def _native_dropout(x: torch.Tensor, p: float, train: bool | None) -> Any:
    if not can_fuse(x.device):
        return NotImplemented
    ratio = 0 if train is False else p
    kept = aten.copy(torch.empty_like(x, dtype=torch.bool), _uniform(x.shape, x.device) >= ratio)
    return x * kept * (1 / (1 - ratio) if ratio < 1 else 0), kept


def _unless_empty(gradient: Callable[..., Any]) -> Callable[..., Any]:
    def op(dloss: torch.Tensor, x: torch.Tensor, *args: Any) -> Any:
        is_empty = statically_known_true(x.numel() == 0)
        return torch.empty_like(x) if is_empty else gradient(dloss, x, *args)

    return op


def _smooth_l1_gradient(dloss: Any, x: Any, target: Any, reduction: int, beta: float) -> Any:
    """PyTorch's formula takes a sign, which turns NaN into 0."""
    slope = ((x - target) / beta).clamp(-1, 1) if beta else (x - target).sign()
    return dloss * slope / (x.numel() if reduction == 1 else 1)


@functools.cache
def _table() -> dict[Any, Callable[..., Any]]:
    table = {**_core_aten_decompositions_post_autograd(), **get_decompositions(_MORE)}
    table[aten.smooth_l1_loss_backward.default] = pw_cast_for_opmath(_smooth_l1_gradient)
    table |= {op: _unless_empty(table[op]) for op in _MEAN_GRADIENTS}
    return {
        op: decomposition
        for op, decomposition in table.items()
        if rule_for(op) is None and getattr(op, "overloadpacket", None) not in _KEPT_WHOLE
    } | _random_ops()


def decomposition_table() -> dict[Any, Callable[..., Any]]:
    """What to trace with."""
    return dict(_table())
