"""Training from an inference file, with the engine's own gradients, beside TrainStep."""

import contextlib
import functools
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

import numpy as np
import torch
import training_workloads
import transformers
from greenroom import _core
from greenroom.torch import TrainStep
from options import Options
from programs import call_apart, fresh_process, runner_cost
from report.machine import version
from report.tables import Table
from training_accuracy import eager_step
from training_workloads import Batch, Logits, TrainingWorkload
from turns import median_ms, timer

STEPS, RATE = 20, 2e-5
BUDGETS_MIB = {"resnet18": 256, "distilbert": 512}
MOST_STEP_RATIO, MOST_FIRST_RATIO, MOST_LOSS_ERROR, MOST_OVER_BUDGET_MIB = 1.1, 0.2, 1e-3, 64


def build(name: str) -> TrainingWorkload:
    if name != "distilbert":
        return training_workloads.build(name)
    torch.manual_seed(0)
    config = transformers.DistilBertConfig(dropout=0, attention_dropout=0, seq_classif_dropout=0)

    def draw(generator: torch.Generator) -> Batch:
        ids = torch.randint(1, config.vocab_size, (8, 128), generator=generator)
        return ids, ids[:, 0] % 2

    model = Logits(transformers.DistilBertForSequenceClassification(config))
    return TrainingWorkload(model, torch.nn.functional.cross_entropy, draw)


def export(name: str, folder: Path) -> None:
    workload = build(name)
    xs, ys = zip(*(workload.batch(index) for index in range(STEPS)), strict=True)
    np.save(folder / "x.npy", torch.cat(xs).numpy())
    np.save(folder / "y.npy", torch.cat(ys).numpy())
    # The optimiser would fold the batch norms away.
    path = folder / "model.onnx"
    torch.onnx.export(workload.model.eval(), xs[:1], path, optimize=False, verbose=False)


def native_step(path: Path, rows: int, threads: int) -> Callable[..., Any]:
    model = _core.load_model(path, threads=threads)
    g = _core.GraphBuilder.of(model, model.weight_names, training_mode=True)
    prediction, labels = g.find(model.output_names[0]), g.input("labels", "int64", [rows])
    (loss,) = g.op("ai.greenroom.CrossEntropyLoss", [prediction, labels])
    weights = [g.find(name) for name in model.weight_names]
    g.minimize(loss, weights, g.constant(np.array(RATE)), _core.Optimizer())
    g.output("loss", loss)
    session = _core.Engine(threads=threads).compile(g.build())
    return lambda x, y: session.run([x.numpy(), y.numpy()])[0].numpy()


class Trainee:
    """The one of a process."""

    step: Callable[..., Any]
    batches: list[Batch]

    @classmethod
    def start(cls, engine: str, name: str, folder: Path, threads: int) -> tuple[float, list[float]]:
        """The seconds to the end of the first step, and the losses."""
        os.environ["GREENROOM_CACHE_DIR"] = ""
        torch.set_num_threads(threads)
        workload = build(name)
        cls.batches = [workload.batch(index) for index in range(STEPS)]
        begin = time.perf_counter()
        if engine == "native":
            cls.step = native_step(folder / "model.onnx", len(cls.batches[0][1]), threads)
        else:
            optimizer = torch.optim.AdamW(workload.model.parameters(), RATE, weight_decay=0)
            make: Any = TrainStep if engine == "TrainStep" else eager_step
            cls.step = make(workload.model, workload.loss_fn, optimizer)
        losses = [float(cls.step(*cls.batches[0]))]
        seconds = time.perf_counter() - begin
        return seconds, losses + [float(cls.step(*batch)) for batch in cls.batches[1:]]

    @classmethod
    def time(cls, steps: int) -> list[float]:
        return timer(lambda: float(cls.step(*cls.batches[0])))(steps)


def race(name: str, folder: Path, options: Options) -> tuple[dict[str, float], dict[str, Any]]:
    """The milliseconds of a step, and what `Trainee.start` gives, by engine."""
    with contextlib.ExitStack() as stack:
        starts, timers = {}, {}
        for engine in ("eager", "TrainStep", "native"):
            process = stack.enter_context(fresh_process())
            arguments = engine, name, folder, options.threads
            starts[engine] = process.submit(Trainee.start, *arguments).result()
            timers[engine] = functools.partial(_time_in, process)
        return median_ms(timers, options.rounds, options.seconds), starts


def _time_in(process: Executor, steps: int) -> list[float]:
    return process.submit(Trainee.time, steps).result()


def resident_mib(folder: Path, budget: int, threads: int) -> float:
    files = [f"{folder}/model.onnx", f"--input={folder}/x.npy", f"--labels={folder}/y.npy"]
    memory = [f"--memory-budget={budget}MiB", f"--swap-dir={folder}"]
    return runner_cost("train", *files, *memory, f"--threads={threads}", "--steps=3").resident_mib


def measure(options: Options) -> Iterator[Table]:
    table = Table.start(
        "native-training", "what", "measured", "at most", note=f"{version('torch')}."
    )
    for name, budget in BUDGETS_MIB.items():
        options.cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=options.cache) as scratch:
            folder = Path(scratch)
            call_apart(export, name, folder)
            ms, starts = race(name, folder, options)
            resident = resident_mib(folder, budget, options.threads)
        note = ", ".join(f"{engine} {step:.0f} ms" for engine, step in reversed(ms.items()))
        ratio = ms["native"] / ms["TrainStep"]
        table.add_limit(f"{name}: a step, over `TrainStep`'s", ratio, MOST_STEP_RATIO, "x", note)
        (ours, losses), (theirs, others) = starts["native"], starts["TrainStep"]
        note = f"{ours:.2f} s and {theirs:.1f} s"
        what = f"{name}: to the end of the first step, over `TrainStep`'s"
        table.add_limit(what, ours / theirs, MOST_FIRST_RATIO, "x", note)
        error, peer = np.abs(np.subtract([losses, others], starts["eager"][1])).max(axis=1)
        note = f"`TrainStep` {peer:.3g}"
        table.add_limit(f"{name}: error of {STEPS} losses", error, MOST_LOSS_ERROR, "", note)
        what = f"{name}: resident beyond a budget of {budget} MiB"
        table.add_limit(what, resident - budget, MOST_OVER_BUDGET_MIB, " MiB")
    yield table
