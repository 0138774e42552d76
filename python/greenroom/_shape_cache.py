"""Compiles a model for each set of input shapes that it meets."""

import os
import threading
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from typing import Any

from greenroom import _core


class ShapeCache:
    """The most recently used compilations of a model, which share weights and variables.

    Thread-safe. A compilation that is dropped from here lives until its runs end.
    """

    def __init__(
        self, engine: _core.Engine, model: _core.Model, options: dict[str, Any], capacity: int
    ) -> None:
        self._engine = engine
        self._model = model
        self._options = options
        self._capacity = capacity
        self._inputs = [(spec.name, spec.decides_shapes) for spec in model.inputs]
        self._sessions: OrderedDict[Hashable, _core.Session] = OrderedDict()
        self._lock = threading.Lock()
        self._process = os.getpid()

    def latest(self) -> _core.Session:
        with self._locked():
            if not self._sessions:
                raise _core.UnavailableError(
                    "the model's shapes are open, so it is not compiled until its first run"
                )
            return next(reversed(self._sessions.values()))

    def find(self, inputs: Sequence[Any]) -> tuple[_core.Session, list[_core.Tensor]]:
        """The compilation for `inputs`, and those of them that it takes."""
        arguments = []
        shapes = {}
        constants = {}
        for (name, decides_shapes), value in zip(self._inputs, inputs, strict=True):
            try:
                tensor = _core.Tensor(value)
                if decides_shapes:
                    constants[name] = tensor.numpy().copy()
                    continue
            except _core.Error as error:
                raise type(error)(f'input "{name}": {error}') from None
            shapes[name] = tensor.shape
            arguments.append(tensor)
        key = (*shapes.values(), *((c.dtype, c.shape, c.tobytes()) for c in constants.values()))

        with self._locked():
            if key not in self._sessions:
                options = {**self._options, "input_shapes": shapes, "constant_inputs": constants}
                self._sessions[key] = self._compile(options)
                if len(self._sessions) > self._capacity:
                    self._sessions.popitem(last=False)
            self._sessions.move_to_end(key)
            return self._sessions[key], arguments

    def _compile(self, options: dict[str, Any]) -> _core.Session:
        """Gives up other compilations, oldest first, if the budget has no room beside them."""
        while self._sessions:
            try:
                return next(reversed(self._sessions.values())).add_graph(self._model, **options)
            except _core.OutOfMemoryError:
                if len(self._sessions) == 1 and next(iter(self._sessions.values())).variables:
                    raise
            self._sessions.popitem(last=False)
        return self._engine.compile(self._model, **options)

    def _locked(self) -> threading.Lock:
        # A thread that a fork left behind may hold the lock for ever.
        if os.getpid() != self._process:
            raise _core.UnavailableError(
                "a session cannot be used in a forked child; make a new one"
            )
        return self._lock
