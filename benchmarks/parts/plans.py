"""Plans public static-allocation instances with the runner.

Each is also planned with its rows shuffled and with time reversed, and the worst figure counts.
"""

import bisect
import csv
import random
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from options import Options
from programs import runner_cost
from report.tables import Table

TIGHT = [f"{letter}.1048576" for letter in "ABCDEFGHIJK"]
CAPACITY = 1_048_576
TIGHT_SECONDS = 30
# The largest arena over the bound, and the seconds to reach it.
LARGE = {
    "G_1": (1.002, 3),
    "resnet50": (1.002, 3),
    "pangu_2.6B": (1.002, 3),
    "S_1": (1.02, 10),
    "Y_1": (1.003, 10),
}
FIRST_PLAN_SECONDS = 2
FIRST_PLAN_MIB = 1024
# The rest of a target's time is for starting, checking the plan and writing it.
SEARCH_SHARE = 0.9

DOES_NOT_FIT = 3  # The runner's exit status.


class Buffer(NamedTuple):
    id: str
    lower: int
    upper: int
    size: int


class Plan(NamedTuple):
    arena: int
    bound: int
    seconds: float
    mib: float


def shuffled(buffers: list[Buffer]) -> list[Buffer]:
    return random.Random(0).sample(buffers, len(buffers))


def reversed_in_time(buffers: list[Buffer]) -> list[Buffer]:
    end = max(buffer.upper for buffer in buffers)
    return [b._replace(lower=end - b.upper, upper=end - b.lower) for b in buffers]


def variants(buffers: list[Buffer]) -> list[list[Buffer]]:
    return [buffers, shuffled(buffers), reversed_in_time(buffers)]


def read_rows(path: Path) -> list[dict[str, str]]:
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def read_buffers(path: Path) -> list[Buffer]:
    rows = read_rows(path)
    return [Buffer(r["id"], int(r["lower"]), int(r["upper"]), int(r["size"])) for r in rows]


def validate(buffers: list[Buffer], offsets: dict[str, int]) -> tuple[int, int]:
    """Replays the plan in the order of time. Gives its arena and the most bytes live at once."""
    events = [(b.lower, True, b) for b in buffers] + [(b.upper, False, b) for b in buffers]
    taken: list[tuple[int, int]] = []
    arena = live = bound = 0
    for _, born, buffer in sorted(events):
        start, end = offsets[buffer.id], offsets[buffer.id] + buffer.size
        at = bisect.bisect_left(taken, (start, end))
        if not born:
            del taken[at]
            live -= buffer.size
            continue
        if start < (taken[at - 1][1] if at else 0) or (at < len(taken) and taken[at][0] < end):
            raise ValueError(f"buffer {buffer.id} overlaps another, or lies below 0")
        taken.insert(at, (start, end))
        live += buffer.size
        arena, bound = max(arena, end), max(bound, live)
    return arena, bound


def plan(buffers: list[Buffer], limit: float, *flags: str) -> Plan:
    """The time and memory are those of the whole command, with reading and writing."""
    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "buffers.csv"), Path(folder, "plan.csv")
        with source.open("w", newline="") as file:
            csv.writer(file).writerows([Buffer._fields, *buffers])
        command = ["plan", str(source), f"--output={result}", f"--time-limit={limit}", *flags]
        cost = runner_cost(*command, statuses=(0, DOES_NOT_FIT))
        offsets = {row["id"]: int(row["offset"]) for row in read_rows(result)}
    return Plan(*validate(buffers, offsets), *cost)


def measure(options: Options) -> Iterator[Table]:
    assert options.instances
    paths = {name: options.instances / f"{name}.csv" for name in [*TIGHT, *LARGE]}
    if missing := [path.name for path in paths.values() if not path.is_file()]:
        raise FileNotFoundError(f"{options.instances} lacks {', '.join(missing)}")
    instances = {name: read_buffers(path) for name, path in paths.items()}
    table = Table.start("plans", "instance", "buffers", "arena over the bound", "seconds", "target")

    tight = [
        [
            plan(buffers, TIGHT_SECONDS, f"--capacity={CAPACITY}")
            for buffers in variants(instances[name])
        ]
        for name in TIGHT
    ]
    total = max(sum(p.seconds for p in plans) for plans in zip(*tight, strict=True))
    fit = all(p.arena <= CAPACITY for plans in tight for p in plans)
    counts = [len(instances[name]) for name in TIGHT]
    table.add(
        "A to K, in total",
        f"{min(counts)}-{max(counts)}",
        f"{'all' if fit else 'not all'} fit in {CAPACITY:,}",
        f"{total:.1f}",
        f"{TIGHT_SECONDS} s",
        met=fit and total <= TIGHT_SECONDS,
    )

    def worst(name: str, limit: float) -> tuple[float, float, float]:
        plans = [plan(buffers, limit) for buffers in variants(instances[name])]
        ratio = max(p.arena / p.bound for p in plans)
        return ratio, max(p.seconds for p in plans), max(p.mib for p in plans)

    for name, (most_ratio, most_seconds) in LARGE.items():
        ratio, seconds, _ = worst(name, SEARCH_SHARE * most_seconds)
        table.add(
            *(name, f"{len(instances[name]):,}", f"{ratio:.4f}", f"{seconds:.1f}"),
            f"{most_ratio} in {most_seconds} s",
            met=ratio <= most_ratio and seconds <= most_seconds,
        )

    ratio, seconds, mib = worst("Y_1", 0)
    table.add(
        *("Y_1, first placement", f"{len(instances['Y_1']):,}", f"{ratio:.4f}"),
        f"{seconds:.1f}, in {mib:.0f} MiB",
        f"any plan in {FIRST_PLAN_SECONDS} s and {FIRST_PLAN_MIB:,} MiB",
        met=seconds <= FIRST_PLAN_SECONDS and mib <= FIRST_PLAN_MIB,
    )
    yield table
