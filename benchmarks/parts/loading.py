"""The time and the peak resident memory from an ONNX file to its first result."""

import statistics
import sys
from collections.abc import Collection, Iterator
from pathlib import Path

from exports import REFERENCE_MODELS, exported
from options import Options
from programs import ROOT, run_for_json
from report.machine import version
from report.tables import Table

ENGINES = {"Greenroom": "greenroom", "mapped": "mapped", "ONNX Runtime": "onnxruntime"}
UNITS = ("ms", "MiB")


def first_results(
    engines: Collection[str], folder: Path, options: Options
) -> list[dict[str, float]]:
    """The medians of each engine, by unit."""

    def start(engine: str) -> dict[str, float]:
        """A virtual machine fills soonest what was just freed, so each engine follows itself."""
        script = ROOT / "benchmarks/first_result.py"
        command = (sys.executable, script, engine, folder, str(options.threads))
        run_for_json(*command)
        return dict(run_for_json(*command))

    rounds = [list(map(start, engines)) for _ in range(options.slow_rounds)]
    return [
        {unit: statistics.median(turn[unit] for turn in turns) for unit in UNITS}
        for turns in zip(*rounds, strict=True)
    ]


def measure(options: Options) -> Iterator[Table]:
    exports = exported(options.models or REFERENCE_MODELS, options)
    columns = (f"{engine}, {unit}" for unit in UNITS for engine in ENGINES)
    note = f"{version('onnxruntime')}."
    table = Table.start("loading", "model", *columns, note=note)
    for export in exports:
        for path in export.folder.iterdir():
            path.read_bytes()  # Every engine finds it in the page cache.
        ours, _, theirs = medians = first_results(ENGINES.values(), export.folder, options)
        figures = (f"{engine[unit]:,.0f}" for unit in UNITS for engine in medians)
        table.add(export.label, *figures, met=all(ours[unit] < theirs[unit] for unit in UNITS))
    yield table
