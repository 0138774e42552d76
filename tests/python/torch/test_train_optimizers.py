"""TrainStep updates weights and optimizer state as eager PyTorch does."""

import warnings

import pytest
import torch
from greenroom.torch import TrainStep, UnsupportedStepError
from torch import nn, optim
from train_pair import Pair, adamw, assert_same_bits, batch, momentum, small_net, snapshot
from training_accuracy import eager_step

OPTIMIZERS = [
    (optim.SGD, {}),
    (optim.SGD, {"weight_decay": 0.1, "maximize": True, "dampening": 0.5}),
    (optim.SGD, {"momentum": 0.8, "dampening": 0.4, "weight_decay": 0.1}),
    (optim.SGD, {"momentum": 0.8, "nesterov": True, "weight_decay": 0.1}),
    (optim.Adam, {"weight_decay": 0.1, "betas": (0.7, 0.8), "eps": 1e-3}),
    (optim.Adam, {"amsgrad": True, "betas": (0.0, 0.3), "weight_decay": 0.1}),
    (optim.AdamW, {"weight_decay": 0.3, "maximize": True, "fused": True}),
    (optim.AdamW, {"amsgrad": True, "betas": (0.9, 0.3), "lr": torch.tensor(0.02)}),
]


@pytest.mark.parametrize("accumulate", [1, 3])
@pytest.mark.parametrize(("kind", "settings"), OPTIMIZERS)
def test_updates_match(kind, settings, accumulate):
    settings = {"lr": 0.02} | settings
    pair = Pair(None, lambda model: kind(model.parameters(), **settings), accumulate=accumulate)
    pair.train(6)
    pair.train(4)
    assert pair.step.stats().compilations == 1


@pytest.mark.parametrize(
    "options",
    [
        {"clip_grad_norm": 0.1},
        {"clip_grad_norm": 100.0},
        {"clip_grad_value": 0.02},
        {"clip_grad_norm": 0.1, "clip_grad_value": 0.05, "accumulate": 2},
    ],
    ids=str,
)
def test_clipping_matches(options):
    Pair(None, momentum, **options).train(6)


def test_groups_keep_their_own_settings_and_can_be_added():
    def groups(model):
        first = [
            {"params": [model[0].weight], "momentum": 0.9},
            {"params": [model[0].bias], "lr": 0.3},
        ]
        return optim.SGD(first, lr=0.05, weight_decay=0.1)

    pair = Pair(None, groups)
    pair.train()
    for model, optimizer in pair.sides():
        model.zero_grad()
        optimizer.add_param_group({"params": model[2].parameters(), "momentum": 0.5})
    pair.train()


@pytest.mark.parametrize("make_optimizer", [adamw, momentum])
def test_a_schedule_needs_no_compilation_and_gives_no_warning(make_optimizer):
    pair = Pair(None, make_optimizer)
    schedules = [optim.lr_scheduler.OneCycleLR(o, 0.1, total_steps=9) for _, o in pair.sides()]
    with warnings.catch_warnings():
        warnings.filterwarnings("error", message=".*lr_scheduler.*")
        for _ in range(8):
            pair.train(1)
            for schedule in schedules:
                schedule.step()
    assert pair.step.stats().compilations == 1


@pytest.mark.parametrize("make_optimizer", [adamw, momentum])
def test_a_frozen_weight_starts_its_own_step_count_when_thawed(make_optimizer):
    pair = Pair(None, make_optimizer)
    for trains in (False, True, False, True):
        for model, _ in pair.sides():
            model[0].requires_grad_(trains)
        pair.train()
    assert pair.step.stats().compilations == 2


def test_tied_and_unused_weights():
    class Tied(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.head = nn.Embedding(9, 4), nn.Linear(4, 9)
            self.head.weight = self.embed.weight
            self.unused = nn.Linear(2, 2)
            self.empty = nn.Parameter(torch.empty(0))

        def forward(self, ids):
            return self.head(self.embed(ids).tanh())

    pair = Pair(Tied(), loss_fn=nn.functional.cross_entropy)
    pair.train(draw=lambda index: (torch.arange(5) + index, torch.arange(5)))
    assert pair.model.head.weight is pair.model.embed.weight


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, dy):
        return 2 * dy * ctx.saved_tensors[0]


def test_parameters_of_the_loss_and_of_closures_train():
    def run(make_step):
        model, scale = small_net(), nn.Parameter(torch.tensor(0.5))
        penalised = [model[0].weight]
        optimizer = optim.SGD([*model.parameters(), scale], lr=0.1)

        def loss_fn(output, y):
            penalty = 0.1 * penalised[0].abs().sum() + Square.apply(scale)
            return (output * scale - y).square().mean() + penalty

        step = make_step(model, loss_fn, optimizer)
        return [step(*batch(index)) for index in range(4)], scale, model.state_dict()

    torch.testing.assert_close(run(TrainStep), run(eager_step))


def test_float64_is_exact_to_its_own_rounding():
    pair = Pair(small_net().double())
    pair.train(5, lambda index: [tensor.double() for tensor in batch(index)])
    torch.testing.assert_close(pair.model.state_dict(), pair.twin.state_dict(), rtol=1e-11, atol=0)


@pytest.mark.parametrize("make_optimizer", [adamw, momentum])
def test_bfloat16_weights_train(make_optimizer):
    pair = Pair(small_net().bfloat16(), make_optimizer)
    x, y = (tensor.bfloat16() for tensor in batch(0))
    ours, theirs = zip(*((pair.step(x, y), pair.eager(x, y)) for _ in range(10)), strict=True)
    torch.testing.assert_close(ours, theirs, rtol=0.03, atol=0)
    assert ours[-1] < 0.9 * ours[0]


def test_autocast_computes_in_bfloat16_and_keeps_float32_weights():
    pair = Pair(None, momentum, lambda out, y: (nn.functional.mse_loss(out, y), out))
    x, y = batch(0)
    for _ in range(5):
        with torch.autocast("cpu", torch.bfloat16):
            loss, output = pair.step(x, y)
            expected, _ = pair.loss_fn(pair.twin(x), y)
        expected.backward()
        pair.twin_optimizer.step()
        pair.twin_optimizer.zero_grad()
        assert (output.dtype, loss.dtype) == (torch.bfloat16, torch.float32)
        torch.testing.assert_close(loss, expected.detach(), rtol=0.01, atol=0)
    torch.testing.assert_close(pair.model.state_dict(), pair.twin.state_dict(), rtol=0, atol=2e-3)
    assert pair.step(x, y)[1].dtype == torch.float32


def test_nothing_but_the_sums_changes_inside_an_accumulation():
    pair = Pair(accumulate=2)
    pair.train(2)
    before = snapshot(pair.model, pair.optimizer)
    pair.train(1)
    assert_same_bits(snapshot(pair.model, pair.optimizer), before)

    pair.model[0].requires_grad_(False)
    with pytest.raises(UnsupportedStepError, match="middle of a gradient accumulation"):
        pair.step(*batch(0))
    pair.model[0].requires_grad_(True)
    pair.train(1, lambda index: batch(index, rows=2))
