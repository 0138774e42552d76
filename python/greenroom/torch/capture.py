"""Keeps attention and dropout whole during tracing, and mends PyTorch's formulas for tracing."""

from __future__ import annotations

import contextlib
import math
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing
from torch.fx.experimental.symbolic_shapes import (
    has_free_unbacked_symbols,
    statically_known_true,
    sym_eq,
)
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_map_only

from greenroom.torch import fused_ops
from greenroom.torch.overrides import overridden
from greenroom.torch.values import compute_type

aten = torch.ops.aten
_Key = torch._C.DispatchKey

# The streams of the trace that this thread is making, by the generator's draw that stands for each.
_streams: ContextVar[dict[int, int] | None] = ContextVar("streams", default=None)
_overriding = threading.RLock()


def can_fuse(device: torch.device) -> bool:
    """Whether this thread is in `tracing`, at a point where our ops may stand in."""
    return (
        _streams.get() is not None
        and device.type in ("cpu", "cuda")
        and not torch._C._are_functorch_transforms_active()
        and torch.autograd.forward_ad._current_level < 0
    )


def next_draw(device: torch.device) -> tuple[torch.Tensor, int]:
    """The key and the stream for a random op.

    The stream follows PyTorch's generator rather than a count. Activation checkpointing rewinds
    the generator to repeat a draw, and so gets the same stream again.
    """
    streams = _streams.get()
    assert streams is not None
    with _disable_current_modes():
        draw = int(torch.randint(2**62, (), device="cpu"))
    return fused_ops.random_key(device=device), streams.setdefault(draw, len(streams))


class _Dropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, *draw: Any) -> torch.Tensor:
        ctx.draw = draw
        return fused_ops.dropout(x, *draw)

    @staticmethod
    def backward(ctx: Any, dy: torch.Tensor) -> Any:
        return _Dropout.apply(dy, *ctx.draw), None, None, None


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, q: Any, k: Any, v: Any, mask: Any, *options: Any) -> torch.Tensor:
        y, lse = fused_ops.attention(q, k, v, mask, *options)
        ctx.save_for_backward(q, k, v, y, lse, mask)
        ctx.options = options
        return y

    @staticmethod
    def backward(ctx: Any, dy: torch.Tensor) -> Any:
        if torch.is_grad_enabled():
            raise RuntimeError("Greenroom's fused attention has no second derivative")
        gradients = fused_ops.attention_backward(dy, *ctx.saved_tensors, *ctx.options)
        return (*gradients, None, *(None for _ in ctx.options))


def _is_plain(x: torch.Tensor) -> bool:
    return bool(
        can_fuse(x.device)
        and x.dtype in (torch.float32, torch.float64, torch.float16, torch.bfloat16)
        and x.layout == torch.strided
        and not x.is_nested
        and not has_free_unbacked_symbols(x)
        and x.numel() > 0
    )


def _dropout(original: Callable[..., Any], x: torch.Tensor, p: float, train: bool) -> Any:
    if not (train and 0 < p < 1 and _is_plain(x)):
        return original(x, p, train)
    key, stream = next_draw(x.device)
    return _Dropout.apply(x, key, p, stream)


def _as_heads(x: torch.Tensor, batch: Any) -> torch.Tensor:
    """`x` with two leading axes, which stand for the leading axes `batch`."""
    if len(batch) > 2:
        return x.expand(*batch, -1, -1).flatten(0, -4)
    return x if x.dim() == 4 else x[(None,) * (4 - x.dim())]


