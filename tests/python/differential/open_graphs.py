"""Draws ONNX graphs with open sizes, and inputs of several shapes for each."""

import math
import operator

import numpy as np
from onnx import TensorProto, helper
from onnx_graphs import SIZES, Graph

RUNS = 5


class NeedsFixedSize(Exception):
    """The op that is being drawn has a weight or an attribute of this size."""


def _elementwise(function):
    return lambda self, other: Open(function(self.sizes, getattr(other, "sizes", other)))


class Open:
    """A size in each run."""

    def __init__(self, sizes, name=None):
        self.sizes, self.name = np.asarray(sizes), name

    __add__ = __radd__ = _elementwise(operator.add)
    __mul__ = __rmul__ = _elementwise(operator.mul)
    __sub__ = _elementwise(operator.sub)
    __floordiv__ = _elementwise(operator.floordiv)
    __hash__ = None

    def __eq__(self, other):
        return isinstance(other, Open) and np.array_equal(self.sizes, other.sizes)

    def __le__(self, other):
        return self.sizes.max() <= other

    def __lt__(self, other):
        return np.any(self.sizes < getattr(other, "sizes", other))

    def __gt__(self, other):
        return np.any(self.sizes > getattr(other, "sizes", other))

    def _refuse(self, *_):
        raise NeedsFixedSize

    __index__ = __pow__ = __rtruediv__ = __mod__ = __neg__ = _refuse


def is_open(size):
    return isinstance(size, Open)


class OpenGraph(Graph):
    """`feeds` has each run's inputs. The second input may broadcast in some runs only."""

    def __init__(self, seed):
        self.ranges, self.declared = {}, {}
        super().__init__(seed, extreme=False)

    def draw_inputs(self, shape):
        axes = [axis for axis in range(len(shape)) if (axis, len(shape)) != (1, 4)]
        shape, lowest = list(shape), self.random.choice([0, 1, 1, 2])
        for axis in self.random.sample(axes, self.random.randint(1, min(len(axes), 3))):
            top = max(shape[axis], 3)
            sizes = [lowest, top, *(self.random.randint(lowest, top) for _ in range(RUNS - 2))]
            self.random.shuffle(sizes)
            shape[axis], self.ranges[f"n{axis}"] = Open(sizes, f"n{axis}"), (lowest, top)
        self.declared["a"] = self.shapes["a"] = tuple(shape)
        self.broadcasts = self.random.random() < 0.3
        if self.broadcasts:
            self.declared["b"] = [
                Open(np.where(self.noise.random(RUNS) < 0.5, 1, s.sizes)) if is_open(s) else s
                for s in shape
            ]
            self.shapes[self.op("Add", "a", "b")] = tuple(shape)
        self.feeds = [
            {
                name: self.draw([s.sizes[run] if is_open(s) else s for s in sizes])
                for name, sizes in self.declared.items()
            }
            for run in range(RUNS)
        ]
        self.feed = self.feeds[0]

    def input_info(self, name):
        shape = [size.name if is_open(size) else size for size in self.declared[name]]
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)

    def grow(self):
        before = len(self.nodes)
        try:
            super().grow()
        except NeedsFixedSize:
            del self.nodes[before:]
            x = next(reversed(self.shapes))
            self.shapes[self.unary(x, self.shapes[x])[0]] = self.shapes[x]

    def operand(self, shape):
        alike = [name for name, other in self.shapes.items() if other == tuple(shape)]
        if alike and self.random.random() < 0.5:
            return self.random.choice(alike)
        return super().operand([1 if is_open(size) else size for size in shape])

    def size_of(self, x, axis):
        return self.op("Shape", x, start=axis, end=axis + 1)

    def attention(self, x, shape):
        """Its causal mask is made from the length."""
        rank, (tokens, depth) = len(shape), shape[-2:]
        if tokens > SIZES[-1] or depth > 1000:
            return self.unary(x, shape)
        q = self.op("Tanh", self.op("MatMul", x, self.draw((depth, depth), depth**-0.5)))
        k = self.op("Transpose", self.op("Tanh", x), perm=[*range(rank - 2), rank - 1, rank - 2])
        scores = self.op("Mul", self.op("MatMul", q, k), depth**-0.5)
        if self.random.random() < 0.6:
            steps = self.op("Range", 0, self.op("Squeeze", self.size_of(x, rank - 2)), 1)
            hidden = self.op("Less", self.op("Unsqueeze", steps, [1]), steps)
            scores = self.op("Where", hidden, -1e9, scores)
        return self.op("MatMul", self.op("Softmax", scores, axis=-1), x), shape

    def view(self, x, shape):
        rank, axis = len(shape), self.random.randrange(len(shape))
        kind = self.random.choice(["fixed", "fixed", "Reshape", "Slice", "Pad", "Tile"])
        new = list(shape)
        if kind == "fixed":
            return super().view(x, shape)
        if kind == "Reshape":
            order = self.random.sample(range(rank), rank)
            sizes = [self.size_of(x, i) for i in order]
            new = [shape[i] for i in order]
            if rank > 1 and self.random.random() < 0.5:
                sizes[:2], new[:2] = [self.op("Mul", *sizes[:2])], [math.prod(new[:2])]
            return self.op(kind, x, self.op("Concat", *sizes, axis=0), allowzero=1), new
        if kind == "Slice":
            half = self.op("Div", self.size_of(x, axis), [2])
            new[axis] = shape[axis] - shape[axis] // 2
            return self.op(kind, x, half, [99_999], [axis]), new
        if kind == "Pad":
            new[axis] = shape[axis] + 3
            return self.op(kind, x, [1, 2], 0.5, [axis]), new
        new[axis] = shape[axis] * 2
        return self.op(kind, x, [2 if i == axis else 1 for i in range(rank)]), new
