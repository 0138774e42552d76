"""Trains a small convolutional network on handwritten digits with TrainStep.

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits" (E. Alpaydin and
C. Kaynak, UCI Machine Learning Repository, CC BY 4.0).
"""

import argparse
import math
from pathlib import Path

import numpy as np
import torch
from greenroom.torch import TrainStep
from sklearn.datasets import load_digits
from torch import nn

HELD_OUT = 360
BATCH = 64


def classifier() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1, bias=False),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Dropout(0.2),
        nn.Linear(32 * 4 * 4, 10),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--save", type=Path, help="a folder for step.onnx, x.npy and y.npy")
    options = parser.parse_args()

    torch.manual_seed(0)
    digits = load_digits()
    images = torch.tensor(digits.images / 16, dtype=torch.float32).unsqueeze(1)
    labels = torch.tensor(digits.target)
    test, train = torch.randperm(len(labels)).tensor_split([HELD_OUT])

    model = classifier()
    optimizer = torch.optim.AdamW(model.parameters())
    steps = options.epochs * math.ceil(len(train) / BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=0.01, total_steps=steps)
    step = TrainStep(model, nn.functional.cross_entropy, optimizer, memory_budget="16MiB")

    if options.save:
        options.save.mkdir(parents=True, exist_ok=True)
        step.compile(images[:BATCH], labels[:BATCH])
        step.save(options.save / "step.onnx")
        np.save(options.save / "x.npy", images[train].numpy())
        np.save(options.save / "y.npy", labels[train].numpy())

    for epoch in range(1, options.epochs + 1):
        model.train()
        for rows in train[torch.randperm(len(train))].split(BATCH):
            loss = step(images[rows], labels[rows])
            schedule.step()
        model.eval()
        with torch.no_grad():
            accuracy = (model(images[test]).argmax(1) == labels[test]).float().mean()
        print(f"epoch {epoch}: loss {loss:.3f}, test accuracy {accuracy:.1%}")


if __name__ == "__main__":
    main()
