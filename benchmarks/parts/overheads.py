"""What the engine itself costs: for a node, a step, idling and a very large graph."""

import statistics
import tempfile
import timeit
from collections.abc import Iterator
from pathlib import Path

import synthetic_graphs
import torch
from contenders import Race
from options import Options
from programs import dispatch, runner_cost
from report.machine import version
from report.tables import Table
from synthetic_graphs import CHAIN_NODES
from turns import median_ms, timer

LARGE_GRAPH_NODES = 100_000
MODES = [[], ["--no-fusion"], ["--no-fusion", "--granularity=kernel"]]


def eager_add_nanoseconds() -> float:
    calls = 5000
    names = {"x": torch.ones(16)}
    seconds = timeit.repeat("x + x", number=calls, repeat=15, globals=names)
    return statistics.median(seconds) / calls * 1e9


def call_nanoseconds(options: Options) -> list[float]:
    """Of a step of one kernel, of a single op, and of PyTorch's."""
    turns = []
    for _ in range(3 * options.rounds):
        ours = dispatch(options.threads, "calls")
        turns.append((ours["step_ns"], ours["op_ns"], eager_add_nanoseconds()))
    return [statistics.median(times) for times in zip(*turns, strict=True)]


def chain_nanoseconds(scratch: Path, options: Options) -> list[float]:
    """Of a node: ours, and ONNX Runtime's."""
    folder = synthetic_graphs.write(scratch, synthetic_graphs.chain, CHAIN_NODES)
    race = Race(folder, options.threads, fusion=False)
    session, error = race.enter()
    if error != 0 or session.stats().kernels < CHAIN_NODES:
        raise ValueError("the chain is wrong, or was optimised away")
    timers = {"ours": timer(race.step(session)), "theirs": timer(race.run_peer)}
    steps = median_ms(timers, options.rounds, options.seconds)
    return [ms * 1e6 / CHAIN_NODES for ms in steps.values()]


def measure(options: Options) -> Iterator[Table]:
    native = dispatch(options.threads)
    note = f"{version('onnxruntime')}, {version('torch')} and oneTBB {native['tbb_version']}."
    table = Table.start("overheads", "overhead", "measured", "at most", note=note)

    def add_ratio(name: str, limit: float, unit: str, ours: float, theirs: float) -> None:
        table.add_limit(
            name, ours / theirs, limit, "x", f"{ours:,.0f} against {theirs:,.0f} {unit}"
        )

    with tempfile.TemporaryDirectory() as scratch:
        times = chain_nanoseconds(Path(scratch), options)
        add_ratio("chain of 1,000 adds, over ONNX Runtime", 0.2, "ns a node", *times)
        times = [native["chain_node_ns"], native["tbb_node_ns"]]
        add_ratio("the same chain, over oneTBB's empty nodes", 1, "ns a node", *times)
        step, *times = call_nanoseconds(options)
        table.add_limit("step of one kernel", step / 1000, 5, " us")
        add_ratio("cached `RunOp` in C++, over PyTorch's add", 1, "ns", *times)
        table.add_limit("CPU while idle, of one core", native["idle_share"] * 100, 0.1, "%")

        for wiring in synthetic_graphs.WIRINGS:
            folder = synthetic_graphs.write(Path(scratch), wiring, LARGE_GRAPH_NODES)
            run = ["run", f"{folder}/model.onnx", "--random-inputs", f"--threads={options.threads}"]
            slowest = max(runner_cost(*run, *mode).seconds for mode in MODES)
            name = f"load, compile and run 100,000 nodes: {wiring.__name__}"
            table.add_limit(name, slowest, 5, " s")
    yield table
