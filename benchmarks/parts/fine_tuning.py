"""Whole fine-tuning scripts, with and without the line that adds Greenroom."""

import functools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import fine_tuning_jobs as jobs
import numpy as np
import torch
from options import Options
from programs import MIB, call_apart
from report.machine import version
from report.tables import Table

Job = Callable[[str, Path, jobs.Line], jobs.Outcome]


class Workload(NamedTuple):
    job: Job
    budget: int  # In MiB, or 0 for none.
    peer: jobs.Line
    timed: Literal["seconds", "step_seconds"]
    least_speed_up: float
    bounds_process: bool = True


WORKLOADS = {
    "SmolLM2-135M": Workload(jobs.supervised, 0, None, "seconds", 2, bounds_process=False),
    "SmolLM2-1.7B": Workload(
        functools.partial(jobs.plain, lora=True), 1024, {}, "seconds", 1 / 1.3
    ),
    "SmolLM2-360M": Workload(functools.partial(jobs.plain, lora=False), 800, None, "seconds", 1),
    "table": Workload(jobs.table, 512, None, "step_seconds", 0.5),
}


def _run(job: Job, source: str, folder: Path, line: jobs.Line, threads: int) -> jobs.Outcome:
    torch.set_num_threads(threads)
    return job(source, folder, line)


def measure(options: Options) -> Iterator[Table]:
    columns = ("model", "job, s", "step, ms", "speed-up", "resident, MiB", "losses differ by")
    note = f"{version('torch')}, {version('transformers')}, {version('trl')}."
    table = Table.start("fine-tuning", *columns, "target", note=note)
    options.cache.mkdir(parents=True, exist_ok=True)
    for name in options.models or WORKLOADS:
        job, budget, peer, timed, least, bounds = WORKLOADS[name]
        with tempfile.TemporaryDirectory(dir=options.cache) as scratch:
            source, folder = f"HuggingFaceTB/{name}", Path(scratch)
            if name == "SmolLM2-360M":
                call_apart(jobs.in_float32, source, folder / "model")
                source = str(folder / "model")
            if name == "table":
                source = str(folder / "table")
                jobs.write_table(Path(source))
            line = {"memory_budget": budget * MIB, "swap_directory": folder} if budget else {}
            ours, theirs = (
                call_apart(_run, job, source, folder / "out", each, options.threads)
                for each in (line, peer)
            )
        ratio, most = getattr(theirs, timed) / getattr(ours, timed), 1.1 * budget + 300
        error = np.abs(np.subtract(ours.losses, theirs.losses)).max()
        table.add(
            name,
            f"{ours.seconds:.0f} against {theirs.seconds:.0f}",
            f"{1000 * ours.step_seconds:,.1f} against {1000 * theirs.step_seconds:,.1f}",
            f"{ratio:.2f}",
            f"{ours.growth / MIB:,.0f} against {theirs.growth / MIB:,.0f}",
            f"{error:.0e}",
            f"{least:.2g}x" + f", in {most:,.0f} MiB" * bounds,
            met=bool(
                ratio >= least and error <= 1e-3 and (not bounds or ours.growth <= most * MIB)
            ),
        )
    yield table
