"""Trains a small classifier on several processes, in the three ways of docs/data-parallel.md.

    torchrun --nproc-per-node 2 train_replicas.py step
    torchrun --nproc-per-node 2 train_replicas.py ddp
    python train_replicas.py save --folder out
    cd out && mpirun -n 2 greenroom run step.onnx --input x=x.npy --input y=y.npy --data-parallel

All three take the same batches from the same first weights, and so end at the same loss.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from greenroom.torch import TrainStep
from torch import nn
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel

BATCH = 64
BATCHES = 200

Step = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.hidden, self.scores = nn.Linear(16, 64), nn.Linear(64, 4)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.scores(self.hidden(x).tanh())


def under_ddp(model: nn.Module, optimizer: torch.optim.Optimizer) -> Step:
    compiled = torch.compile(DistributedDataParallel(model), backend="greenroom")

    def step(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        optimizer.zero_grad()
        loss = cross_entropy(compiled(x), y)
        torch.autograd.backward(loss)
        optimizer.step()
        return loss.detach()

    return step


def train(step: Step, x: torch.Tensor, y: torch.Tensor) -> None:
    rank, ranks = dist.get_rank(), dist.get_world_size()
    steps = BATCHES // ranks
    for index in range(steps):
        first = (index * ranks + rank) * BATCH
        loss = step(x[first : first + BATCH], y[first : first + BATCH])
        if index % 20 == 19 or index == steps - 1:
            dist.all_reduce(loss)
            if rank == 0:
                print(f"step {index + 1}  loss {loss / ranks:.5f}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("way", choices=["step", "ddp", "save"])
    parser.add_argument("--folder", type=Path, default=Path(), help="where `save` writes")
    options = parser.parse_args()

    torch.manual_seed(0)
    x = torch.randn(BATCHES * BATCH, 16)
    y = (x @ torch.randn(16, 4)).argmax(1)
    model = Classifier()
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)

    if options.way == "save":
        alone = TrainStep(model, cross_entropy, optimizer)
        alone.compile(x[:BATCH], y[:BATCH])
        options.folder.mkdir(parents=True, exist_ok=True)
        alone.save(options.folder / "step.onnx")
        np.save(options.folder / "x.npy", x.numpy())
        np.save(options.folder / "y.npy", y.numpy())
        return

    dist.init_process_group("gloo")
    if options.way == "step":
        group = dist.group.WORLD
        train(TrainStep(model, cross_entropy, optimizer, process_group=group), x, y)
    else:
        train(under_ddp(model, optimizer), x, y)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
