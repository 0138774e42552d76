"""Storage types and quantised ops, against ml_dtypes and NumPy's integer arithmetic."""

import itertools
import json
import unittest

import ml_dtypes
import numpy as np
import onnx
from harness import RunnerTest, make_model
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

node = helper.make_node
number_of = helper.np_dtype_to_tensor_dtype
FLOAT8 = [np.dtype(f"float8_{kind}") for kind in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")]
FLOAT4, POWER = np.dtype("float4_e2m1fn"), np.dtype("float8_e8m0fnu")
TINY = [np.dtype(name) for name in ("int4", "uint4", "int2", "uint2")]


def every_value(dtype):
    info = ml_dtypes.iinfo if dtype in TINY else ml_dtypes.finfo
    return np.arange(2 ** info(dtype).bits, dtype="u1").view(dtype)


class Quantization(RunnerTest):
    def setUp(self):
        super().setUp()
        self.rng = np.random.default_rng(0)
        self.cases = 0

    def integers(self, dtype, *shape):
        info = ml_dtypes.iinfo(dtype)
        return self.rng.integers(info.min, info.max + 1, shape).astype(dtype)

    def expect(self, op, inputs, outputs=None, constant=None, opset=25, **attributes):
        """Adds a case. The inputs from `constant` on, by default a random one, are initializers."""
        named = {f"i{i}": np.asarray(value) for i, value in enumerate(inputs)}
        names = [f"o{i}" for i in range(len(outputs) if outputs else 1)]
        nodes = [node(op, named, names, **attributes)]
        if outputs is None:
            outputs = ReferenceEvaluator(make_model(nodes, named, names, opset=25)).run(None, named)
        split = self.rng.integers(len(named) + 1) if constant is None else constant
        fed, fixed = dict(list(named.items())[:split]), dict(list(named.items())[split:])
        model = make_model(nodes, fed, names, fixed, opset=opset)
        self.cases += 1
        self.save_case(f"cases/{self.cases}-{op}", model, fed.values(), map(np.asarray, outputs))

    def all_are_exact(self):
        report = self.greenroom("check", "cases", "--rtol=0", "--atol=0", status=[0, 1, 2])
        others = [line for line in report.splitlines() if not line.startswith("PASS")]
        self.assertEqual(others, [f"{self.cases} passed, 0 failed"])

    def test_every_code_decodes_and_every_tie_rounds_as_in_ml_dtypes(self):
        for dtype in [*FLOAT8, FLOAT4, POWER, *TINY]:
            values = every_value(dtype)
            self.expect("Cast", [values], [values.astype("f8")], to=onnx.TensorProto.DOUBLE)
        for dtype in [*FLOAT8, FLOAT4]:
            exact = np.unique(every_value(dtype).astype("f4"))
            exact = exact[np.isfinite(exact)]
            ties = np.append((exact[1:] + exact[:-1]) / 2, exact[-1] + (exact[-1] - exact[-2]) / 2)
            x = np.concatenate([exact, ties, np.nextafter(ties, 0), ties * 1.001, [1e30, -np.inf]])
            for saturate in (0, 1):
                self.expect("Cast", [x.astype("f4")], to=number_of(dtype), saturate=saturate)
        for dtype in TINY:
            wide = np.arange(-20, 20)
            self.expect("Cast", [wide + 2**60], [wide.astype(dtype)], to=number_of(dtype))
            self.expect("Cast", [wide.astype("f2") / 2], to=number_of(dtype))
        self.expect("CastLike", [every_value(TINY[0]), np.zeros(0, FLOAT8[2])])
        self.all_are_exact()

    def test_powers_of_two_round_in_the_mode_that_is_asked_for(self):
        x = np.array([1, 1.25, 1.5, 1.75, 0, np.inf], "f4")
        for mode, rounded in {"up": "1222", "down": "1111", "nearest": "1122"}.items():
            for saturate, ends in enumerate([[np.nan, np.nan], [2.0**-127, 2.0**127]]):
                y = np.array([*map(float, rounded), *ends]).astype(POWER)
                self.expect("Cast", [x], [y], to=24, round_mode=mode, saturate=saturate)
        self.all_are_exact()

    def test_storage_types_are_moved_and_not_computed_with(self):
        for dtype in (TINY[0], TINY[3], FLOAT8[0]):
            x = self.rng.choice(every_value(dtype), (3, 5))
            self.expect("Transpose", [x], [x.T.copy()])
            self.expect("Concat", [x, x], [np.hstack([x, x])], axis=1)
            self.expect("Gather", [x, [2, 0]], [x[[2, 0]]])
            for op, inputs in {"Add": "xx", "Equal": "xx", "MatMul": "xx", "ArgMax": "x"}.items():
                model = make_model([node(op, list(inputs), ["y"])], {"x": x[:, :3]}, opset=25)
                says = [op, dtype.name]
                self.greenroom("run", self.save(model), "--random-inputs", status=2, says=says)
        self.all_are_exact()
        run = ["run", "cases/1-Transpose/model.onnx", "--random-inputs", "--output-dir=out"]
        self.greenroom(*run, status=2, says=["int4", "--output-format pb"])
        self.greenroom(*run, "--output-format=pb", "--inputs=cases/1-Transpose/test_data_set_0")
        written, expected = (
            onnx.load_tensor(self.folder / folder / "output_0.pb")
            for folder in ("out", "cases/1-Transpose/test_data_set_0")
        )
        self.assertEqual(written.raw_data, expected.raw_data)

    def test_quantisation_per_tensor_per_axis_and_in_blocks(self):
        layouts = [
            ((), {}),
            ((3,), {"axis": 0}),
            ((7,), {}),
            ((3, 7, 2), {"axis": -1, "block_size": 2}),
            ((3, 3, 4), {"axis": 1, "block_size": 3}),
            ((1, 7, 4), {"axis": 0, "block_size": 5}),
        ]
        types = [*map(np.dtype, ["i1", "u1", "i2", "u2"]), *TINY, *FLOAT8, FLOAT4]
        for dtype, (shape, attributes), real in itertools.product(types, layouts, ["f4", "f2"]):
            whole = dtype not in [*FLOAT8, FLOAT4]
            x = (self.rng.integers(-600, 600, (3, 7, 4)) / 8).astype(real)
            scale = self.rng.choice([0.25, 0.3, 0.7, 1], shape).astype(real)
            zero = self.integers(dtype, *shape) if whole else np.zeros(shape, dtype)
            self.expect("QuantizeLinear", [x, scale, zero], **attributes)
            q = self.integers(dtype, *x.shape) if whole else (x / 16).astype(dtype)
            self.expect("DequantizeLinear", [q, scale, zero], **attributes)
        x, scale = np.linspace(-90, 90, 999, dtype="f4"), np.float32(0.3)
        y = np.rint(x.astype("f2") / np.float16(scale)).astype("i2")
        self.expect("QuantizeLinear", [x, scale], [y], output_dtype=5, precision=10)
        self.expect("QuantizeLinear", [x[:0], scale], [np.zeros(0, "u1")])
        self.expect("DequantizeLinear", [np.int8(3), np.array(4, POWER)], [np.float32(12)])
        nothing = [np.zeros(3, "u1"), np.float32(1), np.uint8(0)]
        self.expect("DynamicQuantizeLinear", [np.zeros(3, "f4")], nothing)
        self.all_are_exact()

    def test_integer_products_are_exact_far_beyond_the_range_of_float32(self):
        for depth, constant in itertools.product([0, 1, 259, 3001, 70001], [1, 4]):
            for heavy in (True, False):
                a, b = self.integers("u1", 2, 3, depth), self.integers("i1", depth, 5)
                row_zeros, column_zeros = self.integers("u1", 3), self.integers("i1", 5)
                if heavy:
                    a, row_zeros = a | 248, row_zeros & 1
                    b, column_zeros = b & 127 | 120, column_zeros & 1 | -128
                y = (a.astype("i8") - row_zeros[:, None]) @ (b.astype("i8") - column_zeros)
                inputs = [a, b, row_zeros, column_zeros]
                self.expect("MatMulInteger", inputs, [y.astype("i4")], constant)
        a, b = self.integers("i1", 4), self.integers("u1", 2, 4, 3)
        self.expect("MatMulInteger", [a, b], [a.astype("i4") @ b])
        self.expect("MatMulInteger", [b[0].T.copy(), a], [b[0].T.astype("i4") @ a])
        shapes = [(1, 64, (3, 3)), (2, 300, (1, 2)), (4, 1, (3, 3)), (1, 2, (17, 17))]
        for (group, channels, window), constant in itertools.product(shapes, [1, 4]):
            x = self.integers("u1", 1, group * channels, 24, 24) | 224
            w = self.integers("u1", 32, channels, *window) | 224
            padded = np.pad(x.astype("i8") - 1, [(0, 0), (0, 0), (1, 1), (1, 1)])
            windows = np.lib.stride_tricks.sliding_window_view(padded[0], window, (1, 2))
            windows = windows.reshape(group, channels, *windows.shape[1:])
            filters = w.astype("i8").reshape(group, -1, channels, *window)
            y = np.einsum("gchwij,gmcij->gmhw", windows, filters)
            y = y.reshape(1, 32, *y.shape[2:]).astype("i4")
            inputs = [x, w, np.uint8(1)]
            self.expect("ConvInteger", inputs, [y], constant, group=group, pads=[1] * 4)
        self.all_are_exact()

    def test_requantisation_rounds_to_even_and_saturates(self):
        a, b = self.integers("i1", 9, 2), self.integers("i1", 2, 8)
        rows, columns = (self.rng.choice([0.5, 0.125], size).astype("f4") for size in (9, 8))
        exact = (a.astype("i4") - 3) @ b * rows[:, None] * columns / 2
        y = np.clip(np.rint(exact) + 5, -128, 127).astype("i1")
        self.assertEqual((y.min(), y.max()), (-128, 127))
        inputs = [a, rows, np.int8(3), b, columns, np.int8(0), np.float32(2), np.int8(5)]
        self.expect("QLinearMatMul", inputs, [y])
        self.all_are_exact()

    def test_shifts_of_every_width_and_amount(self):
        for code in ["u1", "u2", "u4", "u8", "i1", "i4", "i8"]:
            x = np.frombuffer(self.rng.bytes(8 * np.dtype(code).itemsize), code)[:, None]
            amounts = np.arange(-1, 66).astype(code)
            self.expect("BitShift", [x, amounts], [x << amounts], opset=28, direction="LEFT")
            self.expect("BitShift", [x, amounts], [x >> amounts], opset=28, direction="RIGHT")
        x = every_value(FLOAT4)
        self.expect("BitCast", [x], [x.view(TINY[0])], opset=26, to=number_of(TINY[0]))
        self.all_are_exact()

    def test_a_matmul_reads_its_quantised_weights_as_they_are(self):
        weights = {"q": self.integers(TINY[0], 512, 256), "scale": np.ones((16, 256), "f4")}
        nodes = [
            node("DequantizeLinear", ["q", "scale"], ["w"], axis=0, block_size=32),
            node("MatMul", ["x", "w"], ["y"]),
        ]
        model = make_model(nodes, {"x": np.zeros((1, 512), "f4")}, initializers=weights, opset=21)
        report = self.greenroom("run", self.save(model), "--random-inputs", "--json")
        self.assertEqual(json.loads(report)["kernels"], 1)
        self.assertLess(json.loads(report)["peak_bytes"], 512 * 256)

    def test_parameters_that_do_not_fit_are_refused(self):
        x, one = np.zeros((2, 6), "f4"), np.ones((2, 2), "f4")
        q = x.astype("u1")
        for op, inputs, attributes, cause in [
            ("QuantizeLinear", [x, one[0]], {}, "the scale is [2] for axis 1"),
            ("QuantizeLinear", [x, one], {"block_size": 2}, "need [2, 3]"),
            ("QuantizeLinear", [x, one[0], q[0]], {"axis": 0}, "zero point is [6]"),
            ("DequantizeLinear", [q, one[0, :1], np.zeros(1, "i1")], {}, "zero point is int8"),
            ("MatMulInteger", [q, q.T, q[0]], {}, "does not suit"),
            ("BitCast", [x], {"to": 2}, "32 bits"),
        ]:
            named = {f"i{i}": value for i, value in enumerate(inputs)}
            model = make_model([node(op, named, ["y"], **attributes)], named, opset=26)
            self.greenroom("run", self.save(model), "--random-inputs", status=2, says=[cause])

    def test_packed_elements_load_from_every_field(self):
        x = self.integers(TINY[0], 7)
        raw = numpy_helper.from_array(x, "x")
        listed = helper.make_tensor("x", raw.data_type, [7], x.astype("i1").tolist())
        outside = onnx.TensorProto(name="x", data_type=raw.data_type, dims=[7], data_location=1)
        outside.external_data.add(key="location", value="x.bin")
        (self.folder / "x.bin").write_bytes(raw.raw_data)
        for tensor in (raw, listed, outside):
            model = make_model([node("Cast", ["x"], ["y"], to=6)], {}, opset=25)
            model.graph.initializer.append(tensor)
            self.assertIn(" ".join(map(str, x)), self.greenroom("run", self.save(model)))
            model.graph.initializer[0].dims[0] = 9
            self.greenroom("run", self.save(model), status=2, says=["int4[9], packed"])


if __name__ == "__main__":
    unittest.main()
