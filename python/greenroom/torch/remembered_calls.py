"""Takes over the calls whose results Dynamo does not guard.

It calls a function that is marked with `assume_constant_result` once, and it reads through a
`functools.lru_cache` as if that were always empty.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from torch._dynamo.source import AttrSource
from torch._dynamo.variables import functions

from greenroom.torch.overrides import overridden

LRU_CACHE_TYPE = type(functools.cache(int))


class RememberedCall(NamedTuple):
    """`tx` is Dynamo's translator, and the arguments are its variables, with `self` among them."""

    tx: Any
    function: Callable[..., Any]
    identity: Any  # The source of an object that stands for this very function, or None.
    args: list[Any]
    kwargs: dict[str, Any]


# It gives the variable of the result, or None to let Dynamo read the function like any other.
Handler = Callable[[RememberedCall], Any]
_handler: contextvars.ContextVar[Handler | None] = contextvars.ContextVar("handler", default=None)


def _remembering(variable: Any) -> tuple[Any, Any]:
    """The function and its identity, or None twice."""
    source = variable.source
    if isinstance(variable, functions.WrapperUserFunctionVariable):
        # Unlike a cache, this attribute of it is the same object through each bound method.
        if type(variable.wrapper_obj) is LRU_CACHE_TYPE:
            return variable.wrapper_obj, source and AttrSource(source, "cache_parameters")
    elif variable.is_constant:
        return variable.fn, None if variable.self_args() else source
    return None, None


def _intercept(kind: Any) -> None:
    original = kind.call_function

    def call_function(variable: Any, tx: Any, args: Any, kwargs: Any) -> Any:
        handler = _handler.get()
        function, identity = _remembering(variable) if handler else (None, None)
        if not handler or not function or str(function.__module__).partition(".")[0] == "torch":
            return original(variable, tx, args, kwargs)
        call = RememberedCall(tx, function, identity, [*variable.self_args(), *args], kwargs)
        if (result := handler(call)) is not None:
            return result
        if type(function) is LRU_CACHE_TYPE:
            return original(variable, tx, args, kwargs)
        with overridden(getattr(variable, "im_func", variable), "is_constant", False):
            return original(variable, tx, args, kwargs)

    kind.call_function = call_function


@functools.cache
def _install() -> None:
    """For good, since threads cannot take turns at it. With no handler it changes nothing."""
    _intercept(functions.UserFunctionVariable)
    _intercept(functions.UserMethodVariable)
    _intercept(functions.WrapperUserFunctionVariable)


@contextlib.contextmanager
def handled_by(handler: Handler) -> Iterator[None]:
    """For all such functions but PyTorch's own that Dynamo meets on this thread meanwhile."""
    _install()
    token = _handler.set(handler)
    try:
        yield
    finally:
        _handler.reset(token)
