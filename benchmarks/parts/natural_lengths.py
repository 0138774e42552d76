"""Fine-tuning on batches of natural lengths, from the first step on, beside eager PyTorch."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
import transformers
from greenroom.torch import TrainStep
from options import Options
from programs import call_apart
from report.machine import version
from report.tables import Table

STEPS = 100


class LowRank(torch.nn.Module):
    """LoRA: a frozen layer, plus a trained product of rank 8."""

    def __init__(self, layer: torch.nn.Linear) -> None:
        super().__init__()
        self.layer = layer
        self.down = torch.nn.Linear(layer.in_features, 8, bias=False)
        self.up = torch.nn.Linear(8, layer.out_features, bias=False)
        torch.nn.init.zeros_(self.up.weight)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.layer(x) + self.up(self.down(x)) * 2


def _language_model() -> tuple[Any, Callable[[torch.Tensor], torch.Tensor]]:
    model = transformers.AutoModelForCausalLM.from_pretrained(
        "HuggingFaceTB/SmolLM2-135M", dtype=torch.float32, use_cache=False
    )
    model.requires_grad_(False)
    for layer in model.model.layers:
        attention = layer.self_attn
        attention.q_proj, attention.v_proj = LowRank(attention.q_proj), LowRank(attention.v_proj)
    return model, lambda ids: ids.masked_fill(ids == 0, -100)


def _classifier() -> tuple[Any, Callable[[torch.Tensor], torch.Tensor]]:
    name = "distilbert/distilbert-base-uncased"
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name)
    return model, lambda ids: ids[:, 0] % 2


# With the rows of a batch, and the median tokens of a row.
WORKLOADS = {"SmolLM2-135M, LoRA": (_language_model, 2, 24), "DistilBERT": (_classifier, 8, 16)}


def train(name: str, cache: str | None, threads: int) -> tuple[list[float], int]:
    """The seconds of each step, and the compilations. With no `cache`, it runs eagerly."""
    os.environ["GREENROOM_CACHE_DIR"] = cache or ""
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    build, rows, median = WORKLOADS[name]
    model, labels_of = build()
    optimizer = torch.optim.AdamW([p for p in model.train().parameters() if p.requires_grad], 2e-5)
    step = TrainStep(model, lambda output: output.loss, optimizer) if cache else None
    generator, seconds = torch.Generator().manual_seed(0), []
    for _ in range(STEPS):
        lengths = (median * (0.5 * torch.randn(rows, generator=generator)).exp()).long() + 2
        mask = (torch.arange(int(lengths.max())) < lengths[:, None]).long()
        ids = torch.randint(1000, 20000, mask.shape, generator=generator) * mask
        batch = {"input_ids": ids, "attention_mask": mask, "labels": labels_of(ids)}
        start = time.perf_counter()
        if step is not None:
            step(**batch)
        else:
            model(**batch).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        seconds.append(time.perf_counter() - start)
    return seconds, step.stats().compilations if step else 0


def measure(options: Options) -> Iterator[Table]:
    """Each side trains once in a process of its own, since the first steps count."""
    columns = ("model", "s", "eager, s", "speed-up", "first two steps, s", "speed-up after them")
    note = f"{version('torch')}, {version('transformers')}."
    table = Table.start("natural-lengths", *columns, "compilations", "target", note=note)
    for name in options.models or WORKLOADS:
        theirs, _ = call_apart(train, name, None, options.threads)
        with tempfile.TemporaryDirectory() as cache:
            for state in ("cold", "warm"):
                ours, compilations = call_apart(train, name, cache, options.threads)
                ratio = sum(theirs) / sum(ours)
                table.add(
                    f"{name}, {state} cache",
                    f"{sum(ours):.1f}",
                    f"{sum(theirs):.1f}",
                    f"{ratio:.2f}",
                    f"{ours[0]:.1f} and {ours[1]:.1f}",
                    f"{sum(theirs[2:]) / sum(ours[2:]):.2f}",
                    str(compilations),
                    "1.5x",
                    met=ratio >= 1.5,
                )
    yield table
