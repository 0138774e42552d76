"""What TrainStep cannot honour, it refuses by name and without changing anything."""

import random

import greenroom
import numpy as np
import pytest
import torch
from greenroom.torch import TrainStep, UnsupportedStepError
from torch import nn
from train_pair import Pair, adamw, assert_same_bits, batch, small_net, snapshot

mse = nn.functional.mse_loss


class Doing(nn.Linear):
    def __init__(self, action):
        super().__init__(5, 3)
        self.action, self.calls, self.seen = action, 0, []

    def forward(self, x):
        output = super().forward(x)
        self.action(self, output)
        return output


def count(module, output):
    module.calls += 1


def keep(module, output):
    module.last = output.detach()


def set_data(module, output):
    module.bias.data = output[0].detach()


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda m, out: 1 if out.sum() > 0 else 0, r"data-dependent.*test_train_refusals.py:\d+"),
        (lambda m, out: out.sum().item(), "data-dependent"),
        (lambda m, out: out[out > 0], "data-dependent"),
        (lambda m, out: out.detach().numpy(), "numpy"),
        (lambda m, out: out.register_hook(print), "register_hook"),
        (lambda m, out: m.seen.append(out), "sets model.seen"),
        (lambda m, out: random.random(), "draws from random"),
        (lambda m, out: np.random.rand(), "draws from numpy.random"),
        (lambda m, out: torch.manual_seed(0), "manual_seed"),
        (count, "sets model.calls"),
        (keep, "sets model.last"),
        (set_data, r"assignment to \.data"),
    ],
)
def test_forward_passes_that_a_graph_cannot_hold(action, message):
    model = Doing(action)
    optimizer = adamw(model)
    before, address = snapshot(model, optimizer), model.weight.data_ptr()
    with pytest.raises(UnsupportedStepError, match=message):
        TrainStep(model, mse, optimizer)(*batch(0))
    assert_same_bits(snapshot(model, optimizer), before)
    assert (type(model.weight), model.weight.data_ptr()) == (nn.Parameter, address)
    assert (model.calls, model.seen, hasattr(model, "last")) == (0, [], False)


def test_hooks_are_refused_whenever_they_are_added():
    pair = Pair()
    pair.train(1)
    model, hook = pair.model, lambda *arguments: None
    for register, message in [
        (model[0].register_forward_hook, "model.0 has a forward hook"),
        (model[2].register_full_backward_hook, "model.2 has a backward hook"),
        (model[0].bias.register_hook, "0.bias has a gradient hook"),
        (model[0].bias.register_post_accumulate_grad_hook, "0.bias has a gradient hook"),
        (nn.modules.module.register_module_forward_hook, "global module hook"),
    ]:
        with register(hook), pytest.raises(UnsupportedStepError, match=message):
            pair.step(*batch(0))
        pair.train(1)
    assert pair.step.stats().compilations == 1


def test_an_optimizer_that_needs_a_closure():
    model = small_net()
    with pytest.raises(UnsupportedStepError, match="LBFGS needs a closure"):
        TrainStep(model, mse, torch.optim.LBFGS(model.parameters()))


def test_bad_calls():
    pair = Pair()
    x, y = batch(0)
    for arguments, message in [
        ((lambda: 0,), "closure"),
        ((x.numpy(), y), "numpy.ndarray"),
        ((x.clone().requires_grad_(), y), "input x requires grad"),
        ((x, y.to_sparse()), "input y is sparse"),
        ((x.to("meta"), y), "input x is on meta"),
    ]:
        with pytest.raises(UnsupportedStepError, match=message):
            pair.step(*arguments)
    with pytest.raises(RuntimeError, match=r"dim|shapes"):
        pair.step(x[:, :4], y)
    with torch.no_grad(), pytest.raises(UnsupportedStepError, match="no_grad"):
        pair.step(x, y)
    with pytest.raises(RuntimeError, match="no graph yet"):
        pair.step.save("unwritten.onnx")
    pair.train()


def test_bad_models_and_losses():
    aliased = small_net()
    aliased[2].bias.data = aliased[0].bias.data[:3]
    for model, x, loss_fn, message in [
        (aliased, torch.ones(5), torch.sum, "0.bias and 2.bias|2.bias and 0.bias"),
        (nn.LazyLinear(3), torch.ones(5), torch.sum, "weight is lazy"),
        (small_net(), torch.ones(5), torch.abs, r"one element, not torch.float32 \[3\]"),
        (small_net().requires_grad_(False), torch.ones(5), torch.sum, "none of the optimizer's"),
    ]:
        with pytest.raises((UnsupportedStepError, ValueError), match=message):
            TrainStep(model, loss_fn, adamw(model))(x)


@pytest.mark.parametrize("options", [{"accumulate": 0}, {"clip_grad_norm": -1}, {"cache_size": 0}])
def test_bad_options(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Pair(**options)


def test_a_bad_label_fails_the_step_and_changes_nothing():
    torch.manual_seed(0)
    model = nn.Sequential(nn.BatchNorm1d(5), nn.Linear(5, 3))
    pair = Pair(model, loss_fn=nn.functional.cross_entropy)

    def draw(index):
        return batch(index)[0], torch.arange(6) % 3

    pair.train(draw=draw)
    before = snapshot(model, pair.optimizer)
    with pytest.raises(greenroom.Error, match="77"):
        pair.step(batch(0)[0], torch.tensor([0, 1, 77, 0, 1, 2]))
    assert_same_bits(snapshot(model, pair.optimizer), before)
    pair.train(draw=draw)


def test_an_op_that_pytorch_runs_is_named_and_cannot_be_saved(tmp_path):
    pair = Pair(loss_fn=lambda output, y: (output.exp() + 1).lgamma().mean())
    with pytest.warns(UserWarning, match="lgamma"):
        pair.train()
    assert "aten.lgamma.default" in pair.step.stats().fallback_ops
    with pytest.raises(UnsupportedStepError, match="lgamma"):
        pair.step.save(tmp_path / "step.onnx")
    assert not list(tmp_path.iterdir())
