"""Records PyTorch's allocations over eager training steps, and replays them through the pool."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch
import training_workloads
from options import Options
from programs import MIB, runner
from report.machine import version
from report.tables import Table

STEPS = 6
MOST_RATIO = 1.10
LEAST_PEAK = 100 * MIB  # The target is for live peaks above this.


def record(name: str, reduced: bool, path: Path) -> None:
    """The trace begins before the model exists, so it has the weights and the optimizer's state."""
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, profile_memory=True) as profiler:
        workload = training_workloads.build(name, reduced)
        optimizer = workload.optimizer()
        for step in range(STEPS):
            x, y = workload.batch(step)
            optimizer.zero_grad()
            workload.loss_fn(workload.model(x), y).backward()
            optimizer.step()
    profiler.export_chrome_trace(str(path))


def measure(options: Options) -> Iterator[Table]:
    torch.set_num_threads(options.threads)
    columns = ("live, MiB", "reserved, MiB", "ratio", "late requests to the system", "target")
    with tempfile.TemporaryDirectory() as scratch:
        reports = {}
        for name in options.workloads:
            record(name, options.reduced, Path(scratch, "trace.json"))
            reports[name] = runner("replay", f"{scratch}/trace.json")
    table = Table.start("pool", "workload", *columns, note=f"{version('torch')}.")
    for name, report in reports.items():
        live, reserved = report["peak_live_bytes"], report["peak_reserved_bytes"]
        table.add(
            name,
            f"{live / MIB:.1f}",
            f"{reserved / MIB:.1f}",
            f"{reserved / live:.3f}",
            str(report["late_system_allocations"]),
            f"{MOST_RATIO:.2f}" if live > LEAST_PEAK else "",
            met=reserved <= MOST_RATIO * live if live > LEAST_PEAK else None,
        )
    yield table
