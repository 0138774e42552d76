"""Ops that combine or order the elements along axes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from greenroom.torch.rules import Call, aten, lowers
from greenroom.torch.values import Value, concat


def _axes(x: Value, dims: int | list[int] | None) -> list[int]:
    """No axes mean all of them."""
    if isinstance(dims, int):
        return [x.axis(dims)]
    return [x.axis(dim) for dim in dims or range(x.rank)]


def _numeric(x: Value) -> Value:
    return x.to(torch.int64) if x.dtype == torch.bool else x


def _reduction(kind: str) -> Callable[..., Value]:
    def rule(call: Call, x: Value, dims: Any = None, keepdim: bool = False, **_: Any) -> Value:
        return _numeric(x.to(call.dtype)).reduce(kind, _axes(x, dims))

    return rule


lowers(aten.sum)(_reduction("Sum"))
lowers(aten.mean)(_reduction("Mean"))
lowers(aten.prod)(_reduction("Prod"))
lowers(aten.amax, aten.max.default)(_reduction("Max"))
lowers(aten.amin, aten.min.default)(_reduction("Min"))


def _quantifier(kind: str, of_nothing: bool) -> Callable[..., Value]:
    def rule(call: Call, x: Value, dims: Any = None, keepdim: bool = False) -> Value:
        if x.size == 0:
            return call.wide(of_nothing)
        truth = x.to(torch.bool).to(torch.uint8)
        return truth.reduce(kind, [] if dims == [] else _axes(x, dims))

    return rule


lowers(aten.any)(_quantifier("Max", of_nothing=False))
lowers(aten.all)(_quantifier("Min", of_nothing=True))


def position_of(kind: str, x: Value, dim: int | None) -> Value:
    """Of the first Max or Min, with the axis kept. A NaN is preferred to either."""
    x = _numeric(x.flat() if dim is None else x.with_axis())
    axis = x.axis(dim or 0)
    return x.op(f"Arg{kind}", shape=x.shape_with(axis, 1), dtype=torch.int64, axis=axis)


def _lower_extreme(kind: str, position: Any, with_position: Any) -> None:
    @lowers(position)
    def only_position(call: Call, x: Value, dim: int | None = None, keepdim: bool = False) -> Value:
        return position_of(kind, x, dim)

    @lowers(with_position)
    def both(call: Call, x: Value, dim: int, keepdim: bool = False) -> tuple[Value, Value]:
        return _numeric(x).reduce(kind, [x.axis(dim)]), position_of(kind, x, dim)


_lower_extreme("Max", aten.argmax, aten.max.dim)
_lower_extreme("Min", aten.argmin, aten.min.dim)


@lowers(aten.var_mean.correction)
def _var_mean(
    call: Call, x: Value, dims: Any = None, *, correction: float | None = None, **_: Any
) -> tuple[Value, Value]:
    x, axes = call.wide(x), _axes(x, dims)
    mean = x.reduce("Mean", axes)
    count = call.emit.scalar(x.size // mean.size, torch.float64)
    freedom = (count - (1 if correction is None else correction)).map("Max", 0)
    centered = x - mean
    return (centered * centered).sum(axes) / freedom, mean


lowers(aten.var.correction)(lambda *args, **kwargs: _var_mean(*args, **kwargs)[0])


@lowers(aten.cumsum.default)
def _cumsum(call: Call, x: Value, dim: int, *, dtype: torch.dtype | None = None) -> Value:
    terms = _numeric(x.to(call.dtype)).with_axis()
    return terms.op("CumSum", call.emit.integers([x.axis(dim)]))


@lowers(aten.cumprod.default)
def _cumprod(call: Call, x: Value, dim: int, *, dtype: torch.dtype | None = None) -> Value:
    """Each round doubles the number of factors that an element holds."""
    x, axis = _numeric(x.to(call.dtype)).widened().with_axis(), x.axis(dim)
    size, held = x.shape[axis], 1
    while held < size:
        later = x.slice(axis, held, size - held) * x.slice(axis, 0, size - held)
        x, held = concat([x.slice(axis, 0, held), later], axis), 2 * held
    return x


@lowers(aten.topk.default)
def _topk(
    call: Call, x: Value, k: int, dim: int = -1, largest: bool = True, ordered: bool = True
) -> list[Value]:
    x, axis = _numeric(x).with_axis(), x.axis(dim)
    shape = x.shape_with(axis, k)
    types = [(x.dtype, shape), (torch.int64, shape)]
    return call.emit.ops(
        "TopK", [x, call.emit.integers([k])], types, axis=axis, largest=int(largest)
    )


@lowers(aten.sort.default, aten.sort.stable)
def _sort(
    call: Call, x: Value, dim: int = -1, descending: bool = False, *, stable: Any = None
) -> list[Value]:
    return _topk(call, x, x.with_axis().shape[dim], dim, descending)
