"""Draws ONNX graphs. No op amplifies rounding much, so one fixed bound judges them all.

The second half of a graph reads the first half's values in reverse, as a backward pass does, which
gives a budget something to recompute and to swap.
"""

import math
import operator
import random

import numpy as np
from onnx import TensorProto, helper, numpy_helper

SIZES = (1, 2, 3, 4, 6, 8, 9, 16, 17, 24, 32, 48, 65)
MOST_ELEMENTS = 20_000
UNARY = ("Relu", "Relu", "Tanh", "Sigmoid", "Erf", "Neg", "Abs", "Gelu", "HardSwish", "Softplus",
         "HardSigmoid", "LeakyRelu", "Elu", "Softsign", "Mish")  # fmt: skip
EXTREMES = (math.nan, math.inf, -math.inf)


class Graph:
    """With `extreme`, a few inputs and weights hold a NaN or an infinity."""

    def __init__(self, seed, extreme):
        self.random, self.noise = random.Random(seed), np.random.default_rng(seed)
        self.extreme = extreme
        self.nodes, self.weights, self.feed = [], {}, {}
        self.shapes = {}  # Of the values that later ops may read, in order.
        pick = self.random.choice
        tops = pick([(13, 13), (4, 12, 12), (2, 11, 9, 9), (2, 11, 9, 9)])
        self.draw_inputs(tuple(pick(SIZES[:top]) for top in tops))
        for _ in range(self.random.randint(3, 14)):
            self.grow()
        last = next(reversed(self.shapes))
        for earlier in reversed(list(self.shapes)[: -1 if self.random.random() < 0.7 else 0]):
            last = self.revisit(last, earlier)
        self.outputs = list({last: 0, pick(list(self.shapes)): 0}.keys() - self.feed.keys())
        self.outputs.sort()

    def draw_inputs(self, shape):
        for name in ("a", "b")[: self.random.randint(1, 2)]:
            self.feed[name], self.shapes[name] = self.draw(shape, rarity=2), shape

    def input_info(self, name):
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, self.feed[name].shape)

    def model(self, outputs):
        graph = helper.make_graph(
            self.nodes,
            "drawn",
            [self.input_info(name) for name in self.feed],
            [helper.make_empty_tensor_value_info(name) for name in outputs],
            [numpy_helper.from_array(array, name) for name, array in self.weights.items()],
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)

    def draw(self, shape, scale=1.0, rarity=25):
        array = self.noise.standard_normal(shape, np.float32) * np.float32(scale)
        array = np.asarray(array)
        if self.extreme and self.random.randrange(rarity) == 0:
            array.flat[self.random.randrange(array.size)] = self.random.choice(EXTREMES)
        return array

    def op(self, kind, *inputs, **attributes):
        """An input that is no name becomes a weight."""
        names = []
        for given in inputs:
            if not isinstance(given, str):
                given = list(map(operator.index, given)) if isinstance(given, list) else given
                array = np.asarray(given, np.float32 if isinstance(given, float) else None)
                given = f"w{len(self.weights)}"
                self.weights[given] = array
            names.append(given)
        output = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [output], **attributes))
        return output

    def grow(self):
        x = self.random.choice(list(self.shapes)[-self.random.choice([1, 1, 1, 3, 20]) :])
        makers = [self.unary, self.binary, self.binary, self.dense, self.dense, self.view]
        makers += [self.view, self.along_axis, self.join]
        makers += [self.attention] * (len(self.shapes[x]) > 1)
        makers += [self.convolution, self.convolution, self.pool] * 2 * (len(self.shapes[x]) == 4)
        before = len(self.nodes)
        name, shape = self.random.choice(makers)(x, self.shapes[x])
        if math.prod(shape) <= MOST_ELEMENTS:
            self.shapes[name] = tuple(shape)
        else:
            del self.nodes[before:]

    def revisit(self, last, earlier):
        shape, gate = self.shapes[last], self.op("Tanh", earlier)
        if self.shapes[earlier] != shape:
            moved = self.op("Add", earlier, self.op("ReduceMean", last, keepdims=0))
            gate = self.op("ReduceMean", self.op("Tanh", moved), keepdims=0)
        name = self.op(self.random.choice(["Add", "Mul"]), last, gate)
        self.shapes[name] = shape
        return name

    def operand(self, shape):
        """An earlier value of this shape, or a weight that broadcasts to it."""
        if self.random.random() < 0.5:
            alike = [name for name, other in self.shapes.items() if other == tuple(shape)]
            if alike:
                return self.random.choice(alike)
        tail = shape[self.random.randint(0, len(shape)) :]
        return self.draw([self.random.choice([1, size, size]) for size in tail])

    def unary(self, x, shape):
        if self.random.random() < 0.1:
            return self.op("Clip", x, 0.0, 6.0), shape
        return self.op(self.random.choice(UNARY), x), shape

    def binary(self, x, shape):
        kind, other = (
            self.random.choice(["Add", "Sub", "Mul", "Max", "Min", "Where"]),
            self.operand(shape),
        )
        if kind == "Where":
            return self.op(kind, self.noise.random(shape[-1:]) < 0.5, x, other), shape
        if kind == "Mul" and isinstance(other, str):
            other = self.op("Sigmoid", other)
        return self.op(kind, x, other), shape

    def epilogue(self, x, shape):
        """What a product may fuse."""
        for maker in (self.binary, self.unary):
            x = maker(x, shape)[0] if self.random.random() < 0.5 else x
        return x, shape

    def dense(self, x, shape):
        depth, width = shape[-1], self.random.choice(SIZES)
        weights, bias = self.draw((depth, width), depth**-0.5), self.draw((width,))
        if len(shape) == 2 and self.random.random() < 0.5:
            y = self.op("Gemm", x, weights.T, bias, transB=1, alpha=0.5)
        else:
            y = self.op("Add", self.op("MatMul", x, weights), bias)
        return self.epilogue(y, (*shape[:-1], width))

    def convolution(self, x, shape):
        pick, (batch, channels, *sizes) = self.random.choice, shape
        groups = pick([1, 1, 1, channels, 2 - channels % 2])
        width = channels if groups > 2 else groups * pick(SIZES[:11])
        taps, stride = pick([1, 3, 3, 3, 5]), pick([1, 1, 2])
        pad = taps // 2 if any(taps > size for size in sizes) else pick([0, taps // 2])
        depth = channels // groups
        weights = self.draw((width, depth, taps, taps), (depth * taps * taps) ** -0.5)
        window = {"group": groups, "strides": [stride] * 2, "pads": [pad] * 4}
        y = self.op("Conv", x, weights, self.draw((width,)), **window)
        if self.random.random() < 0.3:
            variance = self.noise.uniform(1, 2, width).astype(np.float32)
            y = self.op(
                "BatchNormalization",
                y,
                *(self.draw((width,), rarity=999) for _ in range(3)),
                variance,
            )
        return self.epilogue(
            y, (batch, width, *((s + 2 * pad - taps) // stride + 1 for s in sizes))
        )

    def pool(self, x, shape):
        taps, stride = self.random.choice([2, 3]), self.random.choice([1, 2])
        window = {"kernel_shape": [taps] * 2, "strides": [stride] * 2, "pads": [1] * 4}
        y = self.op(self.random.choice(["MaxPool", "AveragePool"]), x, **window)
        return y, (*shape[:2], *((size + 2 - taps) // stride + 1 for size in shape[2:]))

    def attention(self, x, shape):
        """With a mask that may hide whole rows, unless it is infinite in an ordinary graph."""
        rank, (tokens, depth) = len(shape), shape[-2:]
        if tokens > SIZES[-1] or depth > 1000:
            return self.unary(x, shape)
        q, k = (
            self.op("Tanh", self.op("MatMul", x, self.draw((depth, depth), depth**-0.5)))
            for _ in "qk"
        )
        k = self.op("Transpose", k, perm=[*range(rank - 2), rank - 1, rank - 2])
        scores = self.op("Mul", self.op("MatMul", q, k), depth**-0.5)
        fill = self.random.choice([-math.inf, -1e9, float(np.finfo(np.float32).min)])
        hidden = self.noise.random((tokens, tokens)) < self.random.choice([0.3, 0.9])
        hidden = np.triu(np.ones_like(hidden), 1) if self.random.random() < 0.3 else hidden
        hidden[:, 0] &= self.extreme or math.isfinite(fill)
        if self.random.random() < 0.5:
            scores = self.op("Add", scores, np.where(hidden, fill, 0).astype(np.float32))
        else:
            scores = self.op("Where", hidden, fill, scores)
        return self.op("MatMul", self.op("Softmax", scores, axis=-1), x), shape

    def view(self, x, shape):
        rank, axis = len(shape), self.random.randrange(len(shape))
        kind, new = (
            self.random.choice(["Transpose", "Reshape", "Slice", "Gather", "Expand"]),
            list(shape),
        )
        if kind == "Transpose":
            order = self.random.sample(range(rank), rank)
            return self.op(kind, x, perm=order), [shape[i] for i in order]
        if kind == "Reshape":
            new = [math.prod(shape[:axis]), math.prod(shape[axis:])]
            new = self.random.choice([new, self.random.sample(shape, rank), [1, *shape][-4:]])
            return self.op(kind, x, new), new
        if kind == "Expand":
            new = [3 if size == 1 else size for size in shape]
            return self.op(kind, x, new), new
        if kind == "Gather":
            indices = self.noise.integers(-shape[axis], shape[axis], self.random.choice(SIZES[:8]))
            new[axis] = len(indices)
            return self.op(kind, x, indices, axis=axis), new
        start, step = self.random.randrange(shape[axis]), self.random.choice([1, 2, -1])
        new[axis] = len(range(shape[axis])[start::step])
        return self.op(kind, x, [start], [step * 99_999], [axis], [step]), new

    def join(self, x, shape):
        axis = self.random.randrange(len(shape))
        other = self.random.choice([name for name, s in self.shapes.items() if s == shape])
        new = [size * (2 if i == axis else 1) for i, size in enumerate(shape)]
        return self.op("Concat", x, other, axis=axis), new

    def along_axis(self, x, shape):
        axis = self.random.randrange(len(shape))
        kind = self.random.choice(
            ["Softmax", "LogSoftmax", "LayerNormalization", "Reduce", "CumSum"]
        )
        if kind == "LayerNormalization":
            scale, bias = (self.draw(shape[axis:], 0.5) for _ in range(2))
            return self.op(kind, x, scale, bias, axis=axis, epsilon=0.25), shape
        if kind == "CumSum":
            return self.op("Mul", self.op(kind, x, axis), 1 / shape[axis]), shape
        if kind == "Reduce":
            y = self.op(kind + self.random.choice(["Mean", "Max", "Min"]), x, [axis])
            return y, [1 if i == axis else size for i, size in enumerate(shape)]
        return self.op(kind, x, axis=axis), shape
