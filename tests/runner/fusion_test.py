"""Each pass finds its patterns, leaves near misses alone, and changes no result."""

import math
import unittest

import numpy as np
from harness import RunnerTest, make_model
from ml_dtypes import bfloat16
from onnx import helper
from onnx.reference import ReferenceEvaluator

LOWEST = np.finfo("f4").min


class Builder:
    """`b.Add(x, 1.0)` appends a node. Numbers and arrays become constants."""

    def __init__(self, seed=0):
        self.rng = np.random.default_rng(seed)
        self.nodes, self.constants, self.feed = [], {}, {}

    def noise(self, *shape):
        return self.rng.standard_normal(shape).astype("f4")

    def input(self, array):
        self.feed[name := f"x{len(self.feed)}"] = array
        return name

    def name(self, operand):
        if isinstance(operand, str):
            return operand
        array = np.float32(operand) if isinstance(operand, float) else operand
        self.constants[name := f"c{len(self.constants)}"] = np.asarray(array)
        return name

    def __getattr__(self, op):
        def append(*operands, **attributes):
            inputs, output = list(map(self.name, operands)), f"v{len(self.nodes)}"
            self.nodes.append(helper.make_node(op, inputs, [output], **attributes))
            return output

        return append


def attention(b):
    """A random one of the ways to write it. Some seeds hide whole rows, or have NaN."""
    pick = b.rng.choice
    batch, heads = pick([1, 2]), pick([1, 3])
    queries, keys, depth, width = pick([1, 3, 7, 50]), pick([2, 17, 64, 530]), *pick([4, 40], 2)
    shared = pick([1, heads])
    arrays = [
        b.noise(batch, queries, heads, depth),
        b.noise(batch, keys, shared, depth),
        b.noise(batch, keys, shared, width),
    ]
    if b.rng.random() < 0.3:
        spoilt = arrays[b.rng.integers(3)]
        spoilt.flat[b.rng.integers(spoilt.size)] = np.nan
    q, k, v = (b.Transpose(b.input(array), perm=[0, 2, 1, 3]) for array in arrays)
    if pick(2):
        turned = b.Transpose(b.Reshape(k, [-1, keys, depth]), perm=[0, 2, 1])
        k = b.Reshape(turned, [batch, shared, depth, keys])
    else:
        k = b.Transpose(k, perm=[0, 1, 3, 2])
    scores = [
        lambda: b.MatMul(b.Mul(q, depth**-0.25), b.Mul(depth**-0.25, k)),
        lambda: b.Div(b.MatMul(q, k), math.sqrt(depth)),
        lambda: b.MatMul(b.Mul(q, 0.125), k),
    ][pick(3)]()

    def visible():
        shapes = [(keys,), (queries, 1), (batch, 1, queries, keys), (heads, queries, keys)]
        return b.rng.random(shapes[pick(4)]) < 0.7

    fill = float(pick([-np.inf, LOWEST]))
    if (form := pick(4)) == 0:
        scores = b.Where(b.input(visible()), scores, fill)
    elif form == 1:
        scores = b.Where(~visible(), fill, scores)
    if pick(3):
        scores = b.Add(*b.rng.permutation([scores, b.Where(b.input(visible()), 0.0, fill)]))
    p = b.Softmax(scores, axis=-1)
    return b.MatMul(b.Where(b.IsNaN(p), 0.0, p) if pick(2) else p, v)


def gelu_tanh(b, x, cubic=0.044715):
    inner = b.Mul(b.Add(x, b.Mul(b.Pow(x, 3.0), cubic)), math.sqrt(2 / math.pi))
    return b.Mul(b.Mul(x, 0.5), b.Add(b.Tanh(inner), 1.0))


def gelu_fast(b, x):
    inner = b.Mul(b.Mul(x, 0.7978845608), b.Add(1.0, b.Mul(b.Mul(0.044715, x), x)))
    return b.Mul(b.Mul(0.5, x), b.Add(1.0, b.Tanh(inner)))


def layer_norm(b, x, axis=-1):
    centered = b.Sub(x, b.ReduceMean(x, [axis]))
    return b.Div(centered, b.Sqrt(b.Add(b.ReduceMean(b.Pow(centered, 2.0), [axis]), 1e-3)))