def _attention(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    schema = aten.scaled_dot_product_attention.default._schema.arguments
    given = [*args, *(kwargs.get(a.name, a.default_value) for a in schema[len(args) :])]
    q, k, v, mask, ratio, causal, scale, grouped = given
    trains_mask = mask is not None and mask.requires_grad and torch.is_grad_enabled()
    if trains_mask or not 0 <= ratio < 1 or not all(map(_is_plain, (q, k, v))):
        return original(*args, **kwargs)
    # PyTorch checks the arguments, and shows the strides that the caller may rely on. They stay
    # out of the graph, and so do the draws. It gets stand-ins, since reading a view of a tensor
    # that was written to makes that view again, which has to be traced.
    with disable_proxy_modes_tracing(), torch.no_grad(), torch.random.fork_rng(devices=[]):
        likes, named = tree_map_only(
            torch.Tensor,
            lambda x: torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=x.device),
            (args, kwargs),
        )
        model = original(*likes, **named)

    batch = model.shape[:-2]
    if any(x.dim() != 4 for x in (q, k, v)):
        # No fused kernel of PyTorch's takes these, and its formula keeps float32 throughout.
        q, k, v = (x.to(compute_type(x.dtype)) for x in (q, k, v))
    if grouped:
        k, v = (
            x.unsqueeze(-3).expand(*x.shape[:-2], q.size(-3) // x.size(-3), -1, -1).flatten(-4, -3)
            for x in (k, v)
        )
    q, k, v = (
        x if statically_known_true(sym_eq(x.shape[:-2], batch)) else x.expand(*batch, -1, -1)
        for x in (q, k, v)
    )
    if mask is not None:
        mask = mask if mask.dtype == torch.bool else mask.to(q.dtype)
        mask = _as_heads(mask if mask.dim() > 1 else mask.reshape(1, -1), batch)
    key, stream = next_draw(q.device) if ratio > 0 else (None, 0)
    scale = 1 / math.sqrt(int(q.size(-1))) if scale is None else scale
    heads = [_as_heads(x, batch) for x in (q, k, v)]
    y = _Attention.apply(*heads, mask, key, scale, causal, ratio, stream)
    y = y.clone().to(model.dtype)  # The caller may write to it, and the gradient reads the first.
    if len(batch) != 2:
        y = y.reshape(model.shape)
    strides = y.stride()
    with disable_proxy_modes_tracing():  # The model's own strides were never traced.
        if statically_known_true(sym_eq(strides, model.stride())):
            return y
        order = model.dim_order()
    return y.permute(order).contiguous().permute([order.index(a) for a in range(y.dim())])


def _lstm(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Unrolls it. oneDNN's layer needs a workspace between the passes that has no traced size."""
    enabled = torch._C._get_mkldnn_enabled()
    torch._C._set_mkldnn_enabled(False)
    try:
        return original(*args, **kwargs)
    finally:
        torch._C._set_mkldnn_enabled(enabled)


def _hardshrink(original: Callable[..., Any], x: torch.Tensor, lambd: float = 0.5) -> Any:
    """PyTorch's formula passes a gradient to a NaN, and its kernel does not."""
    return torch.where(x.abs() > lambd, x, torch.where(x.isnan(), x.detach(), 0))


def _to_dense(original: Callable[..., Any]) -> Callable[..., Any]:
    """PyTorch 2.11's cuts a tensor that is dense already off from its gradient."""

    def to_dense(x: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        return (torch.Tensor.to_dense if x.layout == torch.strided else original)(
            x, *args, **kwargs
        )

    return to_dense


@contextlib.contextmanager
def overridden_op(op: Any, replacement: Callable[..., Any]) -> Iterator[None]:
    """Has the Python dispatcher call `replacement(original, ...)` for the composite `op`."""
    saved = dict(op.py_kernels)
    composite = _Key.CompositeImplicitAutograd
    original = saved.get(composite) or (lambda *a, **k: op._op_dk(composite, *a, **k))
    for key in (composite, *(saved.keys() & {_Key.Autograd})):
        op.py_kernels[key] = lambda *args, **kwargs: replacement(original, *args, **kwargs)
    op._dispatch_cache.clear()
    try:
        yield
    finally:
        op.py_kernels.clear()
        op.py_kernels.update(saved)
        op._dispatch_cache.clear()


@contextlib.contextmanager
def tracing() -> Iterator[None]:
    """Within it, this thread's traces get our attention, dropout and random ops.

    PyTorch's generator is left as it was found.
    """
    with contextlib.ExitStack() as stack:
        stack.enter_context(_overriding)
        if _streams.get() is None:
            stack.callback(_streams.reset, _streams.set({}))
            stack.enter_context(torch.random.fork_rng(devices=[]))
            stack.enter_context(overridden_op(aten.dropout.default, _dropout))
            stack.enter_context(
                overridden_op(aten.scaled_dot_product_attention.default, _attention)
            )
            stack.enter_context(overridden_op(aten.lstm.input, _lstm))
            stack.enter_context(overridden_op(aten.hardshrink.default, _hardshrink))
            to_dense = _to_dense(FunctionalTensor.to_dense)
            stack.enter_context(overridden(FunctionalTensor, "to_dense", to_dense))
        stack.enter_context(enable_python_dispatcher())
        yield
