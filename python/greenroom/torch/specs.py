"""How PyTorch lays out a tensor."""

from __future__ import annotations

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


def address_range(tensor: torch.Tensor) -> tuple[int, int]:
    """The addresses of its first byte, and of the one after its last."""
    elements = last_offset(tensor.shape, tensor.stride()) + 1 if tensor.numel() else 0
    return tensor.data_ptr(), tensor.data_ptr() + elements * tensor.element_size()


def row_major_bytes(tensor: torch.Tensor) -> memoryview:
    """Its elements, on the host."""
    elements = tensor.cpu().resolve_conj().resolve_neg().contiguous().flatten()
    return memoryview(elements.view(torch.uint8).numpy())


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
        # Any order gives the right values, so this leaves no guard on open sizes.
        shape, strides = ([getattr(n, "hint", n) for n in ns] for ns in (self.shape, self.strides))
        free = [axis for axis in order if shape[axis] > 1 and strides[axis] > 0]
        for place, axis in zip(free, sorted(free, key=lambda a: -strides[a]), strict=True):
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
            if self.strides[axis] != step and self.shape[axis] > 1:
                return self.size == 0
            step *= self.shape[axis]
        return True


def extents(tensor: torch.Tensor) -> tuple[Any, ...]:
    return (*tensor.shape, *tensor.stride())
