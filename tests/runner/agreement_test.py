"""Results against ONNX's own cases, its reference evaluator, and ONNX Runtime's stored outputs."""

import re
import unittest
from pathlib import Path

import numpy as np
import onnx
from harness import RunnerTest, make_model
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

node = helper.make_node
MODES = [[], ["--granularity=kernel"], ["--no-fusion"], ["--threads=1"], ["--threads=8"]]


def convolution(rng, noise):
    rank, group = rng.integers(1, 4), int(rng.choice([1, 1, 2, 5]))
    inputs, outputs = rng.integers(1, 10, 2)
    kernel = rng.integers(1, 4, rank)
    transposed = group == 1 and rng.random() < 0.3
    attributes = {
        "group": group,
        "strides": rng.integers(1, 3, rank).tolist(),
        "dilations": rng.integers(1, 3, rank).tolist(),
        "pads": rng.integers(0, 2 if transposed else 4, 2 * rank).tolist(),
    }
    weights = (inputs, outputs) if transposed else (outputs * group, inputs)
    op = "ConvTranspose" if transposed else "Conv"
    nodes = [node(op, ["x", "w", "b"], ["t"], **attributes)]
    x = noise(rng.integers(1, 3), inputs * group, *rng.integers(5, 8, rank))
    return nodes, x, {"w": noise(*weights, *kernel), "b": noise(outputs * group)}


def product(rng, noise):
    batch = rng.integers(1, 4, rng.integers(0, 3))
    rows, depth, columns = rng.choice([1, 2, 17, 70], 3)
    x = noise(*batch, rows, depth)
    order = rng.permutation(x.ndim)
    nodes = [
        node("Transpose", ["x"], ["a"], perm=np.argsort(order).tolist()),
        node("MatMul", ["a", "w"], ["p"]),
        node("Add", ["p", "b"], ["t"]),
    ]
    leading = [rng.choice([1, size]) for size in batch][rng.integers(0, 3) :]
    weights = {"w": noise(*leading, depth, columns), "b": noise(columns)}
    return nodes, np.ascontiguousarray(x.transpose(order)), weights


def channels_last(rng, noise):
    """An op that is handed a convolution's layout."""
    axis = int(rng.integers(0, 4))
    ops = [
        node("Softmax", ["c"], ["t"], axis=axis),
        node("ReduceMean", ["c", "axes"], ["t"]),
        node("ReduceMax", ["c", "axes"], ["t"], keepdims=0),
        node("Concat", ["c", "c"], ["t"], axis=axis),
        node("CumSum", ["c", "axis"], ["t"], reverse=1),
        node("Pad", ["c", "pads"], ["t"], mode="reflect"),
        node("MaxPool", ["c"], ["t"], kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1),
        node("AveragePool", ["c"], ["t"], kernel_shape=[3, 3], pads=[1, 0, 1, 2]),
        node("LayerNormalization", ["c", "scale"], ["t"]),
        node("DepthToSpace", ["c"], ["t"], blocksize=2),
    ]
    fixed = {
        "axes": rng.permutation(4)[: rng.integers(1, 4)],
        "axis": np.array(axis),
        "pads": np.array([0, 1, 2, 0, 0, 0, 1, 3]),
    }
    nodes = [node("Conv", ["x", "w"], ["c"]), ops[rng.integers(len(ops))]]
    return nodes, noise(2, 3, 5, 6), {"w": noise(8, 3, 1, 1), "scale": noise(6)} | fixed


def epilogue(rng):
    op = rng.choice(["Relu", "Sigmoid", "Tanh", "Gelu", "HardSwish", "LeakyRelu", "HardSigmoid"])
    if rng.random() < 0.5:
        return [node(op, ["t"], ["y"])]
    return [node(op, ["t"], ["u"]), node(rng.choice(["Add", "Mul"]), ["residual", "u"], ["y"])]


class Agreement(RunnerTest):
    def test_onnx_cases_pass_or_are_refused_by_name(self):
        cases = Path(onnx.__file__).parent / "backend/test/data/node"
        listed = set(Path("tests/runner/passing_cases.txt").read_text().split())
        # docs/ops.md says why. Those that expect a random draw meet it now and then.
        differing = set(Path("tests/runner/differing_cases.txt").read_text().split())
        for mode in MODES[:2]:
            report = self.greenroom("check", cases, *mode, status=1)
            self.assertLessEqual(set(re.findall(r"^FAIL \S*/test_(\w+):", report, re.M)), differing)
            self.assertEqual(
                set(re.findall(r"^PASS .*/test_(\w+)$", report, re.M)) - differing, listed
            )

    def test_small_reference_models_match_onnx_runtime(self):
        models = sorted(Path("tests/models").glob("*/model.onnx"))
        self.assertEqual(len(models), 10)
        for model in map(Path.resolve, models):
            data = model.parent / "test_data_set_0"
            expected = numpy_helper.to_array(onnx.load_tensor(data / "output_0.pb"))
            results = []
            for mode in MODES:
                self.greenroom("run", model, "--inputs", data, "--output-dir", ".", *mode)
                results.append(np.load(self.folder / "output_0.npy"))
                error = np.linalg.norm(results[-1] - expected) / np.linalg.norm(expected)
                self.assertLess(error, 1e-5, (model, mode))
            np.testing.assert_array_equal(results[0], results[1], "the granularities differ")

    def test_random_layers_match_the_reference_evaluator(self):
        for seed in range(240):
            rng = np.random.default_rng(seed)

            def noise(*shape, rng=rng):
                return rng.standard_normal(shape).astype("f4")

            nodes, x, weights = (convolution, product, channels_last)[seed % 3](rng, noise)
            feed = {"x": x}
            if seed % 4 == 0:
                feed["w"] = weights.pop("w")
            bare = ReferenceEvaluator(make_model(nodes, feed, ["t"], weights))
            feed["residual"] = noise(*bare.run(None, feed)[0].shape)
            model = make_model(nodes + epilogue(rng), feed, ["y"], weights)
            expected = ReferenceEvaluator(model).run(None, feed)[0].astype("f4")
            self.save_case(f"cases/{seed}", model, feed.values(), [expected])
        for mode in MODES:
            report = self.greenroom(
                "check", "cases", "--rtol=1e-4", "--atol=3e-5", *mode, status=[0, 1, 2]
            )
            self.assertEqual(
                [line for line in report.splitlines() if "PASS" not in line],
                ["240 passed, 0 failed"],
            )

    def test_a_function_of_the_model_takes_attributes(self):
        leaky = node("LeakyRelu", ["x"], ["y"])
        leaky.attribute.add(name="alpha", ref_attr_name="slope", type=onnx.AttributeProto.FLOAT)
        default = [helper.make_attribute("slope", 0.5)]
        function = helper.make_function("local", "F", ["x"], ["y"], [leaky], [], None, default)
        calls = [
            node("F", ["x"], ["t"], domain="local"),
            node("F", ["t"], ["y"], domain="local", slope=3.0),
        ]
        x = np.array([-4, 4], "f4")
        model = make_model(calls, {"x": x}, functions=[function])
        case = self.save_case("case", model, [x], [np.array([-6, 4], "f4")])
        self.assertIn("1 passed", self.greenroom("check", case))


if __name__ == "__main__":
    unittest.main()
