"""Keeps what a signal's handler raises from getting lost in code that swallows exceptions."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` takes long to make enums of numbers.
import ctypes
import itertools
import threading
from collections.abc import Callable
from typing import Any, TypeVar

_T = TypeVar("_T")
_NUMBERS = tuple(_signal.valid_signals())
_Action = ctypes.c_char * 256  # Room for a struct sigaction.
_sigaction = ctypes.PyDLL(None).sigaction


class _Witness:
    """Stands in for a handler, and does as it does."""

    def __init__(self, number: int, raised: list[BaseException]) -> None:
        self._number = number
        self._raised = raised
        self._handler = _signal.getsignal(number)
        # Setting a handler of Python's also resets the flags, and any handler that C code has set.
        self._action = _Action()
        _sigaction(number, None, self._action)

    def __call__(self, *arguments: Any) -> None:
        try:
            self._handler(*arguments)
        except BaseException as error:
            self._raised.append(error)
            raise

    def around(self, function: Callable[..., _T], *arguments: Any) -> _T:
        try:
            _signal.signal(self._number, self)
            return function(*arguments)
        finally:
            self._leave()

    def _leave(self) -> None:
        if _signal.getsignal(self._number) is self:
            try:
                _signal.signal(self._number, self._handler)
            finally:
                _sigaction(self._number, self._action, None)


def call_interruptibly(function: Callable[..., _T], *arguments: Any) -> _T:
    """Raises what a handler has raised meanwhile, even if `function` has caught it."""
    if threading.current_thread() is not threading.main_thread():
        return function(*arguments)
    raised: list[BaseException] = []
    for number in itertools.compress(_NUMBERS, map(callable, map(_signal.getsignal, _NUMBERS))):
        function, arguments = _Witness(number, raised).around, (function, *arguments)
    result = function(*arguments)
    if raised:
        raise raised[0]
    return result
