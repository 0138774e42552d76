"""Trains beside PyTorch: a step's time against Inductor, and what fits against checkpointing."""

import argparse
import functools
import gc
import json
import statistics
import time
from collections.abc import Callable
from typing import Any

import greenroom
import torch
import training_workloads
import transformers
from greenroom.torch import TrainStep
from training_workloads import Logits, TrainingWorkload, token_loss

ROUNDS = 3
Step = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


def peer_step(loss_of: Step, optimizer: torch.optim.Optimizer) -> Step:
    def step(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        loss = loss_of(x, y)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return step


def speed(options: argparse.Namespace) -> dict[str, Any]:
    """Milliseconds for a step under autocast, with CUDA graphs on both sides."""

    def build() -> TrainingWorkload:
        workload = training_workloads.build(options.name, reduced=options.device == "cpu")
        workload.model.to(options.device)
        return workload

    ours, theirs = build(), build()
    compiled = torch.compile(
        lambda x, y: theirs.loss_fn(theirs.model(x), y), mode="reduce-overhead"
    )
    steps: dict[str, Step] = {
        "greenroom": TrainStep(ours.model, ours.loss_fn, ours.optimizer(), cuda_graphs=True),
        "peer": peer_step(compiled, theirs.optimizer(fused=True)),
    }
    batch = [tensor.to(options.device) for tensor in ours.batch()]

    def milliseconds(step: Step, count: int) -> float:
        begin = time.perf_counter()
        for _ in range(count):
            with torch.autocast(options.device, torch.bfloat16):
                loss = step(*batch)
        loss.item()
        return 1e3 * (time.perf_counter() - begin) / count

    for step in steps.values():
        milliseconds(step, 5)
    rounds = [[milliseconds(step, options.steps) for step in steps.values()] for _ in range(ROUNDS)]
    return dict(zip(steps, map(statistics.median, zip(*rounds, strict=True)), strict=True))


def trains(engine: str, budget: int, device: str, rows: int = 4, layers: int = 12) -> bool:
    """Whether GPT-2 takes two steps of AdamW. Greenroom is given the model on the GPU, too."""
    small = device == "cpu"
    width, tokens, vocabulary = (32, 16, 96) if small else (768, 1024, 50257)
    config = transformers.GPT2Config(
        n_layer=layers,
        n_embd=width,
        n_head=width // 16 if small else 12,
        vocab_size=vocabulary,
        use_cache=False,
    )
    gc.collect()
    if not small:
        torch.cuda.empty_cache()
        total = torch.cuda.get_device_properties(0).total_memory
        torch.cuda.set_per_process_memory_fraction(budget / total if engine == "peer" else 1.0)
    try:
        with torch.device(device):
            inner = transformers.GPT2LMHeadModel(config)
            ids = torch.randint(vocabulary, (rows, tokens))
        model = Logits(inner).train()
        optimizer = torch.optim.AdamW(model.parameters(), fused=engine == "peer")
        step: Step
        if engine == "peer":
            inner.gradient_checkpointing_enable()
            step = peer_step(lambda x, y: token_loss(model(x), y), optimizer)
        else:
            step = TrainStep(
                model, token_loss, optimizer, memory_budget=budget, offload_optimizer=True
            )
        for _ in range(2):
            with torch.autocast(device, torch.bfloat16):
                step(ids, ids).item()
    except (torch.OutOfMemoryError, greenroom.OutOfMemoryError):
        return False
    return True


def largest(fits: Callable[[int], bool], first: int, most: int) -> int:
    """Within a quarter: it doubles, and then tries two sizes between."""
    low, high = 0, first
    while high <= most and fits(high):
        low, high = high, 2 * high
    for _ in range(2 if 0 < low < most else 0):
        middle = (low + high) // 2
        low, high = (middle, high) if fits(middle) else (low, middle)
    return low


def capacity(options: argparse.Namespace) -> dict[str, Any]:
    first, most = {"rows": (4, 256), "layers": (12, 96)}[options.name]

    def fits(engine: str, size: int) -> bool:
        return trains(engine, options.budget << 30, options.device, **{options.name: size})

    return {
        engine: largest(
            functools.partial(fits, engine), first, first if options.device == "cpu" else most
        )
        for engine in ("greenroom", "peer")
    }


def main() -> None:
    actions = {"speed": speed, "capacity": capacity}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=actions)
    parser.add_argument("name", help="a workload; for the capacity, rows or layers")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--budget", type=int, default=8, help="GiB")
    options = parser.parse_args()
    print(json.dumps(actions[options.action](options)))


if __name__ == "__main__":
    main()
