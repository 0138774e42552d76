"""`run` on a saved training step: batches, checkpoints, and being killed."""

import json
import os
import random
import resource
import signal
import struct
import subprocess
import time
import unittest
from pathlib import Path

import numpy as np
import onnx
from harness import RUNNER, RunnerTest

STEP = Path("tests/files/step_v1.onnx").resolve()
DATA = ("--input", "x=x.npy", "--input", "y=y.npy")
CHECKPOINT = ("--checkpoint", "state.safetensors")


def reference(x, y, steps):
    """The sample step in NumPy: each step's loss, and the last weights."""
    w, velocity, losses = np.array([[1, -1], [2, 0], [3, 1.0]]), 0, []
    for step in range(steps):
        rows = np.arange(4 * step, 4 * step + 4) % len(x)
        error = x[rows] @ w - y[rows]
        losses.append(np.mean(error**2))
        velocity = 0.5 * velocity + 0.25 * x[rows].T @ error
        w = w - 0.125 * velocity
    return losses, w


def read_safetensors(path):
    contents = path.read_bytes()
    (length,) = struct.unpack_from("<Q", contents)
    header, data = json.loads(contents[8 : 8 + length]), contents[8 + length :]
    metadata = header.pop("__metadata__")
    return metadata, {
        name: np.frombuffer(
            data[slice(*entry["data_offsets"])], {"F32": "<f4", "I64": "<i8"}[entry["dtype"]]
        ).reshape(entry["shape"])
        for name, entry in header.items()
    }


class Training(RunnerTest):
    def setUp(self):
        super().setUp()
        generator = np.random.default_rng(0)
        self.x = generator.normal(size=(30, 3)).astype(np.float32)
        self.y = generator.normal(size=(30, 2)).astype(np.float32)
        self.write(self.x, self.y)
        self.checkpoint = self.folder / CHECKPOINT[1]

    def write(self, x, y):
        np.save(self.folder / "x.npy", x)
        np.save(self.folder / "y.npy", y)

    def train(self, *flags, **expected):
        lines = self.greenroom("run", STEP, *DATA, *flags, **expected).splitlines()
        steps = [line.split() for line in lines if line.startswith("step ")]
        return {int(step): float(loss) for _, step, _, loss in steps}

    def test_a_saved_step_is_valid_onnx(self):
        onnx.checker.check_model(STEP, full_check=True)

    def test_batches_cycle_in_order_however_they_are_stored(self):
        forms = (
            (30, lambda array: array),
            (28, lambda array: array.reshape(7, 4, -1)),
            (30, np.asfortranarray),
            (28, lambda array: np.asfortranarray(array.reshape(7, 4, -1).astype(">f4"))),
        )
        for rows, form in forms:
            losses, w = reference(self.x[:rows], self.y[:rows], 20)
            self.write(form(self.x[:rows]), form(self.y[:rows]))
            printed = self.train("--steps", 20, *CHECKPOINT)
            np.testing.assert_allclose(list(printed.values()), losses, rtol=1e-4)
            metadata, tensors = read_safetensors(self.checkpoint)
            np.testing.assert_allclose(tensors["w"], w, atol=1e-5)
            self.assertEqual((metadata["greenroom.step"], tensors["optimizer.step"]), ("20", 20))

    def test_the_default_is_one_pass_over_every_row_and_the_log_can_be_thinned(self):
        self.assertEqual(list(self.train("--log-every", 3, says=["last 2 rows"])), [3, 6, 8])
        report = json.loads(self.greenroom("run", STEP, *DATA, "--json"))
        self.assertAlmostEqual(report["loss"], reference(self.x, self.y, 8)[0][-1], places=4)

    def test_a_file_far_larger_than_memory_is_not_loaded(self):
        for name, width in (("x", 3), ("y", 2)):
            path, shape = self.folder / f"{name}.npy", (2**34, width)
            with open(path, "wb") as file:
                header = {"descr": "<f4", "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(file, header)
                file.truncate(file.tell() + 4 * shape[0] * width)
        self.assertEqual(self.train("--steps", 2), {1: 0, 2: 0})

    def test_data_that_does_not_match_is_refused(self):
        for y, cause in (
            (self.y[:29], "differ in length"),
            (self.y[:4], "differ in length"),
            (self.y.astype(np.int32), "holds int32"),
            (self.x, "the model expects [4, 2]"),
        ):
            self.write(self.x, y)
            self.train(status=2, says=[cause])

    def test_a_run_that_is_killed_again_and_again_ends_with_the_same_bits(self):
        command = [RUNNER, "run", STEP, *DATA, *CHECKPOINT, "--resume", "--checkpoint-every", "1"]
        generator = random.Random(0)
        for _ in range(20):
            with subprocess.Popen(
                [*command, "--steps", str(2**40), "--log-every", "1"],
                cwd=self.folder,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            ) as process:
                for _ in range(generator.randrange(4)):
                    process.stdout.readline()
                time.sleep(generator.random() * 0.02)
                process.kill()
                self.assertEqual(process.wait(), -signal.SIGKILL)
        done = int(read_safetensors(self.checkpoint)[0]["greenroom.step"])
        self.assertGreater(done, 0)
        flags = ("--steps", done + 3, "--log-every", 1)
        resumed = self.train(*flags, *CHECKPOINT, "--resume")
        self.assertEqual(sorted(os.listdir(self.folder)), [CHECKPOINT[1], "x.npy", "y.npy"])
        straight = self.train(*flags, "--checkpoint", "straight")
        self.assertEqual(resumed, dict(list(straight.items())[-3:]))
        self.assertEqual(self.checkpoint.read_bytes(), (self.folder / "straight").read_bytes())

    def test_resuming_a_finished_or_damaged_checkpoint_leaves_it_alone(self):
        self.train("--steps", 5, *CHECKPOINT, "--resume", says=["starts at the beginning"])
        good = self.checkpoint.read_bytes()
        self.assertEqual(self.train("--steps", 5, *CHECKPOINT, "--resume", "--output-dir", "o"), {})
        self.train("--steps", 4, *CHECKPOINT, "--resume", status=2, says=["--steps is the total"])
        self.assertEqual(self.checkpoint.read_bytes(), good)
        self.checkpoint.write_bytes(good[:-1] + b"!")
        self.train("--steps", 9, *CHECKPOINT, "--resume", status=2, says=["damaged"])
        self.assertEqual(self.checkpoint.read_bytes(), good[:-1] + b"!")
        self.train("--resume", status=2, says=["--checkpoint"])
        self.train("--checkpoint", "missing/state", status=2, says=["missing/state"])

    def test_a_write_that_fails_keeps_the_last_checkpoint(self):
        self.train(*CHECKPOINT)
        good = self.checkpoint.read_bytes()
        result = subprocess.run(
            [RUNNER, "run", STEP, *DATA, *CHECKPOINT, "--resume", "--steps", "50"],
            cwd=self.folder,
            capture_output=True,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
        )
        self.assertEqual(result.returncode, 1)
        self.assertIn(b"cannot write", result.stderr)
        self.assertEqual(self.checkpoint.read_bytes(), good)
        self.assertEqual(len(os.listdir(self.folder)), 3)

    def test_a_newer_or_damaged_step_is_refused(self):
        model = onnx.load(STEP)
        model.graph.initializer[0].metadata_props[1].value = "1,1"
        self.greenroom("run", self.save(model), *DATA, status=2, says=["not a memory order"])
        model.opset_import[1].version = 2
        self.greenroom("run", self.save(model), *DATA, status=2, says=["version 2"])


if __name__ == "__main__":
    unittest.main()
