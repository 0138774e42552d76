"""The time and the peak resident memory from an ONNX file to its first result."""

import statistics
import sys
from collections.abc import Iterator
from pathlib import Path

from exports import REFERENCE_MODELS, exported
from options import Options
from programs import ROOT, run_for_json
from report.machine import version
from report.tables import Table

ENGINES = {"Greenroom": "greenroom", "mapped": "mapped", "ONNX Runtime": "onnxruntime"}
UNITS = ("ms", "MiB")


def first_result(engine: str, folder: Path, threads: int) -> dict[str, float]:
    """A virtual machine fills soonest what was just freed, so each engine follows itself."""
    command = (sys.executable, ROOT / "benchmarks/first_result.py", engine, folder, str(threads))
    run_for_json(*command)
    return dict(run_for_json(*command))


def measure(options: Options) -> Iterator[Table]:
    exports = exported(options.models or REFERENCE_MODELS, options)
    columns = (f"{engine}, {unit}" for unit in UNITS for engine in ENGINES)
    note = f"{version('onnxruntime')}."
    table = Table.start("loading", "model", *columns, note=note)
    for export in exports:
        for path in export.folder.iterdir():
            path.read_bytes()  # Every engine finds it in the page cache.
        rounds = [
            {name: first_result(e, export.folder, options.threads) for name, e in ENGINES.items()}
            for _ in range(options.slow_rounds)
        ]
        medians = {
            (name, unit): statistics.median(turns[name][unit] for turns in rounds)
            for unit in UNITS
            for name in ENGINES
        }
        met = all(medians["Greenroom", unit] < medians["ONNX Runtime", unit] for unit in UNITS)
        table.add(export.label, *(f"{figure:,.0f}" for figure in medians.values()), met=met)
    yield table
