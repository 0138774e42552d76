"""bfloat16: the transformers beside our own float32, and the convolutions beside OpenVINO."""

from collections.abc import Iterator

from contenders import Race, openvino_version
from exports import TRANSFORMERS, exported
from options import Options
from report.machine import has_flag, version
from report.tables import Table
from turns import median_ms, timer

CONVOLUTIONAL = ("resnet50", "resnet18", "mobilenet_v2")
LEAST_SPEEDUP = 1.5
MOST_ERROR = 2**-6  # Four of bfloat16's roundings.


def measure(options: Options) -> Iterator[Table]:
    exports = exported(options.models or TRANSFORMERS, options)
    is_native = has_flag("avx512_bf16")
    note = f"The error is from float32 on {version('onnxruntime')}."
    if not is_native:
        note += " This processor has no bfloat16 instructions."
    columns = ("float32, ms", "bfloat16, ms", "speed-up", "error", "target")
    table = Table.start("bfloat16", "model", *columns, note=note)
    for export in exports:
        race = Race(export.folder, options.threads)
        (wide, _), (narrow, error) = race.enter(), race.enter(bfloat16=True)
        timers = {"float32": timer(race.step(wide)), "bfloat16": timer(race.step(narrow))}
        before, after = median_ms(timers, options.slow_rounds, options.seconds).values()
        met = before / after >= LEAST_SPEEDUP if is_native else None
        table.add(
            export.label if is_native else f"{export.label}, emulated",
            *(f"{figure:,.2f}" for figure in (before, after, before / after)),
            f"{error:.1e}",
            f"{LEAST_SPEEDUP}x" if is_native else "none",
            met=met if error <= MOST_ERROR else False,
        )
    yield table


def convolutions(options: Options) -> Iterator[Table]:
    if not has_flag("avx512_bf16"):
        print("This processor has no bfloat16 instructions, so the part is left out.")
        return
    columns = ("Greenroom, ms", "OpenVINO, ms", "speed-up", "error", "OpenVINO's error", "target")
    table = Table.start("bfloat16-convolutions", "model", *columns, note=f"{openvino_version()}.")
    for export in exported(options.models or CONVOLUTIONAL, options):
        race = Race(export.folder, options.threads)
        session, error = race.enter(bfloat16=True)
        step, its_error = race.enter_openvino("bf16")
        timers = {"ours": timer(race.step(session)), "theirs": timer(step)}
        ours, theirs = median_ms(timers, options.rounds, options.seconds).values()
        table.add(
            export.label,
            *(f"{figure:,.2f}" for figure in (ours, theirs, theirs / ours)),
            *(f"{figure:.1e}" for figure in (error, its_error)),
            "1x",
            met=ours <= theirs and error <= max(MOST_ERROR, its_error),
        )
    yield table
