"""Judges one random ONNX graph with open sizes.

ONNX Runtime is the reference. Its kernels disagree on empty tensors, so there the reference is our
own compilation for the one shape.
"""

import greenroom
import numpy as np
from graph_trial import in_float64, is_close, onnx_runtime
from open_graphs import OpenGraph
from under_budgets import named_floor


def outcome(run, feed):
    """The results, or None if the model cannot take these shapes."""
    try:
        return [output.copy() for output in run(feed)]
    except greenroom.InvalidArgumentError:
        return None


def reference(graph, peer, feed):
    if all(x.size for x in feed.values()):
        return peer.run(None, feed)
    fixed = graph.model(graph.outputs)
    for info in fixed.graph.input:
        for axis, size in zip(info.type.tensor_type.shape.dim, feed[info.name].shape, strict=True):
            axis.dim_value = size
    return outcome(lambda inputs: greenroom.Session(fixed, threads=1).run(inputs), feed)


def assert_same_bits(actual, expected, where):
    assert (actual is None) == (expected is None), where
    for ours, theirs in zip(actual or (), expected or (), strict=True):
        np.testing.assert_array_equal(ours, theirs, where, strict=True)


def check_ranges(graph, path, options):
    options = {**options, "dims": graph.ranges}
    with greenroom.Session(path, **options) as session:
        expected = [outcome(session.run, feed) for feed in graph.feeds]
        peak = session.stats().peak_bytes
    options["swap_directory"] = path.parent if graph.random.random() < 0.5 else None
    floor = named_floor(lambda: greenroom.Session(path, memory_budget=1, **options))
    for budget in {floor, graph.random.randint(floor, max(floor, peak))}:
        where = f"with a budget of {budget} and {options}"
        with greenroom.Session(path, memory_budget=budget, **options) as session:
            for feed, wanted in zip(graph.feeds, expected, strict=True):
                assert_same_bits(outcome(session.run, feed), wanted, where)
            assert session.stats().peak_bytes <= budget, where


def check_open_graph(seed, folder, run=None):
    graph, path = OpenGraph(seed), folder / "graph.onnx"
    path.write_bytes(graph.model(graph.outputs).SerializeToString())
    options = {
        "threads": graph.random.choice([1, 1, 2]),
        "granularity": graph.random.choice(["segment", "segment", "kernel"]),
    }
    peer = onnx_runtime(path)
    with greenroom.Session(path, **options) as session:
        results = [outcome(session.run, feed) for feed in graph.feeds]
        if all(x.size for feed in graph.feeds for x in feed.values()):
            assert session.stats().compilations == 1, session.describe()
    for feed, actual in zip(graph.feeds, results, strict=True):
        graph.feed = feed
        expected = reference(graph, peer, graph.feed)
        where = f"at {[x.shape for x in graph.feed.values()]}"
        # The shapes may be invalid only for a node that nothing needs, which an open model drops.
        assert actual is not None or expected is None, where
        if expected is not None and not all(map(is_close, actual, expected)):
            assert all(x.size for x in graph.feed.values()), where
            assert all(map(is_close, actual, in_float64(graph))), where
    with greenroom.Session(path, **options) as session:
        for feed, expected in reversed(list(zip(graph.feeds, results, strict=True))):
            assert_same_bits(outcome(session.run, feed), expected, "in another order")
    if not graph.broadcasts:
        check_ranges(graph, path, options)
    return True
