"""PyTorch's symbolic sizes as the engine's, so that one graph serves many shapes.

Where code has an `int` for a size, it may be a `Size`. A comparison of that leaves a guard, and the
graph holds for the shapes that pass all guards. A test that only picks a shortcut uses `same`.
"""

from __future__ import annotations

import contextlib
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from greenroom._core import Size, Symbols
from greenroom.torch.specs import SYMBOLIC, Spec, UnsupportedGraph, extents

_LARGEST = 2**31  # A number beyond it, or below 0, is no size, and stays as it is.


def is_open(size: object) -> bool:
    return isinstance(size, Size)


def hint(size: Any) -> int:
    """Its value in the call that the graph is being made for."""
    return int(size.hint if is_open(size) else size)


def same(a: Any, b: Any) -> bool:
    """Whether two sizes are equal at all shapes."""
    return bool(a.is_known_as(b) if is_open(a) else b.is_known_as(a) if is_open(b) else a == b)


def same_shape(a: Sequence[int], b: Sequence[int]) -> bool:
    return len(a) == len(b) and all(map(same, a, b))


def least(a: Any, b: Any) -> Any:
    return a.__min__(b) if is_open(a) else b.__min__(a) if is_open(b) else min(a, b)


def greatest(a: Any, b: Any) -> Any:
    return a.__max__(b) if is_open(a) else b.__max__(a) if is_open(b) else max(a, b)


# By the names of SymPy's and PyTorch's classes.
_INTEGER_OPS: dict[str, Callable[..., Any]] = {
    "Add": lambda *terms: sum(terms),
    "Mul": lambda *factors: math.prod(factors),
    "Pow": lambda base, exponent: math.prod([base] * exponent),
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "Min": lambda *sizes: functools.reduce(least, sizes),
    "Max": lambda *sizes: functools.reduce(greatest, sizes),
}


class Sizes:
    """The symbols of one graph. Unless they stay `open`, each is the number that it is bound to.

    An input's offset is never among them: each slice of a data set has another.
    """

    def __init__(self, open: bool = False) -> None:
        self.symbols: list[Any] = []
        self._open = open
        self._table = Symbols()
        self._bindings: dict[Any, Any] = {}
        self._known: dict[Any, Any] = {}
        # Where a call has each symbol: the input, and the place among its extents if it has those.
        self._places: list[tuple[int, int | None]] = []
        self._constants: list[tuple[int, Any]] = []

    def bind(self, position: int, traced: Any, actual: Any) -> None:
        """Learns from an input and from what stood for it during tracing."""
        if isinstance(actual, torch.Tensor) and actual.layout == torch.strided:
            for place, pair in enumerate(zip(extents(traced), extents(actual), strict=False)):
                self._bind(position, place, *pair)
        else:
            self._bind(position, None, traced, actual)

    def _bind(self, position: int, place: int | None, traced: Any, actual: Any) -> None:
        symbol = traced.node.expr if isinstance(traced, SYMBOLIC) else None
        if symbol is None or not symbol.is_Symbol or symbol in self._bindings:
            return
        is_size = place is not None or (type(actual) is int and 0 <= actual <= _LARGEST)
        if self._open and is_size:
            actual = self._table.new(f"size {len(self.symbols)}", actual, 0, 2**48)
            self.symbols.append(actual)
            self._places.append((position, place))
        elif place is None:
            self._constants.append((position, actual))
        self._bindings[symbol] = actual

    def evaluate(
        self, inputs: Sequence[Any], shapes: Sequence[Sequence[int]]
    ) -> list[list[int]] | None:
        """What `shapes` are in a call with these inputs, or None if the graph does not serve it."""
        if any(inputs[position] != value for position, value in self._constants):
            return None
        return self._table.evaluate(self._values(inputs), shapes)

    def at(self, inputs: Sequence[Any], numbers: Sequence[Any]) -> list[Any]:
        """What these traced numbers are in a call with these inputs. It leaves no guard."""
        values = iter(self._values(inputs))
        given = {s: next(values) if is_open(n) else n for s, n in self._bindings.items()}
        return [
            n.node.pytype(n.node.expr.xreplace(given)) if isinstance(n, SYMBOLIC) else n
            for n in numbers
        ]

    def _values(self, inputs: Sequence[Any]) -> list[int]:
        return [
            inputs[position] if place is None else extents(inputs[position])[place]
            for position, place in self._places
        ]

    def scalar(self, traced: Any) -> Any:
        if not isinstance(traced, SYMBOLIC):
            return traced
        value = self.convert(traced.node.expr)
        return value if is_open(value) and traced.node.pytype is int else traced.node.pytype(value)

    def convert(self, expression: Any) -> Any:
        if expression not in self._known:
            if not expression.free_symbols <= self._bindings.keys():
                raise UnsupportedGraph(f"the size or number {expression} is not known in advance")
            self._known[expression] = self._converted(expression)
        return self._known[expression]

    def _converted(self, expression: Any) -> Any:
        if expression.is_Symbol:
            return self._bindings[expression]
        op = _INTEGER_OPS.get(type(expression).__name__)
        if op and all(
            getattr(part, "is_integer", False) for part in (expression, *expression.args)
        ):
            return op(*map(self.convert, expression.args))
        numbers = {symbol: self._bindings[symbol] for symbol in expression.free_symbols}
        value = expression.subs({s: int(n) if is_open(n) else n for s, n in numbers.items()})
        return int(value) if getattr(value, "is_Integer", False) else value

    def describe(self, traced: Any) -> Any:
        """`traced`, with Specs for its tensors and sizes for its symbols."""
        if isinstance(traced, list | tuple):
            return [self.describe(item) for item in traced]
        if not isinstance(traced, torch.Tensor):
            return self.scalar(traced)
        if traced.layout != torch.strided:
            raise UnsupportedGraph(f"a tensor has the layout {traced.layout}")
        offset = 0
        with contextlib.suppress(UnsupportedGraph):
            offset = self.scalar(traced.storage_offset())
        return Spec(
            traced.dtype,
            tuple(map(self.scalar, traced.shape)),
            tuple(map(self.scalar, traced.stride())),
            offset,
            traced.device,
        )
