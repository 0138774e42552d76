"""Trains two copies of a model side by side: one with TrainStep, one with eager PyTorch."""

import copy

import torch
from greenroom.torch import TrainStep
from torch import nn


def small_net():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(5, 7), nn.Tanh(), nn.Linear(7, 3))


def batch(index, rows=6):
    generator = torch.Generator().manual_seed(index)
    return torch.randn(rows, 5, generator=generator), torch.randn(rows, 3, generator=generator)


def adamw(model):
    return torch.optim.AdamW(model.parameters(), lr=0.01)


def momentum(model):
    return torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9, dampening=0.3)


def snapshot(model, optimizer):
    return copy.deepcopy((model.state_dict(), optimizer.state_dict()["state"]))


def assert_same_bits(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


class Pair:
    def __init__(self, model=None, make_optimizer=adamw, loss_fn=nn.functional.mse_loss, **options):
        self.model = small_net() if model is None else model
        self.twin = copy.deepcopy(self.model)
        self.optimizer, self.twin_optimizer = make_optimizer(self.model), make_optimizer(self.twin)
        self.loss_fn = loss_fn
        self.options = options
        self.step = TrainStep(self.model, loss_fn, self.optimizer, **options)
        self.calls = 0

    def sides(self):
        return (self.model, self.optimizer), (self.twin, self.twin_optimizer)

    def eager(self, x, y):
        batches = self.options.get("accumulate", 1)
        loss = self.loss_fn(self.twin(x), y)
        (loss / batches).backward()
        self.calls += 1
        if self.calls % batches == 0:
            if "clip_grad_value" in self.options:
                nn.utils.clip_grad_value_(self.twin.parameters(), self.options["clip_grad_value"])
            if "clip_grad_norm" in self.options:
                nn.utils.clip_grad_norm_(self.twin.parameters(), self.options["clip_grad_norm"])
            self.twin_optimizer.step()
            self.twin_optimizer.zero_grad()
        return loss.detach()

    def train(self, steps=3, draw=batch):
        """Requires the same losses, and then the same state_dicts."""
        for _ in range(steps):
            x, y = draw(self.calls)
            torch.testing.assert_close(self.step(x, y), self.eager(x, y), rtol=1e-4, atol=1e-6)
        ours, theirs = (snapshot(*side) for side in self.sides())
        torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-6)
