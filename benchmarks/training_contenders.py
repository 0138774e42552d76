"""Trains one workload with one engine, in a process of its own.

So a first step finds nothing warmed up by another engine, and no two thread pools spin at once.
"""

import functools
import json
import os
import tempfile
import time
from collections import Counter
from typing import Any

import torch
import torch._functorch.config
import training_workloads
from greenroom.torch import TrainStep
from programs import fresh_process
from report.machine import resident_bytes
from torch.utils.checkpoint import checkpoint
from training_accuracy import Step, eager_step

INDUCTOR_BUDGET = 0.25  # A share of the activations that it would otherwise keep.


def checkpoint_blocks(model: torch.nn.Module) -> None:
    """Has each residual block keep only its input, as users of torch.utils.checkpoint do."""
    for module in model.modules():
        if type(module).__name__.endswith("Block"):
            module.forward = functools.partial(checkpoint, module.forward, use_reentrant=False)


def make_step(engine: str, workload: training_workloads.TrainingWorkload, **options: Any) -> Step:
    if engine == "greenroom":
        return TrainStep(workload.model, workload.loss_fn, workload.optimizer(), **options)
    # The peers get PyTorch's fastest AdamW, which also needs no temporaries and no compiling.
    optimizer = workload.optimizer(fused=True)
    if engine == "checkpoint":
        checkpoint_blocks(workload.model)
    if engine in ("eager", "checkpoint"):
        return eager_step(workload.model, workload.loss_fn, optimizer)
    if engine == "inductor with a budget":
        torch._functorch.config.activation_memory_budget = INDUCTOR_BUDGET
    loss = torch.compile(lambda x, y: workload.loss_fn(workload.model(x), y))
    return eager_step(lambda x: x, loss, optimizer)


class Trainer:
    def __init__(self, engine: str, name: str, threads: int, reduced: bool, **options: Any) -> None:
        torch.set_num_threads(threads)
        workload = training_workloads.build(name, reduced)
        self._batches = [workload.batch(index) for index in range(8)]
        self._step = make_step(engine, workload, **options)

    def time(self, steps: int) -> list[float]:
        """The seconds of each step."""
        seconds = []
        for index in range(steps):
            start = time.perf_counter()
            self._step(*self._batches[index % len(self._batches)])
            seconds.append(time.perf_counter() - start)
        return seconds

    def losses(self, steps: int) -> list[float]:
        return [float(self._step(*batch)) for batch in self._batches[:steps]]

    def stats(self) -> Any:
        assert isinstance(self._step, TrainStep)
        return self._step.stats()

    def transient_bytes(self) -> int:
        """The most that a step holds beyond weights and optimizer state, gradients included.

        That is the peak in PyTorch's allocator, plus for Greenroom the peak in its pool.
        """
        with torch.profiler.profile(profile_memory=True) as profile:
            self.time(1)
        events = [e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"]
        live = peak = 0
        for event in sorted(events, key=lambda event: event.start_ns()):
            live += event.nbytes()
            peak = max(peak, live)
        return peak + (
            self._step.stats().transient_bytes if isinstance(self._step, TrainStep) else 0
        )

    def resident_growth(self, steps: int) -> int:
        """Bytes gained over `steps` steps, after a hundred to settle."""
        self.time(100)
        before = resident_bytes()
        for _ in range(steps // 100):
            self.time(100)
        return resident_bytes() - before

    def profile(self, steps: int, rows: int) -> str:
        """Where a TrainStep's time goes, by op and by kernel. It must record a trace."""
        assert isinstance(self._step, TrainStep)
        self.time(2)
        known = len(self._launches())
        wall = sum(self.time(steps)) * 1000 / steps
        by_op: Counter[str] = Counter()
        by_kernel: Counter[str] = Counter()
        counts: Counter[str] = Counter()
        for event in self._launches()[known:]:
            op = f"{event['args']['op']} [{event['args']['kernel']}]"
            by_op[op] += event["dur"]
            by_kernel[f"{event['name']}: {op}"] += event["dur"]
            counts[op] += 1
        scale = 1000 * steps
        lines = [
            f"{wall:.3f} ms a step, {by_op.total() / scale:.3f} in kernels; {self._step.stats()}"
        ]
        lines += [
            f"{t / scale:9.3f} ms {counts[op] // steps:4} x {op}"
            for op, t in by_op.most_common(rows)
        ]
        lines += [f"{t / scale:9.3f} ms {name}" for name, t in by_kernel.most_common(rows)]
        return "\n".join(lines)

    def _launches(self) -> list[dict[str, Any]]:
        assert isinstance(self._step, TrainStep)
        events = json.loads(self._step.trace_json())["traceEvents"]
        return sorted((e for e in events if e.get("cat") == "launch"), key=lambda e: e["ts"])


_trainers: list[Trainer] = []  # The one of this process.


def _start(cache: str, *arguments: Any, **options: Any) -> None:
    # Inductor keeps precompiled headers under the temporary folder, apart from its cache.
    os.environ.update(TORCHINDUCTOR_CACHE_DIR=cache, TMPDIR=cache)
    tempfile.tempdir = None
    _trainers.append(Trainer(*arguments, **options))


def _call(method: str, *arguments: Any) -> Any:
    return getattr(_trainers[0], method)(*arguments)


class Contender:
    """A Trainer in another process, with an empty compiler cache."""

    def __init__(
        self, engine: str, name: str, threads: int, reduced: bool = False, **options: Any
    ) -> None:
        self._cache = tempfile.TemporaryDirectory()
        self._process = fresh_process()
        self._process.submit(
            _start, self._cache.name, engine, name, threads, reduced, **options
        ).result()

    def call(self, method: str, *arguments: Any) -> Any:
        return self._process.submit(_call, method, *arguments).result()

    def time(self, steps: int) -> list[float]:
        return list(self.call("time", steps))

    def close(self) -> None:
        self._process.shutdown()
        self._cache.cleanup()
