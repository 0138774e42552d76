"""`greenroom train`, beside gradient descent in NumPy."""

import re
import unittest

import numpy as np
import onnx
from harness import FLOAT, RunnerTest, make_model
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper, numpy_helper

ROWS = 10


def softmax(z):
    return np.exp(z) / np.exp(z).sum(1, keepdims=True)


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


class TrainTest(RunnerTest):
    def setUp(self):
        super().setUp()
        self.random = np.random.default_rng(0)
        self.x = self.random.standard_normal((ROWS, 4), np.float32)
        self.classes = self.random.integers(3, size=ROWS, dtype=np.int32)
        self.write(x=self.x, y=self.classes)
        self.linear()

    def write(self, **arrays):
        for name, array in arrays.items():
            np.save(self.folder / f"{name}.npy", array)

    def linear(self, width=3, last="Identity", batch=None):
        self.w = self.random.standard_normal((4, width), np.float32)
        self.b = self.random.standard_normal(width, np.float32)
        nodes = [
            helper.make_node("Gemm", ["x", "w", "b"], ["z"]),
            helper.make_node(last, ["z"], ["y"]),
        ]
        self.save(
            make_model(nodes, {"x": (FLOAT, [batch, 4])}, initializers={"w": self.w, "b": self.b})
        )

    def train(self, flags, **expected):
        command = f"train model.onnx --input x.npy --labels y.npy --output out.onnx {flags}"
        return self.greenroom(*command.split(), **expected)

    def trained(self):
        initializers = onnx.load(self.folder / "out.onnx").graph.initializer
        return {tensor.name: numpy_helper.to_array(tensor) for tensor in initializers}

    def test_each_loss_descends_as_in_numpy(self):
        numbers = self.random.random(ROWS)
        for loss, width, last, labels, slope in [
            ("cross-entropy", 3, "Softmax", self.classes, lambda z, y: softmax(z) - np.eye(3)[y]),
            ("mse", 1, "Identity", numbers, lambda z, y: 2 * (z - y[:, None])),
            (
                "binary-cross-entropy",
                1,
                "Sigmoid",
                numbers > 0.5,
                lambda z, y: sigmoid(z) - y[:, None],
            ),
        ]:
            with self.subTest(loss):
                self.linear(width, last)
                self.write(y=labels)
                self.train(
                    f"--loss {loss} --optimizer sgd --lr 0.2 --batch-size 4 --epochs 2 "
                    "--warmup-steps 2 --schedule linear --freeze b*"
                )
                w = self.w
                for step, share in enumerate([1 / 2, 1, 1, 2 / 3, 1 / 3]):
                    rows = np.arange(4 * step, 4 * step + 4) % ROWS
                    x = self.x[rows]
                    w = w - 0.2 * share * x.T @ slope(x @ w + self.b, labels[rows]) / 4
                assert_allclose(self.trained()["w"], w, atol=1e-5)
                assert_array_equal(self.trained()["b"], self.b)

    def test_a_shuffled_pass_takes_each_row_once_with_its_label(self):
        flags = "--optimizer sgd --lr 1 --epochs 2"
        self.train(flags)
        whole = self.trained()["w"]
        shown = self.train(f"{flags} --batch-size 2 --accumulate 5 --shuffle")
        assert_allclose(self.trained()["w"], whole, atol=1e-5)
        self.assertNotEqual(shown[:30], self.train(f"{flags} --batch-size 2")[:30])

    def test_batches_are_taken_as_run_takes_them(self):
        def outcome(flags=""):
            shown = self.train(f"--steps 3 --eval-input x.npy --eval-labels y.npy {flags}")
            return self.trained()["w"].tolist(), re.findall(r"evaluation .*", shown)

        self.linear(batch="rows")
        expected = outcome("--batch-size 5")
        self.assertEqual(outcome("--dim rows=5"), expected)
        self.assertEqual(outcome(), outcome(f"--batch-size {ROWS}"))
        self.write(x=self.x.reshape(2, 5, 4))
        self.train("", status=2, says=["y.npy", "equal batches"])
        self.write(y=self.classes.reshape(2, 5))
        self.assertEqual(outcome(), expected)

    def test_the_evaluation_counts_each_row_once_and_no_ignored_label(self):
        labels = np.array([0, 2, -100, 1, 1, 0, 2])
        self.write(ex=self.x[:7], ey=labels)
        shown = self.train("--batch-size 4 --lr 0.1 --eval-input ex.npy --eval-labels ey.npy")
        weights, kept = self.trained(), labels >= 0
        chances = softmax(self.x[:7] @ weights["w"] + weights["b"])[kept]
        expected = [
            -np.log(chances[range(6), labels[kept]]).mean(),
            np.mean(chances.argmax(1) == labels[kept]),
        ]
        figures = re.search(r"rows 7  loss (\S+)  accuracy (\S+)", shown).groups()
        assert_allclose(np.array(figures, float), expected, atol=1e-4)

    def test_each_evaluation_on_the_way_is_that_of_a_run_that_ends_there(self):
        self.write(ex=self.x[:3], ey=self.classes[:3])
        flags = "--batch-size 8 --lr 0.1 --eval-input ex.npy --eval-labels ey.npy"

        def evaluations(more):
            return re.findall(r"evaluation .*", self.train(f"{flags} {more}"))

        expected = [line for steps in (3, 6, 9) for line in evaluations(f"--steps {steps}")]
        self.assertEqual(len(set(expected)), 3)
        self.assertEqual(evaluations("--steps 9 --eval-every 3"), expected)

    def test_numbers_of_other_widths_are_converted(self):
        for flags in ("--batch-size 4 --eval-input x.npy --eval-labels y.npy", "--steps 2"):
            self.write(x=self.x)
            self.train(flags)
            expected = self.trained()["w"]
            self.write(x=self.x.astype(np.float64))
            self.train(flags)
            assert_array_equal(self.trained()["w"], expected)
        self.write(x=self.x.astype(np.uint8))
        self.train("", status=2, says=['holds uint8, and input "x" is float32'])

    def test_integers_are_converted_if_they_fit(self):
        nodes = [helper.make_node("Gather", ["w", "x"], ["y"])]
        inputs = {"x": (onnx.TensorProto.INT32, [None])}
        self.save(make_model(nodes, inputs, initializers={"w": self.w}))
        tokens, results = self.random.integers(4, size=ROWS), []
        for dtype in (np.int32, np.int64, np.uint8):
            self.write(x=tokens.astype(dtype))
            self.train("--batch-size 5")
            results.append(self.trained()["w"].tolist())
        self.assertEqual(results, [results[0]] * 3)
        self.write(x=tokens + 2**32)
        self.train("--batch-size 5", status=2, says=['input "x"', "does not fit int32"])

    def test_a_resumed_run_ends_with_the_same_bits(self):
        flags = "--batch-size 3 --warmup-steps 6 --accumulate 2 --clip-norm 0.5 --weight-decay 0.1"
        flags += " --shuffle"
        self.train(f"{flags} --steps 12")
        whole = self.trained()["w"]
        for steps in (5, 12, 12):
            self.train(f"{flags} --steps {steps} --checkpoint state.safetensors --resume")
        assert_array_equal(self.trained()["w"], whole)

    def test_mistakes_are_named_before_any_step(self):
        self.write(short=self.x[:7], wide=np.zeros((ROWS, 2), int), real=np.zeros(ROWS))
        for flags, message in [
            ("--train v*", '"v*" matches none'),
            ("--freeze *", "no weights to train"),
            ("--prediction q", 'no value "q"'),
            ("--momentum 0.9", "needs --optimizer sgd"),
            ("--loss mse", "labels of [10] do not fit a prediction of [10, 3]"),
            ("--eval-input short.npy --eval-labels y.npy", "has 7 rows"),
            ("--eval-input x.npy --eval-labels wide.npy", "do not fit"),
            ("--eval-input x.npy --eval-labels real.npy", "cross-entropy takes integers"),
            ("--eval-every 2", "requires --eval-labels"),
            ("--checkpoint y.npy", "would overwrite an input"),
        ]:
            with self.subTest(flags):
                self.assertEqual(self.train(flags, status=2, says=[message]), "")
        self.linear(batch=5)
        self.train("--batch-size 2", status=2, says=["fixes its batch size at 5"])
        self.write(y=self.classes + 1)
        self.train("", status=1)
        self.assertFalse((self.folder / "out.onnx").exists())


if __name__ == "__main__":
    unittest.main()
