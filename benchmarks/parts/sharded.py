"""Training with sharded weights, beside FSDP2 over Gloo on loopback, and a plan for 64 ranks.

Each rank of each engine is a process of its own, with one thread.
"""

import contextlib
import os
import re
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import accelerate
import huggingface_hub
import torch
import torch.distributed as dist
import transformers
from greenroom import _core
from greenroom.torch import TrainStep
from options import Options
from programs import MIB, fresh_process
from report.machine import peak_resident_bytes, resident_bytes, version
from report.tables import Table
from torch.distributed.fsdp import fully_shard
from training_accuracy import Step, eager_step
from training_workloads import Logits, token_loss

SOURCE, ROWS, TOKENS = "HuggingFaceTB/SmolLM2-135M", 2, 128
LEAST_SPEEDUP, MOST_OVER_SHARE = 1.5, 1.1
LLAMA_8B = {
    **{"vocab_size": 128256, "hidden_size": 4096, "intermediate_size": 14336},
    **{"num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 8},
}


def _without_weights(config: Any) -> Any:
    config.use_cache = False
    with accelerate.init_empty_weights():
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    model.tie_weights()
    return model


def _sharded_step(model: Any, **options: Any) -> TrainStep:
    def loss(outputs: Any, targets: torch.Tensor) -> torch.Tensor:
        return token_loss(outputs.logits, targets)

    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    return TrainStep(
        model, loss, optimizer, process_group=dist.group.WORLD, shard_weights=True, **options
    )


def _figure(plan: str, label: str) -> int:
    found = re.search(rf"{label} +([\d.]+ \w+)", plan)
    assert found is not None, label
    return _core.parse_size(found[1])


class Rank:
    own: "Rank"

    def __init__(self, engine: str, rank: int, ranks: int, folder: Path) -> None:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        torch.set_num_threads(1)
        dist.init_process_group("gloo", f"file://{folder}/{engine}", rank=rank, world_size=ranks)
        self.before, self.steps = resident_bytes(), 0
        self.step: Step
        if engine == "FSDP2":
            model = transformers.AutoModelForCausalLM.from_pretrained(
                SOURCE, dtype=torch.float32, use_cache=False
            )
            mesh = dist.init_device_mesh("cpu", (ranks,))
            for module in (*model.model.layers, model):
                fully_shard(module, mesh=mesh)
            optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
            self.step = eager_step(Logits(model.train()), token_loss, optimizer)
        else:
            model = _without_weights(transformers.AutoConfig.from_pretrained(SOURCE))
            self.step = step = _sharded_step(
                model, **({} if engine == "least" else {"memory_budget": "3GiB"})
            )
            step.load_weights(huggingface_hub.hf_hub_download(SOURCE, "model.safetensors"))
        self.weights = sum(weight.numel() * 4 for weight in model.parameters())
        Rank.own = self


def _start(*arguments: Any) -> None:
    Rank(*arguments)


def _train(steps: int) -> list[tuple[float, float]]:
    """Each step's seconds and loss."""
    rank, results = Rank.own, []
    for rank.steps in range(rank.steps + 1, rank.steps + 1 + steps):  # noqa: B020
        generator = torch.Generator().manual_seed(100 * rank.steps + dist.get_rank())
        ids = torch.randint(100, 20000, (ROWS, TOKENS + 1), generator=generator)
        dist.barrier()
        start = time.perf_counter()
        loss = float(rank.step(ids[:, :-1], ids[:, 1:]))
        dist.barrier()
        results.append((time.perf_counter() - start, loss))
    return results


def _finish() -> tuple[int, int, str]:
    rank = Rank.own
    plan = rank.step.describe() if isinstance(rank.step, TrainStep) else ""
    dist.destroy_process_group()
    return peak_resident_bytes() - rank.before, rank.weights, plan


def measure(options: Options) -> Iterator[Table]:
    labels = {"FSDP2": "FSDP2", "least": "`TrainStep`", "roomy": "`TrainStep`, budget 3 GiB"}
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        pools = {
            e: [stack.enter_context(fresh_process()) for _ in range(options.ranks)] for e in labels
        }

        def on_all(engine: str, function: Any, *arguments: Any) -> list[Any]:
            started = [pool.submit(function, *arguments) for pool in pools[engine]]
            return [each.result() for each in started]

        for engine, ranks in pools.items():
            for each in [
                p.submit(_start, engine, i, len(ranks), folder) for i, p in enumerate(ranks)
            ]:
                each.result()
        steps: dict[str, list[tuple[float, float]]] = {engine: [] for engine in labels}
        for _ in range(1 + max(options.rounds // 2, 2)):
            for engine in labels:
                steps[engine] += on_all(engine, _train, 2)[0]
        ends = {engine: on_all(engine, _finish) for engine in labels}

    times = {e: statistics.median(seconds for seconds, _ in steps[e][2:]) for e in labels}
    resident = {engine: max(growth for growth, _, _ in ends[engine]) for engine in labels}
    note = f"{version('torch')}, {version('transformers')}."
    columns = ("step, ms", "speed-up", "resident, MiB", "losses differ by", "sent, MiB", "target")
    table = Table.start("sharded", "engine", *columns, note=note)
    for engine, label in labels.items():
        speed_up, plan = times["FSDP2"] / times[engine], ends[engine][0][2]
        cells = (
            label,
            f"{1000 * times[engine]:,.0f}",
            f"{speed_up:.2f}",
            f"{resident[engine] / MIB:,.0f}",
        )
        if not plan:
            table.add(*cells, "", "", "")
            continue
        error = max(abs(a[1] - b[1]) for a, b in zip(steps[engine], steps["FSDP2"], strict=True))
        met = speed_up >= LEAST_SPEEDUP and resident[engine] < resident["FSDP2"] and error < 1e-3
        sent = f"{_figure(plan, 'a rank sends') / MIB:,.0f}"
        table.add(*cells, f"{error:.0e}", sent, f"{LEAST_SPEEDUP}x, in less memory", met=met)
    yield table

    _, weights, plan = ends["least"][0]
    checks = Table.start("sharded-checks", "on a rank", "MiB", "least, MiB", "target", note=note)
    held, share = _figure(plan, "  variables"), 3 * weights / options.ranks
    checks.add(
        "weights and optimizer state",
        f"{held / MIB:,.0f}",
        f"{share / MIB:,.0f}",
        "within 10%",
        met=held <= MOST_OVER_SHARE * share,
    )
    checks.add(
        "gradients, layers in flight and activations",
        f"{_figure(plan, '  intermediate tensors') / MIB:,.0f}",
        "",
        "",
    )
    least = 2 * weights * (options.ranks - 1) / options.ranks
    checks.add(
        "sent in a step", f"{_figure(plan, 'a rank sends') / MIB:,.0f}", f"{least / MIB:,.0f}", ""
    )
    yield checks


def plan(options: Options) -> Iterator[Table]:
    """Compiles the first rank's step, with PyTorch's stand-in for the other ranks."""
    from torch.testing._internal.distributed.fake_pg import FakeStore

    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=64)
    model = _without_weights(transformers.LlamaConfig(**LLAMA_8B))
    step, ids = _sharded_step(model, clip_grad_norm=1.0), torch.zeros(1, 2048, dtype=torch.int64)
    with torch.autocast("cpu", torch.bfloat16):
        step.compile(ids, ids)
    text = step.describe()
    table = Table.start(
        "sharded-plan", "on each of 64 ranks", "planned, MiB", note=f"{version('torch')}."
    )
    for label, key in {
        "weights and optimizer state": "  variables",
        "gradients, layers in flight and activations": "  intermediate tensors",
        "sent in a step": "a rank sends",
    }.items():
        table.add(label, f"{_figure(text, key) / MIB:,.0f}")
    yield table
