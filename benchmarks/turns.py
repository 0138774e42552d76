"""Times contenders in alternating turns, so that a drift of the machine falls on all alike."""

import statistics
import time
from collections.abc import Callable, Mapping

# Takes so many steps, and gives the seconds of each.
Timer = Callable[[int], list[float]]

SPIN_SECONDS = 0.2  # For the threads of the last contender to stop spinning.


def timer(step: Callable[[], object]) -> Timer:
    def take(steps: int) -> list[float]:
        seconds = []
        for _ in range(steps):
            start = time.perf_counter()
            step()
            seconds.append(time.perf_counter() - start)
        return seconds

    return take


def median_ms(timers: Mapping[str, Timer], rounds: int, turn: float) -> dict[str, float]:
    """The median of the turns' medians. A turn lasts about `turn` seconds, or one step.

    Each contender must have taken its first step. The turn that sizes the others does not count.
    """
    steps = {}
    for name, take in timers.items():
        time.sleep(SPIN_SECONDS)
        (step,) = take(1)
        if further := int(turn / step / 2):
            step = statistics.median(take(further))
        steps[name] = max(1, round(turn / step))
    medians: dict[str, list[float]] = {name: [] for name in timers}
    for _ in range(rounds):
        for name, take in timers.items():
            time.sleep(SPIN_SECONDS)
            medians[name].append(statistics.median(take(steps[name])))
    return {name: 1000 * statistics.median(seconds) for name, seconds in medians.items()}
