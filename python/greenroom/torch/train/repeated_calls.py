"""Makes a step's remembered calls again before each run, so that guards follow their results."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch._dynamo.guards import GuardBuilder, _get_closure_vars, install_guard
from torch._dynamo.source import GlobalSource
from torch._dynamo.variables import VariableTracker
from torch.utils._pytree import tree_leaves

from greenroom.torch.remembered_calls import LRU_CACHE_TYPE, RememberedCall
from greenroom.torch.train.side_effects import is_users


class _Call(NamedTuple):
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def make(self) -> Any:
        return self.function(*self.args, **self.kwargs)

    def key(self) -> tuple[Any, ...]:
        """Equal for the same call, without asking any argument to compare itself."""
        named = (*enumerate(self.args), *self.kwargs.items())
        plain = (bool, int, float, str)
        return self.function, *((k, repr(x) if type(x) in plain else id(x)) for k, x in named)


def _tensors(value: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def _outlives_step(variable: Any) -> bool:
    return bool(variable.source is not None or variable.is_python_constant())


def _real(tx: Any, variable: Any) -> Any:
    if variable.is_python_constant():
        return variable.as_python_constant()
    install_guard(variable.source.make_guard(GuardBuilder.ID_MATCH))
    scope = {**_get_closure_vars(), "L": tx.output.local_scope, "G": tx.output.global_scope}
    return eval(variable.source.name, scope)


class RepeatedCalls:
    """Each result is a global of `scope`, the frame that Dynamo reads, and is guarded as one."""

    def __init__(self, scope: dict[str, Any]) -> None:
        self._scope = scope
        self._calls: dict[str, _Call] = {}  # By the name of that global.
        self._names: dict[tuple[Any, ...], str] = {}

    def take(self, met: RememberedCall) -> Any:
        """Leaves to Dynamo a call that takes what the step makes, or that computes a tensor."""
        if not all(map(_outlives_step, (*met.args, *met.kwargs.values()))):
            return None
        keywords = {name: _real(met.tx, x) for name, x in met.kwargs.items()}
        call = _Call(met.function, tuple(_real(met.tx, x) for x in met.args), keywords)
        is_cache = type(call.function) is LRU_CACHE_TYPE
        if call.key() not in self._names:
            try:
                result = call.make()
            except Exception:  # The step may catch it.
                return None
            if not is_cache and _tensors(result):
                return None
            if any(tensor.grad_fn for tensor in _tensors(result)):
                # It serves one backward pass, so in eager mode too each step must compute it.
                call.function.cache_clear()  # type: ignore[attr-defined]
                return None
            name = self._names[call.key()] = f"remembered_{len(self._names)}"
            self._calls[name], self._scope[name] = call, result
        if met.identity is not None:
            install_guard(met.identity.make_guard(GuardBuilder.ID_MATCH))
        name = self._names[call.key()]
        met.tx.output.update_co_names(name)
        return VariableTracker.build(met.tx, self._scope[name], GlobalSource(name))

    def first_failure(self, holds: Callable[[], bool]) -> str | None:
        """Names a function with whose present result the guards do not hold.

        They must hold beforehand, so each call is one that eager mode would make now too.
        """
        for name, call in self._calls.items():
            old, new = self._scope[name], call.make()
            if new is not old:
                self._scope[name] = new
                if not holds():
                    self._scope[name] = old
                    return call.function.__qualname__
        return None

    def uncached(self) -> dict[str, Any]:
        """The user's functions among them that run again in a trace, with their arguments."""
        return {
            call.function.__name__: tuple(call)
            for call in self._calls.values()
            if type(call.function) is not LRU_CACHE_TYPE and is_users(call.function)
        }

    def keyed_by(self, tensors: set[int]) -> str | None:
        """Names a cache that has one of the tensors with these ids for a key."""
        for call in self._calls.values():
            if type(call.function) is LRU_CACHE_TYPE and tensors & {*map(id, _tensors(call[1:]))}:
                return call.function.__qualname__
        return None
