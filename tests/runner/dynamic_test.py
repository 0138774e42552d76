"""The runner on models that run in stages."""

import json
import unittest

import numpy as np
import onnx
from harness import RunnerTest
from onnx import numpy_helper


def parse(graph):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> graph {graph}')


class Dynamic(RunnerTest):
    def test_sizes_that_depend_on_data(self):
        self.save(parse("(float[n] x) => (int64[1, ?] y) { t = NonZero(x) y = Neg(t) }"))
        np.save(self.folder / "x.npy", np.array([0, 2, 0, 3], "f4"))
        flags = ["model.onnx", "--input", "x.npy"]
        report = json.loads(self.greenroom("run", *flags, "--json", "--output-dir=.", "--trace=t"))
        self.assertEqual(report["outputs"], [{"name": "y", "dtype": "int64", "shape": [1, 2]}])
        self.assertEqual(np.load(self.folder / "output_0.npy").tolist(), [[-1, -3]])
        events = json.loads((self.folder / "t").read_text())["traceEvents"]
        self.assertEqual(sum(event["cat"] == "step" for event in events), 2)
        self.assertEqual(self.greenroom("inspect", *flags).count("a stage of"), 2)
        self.assertIn("3 steps", self.greenroom("bench", "model.onnx", "--dim=n=9", "--steps=3"))

    def test_a_range_is_checked_at_once_and_bounds_the_inputs(self):
        self.save(parse("(float[n] x) => (float[n] y) { t = Tanh(x) y = Softmax(t) }"))
        np.save(self.folder / "x.npy", np.zeros(4, "f4"))
        run = ["run", "model.onnx", "--input", "x.npy", "--memory-budget=1MiB"]
        self.assertIn("0.25", self.greenroom(*run, "--dim=n=1:1000"))
        self.greenroom(*run, "--dim=n=1:3", status=2, says=['"n"', "3"])
        self.greenroom(*run, "--dim=n=1:1000000", status=3, says=["budget"])
        self.greenroom(*run, "--dim=n=9:1", status=2, says=["9"])

    def test_state_goes_from_step_to_step(self):
        code = "z = Constant<value_int=0>() b = Concat<axis=0>(a, x) y = CumSum(b, z)"
        self.save(parse(f"(float[1] x, float[n] a) => (float[m] b, float[m] y) {{ {code} }}"))
        np.save(self.folder / "x.npy", np.array([2], "f4"))
        run = ["run", "model.onnx", "--input", "x=x.npy"]
        self.assertIn("2 4 6\n", self.greenroom(*run, "--state", "b=a", "--steps=3"))
        self.greenroom(*run, "--state", "b=c", status=2, says=["OUTPUT=INPUT"])

    def test_large_data_that_decides_a_shape_is_computed_with_and_not_folded(self):
        code = "m = ReduceMax<keepdims=0>(x) o = Constant<value_float=1.0>() y = Range(o, m, o)"
        self.save(parse(f"(float[40, 40] x) => (float[?] y) {{ {code} }}"))
        np.save(self.folder / "x.npy", np.eye(40, dtype="f4") * 4)
        self.assertIn("1 2 3\n", self.greenroom("run", "model.onnx", "--input", "x.npy"))
        self.assertIn("a stage of", self.greenroom("inspect", "model.onnx", "--input", "x.npy"))

    def test_sequences_and_optionals(self):
        self.save(
            parse(
                """(seq(float[?]) s, optional(float[1]) o) => (seq(float[?]) t, bool has) {
                    t = SequenceErase(s) has = OptionalHasElement(o) }"""
            )
        )
        items = [np.arange(size, dtype="f4") for size in (2, 3, 4)]
        (self.folder / "s.pb").write_bytes(numpy_helper.from_list(items).SerializeToString())
        self.greenroom("run", "model.onnx", "--random-inputs", status=2, says=["is a sequence"])
        printed = self.greenroom("run", "model.onnx", "--input=s=s.pb", "--output-dir=out")
        self.assertIn("t[1]  float32[3]  0 1 2\nhas  bool[]  0\n", printed)
        written = sorted(path.stem for path in (self.folder / "out").iterdir())
        self.assertEqual(written, ["output_0_0", "output_0_1", "output_1"])

    def test_an_endless_loop_times_out(self):
        self.save(
            parse(
                """(float[1] x) => (float[1] y) { y = Loop("", "", x) <body =
                    b (int64 i, bool c, float[1] v) => (bool c, float[1] v) {}> }"""
            )
        )
        flags = ["--random-inputs", "--timeout=0.05"]
        self.greenroom("run", "model.onnx", *flags, status=1, says=["deadline", "iteration"])


if __name__ == "__main__":
    unittest.main()
