"""Runs one ONNX file on Greenroom, ONNX Runtime and OpenVINO, each through its Python package."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import extra_packages
import greenroom
import numpy as np
import onnxruntime
from numpy.typing import NDArray

Array = NDArray[Any]
Feed = dict[str, Array]

MOST_ERROR = 1e-4


def read_feed(folder: Path) -> Feed:
    return {path.stem: np.load(path) for path in sorted(folder.glob("*.npy"))}


def peer(model: Path, threads: int, *, fusion: bool = True) -> Callable[[Feed], list[Array]]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    if not fusion:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    return functools.partial(session.run, None)


def openvino_version() -> str:
    return f"OpenVINO {extra_packages.imported('openvino', 'openvino').__version__.split('-')[0]}"


def relative_error(actual: Array, expected: Array, least_spread: float) -> float:
    """In the L2 norm. Integers must be equal."""
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        raise ValueError(
            f"{actual.dtype}{list(actual.shape)} is not {expected.dtype}{list(expected.shape)}"
        )
    if expected.dtype.kind != "f":
        return 0.0 if np.array_equal(actual, expected) else np.inf
    if expected.size != 1 and not (expected.size and expected.std() > least_spread):
        raise ValueError("the reference output does not vary, so it would prove nothing")
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


class Race:
    """`folder`/model.onnx, on the `<input>.npy` files beside it. ONNX Runtime has the truth."""

    def __init__(self, folder: Path, threads: int, *, fusion: bool = True) -> None:
        self.model = folder / "model.onnx"
        self.feed = read_feed(folder)
        self._settings: dict[str, Any] = {"threads": threads, "fusion": fusion}
        self.run_peer = functools.partial(peer(self.model, **self._settings), self.feed)
        self._expected = self.run_peer()

    def enter(self, **settings: Any) -> tuple[greenroom.Session, float]:
        """A session that has run once, and the largest error of its outputs."""
        session = greenroom.Session(self.model, **self._settings, **settings)
        return session, self._error(session.run(self.feed))

    def enter_openvino(self, precision: str) -> tuple[Callable[[], object], float]:
        """A step that has run once, and its error. Left alone, OpenVINO would pick bfloat16."""
        settings = {
            "INFERENCE_NUM_THREADS": self._settings["threads"],
            "INFERENCE_PRECISION_HINT": precision,
            "PERFORMANCE_HINT": "LATENCY",
            "ENABLE_HYPER_THREADING": True,
            "ENABLE_CPU_PINNING": False,  # It would pin the thread that the others run on too.
        }
        core = extra_packages.imported("openvino", "openvino").Core()
        request = core.compile_model(self.model, "CPU", settings).create_infer_request()
        step = functools.partial(request.infer, self.feed, share_inputs=True, share_outputs=True)
        return step, self._error(step().to_tuple())

    def _error(self, outputs: Sequence[Array]) -> float:
        pairs = zip(outputs, self._expected, strict=True)
        return float(np.max([relative_error(*pair, 1e-3) for pair in pairs]))

    def step(self, session: greenroom.Session) -> Callable[[], object]:
        return functools.partial(session.run, self.feed)
