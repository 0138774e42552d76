"""Runs one node on Greenroom and on ONNX Runtime."""

from typing import NamedTuple

import greenroom
import numpy as np
import onnxruntime
from onnx import helper, numpy_helper


class Weight(NamedTuple):
    """An input that is an initializer."""

    value: np.ndarray


def model_of(op, inputs, outputs=(0,), domain="com.microsoft", **attributes):
    """The model and its feed. `outputs` are the positions of those that are asked for."""
    names = ["" if x is None else f"i{i}" for i, x in enumerate(inputs)]
    results = [f"o{i}" if i in outputs else "" for i in range(max(outputs) + 1)]
    given = {name: x for name, x in zip(names, inputs, strict=True) if name}
    feed = {name: np.asarray(x) for name, x in given.items() if not isinstance(x, Weight)}
    graph = helper.make_graph(
        [helper.make_node(op, names, results, domain=domain, **attributes)],
        op,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feed.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in results if name],
        [
            numpy_helper.from_array(np.asarray(x.value), n)
            for n, x in given.items()
            if n not in feed
        ],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feed


def peer(model):
    """It runs each node as it stands."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def run(op, inputs, outputs=(0,), **attributes):
    model, feed = model_of(op, inputs, outputs, **attributes)
    return greenroom.Session(model, threads=2).run(feed)


def assert_close(actual, expected, tolerance=2e-5):
    """Floats agree to `tolerance` times the largest, and bytes to one level in a few places."""
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        error = np.abs(ours.astype("f8") - theirs.astype("f8"))
        if ours.dtype.itemsize == 1:
            assert error.max() <= 1
            assert error.mean() < 0.05
        else:
            assert error.max() <= tolerance * np.abs(theirs).max()


def agree(op, inputs, outputs=(0,), tolerance=2e-5, **attributes):
    model, feed = model_of(op, inputs, outputs, **attributes)
    expected = peer(model).run(None, feed)
    assert_close(run(op, inputs, outputs, **attributes), expected, tolerance)


class Draw:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def size(self, lowest=1, highest=5):
        return int(self.rng.integers(lowest, highest + 1))

    def flag(self):
        return self.size(0, 1)

    def one_of(self, *choices):
        return choices[self.size(0, len(choices) - 1)]

    def maybe(self, value):
        return self.one_of(value, None)

    def floats(self, *shape):
        return self.rng.standard_normal(shape).astype("f4")

    def scales(self, *shape):
        return np.asarray(self.rng.uniform(0.01, 0.03, shape), "f4")

    def codes(self, dtype, *shape, bits=8):
        lowest = -(1 << bits - 1) if np.dtype(dtype).kind == "i" else 0
        return np.asarray(self.rng.integers(lowest, lowest + (1 << bits), shape), dtype)

    def indices(self, limit, *shape, dtype="i4"):
        return self.rng.integers(0, limit, shape).astype(dtype)
