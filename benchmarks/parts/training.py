"""TrainStep's time and memory, beside eager PyTorch and Inductor."""

import contextlib
import statistics
from collections.abc import Iterator
from typing import NamedTuple

import torch
import training_workloads
from options import Options
from programs import MIB, ceiling_flops
from report.machine import version
from report.tables import Table
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode
from training_contenders import Contender
from turns import median_ms

ENGINES = {"greenroom": "Greenroom", "eager": "eager", "inductor": "Inductor"}
LEAST_MEAN_SPEEDUP = 2
LEAST_SPEEDUP = 1.6
LEAST_SHARES = {"gpt2": 0.65}
MOST_MEMORY_RATIO = 0.8
MOST_FIRST_STEP_RATIO = 1 / 3  # Of Inductor's.


class Figures(NamedTuple):
    """Each is by engine."""

    step_ms: dict[str, float]
    transient_mib: dict[str, float]
    first_seconds: dict[str, float]


def step_flops(name: str, reduced: bool) -> int:
    """Of the products and convolutions, forward and backward, as PyTorch counts them.

    Attention is spelt out as plain products: the whole square counts, masked or not, and nothing
    that a fused kernel would compute again.
    """
    workload = training_workloads.build(name, reduced)
    x, y = workload.batch()
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        workload.loss_fn(workload.model(x), y).backward()
    return int(counter.get_total_flops())


def race(name: str, options: Options) -> Figures:
    with contextlib.ExitStack() as stack:
        contenders, first = {}, {}
        for engine in ("greenroom", *options.peers):
            contender = Contender(engine, name, options.threads, options.reduced)
            contenders[engine] = stack.enter_context(contextlib.closing(contender))
            (first[engine],) = contender.time(1)
        timers = {engine: contender.time for engine, contender in contenders.items()}
        step_ms = median_ms(timers, options.rounds, options.seconds)
        memory = {engine: c.call("transient_bytes") / MIB for engine, c in contenders.items()}
        return Figures(step_ms, memory, first)


def columns(unit: str) -> list[str]:
    return [f"{engine}, {unit}" for engine in ENGINES.values()]


def cells(figures: dict[str, float], form: str) -> list[str]:
    return [format(figures[engine], form) if engine in figures else "" for engine in ENGINES]


def over_better_peer(figures: dict[str, float]) -> float:
    return figures["greenroom"] / min(v for engine, v in figures.items() if engine != "greenroom")


def measure(options: Options) -> Iterator[Table]:
    torch.set_num_threads(options.threads)
    ceiling = ceiling_flops(options.threads)
    peer = f"{version('torch')}."
    speed = Table.start(
        "training",
        *("workload", *columns("ms"), "speed-up", *columns("share"), "target"),
        note=f"{peer} The ceiling is {ceiling / 1e9:.0f} GFLOP/s.",
    )
    measured, speedups = {}, []
    for name in options.workloads:
        least_ms = 1000 * step_flops(name, options.reduced) / ceiling
        measured[name] = figures = race(name, options)
        shares = {engine: least_ms / ms for engine, ms in figures.step_ms.items()}
        speedups.append(1 / over_better_peer(figures.step_ms))
        share = LEAST_SHARES.get(name, 0)
        speed.add(
            *(name, *cells(figures.step_ms, ",.2f"), f"{speedups[-1]:.2f}", *cells(shares, ".0%")),
            f"{LEAST_SPEEDUP}x" + (f", {share:.0%}" if share else ""),
            met=speedups[-1] >= LEAST_SPEEDUP and shares["greenroom"] >= share,
        )
    mean, blank = statistics.geometric_mean(speedups), cells({}, "")
    row = ("geometric mean", *blank, f"{mean:.2f}", *blank, f"{LEAST_MEAN_SPEEDUP}x")
    speed.add(*row, met=mean >= LEAST_MEAN_SPEEDUP)
    yield speed

    costs = Table.start(
        "training-costs", "workload", *columns("MiB"), "memory ratio", *columns("s"), note=peer
    )
    for name, (_, memory, first) in measured.items():
        ratio = over_better_peer(memory)
        in_time = first["greenroom"] <= MOST_FIRST_STEP_RATIO * first.get("inductor", torch.inf)
        row = (name, *cells(memory, ".4g"), f"{ratio:.2f}", *cells(first, ".2f"))
        costs.add(*row, met=ratio <= MOST_MEMORY_RATIO and in_time)
    yield costs
