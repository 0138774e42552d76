"""The chain of adds and the deep MLP's training step, beside MindSpore's CPU graph mode."""

import contextlib
import json
import math
import signal
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import synthetic_graphs
import torch
import training_workloads
from contenders import MOST_ERROR, Race
from options import Options
from programs import ROOT, python_with
from report.tables import Table
from synthetic_graphs import CHAIN_NODES
from training_contenders import make_step
from turns import median_ms, timer

DISPATCH_THREADS = ("default", "1")  # Both race, and the faster counts.


class Peer:
    """mindspore_steps.py, which is stopped between its turns so that its threads cannot spin."""

    def __init__(self, scratch: Path, *arguments: object) -> None:
        script = ROOT / "benchmarks/mindspore_steps.py"
        command = python_with("mindspore", script, *map(str, arguments))
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, cwd=scratch)

    def answer(self) -> Any:
        assert self._process.stdout
        line = self._process.stdout.readline()
        if not line:
            raise RuntimeError(f"MindSpore's process ended with status {self._process.wait()}")
        self._process.send_signal(signal.SIGSTOP)
        return json.loads(line)

    def time(self, steps: int) -> list[float]:
        self._process.send_signal(signal.SIGCONT)
        print(steps, file=self._process.stdin, flush=True)
        return list(self.answer())

    def close(self) -> None:
        self._process.kill()
        self._process.wait()


def race(
    step: Callable[[], object], options: Options, *work: object
) -> tuple[list[float], list[Any]]:
    """The milliseconds of our step and then of each peer's, and each peer's first answer."""
    timers, firsts = {"ours": timer(step)}, []
    with contextlib.ExitStack() as stack:
        for setting in DISPATCH_THREADS:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            peer = Peer(folder, options.threads, setting, *work)
            stack.callback(peer.close)
            firsts.append(peer.answer())
            timers[setting] = peer.time
        return list(median_ms(timers, options.rounds, options.seconds).values()), firsts


def write_mlp(workload: training_workloads.TrainingWorkload, path: Path) -> None:
    parameters = [parameter.detach().numpy() for parameter in workload.model.parameters()]
    x, y = (tensor.numpy() for tensor in workload.batch())
    np.savez(path, weights=parameters[::2], biases=parameters[1::2], x=x, y=y)


def measure(options: Options) -> Iterator[Table]:
    command = python_with("mindspore", "-c", "import mindspore; print(mindspore.__version__)")
    probe = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    if probe.returncode != 0:
        print("\nMindSpore cannot be installed or imported here, for the reason above: left out.")
        return
    columns = ("work", "Greenroom, us", "MindSpore, us", "speed-up", "check")
    table = Table.start("mindspore", *columns, note=f"MindSpore {probe.stdout.split()[-1]}.")

    def add(name: str, times: list[float], check: str, right: bool) -> None:
        ours, theirs = times[0], min(times[1:])
        cells = (f"{1000 * ms:,.0f}" for ms in (ours, theirs))
        table.add(name, *cells, f"{theirs / ours:.1f}", check, met=right and ours < theirs)

    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        synthetic_graphs.write(scratch, synthetic_graphs.chain, CHAIN_NODES)
        chain = Race(scratch, options.threads, fusion=False)
        session, error = chain.enter()
        times, firsts = race(chain.step(session), options, "chain", CHAIN_NODES)
        check = f"its compiled graph has {min(first['adds'] for first in firsts):,} adds"
        right = error == 0 and all(first["result"] == CHAIN_NODES + 1 for first in firsts)
        add("chain of 1,000 adds", times, check, right)

        torch.set_num_threads(options.threads)
        workload = training_workloads.build("mlp", options.reduced)
        write_mlp(workload, scratch / "mlp.npz")
        step, batch = make_step("greenroom", workload), workload.batch()
        loss = float(step(*batch))
        times, firsts = race(lambda: step(*batch), options, "mlp", scratch / "mlp.npz")
        right = all(math.isclose(loss, first["result"], rel_tol=MOST_ERROR) for first in firsts)
        check = f"the first losses {'agree' if right else 'differ'}"
        add("training step of the MLP", times, check, right)
    yield table
