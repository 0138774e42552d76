"""Budgets through the runner: streamed weights, swap files and sweeps."""

import json
import os
import re
import signal
import subprocess
import sys
import time
import unittest
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
from harness import RUNNER, RunnerTest, make_model
from onnx import helper

MIB = 1 << 20
# The peak of a child counts its parent's at the fork, so a small process stands between.
PEAK_OF_CHILD = (
    "import resource, subprocess, sys;"
    "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)"
)


def products(layers, width):
    """A chain of products, its input and NumPy's result."""
    random = np.random.default_rng(0)
    x = y = random.standard_normal((4, width), np.float32)
    weights = {}
    for i in range(layers):
        weights[f"w{i}"] = random.standard_normal((width, width), np.float32) / np.float32(
            width**0.5
        )
        y = y @ weights[f"w{i}"]
    names = ["x", *(f"h{i}" for i in range(layers - 1)), "y"]
    nodes = [helper.make_node("MatMul", [names[i], f"w{i}"], [names[i + 1]]) for i in range(layers)]
    return make_model(nodes, {"x": x}, initializers=weights), x, y


class BudgetTest(RunnerTest):
    def setUp(self):
        super().setUp()
        (self.folder / "swap").mkdir()

    def peak_resident(self, *arguments):
        command = [sys.executable, "-S", "-c", PEAK_OF_CHILD, RUNNER, *map(str, arguments)]
        return int(subprocess.check_output(command, cwd=self.folder))

    def test_weights_stream_through_a_budget_of_an_eighth_of_them(self):
        model, x, y = products(64, 512)
        np.save(self.folder / "x.npy", x)
        self.save(model)
        onnx.save(model, self.folder / "external.onnx", save_as_external_data=True, location="data")
        self.save(products(2, 512)[0], "small.onnx")
        run = ["run", "--input=x=x.npy", "--threads=2"]
        self.greenroom(*run, "model.onnx", "--output-dir=whole")
        whole = np.load(self.folder / "whole/output_0.npy")
        np.testing.assert_allclose(whole, y, rtol=1e-3, atol=1e-3)
        self.greenroom(*run, "model.onnx", "--memory-budget=8MiB", status=3, says=["smallest"])
        tight = [*run, "--memory-budget=8MiB", "--swap-dir=swap", "--output-dir=out", "--steps=2"]
        baseline = self.peak_resident(*tight, "small.onnx")
        for name in ("model.onnx", "external.onnx"):
            stats = json.loads(self.greenroom(*tight, name, "--json"))
            self.assertEqual(stats["peak_bytes"], stats["planned_bytes"])
            self.assertLessEqual(stats["peak_bytes"], 8 * MIB)
            np.testing.assert_array_equal(np.load(self.folder / "out/output_0.npy"), whole)
            self.assertLess(self.peak_resident(*tight, name) - baseline, 12 * MIB)
        self.assertIn(
            "live in the swap store", self.greenroom("inspect", "model.onnx", *tight[3:5])
        )

    def test_mapped_weights_give_the_same_bits_and_keep_the_budget(self):
        model, x, _ = products(64, 512)
        np.save(self.folder / "x.npy", x)
        onnx.save(model, self.folder / "model.onnx", save_as_external_data=True, location="data")
        self.save(products(2, 512)[0], "small.onnx")
        run = ["run", "--input=x=x.npy", "--threads=2", "--output-dir=out"]
        self.greenroom(*run, "model.onnx")
        read = np.load(self.folder / "out/output_0.npy")
        mapped = [*run, "--map-weights"]
        tight = [*mapped, "--memory-budget=8MiB", "--swap-dir=swap"]
        baseline = self.peak_resident(*tight, "small.onnx")
        for flags, most in ((mapped, 72 * MIB), (tight, 12 * MIB)):
            self.assertLess(self.peak_resident(*flags, "model.onnx") - baseline, most)
            np.testing.assert_array_equal(np.load(self.folder / "out/output_0.npy"), read)
        self.greenroom(*mapped, "model.onnx", "--memory-budget=8MiB", status=3, says=["smallest"])

    def test_a_truncated_model_is_refused_when_its_weights_would_stream(self):
        whole = products(3, 256)[0].SerializeToString()
        for length in range(1, len(whole), len(whole) // 12):
            (self.folder / "cut.onnx").write_bytes(whole[:length])
            self.greenroom("run", "cut.onnx", "--random-inputs", "--swap-dir=swap", status=2)
        says = ["swap directory", "cut.onnx/swap"]
        self.greenroom("run", "cut.onnx", "--swap-dir=cut.onnx/swap", status=2, says=says)

    def test_swap_files_are_private_and_go_with_a_killed_process(self):
        self.save(products(16, 256)[0])
        flags = ["--random-inputs", "--memory-budget=1MiB", "--swap-dir=swap", "--steps=100000000"]
        swap = (self.folder / "swap").resolve()
        with subprocess.Popen([RUNNER, "run", "model.onnx", *flags], cwd=self.folder) as process:
            try:
                while process.poll() is None:
                    if str(swap) in Path(f"/proc/{process.pid}/maps").read_text():
                        break
                    time.sleep(0.01)
                self.assertEqual(os.listdir(swap), [])
            finally:
                process.kill()
        self.assertEqual(process.returncode, -signal.SIGKILL)
        self.assertEqual(os.listdir(swap), [])

    def test_a_sweep_goes_down_to_the_budget_that_a_refusal_names(self):
        self.save(products(8, 256)[0])
        model = ["model.onnx", "--random-inputs", "--swap-dir=swap"]
        refusal = subprocess.run(
            [RUNNER, "run", *model, "--memory-budget=1"], cwd=self.folder, capture_output=True
        )
        self.assertEqual(refusal.returncode, 3)
        named = re.search(r"set by node .* fits is ([\d.]+) KiB", refusal.stderr.decode())
        points = json.loads(self.greenroom("sweep", *model, "--svg=plot.svg", "--json"))["points"]
        self.assertAlmostEqual(points[-1]["budget_bytes"], float(named[1]) * 1024, delta=1)
        self.assertEqual([point["planned_slowdown"] > 1 for point in points], [False] + [True] * 6)
        for point in points:
            self.assertEqual(point["peak_bytes"], point["planned_bytes"])
            self.assertLessEqual(point["peak_bytes"], point["budget_bytes"])
        plot = ElementTree.parse(self.folder / "plot.svg")
        self.assertEqual(len(plot.findall("{*}circle")), len(points))


if __name__ == "__main__":
    unittest.main()