class Fusion(RunnerTest):
    def case(self, b, *outputs, opset=20):
        """Saves a case whose expected outputs are the reference evaluator's."""
        model = make_model(b.nodes, b.feed, outputs, b.constants, opset)
        with np.errstate(all="ignore"):
            expected = [y.astype("f4") for y in ReferenceEvaluator(model).run(None, b.feed)]
        name = f"cases/{len(list(self.folder.glob('cases/*')))}"
        return self.save_case(name, model, b.feed.values(), expected) / "model.onnx"

    def assert_runs(self, model, label, wanted=True):
        words = self.greenroom("inspect", model).split()
        self.assertEqual(label in words, wanted, f"{label} in {' '.join(words)}")

    def check_cases(self, *flags):
        for mode in (["--no-fusion"], ["--threads=1"], ["--threads=3"]):
            self.greenroom("check", "cases", "--rtol=1e-4", "--atol=1e-5", *mode, *flags)

    def test_attention(self):
        for seed in range(80):
            b = Builder(seed)
            model = self.case(b, attention(b))
            if seed < 20:
                self.assert_runs(model, "FusedAttention")
        self.check_cases()

    def test_attention_without_heads_and_the_op_of_onnx(self):
        for leading in ((), (3,)):
            b = Builder()
            q, k, v = (b.input(b.noise(*leading, *shape)) for shape in [(5, 8), (8, 9), (9, 6)])
            self.assert_runs(self.case(b, b.MatMul(b.Softmax(b.MatMul(q, k)), v)), "FusedAttention")
        for attributes in ({}, {"is_causal": 1}):
            b = Builder()
            q, k, v = (b.input(b.noise(2, heads, 6, 8)) for heads in (4, 2, 2))
            y = b.Attention(q, k, v, b.input(b.noise(6, 6)), **attributes)
            self.assert_runs(self.case(b, y, opset=23), "FusedAttention")
        self.check_cases()

    def test_what_is_not_attention_stays(self):
        for axis, guard, returns_weights in [(1, 0.0, False), (2, 1.0, False), (2, 0.0, True)]:
            b = Builder()
            q, k, v = (b.input(b.noise(2, 6, 6)) for _ in range(3))
            p = b.Softmax(b.MatMul(q, k), axis=axis)
            y = b.MatMul(b.Where(b.IsNaN(p), guard, p), v)
            model = self.case(b, y, *[p] * returns_weights)
            self.assert_runs(model, "FusedAttention", wanted=False)
        self.check_cases()

    def test_activations_become_epilogues_across_a_reshape(self):
        def erf_gate(b, x, root=2**0.5):
            return b.Add(b.Erf(b.Div(x, root)), 1.0)

        forms = [
            ("Gelu", True, lambda b, x: b.Mul(b.Mul(x, erf_gate(b, x)), 0.5)),
            ("Gelu", True, lambda b, x: b.Mul(x, b.Mul(0.5, erf_gate(b, x)))),
            ("Gelu", False, lambda b, x: b.Mul(b.Mul(x, erf_gate(b, x, 1.41)), 0.5)),
            ("GeluTanh", True, gelu_tanh),
            ("GeluTanh", True, gelu_fast),
            ("GeluTanh", False, lambda b, x: gelu_tanh(b, x, 0.05)),
            ("Swish", True, lambda b, x: b.Mul(x, b.Sigmoid(x))),
            ("Swish", True, lambda b, x: b.Mul(b.Sigmoid(b.Mul(x, 1.702)), x)),
            ("Swish", False, lambda b, x: b.Mul(x, b.Sigmoid(b.Neg(x)))),
            ("HardSwish", True, lambda b, x: b.Mul(x, b.HardSigmoid(x, alpha=1 / 6))),
            ("HardSwish", False, lambda b, x: b.Mul(x, b.HardSigmoid(x))),
        ]
        for name, wanted, form in forms:
            b = Builder()
            x = b.noise(6, 5)
            x[:3, 0] = np.nan, np.inf, 300
            rows = b.Reshape(b.Gemm(b.input(x), b.noise(5, 20), b.noise(20)), [6, 1, 20])
            y = b.Add(form(b, b.Transpose(rows, perm=[1, 0, 2])), b.input(b.noise(1, 6, 20)))
            self.assert_runs(self.case(b, y), f"MatMul+{name}+Add", wanted)
        self.check_cases()

    def test_separable_convolutions(self):
        for stride, activation, wanted in [(1, "Relu", 1), (2, "Identity", 1), (1, "Tanh", 0)]:
            b = Builder()
            x = b.noise(2, 21, 47 * stride, 53 * stride)
            x[1, 2, 3, 4] = np.nan
            taps = b.noise(21, 1, 3, 3) / 3
            window = {"strides": [stride] * 2, "pads": [1] * 4}
            between = b.Conv(b.input(x), taps, b.noise(21), group=21, **window)
            y = b.Conv(getattr(b, activation)(between), b.noise(70, 21, 1, 1) / 4, b.noise(70))
            y = b.Add(y, b.input(b.noise(2, 70, 47, 53)))
            self.assert_runs(self.case(b, y), "SeparableConv+Add", wanted)
        self.check_cases()

    def test_inverted_residual_blocks(self):
        windows = [
            (3, 1, 1, 1),
            (3, 2, 1, 1),
            (5, 1, 2, 1),
            (4, 3, 5, 1),
            (2, 3, 0, 1),
            (3, 1, 2, 2),
        ]
        for seed, (taps, stride, pad, dilation) in enumerate(windows):
            b = Builder(seed)
            image = b.noise(2, 5, 59, 47)
            image[1, 2, 3, 4] = np.nan if dilation == 1 else 0  # The reference dilates with zeros.
            x = b.input(image)
            wide = b.Conv(x, b.noise(51, 5, 1, 1) / 2, *[b.noise(51)] * (seed % 2))
            window = {"strides": [stride] * 2, "pads": [pad] * 4, "dilations": [dilation] * 2}
            between = b.Conv(
                b.Clip(wide, 0.0, 2.0), b.noise(51, 1, taps, taps) / taps, group=51, **window
            )
            y = b.Conv(b.Relu(between), b.noise(5, 51, 1, 1) / 7, b.noise(5))
            model = self.case(b, b.Add(y, x) if stride == 1 else y)
            self.assert_runs(model, "Conv+Clip", wanted=dilation > 1)
        self.check_cases()

    def test_products_of_one_value_are_merged(self):
        for rows, depth, columns in [(1, 40, 24), (50, 33, 70), (140, 600, 200)]:
            b = Builder()
            x = b.input(b.noise(2, rows, depth))
            ys = [b.MatMul(x, b.noise(depth, columns) / depth**0.5) for _ in range(7)]
            ys[1], ys[2] = b.Add(ys[1], b.noise(columns)), b.Relu(ys[2])
            ys[3] = b.Add(ys[3], b.input(b.noise(columns)))
            model = self.case(b, *ys, b.MatMul(x, b.noise(depth, columns + 1) / depth**0.5))
            self.assertIn("3 merged", self.greenroom("inspect", model))
        self.check_cases()

    def test_a_tied_table_is_read_from_the_product(self):
        for words, width, rows_of, wanted in [
            (7001, 40, lambda b, table, ids: b.Gather(table, ids), True),
            (259, 1100, lambda b, table, ids: b.Gather(table, ids), True),
            (100, 40, lambda b, table, ids: b.Gather(table, ids), False),
            (600, 600, lambda b, table, ids: b.Gather(b.Transpose(table), ids), False),
            (600, 600, lambda b, table, ids: b.Transpose(b.Gather(table, ids, axis=1)), False),
            (600, 600, lambda b, table, ids: b.Gather(b.Slice(table, [1], [600]), ids), False),
        ]:
            b = Builder()
            table = b.name(b.noise(words, width) / np.float32(width**0.25))
            ids = b.rng.integers(1 - words, words - 1, (2, 300))
            ids[0, :2] = 0, -1
            x = b.input(b.noise(3, width) / np.float32(width**0.25))
            outputs = rows_of(b, table, b.input(ids)), b.Gemm(x, table, transB=1)
            model = self.case(b, *outputs)
            self.assert_runs(model, "GatherColumns", wanted)
            self.assertNotIn("GatherColumns", self.greenroom("inspect", model, "--bfloat16"))
        self.check_cases()

    def test_bfloat16_rounds_both_sides_and_nothing_else(self):
        def rounded(x):
            return x.astype(bfloat16).astype("f8")

        for seed in range(24):
            b = Builder(seed)
            rows, depth = b.rng.choice([1, 5, 37, 150]), b.rng.choice([1, 2, 31, 130, 1101])
            columns = b.rng.choice([3, 16, 70, 200])
            x, bias, addend = b.noise(rows, depth), b.noise(columns), b.noise(rows, columns)
            x[0, 0] = b.rng.choice([np.nan, np.inf, 1 + 2**-8, 1 + 3 * 2**-8])
            w = [b.noise(columns, depth) / np.float32(depth**0.5) for _ in range(3)]
            left = b.input(x)
            outputs = [
                b.Relu(b.Add(b.Gemm(left, w[0], bias, transB=1), b.input(addend))),
                *(b.MatMul(left, each.T.copy()) for each in w[1:]),
            ]
            with np.errstate(all="ignore"):
                expected = [rounded(x) @ rounded(each).T for each in w]
                expected[0] = np.maximum(expected[0] + bias + addend, 0)
            model = make_model(b.nodes, b.feed, outputs, b.constants, 20)
            expected = [y.astype("f4") for y in expected]
            self.save_case(f"cases/{seed}", model, b.feed.values(), expected)
        self.check_cases("--bfloat16")

    def test_a_value_for_each_channel_meets_every_tile(self):
        for channels in (3, 24, 100, 600):
            b = Builder()
            x = b.input(b.noise(2, 70, channels))
            self.case(b, b.Add(b.Mul(x, b.noise(channels)), b.input(b.noise(2, 1, channels))))
        self.check_cases()

    def test_layer_normalization(self):
        for axis, affine in [(-1, False), (-1, True), (1, True)]:
            b = Builder()
            x = b.noise(3, 21, 21)
            x[0, 0, 0], x[1, 1, 1] = np.nan, np.inf
            y = layer_norm(b, b.input(x), axis)
            model = self.case(b, b.Add(b.Mul(b.noise(21), y), b.noise(21)) if affine else y)
            self.assert_runs(model, "LayerNorm", wanted=axis == -1)
            self.assert_runs(model, "Mul+Add", wanted=False)
        self.check_cases()


if __name__ == "__main__":
    unittest.main()
