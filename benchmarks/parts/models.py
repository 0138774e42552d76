"""Whole models in float32, beside ONNX Runtime and OpenVINO."""

import statistics
from collections.abc import Iterator
from typing import NamedTuple

import greenroom
from contenders import MOST_ERROR, Race, openvino_version
from exports import ARCHITECTURES, REFERENCE_MODELS, TRANSFORMERS, Export, exported
from flop_count import product_flops
from options import Options
from programs import ceiling_flops, runner
from report.machine import version
from report.tables import Table
from turns import median_ms, timer

MOST_ARENA_RATIO = 1.01


class Targets(NamedTuple):
    """The least speed-ups, and the least share of the ceiling for a reference transformer."""

    mean: float = 1
    each: float = 1 / 1.1
    share: float = 0
    as_planned: bool = False  # Whether the memory plan is checked too.
    with_openvino: bool = False  # The speed-ups are then over the faster peer.


def check_plan(race: Race, session: greenroom.Session, threads: int) -> str:
    """What is wrong with the peak, the arena or at the other granularity, if anything."""
    if session.stats().peak_bytes != session.stats().planned_bytes:
        return "the peak is not the planned one"
    arena = runner("plan", str(race.model), f"--threads={threads}", "--random-inputs")["ratio"]
    if arena > MOST_ARENA_RATIO:
        return f"the arena is {arena:.3f} of its bound"
    _, error = race.enter(granularity="kernel")
    return "" if error <= MOST_ERROR else f"{error:.1e} at kernel granularity"


def measure(
    name: str, exports: list[Export], targets: Targets, rounds: int, options: Options
) -> Table:
    ceiling = ceiling_flops(options.threads)
    peers = ["ONNX Runtime", "OpenVINO"] if targets.with_openvino else ["ONNX Runtime"]
    versions = version("onnxruntime") + (f", {openvino_version()}" if targets.with_openvino else "")
    table = Table.start(
        name,
        "model",
        "Greenroom, ms",
        *(f"{peer}, ms" for peer in peers),
        "speed-up",
        "Greenroom, share",
        "ONNX Runtime, share",
        "error",
        "target",
        note=f"{versions}. The ceiling is {ceiling / 1e9:.0f} GFLOP/s.",
    )
    speedups = []
    for export in exports:
        least_ms = 1000 * product_flops(export.folder) / ceiling
        race = Race(export.folder, options.threads)
        try:
            session, error = race.enter()
        except greenroom.Error as refusal:
            table.add(
                export.label, *[""] * (4 + len(peers)), str(refusal).splitlines()[0], "", met=False
            )
            continue
        fault = check_plan(race, session, options.threads) if targets.as_planned else ""
        timers = {"ours": timer(race.step(session)), "theirs": timer(race.run_peer)}
        if targets.with_openvino:
            timers["openvino"] = timer(race.enter_openvino("f32")[0])
        ours, *theirs = median_ms(timers, rounds, options.seconds).values()
        speedups.append(min(theirs) / ours)
        share = targets.share if export.name in TRANSFORMERS else 0
        is_fast = speedups[-1] >= targets.each and least_ms / ours >= share
        table.add(
            export.label,
            *(f"{figure:,.2f}" for figure in (ours, *theirs, speedups[-1])),
            *(f"{least_ms / time:.0%}" for time in (ours, theirs[0])),
            f"{error:.1e}" + (f"; {fault}" if fault else ""),
            f"{targets.each:.2g}x" + (f", {share:.0%}" if share else ""),
            met=is_fast and error <= MOST_ERROR and not fault,
        )
    mean = statistics.geometric_mean(speedups) if speedups else 0
    cells = ("", *[""] * len(peers), f"{mean:.2f}", "", "", "", f"{targets.mean:g}x")
    table.add("geometric mean", *cells, met=mean >= targets.mean)
    return table


def reference(options: Options) -> Iterator[Table]:
    exports = exported(options.models or REFERENCE_MODELS, options)
    targets = Targets(
        mean=1 if options.models else 1.35, each=1, share=0.8, as_planned=True, with_openvino=True
    )
    yield measure("models", exports, targets, options.rounds, options)


def architectures(options: Options) -> Iterator[Table]:
    exports = exported(options.models or ARCHITECTURES, options)
    yield measure("architectures", exports, Targets(), options.rounds, options)


def batched(options: Options) -> Iterator[Table]:
    exports = exported(options.models or REFERENCE_MODELS, options, options.batch)
    yield measure("batch", exports, Targets(mean=1.25), options.slow_rounds, options)


def export(options: Options) -> list[Table]:
    exported(options.models or REFERENCE_MODELS + ARCHITECTURES, options)
    if not options.models:
        exported(REFERENCE_MODELS, options, options.batch)
    return []
