"""TrainStep at a size or a length that the tests cannot afford, and where its time goes."""

import contextlib
from collections.abc import Iterator

import torch
import training_accuracy
import training_workloads
from greenroom.torch import TrainStep
from options import Options
from programs import MIB
from report.tables import Table
from training_contenders import Contender, Trainer

MOST_GROWTH_MIB = 2
SOAK_STEPS = 10_000
PROFILE_ROWS = 25


def accuracy(options: Options) -> Iterator[Table]:
    torch.set_num_threads(options.threads)
    table = Table.start("accuracy", "relative error", "measured", "at most")
    for name in options.workloads:
        workload = training_workloads.build(name, options.reduced)
        case = workload.model, workload.loss_fn
        step, batches = TrainStep(*case, workload.optimizer()), map(workload.batch, range(50))
        errors = {
            "gradients": training_accuracy.gradient_error(*case, workload.batch()),
            "50 losses": training_accuracy.loss_error(*case, step, batches),
        }
        for what, error in errors.items():
            table.add_limit(f"{name}, {what}", error.value, error.limit, "", error.where)
    yield table


def soak(options: Options) -> Iterator[Table]:
    """At full size the two larger workloads would take hours, with the same calls in each step."""
    title = f"growth of resident memory over {SOAK_STEPS:,} steps"
    table = Table.start("soak", title, "measured", "at most")
    for name in options.workloads:
        reduced = options.reduced or name != "mlp"
        with contextlib.closing(Contender("greenroom", name, options.threads, reduced)) as trainer:
            growth = trainer.call("resident_growth", SOAK_STEPS)
        label = f"{name}, reduced" if reduced else name
        table.add_limit(label, growth / MIB, MOST_GROWTH_MIB, " MiB")
    yield table


def profile(options: Options) -> list[Table]:
    for name in options.workloads:
        trainer = Trainer("greenroom", name, options.threads, options.reduced, record_trace=True)
        print(f"\n{name}: first step {trainer.time(1)[0]:.2f} s")
        print(trainer.profile(200 if name == "mlp" else 3, PROFILE_ROWS), flush=True)
    return []
