"""Notices, and undoes, changes in the user's Python objects."""

from __future__ import annotations

import collections
import contextlib
import functools
import gc
import numbers
import pickle
import random
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.utils._pytree import tree_leaves

from greenroom.torch.remembered_calls import LRU_CACHE_TYPE

_VALUES = (numbers.Number, str, bytes, type(None), torch.dtype, torch.device)
_CONTAINERS = (dict, list, set, collections.deque)
_GENERATORS = (random.Random, np.random.RandomState, np.random.Generator)
# PyTorch may lie outside this environment's own packages, as may others with it.
_INSTALLED = (
    *{sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")},
    *(folder for folder in sys.path if folder.endswith(("site-packages", "dist-packages"))),
    *torch.__path__,
)
_MISSING = object()


class _Globals(NamedTuple):
    """Those that one function names."""

    table: dict[str, Any]
    names: tuple[str, ...]


def _same(old: Any, new: Any) -> bool:
    if old is new:
        return True
    if type(old) is not type(new):
        return False
    if isinstance(old, tuple):
        return len(old) == len(new) and all(map(_same, old, new))
    return isinstance(old, _VALUES) and bool(old == new)


def _contents(holder: Any) -> dict[Any, Any]:
    if isinstance(holder, types.CellType):
        with contextlib.suppress(ValueError):  # It is empty.
            return {"": holder.cell_contents}
        return {}
    if isinstance(holder, _Globals):
        return {name: holder.table[name] for name in holder.names if name in holder.table}
    if isinstance(holder, (*_GENERATORS, np.ndarray)):
        return {"": pickle.dumps(holder)}
    if isinstance(holder, _CONTAINERS):
        return dict(holder) if isinstance(holder, dict) else dict(enumerate(holder))
    slots = (k for c in type(holder).__mro__ for k, v in vars(c).items() if _is_slot(k, v))
    return {**getattr(holder, "__dict__", {}), **{k: getattr(holder, k, None) for k in slots}}


def _is_slot(name: str, member: Any) -> bool:
    return isinstance(member, types.MemberDescriptorType) and not name.startswith("__")


def _restore(holder: Any, old: dict[Any, Any], keys: list[Any]) -> None:
    if isinstance(holder, types.CellType):
        holder.cell_contents = old.get("")
    elif isinstance(holder, np.ndarray):
        holder[...] = pickle.loads(old[""])
    elif isinstance(holder, np.random.Generator):
        holder.bit_generator.state = pickle.loads(old[""]).bit_generator.state
    elif isinstance(holder, np.random.RandomState):
        holder.set_state(pickle.loads(old[""]).get_state(legacy=False))
    elif isinstance(holder, random.Random):
        holder.setstate(pickle.loads(old[""]).getstate())
    elif isinstance(holder, list | set | collections.deque):
        holder.clear()
        (holder.update if isinstance(holder, set) else holder.extend)(old.values())
    else:
        holder = holder.table if isinstance(holder, _Globals) else holder
        table = holder if isinstance(holder, dict) else getattr(holder, "__dict__", None)
        for key in keys:
            if not isinstance(table, dict):  # A class, or an object with slots.
                setattr(holder, key, old[key]) if key in old else delattr(holder, key)
            elif key in old:
                table[key] = old[key]
            else:
                del table[key]


def _is_harmless(holder: Any, key: Any) -> bool:
    """Whether the code sets it again whenever it needs it."""
    if isinstance(key, str) and key == "__warningregistry__":
        return True
    # transformers sets flags and fills caches on first use.
    owner = holder.__name__ if isinstance(holder, types.ModuleType) else type(holder).__module__
    if owner.partition(".")[0] == "transformers":
        return True
    if not isinstance(holder, torch.nn.Module):
        return False
    # PyTorch's own modules work these out from their parameters in each forward pass.
    hooks = holder._forward_pre_hooks.values()
    derived = (getattr(hook, name, "") for hook in hooks for name in ("name", "_tensor_name"))
    return key in ("_flat_weights", "_flat_weight_refs", *derived)


def is_users(thing: Any) -> bool:
    """Whether a function, a class or a module is no part of Python or of an installed package."""
    name = thing.__name__ if isinstance(thing, types.ModuleType) else thing.__module__
    path = getattr(sys.modules.get(name), "__file__", None)
    return not path.startswith(_INSTALLED) if path else name not in sys.builtin_module_names


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _names(inner)


def _reach(label: str, thing: Any) -> Iterator[tuple[str, Any]]:
    """What a value leads to, other than by its contents."""
    if isinstance(thing, types.FunctionType):
        cells = zip(thing.__code__.co_freevars, thing.__closure__ or (), strict=True)
        yield from cells
        yield label, (thing.__defaults__, thing.__kwdefaults__)
        yield "", _Globals(thing.__globals__, tuple(_names(thing.__code__)))
    elif isinstance(thing, types.MethodType | staticmethod | classmethod):
        yield from ((label, getattr(thing, part, None)) for part in ("__func__", "__self__"))
    elif isinstance(thing, functools.partial):
        yield from ((label, part) for part in (thing.func, thing.args, thing.keywords))
    elif isinstance(thing, tuple) and not isinstance(thing, _Globals):
        yield from ((label, item) for item in thing)
    else:
        yield label, type(thing)


def _is_followed(thing: Any) -> bool:
    if isinstance(thing, types.FunctionType | type | types.ModuleType):
        return is_users(thing)
    wrappers = (tuple, types.MethodType, staticmethod, classmethod, functools.partial)
    holders = (*_CONTAINERS, *_GENERATORS, np.ndarray, types.CellType, types.SimpleNamespace)
    return isinstance(thing, (*wrappers, *holders, torch.nn.Module)) or is_users(type(thing))


class Snapshot:
    """What some objects hold now, by label.

    It takes the `owners` with their lists, dicts and sets, and all of the user's that the `roots`
    lead to, through attributes, items, closures and globals.
    """

    def __init__(self, owners: Mapping[str, Any], roots: Mapping[str, Any]) -> None:
        self._holders: dict[int, tuple[str, Any, dict[Any, Any]]] = {}
        self.tensors: list[torch.Tensor] = []  # That the roots lead to.
        for label, owner in owners.items():
            contents = self._hold(label, owner)
            if isinstance(owner, (types.ModuleType, type, *_CONTAINERS)):
                continue
            for key, value in contents.items():
                if isinstance(value, _CONTAINERS) and not _is_harmless(owner, key):
                    self._hold(f"{label}.{key}".strip("."), value)
        waiting, seen = collections.deque(roots.items()), {}
        while waiting:
            label, thing = waiting.popleft()
            if isinstance(thing, _VALUES) or id(thing) in seen:
                continue
            seen[id(thing)] = thing
            if isinstance(thing, torch.Tensor):
                self.tensors.append(thing)
            elif _is_followed(thing):
                items = self._hold(label, thing).items()
                waiting += _reach(label, thing)
                waiting += (
                    (f"{label}.{k}".strip("."), v) for k, v in items if not _is_harmless(thing, k)
                )

    def holds(self) -> bool:
        return not any(keys for *_, keys in self._changes())

    def undo(self) -> list[str]:
        """Puts everything back, and says what had changed."""
        effects = []
        for label, holder, old, keys in self._changes():
            if keys:
                _restore(holder, old, keys)
            verb = "draws from" if isinstance(holder, _GENERATORS) else "sets"
            effects += [
                f"{verb} {f'{label}.{k}'.strip('.')}" for k in keys if not _is_harmless(holder, k)
            ]
        return effects

    def _changes(self) -> Iterator[tuple[str, Any, dict[Any, Any], list[Any]]]:
        for label, holder, old in self._holders.values():
            new = _contents(holder)
            keys = [k for k in old | new if not _same(old.get(k, _MISSING), new.get(k, _MISSING))]
            yield label, holder, old, keys

    def _hold(self, label: str, holder: Any) -> dict[Any, Any]:
        return self._holders.setdefault(id(holder), (label, holder, _contents(holder)))[2]


def clear_caches_of_stand_ins() -> None:
    """An lru_cache that first ran in a trace would hand its fake tensor to later eager code."""
    for cached in (
        each for each in gc.get_referrers(LRU_CACHE_TYPE) if type(each) is LRU_CACHE_TYPE
    ):
        held = gc.get_referents(cached)
        # A bounded cache's results are its referents, and an unbounded one's lie in its dict.
        if any(isinstance(x, FunctionalTensor) for x in tree_leaves(held)):
            cached.cache_clear()
