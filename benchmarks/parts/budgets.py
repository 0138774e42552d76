"""What a budget costs, beside PyTorch's ways of saving memory."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from exports import exported
from options import Options
from programs import MIB, ROOT, runner, runner_cost
from report.machine import version
from report.tables import Table
from training_contenders import Contender
from turns import median_ms

# Shares of the unlimited transient memory, and the most that each may cost. The largest has peers.
TARGETS = {"gpt2": {0.35: 1.35, 0.25: 1.3}, "resnet18": {0.5: 1.25}}
SWAPS_BELOW = 0.3  # A target below this share has a swap directory.
# By peer: its row, and its way of saving memory.
SAVERS = {"eager": ("checkpoint", "checkpoint"), "inductor": ("Inductor", "inductor with a budget")}


def add_workload(table: Table, name: str, options: Options) -> None:
    peers = dict(SAVERS[peer] for peer in options.peers)
    with contextlib.ExitStack() as stack:

        def start(engine: str, **settings: int | Path) -> Contender:
            contender = Contender(engine, name, options.threads, reduced=False, **settings)
            return stack.enter_context(contextlib.closing(contender))

        contenders = {"unlimited": start("greenroom")}
        losses = {"unlimited": contenders["unlimited"].call("losses", 3)}
        stats = contenders["unlimited"].call("stats")
        weights = stats.peak_bytes - stats.transient_bytes
        memory = {"unlimited": stats.transient_bytes}
        for peer, engine in peers.items():
            contenders[peer] = start(engine)
            contenders[peer].time(2)
            memory[peer] = contenders[peer].call("transient_bytes")
        # A peer that needs less than the target is raced at its own memory.
        targets = {int(s * stats.transient_bytes): most for s, most in TARGETS[name].items()}
        allowances = {peer: min(max(targets), memory[peer]) for peer in peers}
        ours = {size: f"{size / MIB:.2f} MiB" for size in allowances.values()}
        ours |= {size: f"{size / stats.transient_bytes:.0%}" for size in targets}
        exact = {}
        for size, label in ours.items():
            swaps = size in targets and size < SWAPS_BELOW * stats.transient_bytes
            swap = {"swap_directory": options.cache} if swaps else {}
            contenders[label] = start("greenroom", memory_budget=weights + size, **swap)
            losses[label] = contenders[label].call("losses", 3)
            measured = contenders[label].call("stats")
            memory[label] = measured.transient_bytes
            exact[label] = measured.peak_bytes == measured.planned_bytes <= weights + size
        timers = {label: contender.time for label, contender in contenders.items()}
        step_ms = median_ms(timers, options.rounds, options.seconds)
        predicted = {label: contenders[label].call("stats").planned_slowdown for label in exact}

    for label, time in step_ms.items():
        slowdown = time / step_ms["unlimited"]
        condition, met = "", None
        if label in allowances:
            rival = ours[allowances[label]]
            condition, met = f"slower than {rival}", time > step_ms[rival]
        elif label in exact:
            met = exact[label] and losses[label] == losses["unlimited"]
            if most := {ours[size]: most for size, most in targets.items()}.get(label):
                condition, met = f"at most {most}", met and slowdown <= most
        figures = (f"{memory[label] / MIB:.1f}", f"{time:,.0f}", f"{slowdown:.2f}")
        prediction = f"{predicted[label]:.2f}" if label in exact else ""
        table.add(name, label, *figures, prediction, condition, met=met)


def training(options: Options) -> Iterator[Table]:
    columns = ("transient, MiB", "step, ms", "over unlimited", "predicted", "target")
    table = Table.start("budgets", "workload", "engine", *columns, note=f"{version('torch')}.")
    options.cache.mkdir(parents=True, exist_ok=True)
    for name in TARGETS:
        if name in options.workloads:
            add_workload(table, name, options)
    yield table


def streaming(options: Options) -> Iterator[Table]:
    folder = exported(["gpt2"], options)[0].folder
    budget = sum(path.stat().st_size for path in folder.glob("model.onnx*")) // 2
    common = [f"--threads={options.threads}", "--steps=5"]
    model = ["bench", f"{folder}/model.onnx", *common]
    model += [f"--input={path.stem}={path}" for path in folder.glob("*.npy")]
    baseline = runner_cost("bench", str(ROOT / "examples/digits/model.onnx"), *common)

    columns = ("budget, MiB", "peak, MiB", "resident growth, MiB", "step, ms")
    table = Table.start("streaming", "GPT-2 inference", *columns)
    outputs = []
    with tempfile.TemporaryDirectory(dir=options.cache) as scratch:
        tight = [f"--memory-budget={budget}", f"--swap-dir={scratch}"]
        for label, flags in (("unlimited", []), ("half its weights", tight)):
            result = runner(*model, *flags, f"--output-dir={scratch}/out")
            outputs.append(np.load(Path(scratch, "out/output_0.npy")))
            peak = result["peak_bytes"]
            growth = runner_cost(*model, *flags).resident_mib - baseline.resident_mib
            is_exact = np.array_equal(outputs[0], outputs[-1]) and peak == result["planned_bytes"]
            table.add(
                label,
                f"{budget / MIB:.0f}" if flags else "",
                *(f"{figure:,.0f}" for figure in (peak / MIB, growth, result["median_ms"])),
                met=is_exact and (not flags or peak <= budget),
            )
    yield table
