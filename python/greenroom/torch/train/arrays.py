"""Finds the NumPy array, or the buffer, whose memory a tensor was made from.

PyTorch has no call for that. The storage's deleter holds the object, so this reads it there, and
only from a deleter whose code is that of a sample which has shown the same layout.
"""

from __future__ import annotations

import collections
import ctypes
import functools
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from greenroom.torch.train.refusal import UnsupportedStepError

_DATA = 2  # Where a c10::StorageImpl has its data, and then its deleter and that one's context.


class _Maker(NamedTuple):
    """Addresses of code that are the same for all storages that one function of PyTorch makes."""

    deleter: int
    invoker: int  # Of the std::function in the context.
    exporter: int | None  # With DLPack, NumPy's own deleter.

    def owner_in(self, storage: torch.UntypedStorage) -> int | None:
        """Its id, if this has made the storage."""
        *_, deleter, context = _words(storage._cdata, _DATA + 3)
        if deleter != self.deleter:
            return None
        _, held, _, _, invoker = _words(context, 5)
        if invoker != self.invoker:
            return None
        if self.exporter is None:
            return held
        _, owner, exporter = _words(held, 3)
        return owner if exporter == self.exporter else None


def _words(address: int, count: int) -> list[int]:
    return list((ctypes.c_size_t * count).from_address(address))


def _maker_of(make: Callable[[Any], torch.Tensor]) -> _Maker:
    sample = np.ones(1, np.float32)
    storage = make(sample).untyped_storage()
    *_, data, deleter, context = _words(storage._cdata, _DATA + 3)
    if data == storage.data_ptr() and _words(context, 1) == [data]:
        _, held, _, _, invoker = _words(context, 5)
        maker = _Maker(deleter, invoker, None if held == id(sample) else _words(held, 3)[2])
        if maker.owner_in(storage) == id(sample):
            return maker
    raise UnsupportedStepError(
        f"PyTorch {torch.__version__} does not show whether a weight shares the memory of an "
        "array; clone the weights"
    )


@functools.cache
def _makers() -> list[_Maker]:
    from_buffer = functools.partial(torch.frombuffer, dtype=torch.float32)
    return [_maker_of(make) for make in (torch.from_numpy, from_buffer, torch.from_dlpack)]


def _owners(storage: torch.UntypedStorage) -> list[Any]:
    """The object that the storage holds, the one that this is a view of, and so on."""
    if storage.resizable() or storage.device.type != "cpu":
        return []
    address = next(filter(None, (maker.owner_in(storage) for maker in _makers())), None)
    owners, owner = [], address and ctypes.cast(address, ctypes.py_object).value
    while owner is not None:
        owners.append(owner)
        owner = owner.obj if isinstance(owner, memoryview) else getattr(owner, "base", None)
    return owners


def _is_read_only(owner: Any) -> bool:
    try:
        return memoryview(owner).readonly
    except (TypeError, ValueError):
        return False


def _references(objects: dict[int, Any]) -> dict[int, int]:
    """Apart from those of `objects` and of counting."""
    counted = {0: object()} | objects
    counts = {key: sys.getrefcount(each) for key, each in counted.items()}
    return {key: counts[key] - counts[0] - 1 for key in objects}


def shared(
    storages: Iterable[torch.UntypedStorage], aliased: Callable[[Sequence[torch.Tensor]], set[int]]
) -> set[int]:
    """The `_cdata` of those whose memory the program can also reach as an array or a buffer.

    An array may itself be a view of a tensor; `aliased` gives the ids of those that have others.
    """
    chains, objects, holders = _follow(storages)
    seen = {key for key, count in _references(objects).items() if count > len(holders[key])}
    seen |= aliased([each for each in objects.values() if isinstance(each, torch.Tensor)])
    seen |= {
        key for key, each in objects.items() if isinstance(each, np.memmap) and each.mode != "c"
    }
    return {storage for storage, chain in chains.items() if seen.intersection(chain)}


def _follow(
    storages: Iterable[torch.UntypedStorage],
) -> tuple[dict[int, list[int]], dict[int, Any], dict[int, set[int]]]:
    """By id: each storage's owners, those objects, and what holds each of them on the way."""
    chains, holders = {}, collections.defaultdict(set)
    objects: dict[int, Any] = {}
    for storage in storages:
        owners = _owners(storage)
        if not owners or _is_read_only(owners[-1]):  # Then neither side can change the other.
            continue
        chain = chains[storage._cdata] = list(map(id, owners))
        objects.update(zip(chain, owners, strict=True))
        for holder, held in zip([storage._cdata, *chain], chain, strict=False):
            holders[held].add(holder)
        for each in owners:  # A memmap holds its mapping once more, apart from its base.
            if isinstance(each, np.memmap):
                holders[id(vars(each)["_mmap"])].add(-id(each))
    return chains, objects, holders
