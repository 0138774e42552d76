"""Measures TrainStep beside eager PyTorch and Inductor, and prints Markdown tables.

The exit status is 1 if a result is wrong or a target is missed.
"""

import argparse
import contextlib
import sys

import torch
import training_accuracy
import training_workloads
from tables import Table, processor_name
from training_contenders import ENGINES, Contender, Trainer, median_seconds

MIB = 1 << 20
MOST_RESIDENT_GROWTH = 2 * MIB
SOAK_STEPS = 10_000


def race(name: str, options: argparse.Namespace) -> dict[str, dict[str, float]]:
    """By measure, then by engine."""
    with contextlib.ExitStack() as stack:
        contenders, first = {}, {}
        for engine in ("greenroom", *options.peers):
            contender = Contender(engine, name, options.threads, options.reduced)
            contenders[engine] = stack.enter_context(contextlib.closing(contender))
            (first[engine],) = contender.call("time", 1)
        seconds = median_seconds(contenders, options.rounds, options.seconds)
        return {
            "step, ms": {engine: 1000 * time for engine, time in seconds.items()},
            "transient, MiB": {e: c.call("transient_bytes") / MIB for e, c in contenders.items()},
            "first step, s": first,
        }


def measure_speed(options: argparse.Namespace) -> bool:
    table = Table("workload", "measure", "Greenroom", *options.peers, "ratio", "at most")
    for name in options.workloads:
        for measure, figures in race(name, options).items():
            first = measure.startswith("first")
            rivals = [figures[peer] for peer in options.peers if peer == "inductor" or not first]
            ratio, limit = figures["greenroom"] / min(rivals, default=1), 1 / 3 if first else 1
            verdict = (f"{ratio:.2f}", f"{limit:.2f}") if rivals else ("", "")
            cells = (f"{figure:.4g}" for figure in figures.values())
            table.add(name, measure, *cells, *verdict, met=not rivals or ratio <= limit)
    return table.all_met


def measure_accuracy(options: argparse.Namespace) -> bool:
    table = Table("relative error", "measured", "at most")
    for name in options.workloads:
        workload = training_workloads.build(name, options.reduced)
        case = (workload.model, workload.loss_fn, workload.batch())
        errors = {
            "gradients": training_accuracy.gradient_error(*case),
            "gradients, same side of each ReLU": training_accuracy.same_branch_error(*case),
            "50 losses": training_accuracy.loss_curve_error(workload),
        }
        for what, error in errors.items():
            table.add_limit(f"{name}, {what}", error.value, error.limit, "", f" ({error.where})")
    return table.all_met


def measure_resident_memory(options: argparse.Namespace) -> bool:
    """At full size the two larger workloads would take hours, with the same calls in each step."""
    table = Table(f"growth of resident memory over {SOAK_STEPS:,} steps", "measured", "at most")
    for name in options.workloads:
        reduced = options.reduced or name != "mlp"
        with contextlib.closing(
            Contender("greenroom", name, options.threads, reduced)
        ) as contender:
            growth = contender.call("resident_growth", SOAK_STEPS)
        label = f"{name}, reduced" if reduced else name
        table.add_limit(label, growth / MIB, MOST_RESIDENT_GROWTH / MIB, " MiB")
    return table.all_met


def print_profiles(options: argparse.Namespace) -> bool:
    for name in options.workloads:
        trainer = Trainer("greenroom", name, options.threads, options.reduced, record_trace=True)
        print(f"\n{name}: first step {trainer.time(1)[0]:.2f} s")
        print(trainer.profile(200 if name == "mlp" else 3, options.rows))
    return True


def main() -> int:
    parts = {
        "speed": measure_speed,
        "resident": measure_resident_memory,
        "accuracy": measure_accuracy,
        "profile": print_profiles,
    }
    names = training_workloads.TRAINING_WORKLOADS
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=["speed", "resident"])
    parser.add_argument("--workloads", nargs="+", choices=names, default=names)
    parser.add_argument("--peers", nargs="*", choices=ENGINES[1:], default=ENGINES[1:])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5, help="turns for each contender")
    parser.add_argument("--seconds", type=float, default=0.7, help="the length of a turn")
    parser.add_argument("--rows", type=int, default=25, help="of a profile")
    parser.add_argument("--reduced", action="store_true", help="the sizes that the tests use")
    options = parser.parse_args()

    torch.set_num_threads(options.threads)
    print(f"{processor_name()}, {options.threads} threads, PyTorch {torch.__version__}")
    met = [parts[part](options) for part in options.parts]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
