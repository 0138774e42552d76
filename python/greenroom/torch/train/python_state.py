"""The Python values that a trace bakes in, so that a change to one is noticed."""

from __future__ import annotations

import argparse
import dis
import functools
import inspect
import numbers
import operator
import random
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from greenroom.torch.train.refusal import MODULE_HOOKS, global_hooks

_LIBRARIES = {"greenroom", "numpy", "torch", "torchvision", "transformers"}
_NAMESPACES = (types.SimpleNamespace, argparse.Namespace)
_VALUES = (numbers.Number, str, bytes, type(None), torch.dtype, torch.device)
_MODULE_TABLES = ("_modules", "_parameters", "_buffers")
# The items of a longer list or dict would cost each step too much; only its length is watched.
_MAX_ITEMS = 1024
_MAX_DEPTH = 12
_MISSING = object()


def _package(value: Any) -> str:
    name = value.__name__ if isinstance(value, types.ModuleType) else value.__module__
    return str(name).partition(".")[0]


def _is_library(value: Any) -> bool:
    return _package(value) in _LIBRARIES or _package(value) in sys.stdlib_module_names


def _same(old: Any, new: Any) -> bool:
    if old is new:
        return True
    if type(old) is not type(new):
        return False
    if isinstance(old, tuple):
        return len(old) == len(new) and all(map(_same, old, new))
    return isinstance(old, _VALUES) and bool(old == new)


def _count_among(names: set[str], attributes: Mapping[str, Any]) -> int:
    return len(attributes.keys() & names)


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)


def _derived_attributes(owner: Any) -> set[str]:
    """What PyTorch's own modules work out again from their parameters in each forward pass."""
    if not isinstance(owner, torch.nn.Module):
        return set()
    names = {"_flat_weights", "_flat_weight_refs"}
    for hook in owner._forward_pre_hooks.values():
        names |= {getattr(hook, "name", ""), getattr(hook, "_tensor_name", "")}
    return names


def _contents(holder: Any) -> dict[Any, Any]:
    if isinstance(holder, types.CellType):
        return {"": _cell_value(holder)}
    return dict(holder) if isinstance(holder, dict) else dict(enumerate(holder))


