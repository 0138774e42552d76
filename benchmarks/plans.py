"""Plans public static-allocation instances with the runner, and prints a Markdown table.

The folder holds MiniMalloc's A.1048576.csv to K.1048576.csv, and idealloc's G_1.csv, resnet50.csv,
pangu_2.6B.csv, S_1.csv and Y_1.csv. Each is also planned with its rows shuffled and with time
reversed. The exit status is 1 if a plan is wrong or a target is missed.
"""

import argparse
import bisect
import csv
import random
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from contenders import RUNNER
from tables import Table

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

# A child's peak memory starts at its parent's, so a small process starts the runner.
MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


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


VARIANTS: dict[str, Callable[[list[Buffer]], list[Buffer]]] = {
    "as given": list,
    "shuffled": shuffled,
    "reversed": reversed_in_time,
}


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
        command = [str(RUNNER), "plan", str(source), f"--output={result}", "--json"]
        command += [f"--time-limit={limit}", *flags]
        seconds, kib = subprocess.check_output([sys.executable, "-c", MEASURE, *command]).split()
        offsets = {row["id"]: int(row["offset"]) for row in read_rows(result)}
    return Plan(*validate(buffers, offsets), float(seconds), int(kib) / 1024)


def in_seconds(times: Iterable[float]) -> str:
    return " / ".join(f"{seconds:.2f}" for seconds in times)


def measure(instances: dict[str, list[Buffer]]) -> bool:
    print(f"Three figures in a cell are for the instance {' / '.join(VARIANTS)}.")
    table = Table("instance", "buffers", "arena over the bound", "seconds", "target")

    def add(name: str, plans: list[Plan], target: str, *, met: bool) -> None:
        ratios = " / ".join(f"{p.arena / p.bound:.4f}" for p in plans)
        times = in_seconds(p.seconds for p in plans)
        table.add(name, f"{len(instances[name]):,}", ratios, times, target, met=met)

    totals = [0.0] * len(VARIANTS)
    for name in TIGHT:
        variants = [vary(instances[name]) for vary in VARIANTS.values()]
        plans = [plan(buffers, TIGHT_SECONDS, f"--capacity={CAPACITY}") for buffers in variants]
        totals = [total + p.seconds for total, p in zip(totals, plans, strict=True)]
        add(name, plans, f"fits in {CAPACITY:,}", met=all(p.arena <= CAPACITY for p in plans))
    in_time = max(totals) <= TIGHT_SECONDS
    table.add("A-K in total", "", "", in_seconds(totals), f"{TIGHT_SECONDS} s", met=in_time)

    for name, (ratio, seconds) in LARGE.items():
        plans = [plan(vary(instances[name]), SEARCH_SHARE * seconds) for vary in VARIANTS.values()]
        met = all(p.arena <= ratio * p.bound and p.seconds <= seconds for p in plans)
        add(name, plans, f"{ratio} in {seconds} s", met=met)

    plans = [plan(vary(instances["Y_1"]), 0) for vary in VARIANTS.values()]
    mib = max(p.mib for p in plans)
    target = f"a first plan in {FIRST_PLAN_SECONDS} s and {FIRST_PLAN_MIB} MiB (took {mib:.0f} MiB)"
    met = all(p.seconds <= FIRST_PLAN_SECONDS for p in plans) and mib <= FIRST_PLAN_MIB
    add("Y_1", plans, target, met=met)
    return table.all_met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the folder with the instances")
    folder = parser.parse_args().folder
    paths = {name: folder / f"{name}.csv" for name in [*TIGHT, *LARGE]}
    if missing := [str(path) for path in [RUNNER, *paths.values()] if not path.is_file()]:
        parser.error(f"missing: {', '.join(missing)}")
    return 0 if measure({name: read_buffers(path) for name, path in paths.items()}) else 1


if __name__ == "__main__":
    sys.exit(main())
