"""The transformers with bfloat16 products, beside our own float32."""

from collections.abc import Iterator

from contenders import Race
from exports import TRANSFORMERS, exported
from options import Options
from report.machine import has_flag, version
from report.tables import Table
from turns import median_ms, timer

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
