"""What tracing knows about each node, with symbolic sizes made concrete."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


class UnsupportedGraph(RuntimeError):
    """A graph that the engine cannot hold in one piece."""


def row_major_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def last_offset(shape: Sequence[int], strides: Sequence[int]) -> int:
    """How many elements lie between a view's first and its last."""
    return sum((size - 1) * step for size, step in zip(shape, strides, strict=True))


def extent(tensor: torch.Tensor) -> tuple[int, int]:
    """The addresses of its first byte, and of the one after its last."""
    elements = last_offset(tensor.shape, tensor.stride()) + 1 if tensor.numel() else 0
    return tensor.data_ptr(), tensor.data_ptr() + elements * tensor.element_size()


def inverse(permutation: Sequence[int]) -> list[int]:
    return sorted(range(len(permutation)), key=permutation.__getitem__)


@dataclass(frozen=True)
class Spec:
    """A tensor as PyTorch would lay it out."""

    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    device: torch.device

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def order(self) -> list[int]:
        """The axes from outermost to innermost. Those without a say keep their places."""
        order = list(range(len(self.shape)))
        free = [axis for axis in order if self.shape[axis] > 1 and self.strides[axis] > 0]
        for place, axis in zip(free, sorted(free, key=lambda a: -self.strides[a]), strict=True):
            order[place] = axis
        return order

    @property
    def nested_shape(self) -> list[int]:
        """The sizes from outermost to innermost."""
        return [self.shape[axis] for axis in self.order]

    @property
    def is_dense(self) -> bool:
        """Whether the elements fill a range of memory, in whichever order."""
        step = 1
        for axis in reversed(self.order):
            if self.shape[axis] > 1 and self.strides[axis] != step:
                return self.size == 0
            step *= self.shape[axis]
        return True


def extents(tensor: torch.Tensor) -> tuple[Any, ...]:
    return (*tensor.shape, *tensor.stride())


class Sizes:
    """Values for the symbols of one graph.

    An input's offset is never among them: each slice of a data set would need a compilation.
    """

    def __init__(self) -> None:
        self._bindings: dict[Any, Any] = {}
        self._known: dict[Any, Any] = {}

    def bind(self, traced: Any, actual: Any) -> None:
        """Learns from an input and from what stood for it during tracing."""
        if isinstance(traced, SYMBOLIC) and traced.node.expr.is_Symbol:
            self._bindings.setdefault(traced.node.expr, actual)
        elif isinstance(actual, torch.Tensor) and actual.layout == torch.strided:
            for symbol, value in zip(extents(traced), extents(actual), strict=False):
                self.bind(symbol, value)

    def scalar(self, traced: Any) -> Any:
        if not isinstance(traced, SYMBOLIC):
            return traced
        expression = traced.node.expr
        if expression not in self._known:
            if not expression.free_symbols <= self._bindings.keys():
                raise UnsupportedGraph(f"the size or number {expression} is not known in advance")
            self._known[expression] = expression.subs(self._bindings)
        return traced.node.pytype(self._known[expression])

    def describe(self, traced: Any) -> Any:
        """`traced`, with Specs for its tensors and numbers for its symbols."""
        if isinstance(traced, list | tuple):
            return [self.describe(item) for item in traced]
        if not isinstance(traced, torch.Tensor):
            return self.scalar(traced)
        if traced.layout != torch.strided:
            raise UnsupportedGraph(f"a tensor has the layout {traced.layout}")
        offset = 0
        with contextlib.suppress(UnsupportedGraph):
            offset = self.scalar(traced.storage_offset())
        return Spec(
            traced.dtype,
            tuple(map(self.scalar, traced.shape)),
            tuple(map(self.scalar, traced.stride())),
            offset,
            traced.device,
        )
