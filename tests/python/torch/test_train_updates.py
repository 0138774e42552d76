"""Optimizers that are not fused, the gradients' norm, and an accumulation that is cut short."""

import math

import pytest
import timm.optim
import torch
from greenroom.torch import UnsupportedStepError
from torch import optim
from train_pair import Pair, adamw, batch, momentum, snapshot


class Optimistic(optim.Optimizer):
    """It keeps the last gradient itself, and counts its steps in Python."""

    def __init__(self, weights):
        super().__init__(weights, {"steps": 0})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            group["steps"] += 1
            for weight in group["params"]:
                last = self.state[weight].get("last", 0)
                weight.data = weight - (2 * weight.grad - last) * 0.1 / group["steps"]
                self.state[weight]["last"] = weight.grad


OPTIMIZERS = {
    "RMSprop": lambda model: optim.RMSprop(model.parameters(), momentum=0.5),
    "Adafactor": lambda model: optim.Adafactor(model.parameters()),
    "Muon": lambda model: optim.Muon([p for p in model.parameters() if p.dim() == 2]),
    "Lamb": lambda model: timm.optim.Lamb(model.parameters()),
    "Lion": lambda model: timm.optim.Lion(model.parameters()),
    "own": lambda model: Optimistic(model.parameters()),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.parametrize("accumulate", [1, 3])
def test_any_optimizer_matches_eager(name, accumulate):
    clipping = {} if name == "Muon" else {"clip_grad_norm": 0.5}
    pair = Pair(make_optimizer=OPTIMIZERS[name], accumulate=accumulate, **clipping)
    pair.train(6)
    assert pair.step.stats().compilations == 1
    assert all(weight.grad is None for weight in pair.model.parameters())


def test_a_step_hook_is_called_from_when_it_is_added():
    pair, calls = Pair(), []
    pair.train(2)
    with pair.optimizer.register_step_post_hook(lambda *_: calls.append(1)):
        pair.train(2)
    pair.train(2)
    assert len(calls) == 2


def twin_norm(pair):
    return torch.nn.utils.get_total_norm([weight.grad for weight in pair.twin.parameters()])


@pytest.mark.parametrize("make_optimizer", [adamw, OPTIMIZERS["RMSprop"]])
@pytest.mark.parametrize("limit", [0.01, math.inf])
def test_the_norm_is_that_of_the_last_update_before_clipping(make_optimizer, limit):
    pair = Pair(make_optimizer=make_optimizer, accumulate=2, clip_grad_norm=limit)
    for index in range(3):
        assert (pair.step.grad_norm is None) == (index < 2)
        pair.step(*batch(index))
    sum(pair.loss_fn(pair.twin(x), y) / 2 for x, y in map(batch, range(2))).backward()
    torch.testing.assert_close(pair.step.grad_norm, twin_norm(pair))


@pytest.mark.parametrize("make_optimizer", [adamw, momentum, OPTIMIZERS["RMSprop"]])
def test_flush_updates_with_the_mean_so_far(make_optimizer):
    pair = Pair(make_optimizer=make_optimizer, accumulate=4)
    pair.step.flush()
    for x, y in map(batch, range(2)):
        pair.step(x, y)
        (pair.loss_fn(pair.twin(x), y) / 2).backward()
    pair.twin_optimizer.step()
    pair.twin_optimizer.zero_grad()
    for _ in range(2):
        pair.step.flush()
        torch.testing.assert_close(*(snapshot(*side) for side in pair.sides()))
    pair.train(8)


def test_only_a_fused_optimizer_can_be_saved(tmp_path):
    pair = Pair(make_optimizer=OPTIMIZERS["RMSprop"])
    pair.train(1)
    with pytest.raises(UnsupportedStepError, match="SGD, Adam or AdamW"):
        pair.step.save(tmp_path / "step.onnx")
