"""Products and convolutions with constant weights, at sizes that cross every block's edge."""

import itertools
import unittest

import numpy as np
from harness import RunnerTest, make_model
from onnx import helper

node = helper.make_node

# Each is (op, whether it takes the residual) in order, and the same in NumPy.
EPILOGUES = [
    ([], lambda t, r: t),
    ([("Relu", False)], lambda t, r: np.maximum(t, 0)),
    ([("Add", True), ("Relu", False)], lambda t, r: np.maximum(t + r, 0)),
    ([("Add", True), ("Tanh", False)], lambda t, r: np.tanh(t + r)),
    ([("Relu", False), ("Sub", True)], lambda t, r: np.maximum(t, 0) - r),
    ([("Add", True), ("Mul", True)], lambda t, r: (t + r) * r),
]


def convolve(x, w, group, strides, dilations, pads):
    """In float64, a tap at a time."""
    rank = x.ndim - 2
    x = np.pad(x.astype("f8"), [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)])
    size = (np.array(x.shape[2:]) - dilations * (np.array(w.shape[2:]) - 1) - 1) // strides + 1
    y = 0
    for tap in itertools.product(*map(range, w.shape[2:])):
        first = np.array(tap) * dilations
        window = x[..., *map(slice, first, first + (size - 1) * strides + 1, strides)]
        weights = w[..., *tap].reshape(group, -1, w.shape[1])
        y = y + weights @ window.reshape(len(x), group, w.shape[1], -1)
    return y.reshape(len(x), -1, *size)


class PackedWeights(RunnerTest):
    def add_case(self, seed, nodes, x, weights, product):
        """`nodes` compute t, which is `product`."""
        rng = np.random.default_rng(seed)
        steps, reference = EPILOGUES[seed % len(EPILOGUES)]
        residual = rng.standard_normal(product.shape).astype("f4")
        # A computed residual can lend its memory to the output.
        nodes, last = [node("Neg", ["minus_r"], ["r"]), *nodes], "t"
        for i, (op, binary) in enumerate(steps):
            nodes.append(node(op, [last, "r"] if binary else [last], [last := f"t{i}"]))
        feed = {"x": x, "minus_r": -residual}
        model = make_model(nodes, feed, [last], weights)
        expected = reference(product, residual).astype("f4")
        return self.save_case(f"cases/{seed}", model, feed.values(), [expected])

    def check_cases(self, count):
        for threads in (1, 2, 7):
            report = self.greenroom(
                "check", "cases", "--rtol=1e-4", "--atol=2e-5", f"--threads={threads}"
            )
            self.assertIn(f"{count} passed, 0 failed", report)

    def test_products(self):
        for seed in range(60):
            rng = np.random.default_rng(seed)
            rows = rng.choice([1, 2, 5, 7, 13, 50, 301])
            depth = rng.choice([1, 3, 64, 513, 1100])
            columns = rng.choice([1, 15, 24, 48, 65, 200, 600])
            x = rng.standard_normal((rows, depth)).astype("f4")
            w = (rng.standard_normal((depth, columns)) / depth**0.5).astype("f4")
            b = rng.standard_normal(columns).astype("f4")
            x[rng.integers(rows), 0] = np.nan if seed % 5 == 0 else 0
            turn_x, turn_w = rng.integers(0, 2, 2).tolist()
            nodes = [node("Gemm", ["x", "w", "b"], ["t"], transA=turn_x, transB=turn_w)]
            weights = {"w": w.T if turn_w else w, "b": b}
            self.add_case(seed, nodes, x.T if turn_x else x, weights, x.astype("f8") @ w + b)
        self.check_cases(60)

    def test_convolutions(self):
        kinds = ["packed", "unfolded", "unfolded", "packed winograd", "depthwise", "depthwise"]
        for seed in range(120):
            rng = np.random.default_rng(seed)
            kind = kinds[seed % len(kinds)]
            rank = {"packed winograd": 2, "depthwise": rng.integers(1, 3)}.get(
                kind, rng.integers(1, 4)
            )
            taps, (strides, dilations) = rng.integers(2, 5, rank), rng.integers(1, 3, (2, rank))
            pads, size = rng.integers(0, 5, 2 * rank), rng.integers(7, 8 + 24 // rank**2, rank)
            inputs, outputs = rng.choice([1, 3, 20, 70]), rng.choice([5, 32, 130])
            group = 1
            if kind == "packed":
                taps[:], strides[:], pads[:] = 1, 1, 0
            elif kind == "packed winograd":
                taps[:], strides[:], dilations[:] = 3, 1, 1
                inputs, outputs = rng.choice([33, 64, 530]), rng.choice([32, 70, 128])
                size = rng.integers(10, 20, 2)
            elif kind == "depthwise":
                group = inputs = outputs = int(rng.choice([16, 21, 72]))
                if seed % 4 != 0:  # The usual windows, which slide.
                    taps[-1], dilations[-1] = rng.choice([3, 5, 7]), 1
                    size[-1] = rng.integers(7, 40)
            x = rng.standard_normal((rng.integers(1, 3), inputs, *size)).astype("f4")
            w = rng.standard_normal((outputs, inputs // group, *taps))
            w = (w / w[0].size ** 0.5).astype("f4")
            b = rng.standard_normal(outputs).astype("f4")
            x.flat[rng.integers(x.size)] = np.nan if seed % 7 == 0 else 0
            window = {"strides": strides, "dilations": dilations, "pads": pads}
            attributes = {name: values.tolist() for name, values in window.items()}
            nodes = [node("Conv", ["x", "w", "b"], ["t"], group=group, **attributes)]
            product = convolve(x, w, group, **window) + b.reshape(-1, *[1] * rank)
            case = self.add_case(seed, nodes, x, {"w": w, "b": b}, product)
            if seed < len(kinds):
                self.assertIn(f"highway {kind}", self.greenroom("inspect", case / "model.onnx"))
        self.check_cases(120)

    def test_a_row_has_the_same_bits_in_every_batch_and_at_every_thread_count(self):
        rng = np.random.default_rng(0)
        x, w = (rng.standard_normal(shape).astype("f4") for shape in [(150, 700), (700, 330)])
        results = []
        for rows, threads in [(1, 1), (1, 3), (9, 2), (150, 5)]:
            np.save(self.folder / "x.npy", x[:rows])
            nodes = [node("MatMul", ["x", "w"], ["y"])]
            model = self.save(make_model(nodes, {"x": x[:rows]}, initializers={"w": w}))
            self.greenroom(
                "run", model, "--input=x=x.npy", "--output-dir=.", f"--threads={threads}"
            )
            results.append(np.load(self.folder / "output_0.npy")[0])
            np.testing.assert_array_equal(results[-1], results[0])


if __name__ == "__main__":
    unittest.main()
