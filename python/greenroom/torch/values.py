"""Typed values of a graph under construction, with arithmetic and views.

A value is logical: it has a type and a shape, and the engine chooses where its elements lie.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import torch
from torch.utils.dlpack import to_dlpack

from greenroom.torch.sizes import hint, is_open, same, same_shape

if TYPE_CHECKING:
    from greenroom._core import GraphBuilder, Ref

Shape: TypeAlias = Sequence[int]
EngineType: TypeAlias = tuple[str, Shape]
Operand: TypeAlias = "Value | float"

_ONNX_TYPES = {
    torch.float32: 1,
    torch.uint8: 2,
    torch.int8: 3,
    torch.uint16: 4,
    torch.int16: 5,
    torch.int32: 6,
    torch.int64: 7,
    torch.bool: 9,
    torch.float16: 10,
    torch.float64: 11,
    torch.uint32: 12,
    torch.uint64: 13,
    torch.bfloat16: 16,
}
_PREDICATES = {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN", "IsInf"}


def is_native(dtype: torch.dtype) -> bool:
    return dtype in _ONNX_TYPES


def engine_type(dtype: torch.dtype, shape: Shape) -> EngineType:
    """A type that the engine lacks travels as bytes, along a last axis of its own."""
    if is_native(dtype):
        return str(dtype).removeprefix("torch."), shape
    return "uint8", (*shape, dtype.itemsize)


def compute_type(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


def broadcast(*shapes: Shape) -> tuple[int, ...]:
    result = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis in range(-len(shape), 0):
            if not same(shape[axis], 1) and (same(result[axis], 1) or hint(result[axis]) == 1):
                result[axis] = shape[axis]
    return tuple(result)


class Emitter:
    """Adds typed ops to a GraphBuilder. Use it outside PyTorch's fake and tracing modes.

    The graph's first inputs carry the `symbols`: each is empty, with the shape [0, symbol].
    """

    def __init__(self, builder: GraphBuilder, symbols: Sequence[Any] = ()) -> None:
        self.builder = builder
        self.name = ""  # Of the nodes that are added now; the engine's errors quote it.
        self.input_types: list[EngineType] = []
        self._small: dict[Any, Value] = {}
        self._sizes: dict[int, Value] = {}
        for symbol in symbols:
            carrier = self.input(repr(symbol), torch.uint8, (0, symbol))
            size = carrier.op("Shape", shape=(1,), dtype=torch.int64, start=1)
            self._sizes[symbol.number] = size.reshape(())

    def input(self, name: str, dtype: torch.dtype, shape: Shape) -> Value:
        type_name, sizes = engine_type(dtype, shape)
        self.input_types.append((type_name, sizes))
        given: list[Any] = list(sizes)
        formulas = [is_open(size) and size.formula()[0] for size in given]
        named = [f"{s!r} #{s.number}" if is_open(s) else s for s in given]
        value = Value(self, self.builder.input(name, type_name, named), dtype, shape)
        # The engine learns how the sizes follow from the symbols.
        return value.op("Reshape", self.integers(sizes), allowzero=1) if any(formulas) else value

    def _size(self, size: Any) -> Value:
        if size.number not in self._sizes:
            op, operands = size.formula()
            values = [self.scalar(operand, torch.int64) for operand in operands]
            if op == "FloorDiv":
                op, values[0] = "Div", values[0] - values[0].map("Mod", values[1])
            self._sizes[size.number] = functools.reduce(lambda a, b: a.map(op, b), values)
        return self._sizes[size.number]

    def ops(
        self,
        op: str,
        inputs: Sequence[Value | None],
        types: Sequence[tuple[torch.dtype, Shape]],
        **attributes: Any,
    ) -> list[Value]:
        refs = [None if value is None else value.ref for value in inputs]
        attributes = {name: int(x) if is_open(x) else x for name, x in attributes.items()}
        results = self.builder.op(op, refs, attributes, len(types), self.name)
        return [Value(self, ref, *kind) for ref, kind in zip(results, types, strict=True)]

    def constant(self, tensor: torch.Tensor) -> Value:
        data = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous()
        if not is_native(data.dtype):
            data = data.unsqueeze(-1).view(torch.uint8)
        return Value(self, self.builder.constant(to_dlpack(data)), tensor.dtype, tensor.shape)

    def scalar(self, number: Operand, dtype: torch.dtype) -> Value:
        """`number` as `dtype`, converted as PyTorch's casts do."""
        if isinstance(number, Value):
            return number.to(dtype)
        if is_open(number):
            return self._size(number).to(dtype)
        key = (repr(number), dtype)  # 0.0 and -0.0 are equal, and NaN is not equal to itself.
        if key not in self._small:
            exact = torch.float64 if isinstance(number, float) else torch.int64
            if not isinstance(number, float) and number >= 2**63:
                exact = torch.uint64
            self._small[key] = self.constant(
                torch.tensor(number, dtype=exact, device="cpu").to(dtype)
            )
        return self._small[key]

    def integers(self, numbers: Iterable[int]) -> Value:
        items = tuple(numbers)
        key = tuple(("size", n.number) if is_open(n) else n for n in items)  # type: ignore[attr-defined]
        if key in self._small:
            return self._small[key]
        if any(map(is_open, items)):
            parts = [self.scalar(item, torch.int64).reshape((1,)) for item in items]
            self._small[key] = concat(parts, 0)
        else:
            self._small[key] = self.constant(torch.tensor(key, dtype=torch.int64, device="cpu"))
        return self._small[key]

    def full(self, shape: Shape, number: Operand, dtype: torch.dtype) -> Value:
        return self.scalar(number, dtype).expand(shape)

    def range(self, count: int) -> Value:
        start, limit, step = (self.scalar(number, torch.int64) for number in (0, count, 1))
        return start.op("Range", limit, step, shape=(count,))


