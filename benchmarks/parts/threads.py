"""What a second thread gives to a wide graph, and a second caller to one session."""

import functools
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from contenders import Race
from exports import exported
from options import Options
from programs import dispatch
from report.tables import Table
from turns import median_ms, timer

LEAST_EFFICIENCY = 0.9


def from_callers(step: Callable[[], object], callers: int, steps: int) -> list[float]:
    """A turn in which the callers share `steps` runs; each run counts as the mean."""
    each = -(-steps // callers)
    start = time.perf_counter()
    with ThreadPoolExecutor(callers) as threads:
        list(threads.map(timer(step), [each] * callers))
    return [(time.perf_counter() - start) / (each * callers)] * steps


def measure(options: Options) -> Iterator[Table]:
    exports = exported(["mobilenet_v2"], options)
    table = Table.start("threads", "throughput", "measured", "at least")
    native = dispatch(options.threads)
    name, least = (
        f"wide graph, {options.threads} threads over 1",
        LEAST_EFFICIENCY * options.threads,
    )
    table.add_limit(name, native["branch_speedup"], least, "x", least=True)
    table.add_limit(
        "two callers over one: small graph", native["callers_speedup"], 1, "x", least=True
    )
    for export in exports:
        race = Race(export.folder, options.threads)
        step = race.step(race.enter()[0])
        timers = {str(n): functools.partial(from_callers, step, n) for n in (1, 2)}
        one, two = median_ms(timers, options.rounds, options.seconds).values()
        note = f"{1000 / two:.0f} against {1000 / one:.0f} runs a second"
        table.add_limit(
            f"two callers over one: {export.label}", one / two, 1, "x", note, least=True
        )
    yield table
