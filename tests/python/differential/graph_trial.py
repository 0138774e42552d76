"""Judges one random ONNX graph.

ONNX Runtime's kernels drop NaN in many places. So it is the reference for ordinary graphs, and for
the one in four that has NaN and infinities the reference is our own run with no fusion.
"""

import copy

import greenroom
import numpy as np
import onnxruntime
from onnx.reference import ReferenceEvaluator
from onnx_graphs import Graph
from under_budgets import check_budgets

TOLERANCE = 1e-4  # Of an output's largest finite magnitude, plus one.


def onnx_runtime(path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    return onnxruntime.InferenceSession(path, options)


def in_float64(graph):
    def widened(arrays):
        return {name: x.astype(float) if x.dtype.kind == "f" else x for name, x in arrays.items()}

    wide = copy.copy(graph)
    wide.weights = widened(graph.weights)
    return ReferenceEvaluator(wide.model(graph.outputs)).run(None, widened(graph.feed))


def is_close(ours, theirs):
    bound = TOLERANCE * (1 + np.abs(theirs[np.isfinite(theirs)]).max(initial=0))
    return ours.shape == theirs.shape and np.allclose(ours, theirs, 0, bound, equal_nan=True)


def check_graph(seed, folder, run):
    graph, path = Graph(seed, extreme=seed % 4 == 3), folder / "graph.onnx"
    path.write_bytes(graph.model(graph.outputs).SerializeToString())
    if graph.extreme:
        expected = greenroom.Session(path, threads=1, fusion=False).run(graph.feed)
    else:
        expected = onnx_runtime(path).run(None, graph.feed)
        assert all(np.isfinite(output).all() for output in expected)
    actual = check_budgets(run, path, graph.feed, graph.random)
    if not graph.extreme and not all(map(is_close, actual, expected)):
        expected = in_float64(graph)  # ONNX Runtime's long sums may be the ones that are off.
    for name, ours, theirs in zip(graph.outputs, actual, expected, strict=True):
        assert is_close(ours, theirs), f"{name} is off by {np.nanmax(np.abs(ours - theirs)):.1e}"
    return True