class Value:
    """Operators are elementwise and broadcast. A number takes the type of the value beside it."""

    __slots__ = ("dtype", "emit", "ref", "shape")

    def __init__(self, emit: Emitter, ref: Ref, dtype: torch.dtype, shape: Shape) -> None:
        self.emit = emit
        self.ref = ref
        self.dtype = dtype
        self.shape = tuple(shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def axis(self, dim: int) -> int:
        return dim % max(self.rank, 1)

    def shape_with(self, axis: int, size: int) -> tuple[int, ...]:
        return (*self.shape[:axis], size, *self.shape[axis + 1 :])

    def op(
        self,
        op: str,
        *others: Value | None,
        shape: Shape | None = None,
        dtype: torch.dtype | None = None,
        **attributes: Any,
    ) -> Value:
        """An op with one result, by default of this value's type and shape."""
        kind = (dtype or self.dtype, self.shape if shape is None else shape)
        return self.emit.ops(op, [self, *others], [kind], **attributes)[0]

    def like(self, number: Operand) -> Value:
        return self.emit.scalar(number, self.dtype)

    def map(self, op: str, *others: Operand, **attributes: Any) -> Value:
        """An elementwise op."""
        if self.dtype == torch.bool and op.startswith(("Less", "Greater")):
            return self.to(torch.uint8).map(op, *others)
        operands = [self.like(other) for other in others]
        shape = broadcast(self.shape, *(operand.shape for operand in operands))
        dtype = torch.bool if op in _PREDICATES else self.dtype
        return self.op(op, *operands, shape=shape, dtype=dtype, **attributes)

    def to(self, dtype: torch.dtype) -> Value:
        return self if dtype == self.dtype else self.op("Cast", dtype=dtype, to=_ONNX_TYPES[dtype])

    def widened(self) -> Value:
        return self.to(compute_type(self.dtype))

    def select(self, then: Operand, otherwise: Operand) -> Value:
        """`then` where this is true. At least one of the two is a Value."""
        model = then if isinstance(then, Value) else otherwise
        assert isinstance(model, Value)
        a, b = model.like(then), model.like(otherwise)
        return self.op("Where", a, b, shape=broadcast(self.shape, a.shape, b.shape), dtype=a.dtype)

    def equals(self, other: Operand) -> Value:
        return self.map("Equal", other)

    def __add__(self, other: Operand) -> Value:
        return self.map("Or" if self.dtype == torch.bool else "Add", other)

    def __sub__(self, other: Operand) -> Value:
        return self.map("Sub", other)

    def __mul__(self, other: Operand) -> Value:
        if not isinstance(other, Value) and same(other, 1):
            return self
        return self.map("And" if self.dtype == torch.bool else "Mul", other)

    def __truediv__(self, other: Operand) -> Value:
        return self.map("Div", other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __rsub__(self, other: float) -> Value:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Value:
        return self.map("Reciprocal") if same(other, 1) else self.like(other) / self

    def __neg__(self) -> Value:
        return self.map("Neg")

    def __abs__(self) -> Value:
        return self.map("Abs")

    def __lt__(self, other: Operand) -> Value:
        return self.map("Less", other)

    def __le__(self, other: Operand) -> Value:
        return self.map("LessOrEqual", other)

    def __gt__(self, other: Operand) -> Value:
        return self.map("Greater", other)

    def __ge__(self, other: Operand) -> Value:
        return self.map("GreaterOrEqual", other)

    def _bitwise(self, op: str, *others: Operand) -> Value:
        return self.map(op if self.dtype == torch.bool else f"Bitwise{op}", *others)

    def __and__(self, other: Operand) -> Value:
        return self._bitwise("And", other)

    def __or__(self, other: Operand) -> Value:
        return self._bitwise("Or", other)

    def __xor__(self, other: Operand) -> Value:
        return self._bitwise("Xor", other)

    def __invert__(self) -> Value:
        return self._bitwise("Not")

    def reshape(self, shape: Shape) -> Value:
        if same_shape(shape, self.shape):
            return self
        return self.op("Reshape", self.emit.integers(shape), shape=shape, allowzero=1)

    def flat(self) -> Value:
        return self.reshape((self.size,))

    def with_axis(self) -> Value:
        """A 0-d value as a vector, because PyTorch lets ops name its axis 0."""
        return self if self.shape else self.flat()

    def along(self, axis: int, rank: int) -> Value:
        """This vector, shaped to broadcast along `axis` of a value of `rank`."""
        return self.reshape((self.size,) + (1,) * (rank - axis - 1))

    def expand(self, shape: Shape) -> Value:
        if same_shape(shape, self.shape):
            return self
        return self.op("Expand", self.emit.integers(shape), shape=shape)

    def permute(self, order: Shape) -> Value:
        if list(order) == sorted(order):
            return self
        perm = list(order) if is_native(self.dtype) else [*order, self.rank]
        return self.op("Transpose", shape=[self.shape[axis] for axis in order], perm=perm)

    def slice(self, axis: int, start: int, count: int, step: int = 1) -> Value:
        if same(count, self.shape[axis]) and step == 1:
            return self
        end = start + count * step
        bounds = (start, end if step > 0 or end >= 0 else -(2**62), axis, step)
        inputs = [self.emit.integers([bound]) for bound in bounds]
        return self.op("Slice", *inputs, shape=self.shape_with(axis, count))

    def gather(self, axis: int, index: Value) -> Value:
        shape = (*self.shape[:axis], *index.shape, *self.shape[axis + 1 :])
        return self.op("Gather", index, shape=shape, axis=axis)

    def reduce(self, kind: str, axes: Iterable[int]) -> Value:
        """`kind` is Sum, Mean, Prod, Max or Min. The axes stay, with size 1."""
        chosen = sorted(set(axes) & set(range(self.rank)))
        if not chosen:
            return self
        shape = [1 if axis in chosen else size for axis, size in enumerate(self.shape)]
        return self.op(f"Reduce{kind}", self.emit.integers(chosen), shape=shape)

    def sum(self, axes: Iterable[int]) -> Value:
        return self.reduce("Sum", axes)


def concat(parts: Sequence[Value], axis: int) -> Value:
    first, *rest = [part for part in parts if not same(part.size, 0)] or parts[:1]
    if not rest:
        return first
    size = sum(part.shape[axis] for part in (first, *rest))
    return first.op("Concat", *rest, shape=first.shape_with(axis, size), axis=axis)
