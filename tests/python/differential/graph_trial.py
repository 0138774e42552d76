"""Judges one random ONNX graph.

ONNX Runtime's kernels drop NaN in many places. So it is the reference for ordinary graphs, and for
the one in four that has NaN and infinities the reference is our own run with no fusion.
"""

import greenroom
import numpy as np
import onnxruntime
from onnx_graphs import Graph
from under_budgets import check_budgets

TOLERANCE = 1e-4  # Of an output's largest finite magnitude, plus one.


def onnx_runtime(path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    return onnxruntime.InferenceSession(path, options)


def check_graph(seed, folder, run):
    graph, path = Graph(seed, extreme=seed % 4 == 3), folder / "graph.onnx"
    path.write_bytes(graph.model(graph.outputs).SerializeToString())
    if graph.extreme:
        expected = greenroom.Session(path, threads=1, fusion=False).run(graph.feed)
    else:
        expected = onnx_runtime(path).run(None, graph.feed)
        assert all(np.isfinite(output).all() for output in expected)
    for ours, theirs in zip(
        check_budgets(run, path, graph.feed, graph.random), expected, strict=True
    ):
        scale = 1 + np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=TOLERANCE * scale, strict=True)
    return True