def _cell_value(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


def _restore(holder: Any, contents: dict[Any, Any]) -> None:
    if isinstance(holder, types.CellType):
        holder.cell_contents = contents[""]
    elif isinstance(holder, dict):
        for key in holder.keys() - contents.keys():
            del holder[key]
        holder.update(contents)
    else:
        holder[:] = contents.values()


class PythonState:
    """What the model's and the loss function's code can reach by name, as it is now.

    That is each module's mode, children and tensors, and the attributes, closure variables and
    globals that the code mentions. An attribute that it does not mention may change freely.
    """

    def __init__(self, roots: Mapping[str, Any]) -> None:
        self.modules: dict[str, torch.nn.Module] = {}
        self.tensors: dict[str, torch.Tensor] = {}
        self._labels: list[str] = []
        self._readers: list[Callable[[], Any]] = []
        self._values: list[Any] = []
        self._empty: list[Any] = global_hooks()
        # Label, holder, its contents, and the keys whose change is no side effect (None: any key).
        self._holders: list[tuple[str, Any, dict[Any, Any], set[str] | None]] = []
        self._generators: dict[str, Any] = {"random": random, "numpy.random": np.random}
        self._seen: dict[int, Any] = {}
        self._names = {"forward", "__call__", "training"}
        self._objects: list[tuple[str, Any, int, set[str]]] = []
        for label, root in roots.items():
            self._visit(label, root, 0)
        known = 0
        while known != (known := len(self._names) + len(self._objects)):
            for entry in self._objects:
                self._visit_attributes(*entry)
        for label, owner, depth, _ in self._objects:  # One that is mentioned may appear later.
            self._watch(f"the attributes of {label}", depth, _count_among, self._names, vars(owner))
        self._draws = self._generator_states()
        self._objects.clear()

    def holds(self) -> bool:
        """Whether everything is as it was. Runs on each step."""
        if any(self._empty):
            return False
        if all(map(operator.is_, map(operator.call, self._readers), self._values)):
            return True
        if self.first_change():
            return False
        self._values = [read() for read in self._readers]
        return True

    def first_change(self) -> str | None:
        for label, read, value in zip(self._labels, self._readers, self._values, strict=True):
            if not _same(value, read()):
                return label
        return None

    def undo_side_effects(self) -> list[str]:
        """Puts back what was written since construction, and says what that was. Call it once."""
        effects = []
        for label, holder, old, derived in self._holders:
            new = _contents(holder)
            keys = [k for k in old | new if not _same(old.get(k, _MISSING), new.get(k, _MISSING))]
            if keys:
                _restore(holder, old)
            if derived is not None:
                effects += [f"sets {label}.{key}".rstrip(".") for key in keys if key not in derived]
        self._holders.clear()
        for label, state in self._generator_states().items():
            if repr(state) != repr(self._draws[label]):
                effects.append(f"draws from {label}")
                self._set_generator(self._generators[label], self._draws[label])
        return effects

    def _generator_states(self) -> dict[str, Any]:
        def state(generator: Any) -> Any:
            if isinstance(generator, np.random.Generator):
                return generator.bit_generator.state
            return generator.getstate() if hasattr(generator, "getstate") else generator.get_state()

        return {label: state(generator) for label, generator in self._generators.items()}

    @staticmethod
    def _set_generator(generator: Any, state: Any) -> None:
        if isinstance(generator, np.random.Generator):
            generator.bit_generator.state = state
        else:
            (generator.setstate if hasattr(generator, "setstate") else generator.set_state)(state)

    def _watch(self, label: str, depth: int, read: Callable[..., Any], *arguments: Any) -> None:
        reader = functools.partial(read, *arguments)
        self._labels.append(label)
        self._readers.append(reader)
        self._values.append(reader())
        self._visit(label, reader(), depth + 1)

    def _hold(self, label: str, holder: Any, derived: set[str] | None) -> None:
        self._holders.append((label, holder, _contents(holder), derived))

    def _visit(self, label: str, value: Any, depth: int) -> None:
        if isinstance(value, _VALUES) or id(value) in self._seen or depth > _MAX_DEPTH:
            return
        self._seen[id(value)] = value
        if isinstance(value, torch.Tensor):
            self.tensors[label] = value
        elif isinstance(value, torch.nn.Module):
            self._visit_module(label, value)
        elif isinstance(value, types.FunctionType):
            self._visit_function(label, value, depth)
        elif isinstance(value, types.MethodType):
            self._visit(label, value.__func__, depth)
            self._visit(label, value.__self__, depth)
        elif isinstance(value, functools.partial):
            self._visit(label, (value.func, value.args, value.keywords), depth)
        elif isinstance(value, tuple):
            for index, item in enumerate(value[:_MAX_ITEMS]):
                self._visit(f"{label}.{index}", item, depth + 1)
        elif isinstance(value, list | dict):
            self._visit_items(label, value, depth, set(), _MAX_ITEMS)
        elif isinstance(value, set) and len(value) <= _MAX_ITEMS:
            self._watch(label, depth, operator.eq, value, set(value))
        elif isinstance(value, random.Random | np.random.RandomState | np.random.Generator):
            if not isinstance(value, random.SystemRandom):
                self._generators[label] = value
        elif isinstance(value, type | types.ModuleType):
            if not _is_library(value):
                self._objects.append((label, value, depth, set()))
        elif hasattr(value, "__dict__") and (
            isinstance(value, _NAMESPACES)
            or _package(type(value)) == "transformers"
            or not _is_library(type(value))
        ):
            self._add_object(label, value, depth)
        elif not _is_library(type(value)):
            for name, slot in inspect.getmembers(type(value), inspect.ismemberdescriptor):
                self._watch(f"{label}.{name}", depth, getattr, value, slot.__name__, None)

    def _add_object(self, label: str, value: Any, depth: int) -> None:
        derived = _derived_attributes(value)
        # transformers sets flags and fills caches on first use, which can be done again at will.
        own = _package(type(value)) == "transformers"
        self._hold(label, vars(value), None if own else derived)
        self._objects.append((label, value, depth, {*derived, *_MODULE_TABLES, *MODULE_HOOKS}))

    def _visit_module(self, label: str, module: torch.nn.Module) -> None:
        self.modules[label] = module
        self._add_object(label, module, 0)
        for table in _MODULE_TABLES:
            if isinstance(vars(module)[table], dict):
                self._visit_items(label, vars(module)[table], 0, set(), sys.maxsize)
        for table in MODULE_HOOKS:
            self._visit_items(f"{label}.{table}", vars(module)[table], _MAX_DEPTH, None, _MAX_ITEMS)

    def _visit_items(
        self, label: str, items: Any, depth: int, derived: set[str] | None, limit: int
    ) -> None:
        self._hold(label, items, derived)
        if not items:
            self._empty.append(items)
            return
        # The length comes first, so that a list's items are read only while they exist.
        self._watch(f"the length of {label}", depth, len, items)
        if len(items) <= limit:
            read = items.get if isinstance(items, dict) else items.__getitem__
            for key in _contents(items):
                self._watch(f"{label}.{key}", depth, read, key)

    def _visit_function(self, label: str, function: types.FunctionType, depth: int) -> None:
        codes = list(_codes(function.__code__))
        for code in codes:
            self._names.update(code.co_names, (c for c in code.co_consts if isinstance(c, str)))
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        if _is_library(function):
            for cell in cells.values():  # A decorator's closure holds the function that matters.
                if isinstance(_cell_value(cell), types.FunctionType):
                    self._visit(label, cell.cell_contents, depth + 1)
            return
        self._visit(label, (function.__defaults__, function.__kwdefaults__), depth)
        for name, cell in cells.items():
            self._hold(name, cell, set())
            self._watch(name, depth, _cell_value, cell)
        instructions = [each for code in codes for each in dis.get_instructions(code)]
        if any(each.opname == "STORE_GLOBAL" for each in instructions):
            self._hold(function.__module__, function.__globals__, {"__warningregistry__"})
        for name in dict.fromkeys(i.argval for i in instructions if i.opname == "LOAD_GLOBAL"):
            if name in function.__globals__:
                self._watch(name, depth, function.__globals__.get, name)

    def _visit_attributes(self, label: str, owner: Any, depth: int, done: set[str]) -> None:
        own = vars(owner)
        kinds = type(owner).__mro__ if not isinstance(owner, type) else owner.__mro__[1:]
        inherited = [vars(kind) for kind in kinds if kind not in (object, torch.nn.Module)]
        for table in (own, *inherited):
            for name in sorted((self._names & table.keys()) - done):
                value = table[name]
                if table is not own and isinstance(value, property):
                    self._visit(f"{label}.{name}", value.fget, depth)
                elif table is not own and hasattr(value, "__get__"):
                    self._visit(f"{label}.{name}", getattr(value, "__func__", value), depth)
                elif not name.startswith("__"):
                    done.add(name)
                    self._watch(f"{label}.{name}", depth, table.get, name)
                    if table is not own:
                        self._watch(f"{label}.{name}", depth, own.get, name)
