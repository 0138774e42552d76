"""Data-parallel TrainStep on the small GPT-2, beside PyTorch's DDP, over Gloo on loopback.

Each rank has one thread and the workload's whole batch.
"""

import json
import os
import pickle
import statistics
import tempfile
import time
from pathlib import Path

import torch
import torch.distributed as dist
import training_workloads
from greenroom.torch import TrainStep
from options import Options
from programs import MIB
from report.machine import version
from report.tables import Table
from torch.nn.parallel import DistributedDataParallel
from training_accuracy import Step, eager_step

LEAST_SPEEDUP = 1.3


class Contender:
    def __init__(self, name: str, options: Options) -> None:
        workload = training_workloads.build("gpt2", options.reduced)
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


def overlap(trace: str) -> tuple[int, float]:
    """A step's buckets, and the share of their time in which a kernel ran."""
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
    return len(spans[True]) // len(starts), covered / total


def report(contenders: dict[str, Contender], agree: bool, options: Options) -> list[Table]:
    ours, sharded, peer = (contenders[name] for name in ("TrainStep", "sharded", "DDP"))
    note = f"{version('torch')}."
    columns = ("step, ms", "DDP's time over it", "state of a rank, MiB", "target")
    speed = Table.start("data-parallel", "engine", *columns, note=note)

    def cells(contender: Contender) -> tuple[str, ...]:
        time = contender.median_ms()
        return f"{time:,.0f}", f"{peer.median_ms() / time:.2f}", f"{contender.state_mib():.3g}"

    speed.add("DDP", *cells(peer), "")
    is_fast = peer.median_ms() >= LEAST_SPEEDUP * ours.median_ms()
    speed.add("`TrainStep`", *cells(ours), f"{LEAST_SPEEDUP}x", met=is_fast)
    is_split = sharded.state_mib() * options.ranks < ours.state_mib() * 1.02
    target = f"1/{options.ranks} of the state"
    speed.add("`TrainStep`, sharded", *cells(sharded), target, met=is_split)

    assert isinstance(ours.step, TrainStep)
    if options.trace:
        options.trace.write_text(ours.step.trace_json())
    checks = Table.start("data-parallel-checks", "check", "measured", "target", note=note)
    buckets, share = overlap(ours.step.trace_json())
    figure = f"{share:.0%} ({buckets} buckets)"
    checks.add("collectives beside kernels", figure, "50%", met=share >= 0.5)
    error = max(abs(a / b - 1) for a, b in zip(ours.losses[:5], peer.losses[:5], strict=True))
    checks.add_limit("first five losses, against DDP's", error, 1e-3, "")
    checks.add("weights across ranks", "equal" if agree else "differ", "equal", met=agree)
    return [speed, checks]


def run_rank(rank: int, folder: Path, options: Options) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=options.ranks)
    contenders = {name: Contender(name, options) for name in ("TrainStep", "sharded", "DDP")}
    for _ in range(1 + max(options.rounds, 2)):
        for contender in contenders.values():
            contender.time(2)
    agree = [contender.ranks_agree() for contender in contenders.values()]
    dist.destroy_process_group()
    if rank == 0:
        (folder / "tables").write_bytes(pickle.dumps(report(contenders, all(agree), options)))


def measure(options: Options) -> list[Table]:
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(run_rank, (Path(folder), options), options.ranks)
        return list(pickle.loads(Path(folder, "tables").read_bytes()))
