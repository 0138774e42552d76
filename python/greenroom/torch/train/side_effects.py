"""Notices, and undoes, what a trace changes in the user's Python objects."""

from __future__ import annotations

import collections
import contextlib
import numbers
import random
import types
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

_VALUES = (numbers.Number, str, bytes, type(None), torch.dtype, torch.device)
_CONTAINERS = (dict, list, set, collections.deque)
_MISSING = object()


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
    if isinstance(holder, _CONTAINERS):
        return dict(holder) if isinstance(holder, dict) else dict(enumerate(holder))
    slots = (k for c in type(holder).__mro__ for k, v in vars(c).items() if _is_slot(k, v))
    return {**getattr(holder, "__dict__", {}), **{k: getattr(holder, k, None) for k in slots}}


def _is_slot(name: str, member: Any) -> bool:
    return isinstance(member, types.MemberDescriptorType) and not name.startswith("__")


def _restore(holder: Any, old: dict[Any, Any], keys: list[Any]) -> None:
    if isinstance(holder, types.CellType):
        holder.cell_contents = old.get("")
    elif isinstance(holder, list | set | collections.deque):
        holder.clear()
        (holder.update if isinstance(holder, set) else holder.extend)(old.values())
    else:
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
    if key == "__warningregistry__":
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


class Snapshot:
    """What some objects hold now. `owners` are by label, and so are their lists, dicts and sets."""

    def __init__(self, owners: Mapping[str, Any]) -> None:
        self._holders: dict[int, tuple[str, Any, dict[Any, Any]]] = {}
        for label, owner in owners.items():
            contents = self._hold(label, owner)
            if isinstance(owner, (types.ModuleType, type, *_CONTAINERS)):
                continue
            for key, value in contents.items():
                if isinstance(value, _CONTAINERS) and not _is_harmless(owner, key):
                    self._hold(f"{label}.{key}".rstrip("."), value)
        self._draws = random.getstate(), np.random.get_state()

    def undo(self) -> list[str]:
        """Puts everything back, and says what had changed."""
        effects = []
        for label, holder, old in self._holders.values():
            new = _contents(holder)
            keys = [k for k in old | new if not _same(old.get(k, _MISSING), new.get(k, _MISSING))]
            if keys:
                _restore(holder, old, keys)
            effects += [
                f"sets {label}.{k}".rstrip(".") for k in keys if not _is_harmless(holder, k)
            ]
        python, numpy = self._draws
        if random.getstate() != python:
            effects.append("draws from random")
            random.setstate(python)
        if not all(map(np.array_equal, np.random.get_state(), numpy)):
            effects.append("draws from numpy.random")
            np.random.set_state(numpy)
        return effects

    def _hold(self, label: str, holder: Any) -> dict[Any, Any]:
        return self._holders.setdefault(id(holder), (label, holder, _contents(holder)))[2]
