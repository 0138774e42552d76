"""Measures what a budget costs, beside PyTorch's ways of saving memory, and prints Markdown tables.

The exit status is 1 if a result is wrong or a target is missed.
"""

import argparse
import contextlib
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import reference_models
from contenders import ROOT, RUNNER, runner
from tables import Table, processor_name
from training_contenders import Contender, median_seconds

MIB = 1 << 20
# The share of the unlimited transient memory, and the most that it may cost.
TARGETS = {"gpt2": (0.35, 1.35), "resnet18": (0.5, 1.25)}
PEERS = ("checkpoint", "inductor with a budget")
# A child's peak counts its parent's at the fork, so a small process stands between.
PEAK_OF_CHILD = (
    "import resource, subprocess, sys;"
    "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)"
)


def measure_training(name: str, options: argparse.Namespace) -> bool:
    share, most_slowdown = TARGETS[name]
    with contextlib.ExitStack() as stack:

        def start(engine: str, **settings: int) -> Contender:
            contender = Contender(engine, name, options.threads, False, **settings)
            return stack.enter_context(contextlib.closing(contender))

        contenders = {"unlimited": start("greenroom")}
        losses = {"unlimited": contenders["unlimited"].call("losses", 3)}
        stats = contenders["unlimited"].call("stats")
        weights = stats.peak_bytes - stats.transient_bytes
        memory = {"unlimited": stats.transient_bytes}
        for peer in options.peers:
            contenders[peer] = start(peer)
            contenders[peer].call("time", 2)
            memory[peer] = contenders[peer].call("transient_bytes")
        # A peer that needs less than the target is raced at its own memory.
        target = int(share * stats.transient_bytes)
        allowances = {peer: min(target, memory[peer]) for peer in options.peers}
        ours = {
            size: f"{size / stats.transient_bytes:.0%}" for size in (target, *allowances.values())
        }
        exact = {}
        for size, label in ours.items():
            contenders[label] = start("greenroom", memory_budget=weights + size)
            losses[label] = contenders[label].call("losses", 3)
            measured = contenders[label].call("stats")
            memory[label] = measured.transient_bytes
            exact[label] = measured.peak_bytes == measured.planned_bytes <= weights + size
        seconds = median_seconds(contenders, options.rounds, options.seconds)
        predicted = {label: contenders[label].call("stats").planned_slowdown for label in exact}

    table = Table(name, "transient, MiB", "step, ms", "over unlimited", "predicted", "condition")
    for label, time in seconds.items():
        slowdown = time / seconds["unlimited"]
        condition, met = "", True
        if label in allowances:
            rival = ours[allowances[label]]
            condition, met = f"slower than {rival}", time > seconds[rival]
        elif label in exact:
            condition, met = "same bits, peak as planned", exact[label]
            met &= losses[label] == losses["unlimited"]
            if label == ours[target]:
                condition += f", at most {most_slowdown}x"
                met &= slowdown <= most_slowdown
        figures = (f"{memory[label] / MIB:.1f}", f"{1000 * time:.0f}", f"{slowdown:.2f}")
        table.add(
            label, *figures, f"{predicted[label]:.2f}" if label in exact else "", condition, met=met
        )
    return table.all_met


def peak_resident(*arguments: str) -> int:
    return int(subprocess.check_output([sys.executable, "-c", PEAK_OF_CHILD, RUNNER, *arguments]))


def measure_streaming(options: argparse.Namespace, scratch: Path) -> bool:
    folder = options.cache / "gpt2-dynamo"
    if not any(folder.glob("*.npy")):
        reference_models.export(reference_models.build("gpt2"), "dynamo", folder)
    weights = sum(path.stat().st_size for path in folder.glob("model.onnx*"))
    common = [f"--threads={options.threads}", "--json", "--steps=5"]
    model = ["bench", f"{folder}/model.onnx", *common]
    model += [f"--input={path.stem}={path}" for path in folder.glob("*.npy")]
    baseline = peak_resident("bench", str(ROOT / "examples/digits/model.onnx"), *common)
    tight = [f"--memory-budget={weights // 2}", f"--swap-dir={scratch}"]

    table = Table("GPT-2 inference", "budget, MiB", "peak, MiB", "resident growth, MiB", "step, ms")
    outputs = []
    for label, flags in (("unlimited", []), ("half its weights", tight)):
        result = runner(*model, *flags, f"--output-dir={scratch}/out")
        outputs.append(np.load(scratch / "out/output_0.npy"))
        growth = peak_resident(*model, *flags) - baseline
        met = (
            np.array_equal(outputs[0], outputs[-1])
            and result["peak_bytes"] == result["planned_bytes"]
        )
        table.add(
            label,
            f"{weights / 2 / MIB:.0f}" if flags else "",
            *(
                f"{figure:.0f}"
                for figure in (result["peak_bytes"] / MIB, growth / MIB, result["median_ms"])
            ),
            met=met and (not flags or result["peak_bytes"] <= weights // 2),
        )
    return table.all_met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = [*TARGETS, "streaming"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3, help="turns for each contender")
    parser.add_argument("--seconds", type=float, default=1, help="the length of a turn")
    parser.add_argument("--cache", type=Path, default=ROOT / ".deps/models", help="for the exports")
    options = parser.parse_args()

    print(f"{processor_name()}, {options.threads} threads")
    met = [measure_training(name, options) for name in options.parts if name in TARGETS]
    if "streaming" in options.parts:
        options.cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=options.cache) as scratch:
            met.append(measure_streaming(options, Path(scratch)))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
