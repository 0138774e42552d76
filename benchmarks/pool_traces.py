"""Records PyTorch's allocations over eager training steps, and replays them through the pool.

Build //examples/graph_runner:greenroom first. The exit status is 1 if a target is missed.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import torch
import training_workloads
from contenders import runner
from tables import Table

MIB = 1 << 20
MOST_RATIO = 1.10
LEAST_PEAK = 100 * MIB  # The target is for live peaks above this.


def record(name: str, steps: int, path: Path) -> None:
    """The trace begins before the model exists, so it has the weights and the optimizer's state."""
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, profile_memory=True) as profiler:
        workload = training_workloads.build(name)
        optimizer = workload.optimizer()
        for step in range(steps):
            x, y = workload.batch(step)
            optimizer.zero_grad()
            workload.loss_fn(workload.model(x), y).backward()
            optimizer.step()
    profiler.export_chrome_trace(str(path))


def measure(folder: Path, steps: int) -> bool:
    traces = {
        name: folder / f"{name}-{steps}.json" for name in training_workloads.TRAINING_WORKLOADS
    }
    for name, path in traces.items():
        if not path.exists():
            record(name, steps, path)
    table = Table(
        "workload",
        "allocations per step",
        "live peak, MiB",
        "reserved peak, MiB",
        "ratio",
        "system allocations in all",
        "per step of the second half",
    )
    for name, path in traces.items():
        report = runner("replay", str(path), "--json")
        live, reserved = report["peak_live_bytes"], report["peak_reserved_bytes"]
        table.add(
            name,
            f"{report['allocations'] / steps:.0f}",
            f"{live / MIB:.1f}",
            f"{reserved / MIB:.1f}",
            f"{reserved / live:.3f}",
            str(report["system_allocations"]),
            f"{report['late_system_allocations'] / (steps / 2):.1f}",
            met=live <= LEAST_PEAK or reserved <= MOST_RATIO * live,
        )
    return table.all_met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=6)
    parser.add_argument(
        "--traces", type=Path, help="keep the traces in this folder, and reuse them"
    )
    options = parser.parse_args()
    torch.set_num_threads(2)
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.traces or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        return 0 if measure(folder, options.steps) else 1


if __name__ == "__main__":
    sys.exit(main())
