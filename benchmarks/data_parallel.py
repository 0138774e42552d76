"""Measures data-parallel TrainStep beside PyTorch's DDP, over Gloo on loopback, and prints a table.

Each rank has one thread and the workload's whole batch. The exit status is 1 if a result is wrong
or a target is missed.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import training_workloads
from greenroom.torch import TrainStep
from tables import Table, processor_name
from torch.nn.parallel import DistributedDataParallel
from training_accuracy import Step, eager_step

MIB = 1 << 20
LEAST_SPEEDUP = 1.3


class Contender:
    def __init__(self, name: str, options: argparse.Namespace) -> None:
        workload = training_workloads.build(options.workload, options.reduced)
        self.batches = [workload.batch(8 * dist.get_rank() + index) for index in range(8)]
        self.model = workload.model
        self.optimizer = workload.optimizer(fused=name == "DDP")
        self.losses: list[float] = []
        self.seconds: list[float] = []
        self.step: Step
        if name == "DDP":
            wrapped = DistributedDataParallel(self.model, gradient_as_bucket_view=True)
            self.step = eager_step(wrapped, workload.loss_fn, self.optimizer)
        else:
            self.step = TrainStep(
                self.model,
                workload.loss_fn,
                self.optimizer,
                process_group=dist.group.WORLD,
                shard_optimizer=name == "sharded",
                record_trace=name == "TrainStep",
            )

    def time(self, steps: int) -> None:
        for _ in range(steps):
            batch = self.batches[len(self.losses) % len(self.batches)]
            dist.barrier()
            start = time.perf_counter()
            self.losses.append(float(self.step(*batch)))
            dist.barrier()
            self.seconds.append(time.perf_counter() - start)

    def median_ms(self) -> float:
        """Without the steps that compile, and in which DDP rebuilds its buckets."""
        return 1000 * statistics.median(self.seconds[2:])

    def state_mib(self) -> float:
        states = self.optimizer.state.values()
        return sum(int(tensor.nbytes) for state in states for tensor in state.values()) / MIB

    def ranks_agree(self) -> bool:
        own = torch.cat([weight.detach().flatten() for weight in self.model.parameters()])
        first = own.clone()
        dist.broadcast(first, 0)
        differing = (own != first).sum()
        dist.all_reduce(differing)
        return int(differing) == 0


def overlap(trace: str) -> tuple[int, float, float]:
    """A step's buckets, their milliseconds, and the share of those in which a kernel ran."""
    events = json.loads(trace)["traceEvents"]
    starts = [event["ts"] for event in events if event.get("cat") == "step"][2:]
    spans: dict[bool, list[tuple[float, float]]] = {True: [], False: []}
    for event in events:
        if event.get("cat") == "launch" and event["ts"] > starts[0]:
            is_collective = event["args"]["kernel"] == "collective"
            spans[is_collective].append((event["ts"], event["ts"] + event["dur"]))
    total = sum(end - begin for begin, end in spans[True])
    covered = sum(
        max(0, min(end, kernel_end) - max(begin, kernel_begin))
        for begin, end in spans[True]
        for kernel_begin, kernel_end in spans[False]
    )
    return len(spans[True]) // len(starts), total / len(starts) / 1000, covered / total


def report(contenders: dict[str, Contender], agree: bool, options: argparse.Namespace) -> bool:
    ours, sharded, peer = (contenders[name] for name in ("TrainStep", "sharded", "DDP"))
    print(f"{processor_name()}, {options.ranks} ranks of 1 thread, PyTorch {torch.__version__}")
    table = Table(options.workload, "measured", "target")
    table.add("DDP's step", f"{peer.median_ms():.4g} ms", "", met=True)
    for label, contender, least in (("TrainStep", ours, LEAST_SPEEDUP), ("sharded", sharded, 0)):
        gain = peer.median_ms() / contender.median_ms()
        figure = f"{contender.median_ms():.4g} ms, {gain:.2f}x"
        table.add(label, figure, f"{least}x" if least else "", met=gain >= least)

    assert isinstance(ours.step, TrainStep)
    if options.trace:
        options.trace.write_text(ours.step.trace_json())
    buckets, milliseconds, share = overlap(ours.step.trace_json())
    figure = f"{share:.0%} of {milliseconds:.3g} ms, in {buckets} buckets"
    table.add("collectives beside kernels", figure, "50%", met=share >= 0.5)
    figure = f"{sharded.state_mib():.3g} MiB, from {ours.state_mib():.3g}"
    is_split = sharded.state_mib() * options.ranks < ours.state_mib() * 1.02
    table.add("sharded optimizer state", figure, f"1/{options.ranks}", met=is_split)
    error = max(abs(a / b - 1) for a, b in zip(ours.losses[:5], peer.losses[:5], strict=True))
    table.add_limit("first losses against DDP's", error, 1e-3, "")
    table.add("weights across ranks", "equal" if agree else "differ", "equal", met=agree)
    return table.all_met


def measure(rank: int, folder: str, options: Any) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=options.ranks)
    contenders = {name: Contender(name, options) for name in ("TrainStep", "sharded", "DDP")}
    for _ in range(1 + options.rounds):
        for contender in contenders.values():
            contender.time(2)
    agree = [contender.ranks_agree() for contender in contenders.values()]
    dist.destroy_process_group()
    if rank == 0 and report(contenders, all(agree), options):
        (Path(folder) / "met").touch()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", choices=training_workloads.TRAINING_WORKLOADS, default="gpt2")
    parser.add_argument("--ranks", type=int, choices=range(2, 65), default=2, metavar="N")
    parser.add_argument("--rounds", type=int, default=5, help="turns of two steps for each")
    parser.add_argument("--reduced", action="store_true", help="the sizes that the tests use")
    parser.add_argument("--trace", type=Path, help="writes rank 0's trace here")
    options = parser.parse_args()
    options.rounds = max(options.rounds, 2)
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(measure, (folder, options), options.ranks)
        return 0 if (Path(folder) / "met").exists() else 1


if __name__ == "__main__":
    sys.exit(main())
