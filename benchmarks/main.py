"""Measures Greenroom beside its peers, and prints Markdown tables.

The exit status is 1 if a result is wrong or a target is missed.
"""

import argparse
import statistics
import sys
import tempfile
import time
import timeit
from pathlib import Path

import onnxruntime
import reference_models
import synthetic_graphs
import torch
from contenders import ROOT, Pair, run_for_json, runner
from flop_count import product_flops
from tables import Table, processor_name

MOST_ERROR = 1e-4
LEAST_MEAN_SPEEDUP = 1.25
LEAST_SHARES = {"bert": 0.8, "gpt2": 0.8, "vit_b_16": 0.8}
REFERENCE_MODELS = list(reference_models.REFERENCE_MODELS)
MOST_ARENA_RATIO = 1.01
CHAIN_NODES = 1000
LARGE_GRAPH_NODES = 100_000


def exported(name: str, exporter: str, options: argparse.Namespace) -> Path:
    suffix = f"-batch{options.batch}" if options.batch > 1 else ""
    folder: Path = options.cache / f"{name}-{exporter}{suffix}"
    if not any(folder.glob("*.npy")):
        reference_models.export(reference_models.build(name, options.batch), exporter, folder)
    return folder


def measure_models(options: argparse.Namespace) -> bool:
    ceiling = run_for_json(ROOT / "bazel-bin/benchmarks/ceiling", str(options.threads))["flops"]
    print(f"The multiply-add ceiling is {ceiling / 1e9:.0f} GFLOP/s")
    table = Table(
        "model",
        "exporter",
        "Greenroom, ms",
        "ONNX Runtime, ms",
        "speed-up",
        "shares of the ceiling",
        "error",
        "arena over bound",
    )
    speedups = []
    for name in options.models:
        for exporter in options.exporters:
            folder = exported(name, exporter, options)
            pair = Pair(folder, options.threads)
            errors = [pair.error(granularity) for granularity in ("segment", "kernel")]
            ours, theirs = pair.time(options.rounds)
            least_ms = 1000 * product_flops(folder) / ceiling
            arena, as_predicted = pair.plan()
            speedups.append(theirs / ours)
            table.add(
                name,
                exporter,
                *(f"{figure:.2f}" for figure in (ours, theirs, theirs / ours)),
                f"{least_ms / ours:.0%}, {least_ms / theirs:.0%}",
                f"{max(errors):.1e}",
                f"{arena:.4f}",
                met=ours <= theirs
                and least_ms / ours >= LEAST_SHARES.get(name, 0)
                and all(e <= MOST_ERROR for e in errors)
                and arena <= MOST_ARENA_RATIO
                and as_predicted,
            )
    mean = statistics.geometric_mean(speedups)
    least = LEAST_MEAN_SPEEDUP if options.models == REFERENCE_MODELS and options.batch == 1 else 1
    table.add("geometric mean", "", "", "", f"{mean:.2f}", "", "", "", met=mean >= least)
    return table.all_met


def measure_loading(options: argparse.Namespace) -> bool:
    engines = ("Greenroom", "ONNX Runtime")
    columns = (f"{engine}, {unit}" for unit in ("ms", "MiB") for engine in engines)
    table = Table("model", "exporter", *columns)
    script = Path(__file__).with_name("first_result.py")
    for name in options.models:
        for exporter in options.exporters:
            arguments = (exported(name, exporter, options), str(options.threads))
            rounds = [
                [
                    run_for_json(sys.executable, script, e, *arguments)
                    for e in ("greenroom", "onnxruntime")
                ]
                for _ in range(options.rounds)
            ]
            figures = [
                [statistics.median(turns[i][key] for turns in rounds) for i in range(2)]
                for key in ("ms", "mib")
            ]
            cells = (f"{figure:.0f}" for pair in figures for figure in pair)
            table.add(name, exporter, *cells, met=all(ours < theirs for ours, theirs in figures))
    return table.all_met


def seconds_to_first_result(folder: Path, threads: int, *flags: str) -> float:
    start = time.perf_counter()
    runner(
        "run", f"{folder}/model.onnx", "--random-inputs", "--json", f"--threads={threads}", *flags
    )
    return time.perf_counter() - start


def eager_add_nanoseconds() -> float:
    calls = 5000
    names = {"x": torch.ones(16)}
    seconds = timeit.repeat("x + x", number=calls, repeat=15, globals=names)
    return statistics.median(seconds) / calls * 1e9


def measure_overheads(options: argparse.Namespace, scratch: Path) -> bool:
    table = Table("overhead", "measured", "at most")
    chain = synthetic_graphs.write(scratch / "short", synthetic_graphs.chain, CHAIN_NODES)
    ours, theirs = Pair(chain, options.threads, fusion=False).time(options.rounds)
    note = f" ({ours * 1e6 / CHAIN_NODES:.0f} against {theirs * 1e6 / CHAIN_NODES:.0f} ns a node)"
    table.add_limit("chain of 1,000 adds, over ONNX Runtime", ours / theirs, 0.2, "x", note)

    native = run_for_json(ROOT / "bazel-bin/benchmarks/dispatch", str(options.threads))
    ours, theirs = native["chain_node_ns"], native["tbb_node_ns"]
    note = f" ({ours:.0f} against {theirs:.0f} ns a node)"
    table.add_limit("the same chain, over oneTBB's empty nodes", ours / theirs, 1, "x", note)
    table.add_limit("step of one kernel", native["step_ns"] / 1000, 5, " us")
    ours, theirs = native["op_ns"], eager_add_nanoseconds()
    note = f" ({ours:.0f} against {theirs:.0f} ns)"
    table.add_limit("cached RunOp in C++, over PyTorch's add", ours / theirs, 1, "x", note)
    table.add_limit("CPU while idle, of one core", native["idle_share"] * 100, 0.1, "%")
    table.add_limit(
        "8 branches of small kernels, over 1 thread", 1 / native["branch_speedup"], 1, "x"
    )

    for wiring in (synthetic_graphs.chain, synthetic_graphs.hourglass, synthetic_graphs.tangle):
        folder = synthetic_graphs.write(scratch / "large", wiring, LARGE_GRAPH_NODES)
        modes = [[], ["--no-fusion"], ["--no-fusion", "--granularity=kernel"]]
        slowest = max(seconds_to_first_result(folder, options.threads, *mode) for mode in modes)
        table.add_limit(f"load, compile and run 100,000 nodes: {wiring.__name__}", slowest, 5, " s")
    return table.all_met


def main() -> int:
    parser = argparse.ArgumentParser(prog="benchmarks/run", description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5, help="turns for each contender")
    parser.add_argument(
        "--models",
        nargs="*",
        default=REFERENCE_MODELS,
        help="reference models, or any of torchvision's classifiers",
    )
    exporters = reference_models.EXPORTERS
    parser.add_argument("--exporters", nargs="+", choices=exporters, default=exporters)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--no-loading", action="store_true", help="skip the first results")
    parser.add_argument("--no-overheads", action="store_true", help="skip the overheads")
    parser.add_argument("--cache", type=Path, default=ROOT / ".deps/models", help="for the exports")
    options = parser.parse_args()

    print(f"{processor_name()}, {options.threads} threads, ONNX Runtime {onnxruntime.__version__}")
    met = not options.models or measure_models(options)
    if options.models and not options.no_loading:
        met &= measure_loading(options)
    if not options.no_overheads:
        with tempfile.TemporaryDirectory() as scratch:
            met &= measure_overheads(options, Path(scratch))
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
