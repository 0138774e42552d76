"""Runs one ONNX file on Greenroom's runner and on ONNX Runtime."""

import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

ROOT = Path(__file__).resolve().parent.parent
RUNNER = ROOT / "bazel-bin/examples/graph_runner/greenroom"


class Pair:
    """Both engines on `folder`/model.onnx, whose inputs are `<name>.npy` files beside it."""

    def __init__(self, folder: Path, threads: int, *, fusion: bool = True) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        if not fusion:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        model = folder / "model.onnx"
        self._peer = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        files = {spec.name: folder / f"{spec.name}.npy" for spec in self._peer.get_inputs()}
        self._feed = {name: np.load(path) for name, path in files.items()}
        self._arguments = [str(model), "--threads", str(threads), "--json"]
        self._arguments += [f"--input={name}={path}" for name, path in files.items()]
        self._arguments += [] if fusion else ["--no-fusion"]

    def error(self, granularity: str) -> float:
        """The largest relative L2 error of our outputs against ONNX Runtime's."""
        expected: list[NDArray[np.float32]] = self._peer.run(None, self._feed)
        if any(output.size > 1 and not output.std() > 1e-3 for output in expected):
            raise ValueError("the reference output does not vary, so it would prove nothing")
        with tempfile.TemporaryDirectory() as folder:
            runner("run", *self._arguments, "--granularity", granularity, "--output-dir", folder)
            actual = [np.load(f"{folder}/output_{i}.npy") for i in range(len(expected))]
        if [ours.shape for ours in actual] != [theirs.shape for theirs in expected]:
            raise ValueError("the outputs' shapes differ")
        pairs = zip(actual, expected, strict=True)
        return float(np.max([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs]))

    def plan(self) -> tuple[float, bool]:
        """The arena over its lower bound, and whether a run's peak is the predicted one."""
        ran = runner("run", *self._arguments)
        return runner("plan", *self._arguments)["ratio"], ran["peak_bytes"] == ran["planned_bytes"]

    def time(self, rounds: int) -> tuple[float, float]:
        """Our median milliseconds and ONNX Runtime's, over alternating rounds of about a second."""
        steps = max(5, min(5000, round(1000 / self._time_peer(3))))
        ours, theirs = [], []
        for _ in range(rounds):
            theirs.append(self._time_peer(steps))
            time.sleep(0.2)  # Its threads spin for a while after a run.
            ours.append(runner("bench", *self._arguments, "--steps", str(steps))["median_ms"])
        return statistics.median(ours), statistics.median(theirs)

    def _time_peer(self, steps: int) -> float:
        warm_up = 3
        times = []
        for _ in range(warm_up + steps):
            start = time.perf_counter()
            self._peer.run(None, self._feed)
            times.append(time.perf_counter() - start)
        return 1000 * statistics.median(times[warm_up:])


def run_for_json(*command: str | Path) -> dict[str, Any]:
    result: dict[str, Any] = json.loads(subprocess.check_output(command))
    return result


def runner(*arguments: str) -> dict[str, Any]:
    return run_for_json(RUNNER, *arguments)
