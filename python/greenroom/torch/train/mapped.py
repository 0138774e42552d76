"""Keeps tensors that are mapped from files out of the process's resident memory."""

from __future__ import annotations

import contextlib
import ctypes
import os
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from greenroom import _core

_PIECE = 16 << 20
_SLAB = 256 << 20
_SMALLEST_SWAPPED = 256 << 10


def is_mapped(tensor: torch.Tensor) -> bool:
    is_dense = tensor.is_cpu and tensor.is_contiguous()
    return is_dense and _core.is_mapped_from_file(tensor.data_ptr(), tensor.nbytes)


def drop_pages(tensor: torch.Tensor) -> None:
    if tensor.is_cpu and tensor.layout == torch.strided and tensor.is_contiguous():
        _core.drop_file_pages(tensor.data_ptr(), tensor.nbytes)


class Lent:
    """A tensor's memory, which the engine reads where it lies."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._storage = tensor.untyped_storage()  # Keeps the memory alive.
        # Another tensor of that storage would pass for an alias.
        memory = (ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr())
        self.view = torch.frombuffer(memory, dtype=tensor.dtype).view(tensor.shape)

    def is_of(self, tensor: torch.Tensor) -> bool:
        return bool(tensor.data_ptr() == self.view.data_ptr())


def pieces(source: torch.Tensor) -> Iterator[torch.Tensor]:
    """Runs of its rows. One that is mapped leaves the resident memory when the next is taken."""
    for piece in source.split(max(1, _PIECE * len(source) // source.nbytes)):
        yield piece
        drop_pages(piece)


def copy(to: torch.Tensor, source: torch.Tensor) -> None:
    if source.shape != to.shape or not is_mapped(source):
        to.copy_(source)
        return
    start = 0
    for piece in pieces(source):
        to[start : start + len(piece)].copy_(piece)
        start += len(piece)


@contextlib.contextmanager
def streamed(model: torch.nn.Module) -> Iterator[None]:
    """Within it, the mapped weights that a module has read eagerly leave the memory again."""

    def drop(module: torch.nn.Module, *_: Any) -> None:
        for weight in module.parameters(recurse=False):
            drop_pages(weight)

    with contextlib.ExitStack() as stack:
        for module in model.modules():
            if module._parameters:
                stack.enter_context(module.register_forward_hook(drop))
        yield


class SwapMemory(torch.overrides.TorchFunctionMode):
    """Makes tensors in swap files. Within it, so does `zeros_like`, as optimizers make state."""

    def __init__(self, directory: str | os.PathLike[str]) -> None:
        super().__init__()
        self._directory = directory
        self._rest = torch.empty(0, dtype=torch.uint8)

    def zeros_like(self, like: torch.Tensor) -> torch.Tensor:
        if not like.is_cpu or like.layout != torch.strided or like.nbytes < _SMALLEST_SWAPPED:
            return torch.zeros_like(like)
        if len(self._rest) < like.nbytes:
            slab = _core.swap_memory(self._directory, max(like.nbytes, _SLAB))
            self._rest = torch.from_dlpack(slab.capsule())
        # With a storage of its own, it is saved apart from the rest.
        memory = torch.from_dlpack(self._rest[: like.nbytes]).view(like.dtype)
        self._rest = self._rest[like.nbytes + -like.nbytes % 64 :]
        strides = torch.empty_like(like, device="meta").stride()
        return memory.as_strided(like.shape, strides).detach()

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if (
            func is torch.zeros_like
            and args
            and kwargs in (None, {}, {"memory_format": torch.preserve_format})
        ):
            return self.zeros_like(args[0])
        return func(*args, **(kwargs or {}))
