"""TrainStep on what is large: vocabularies, embedding tables and frozen weights."""

import copy
import re
from pathlib import Path

import greenroom
import pytest
import safetensors.torch
import torch
from greenroom.torch import TrainStep
from torch import nn
from torch.nn import functional as F
from train_pair import Pair, assert_same_bits, momentum

MIB = 1 << 20
CLASSES = 20_000


def sgd(model):
    return torch.optim.SGD([p for p in model.parameters() if p.requires_grad], lr=0.1)


def tokens(index, rows=440):
    generator = torch.Generator().manual_seed(index)
    labels = torch.randint(CLASSES, (rows + index,), generator=generator)
    labels[:5] = torch.tensor([-100, 0, 8191, 8192, CLASSES - 1])
    return torch.randn(rows + index, 8, generator=generator), labels


def language_model(bias):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, CLASSES, bias=bias))


@pytest.mark.parametrize("bias", [False, True])
def test_an_output_layer_trains_in_less_memory_than_its_logits(bias):
    model = language_model(bias)
    if bias:
        model[2].bias.data[8193:16384] = -torch.inf
    pair = Pair(model, momentum, F.cross_entropy, memory_budget=32 * MIB)

    def draw(index):
        x, labels = tokens(index)
        return x, labels.masked_fill((labels > 8192) & (labels < 16384), 7)

    pair.train(3, draw)
    before, (x, labels) = copy.deepcopy(model.state_dict()), draw(0)
    for wrong in (CLASSES, -1):
        with pytest.raises(greenroom.Error):
            pair.step(x, labels.index_fill(0, torch.tensor(9), wrong))
    assert_same_bits(model.state_dict(), before)


def test_logits_that_the_step_returns_stay_whole():
    model, (x, labels) = language_model(bias=False), tokens(0)
    expected = model(x).detach()
    step = TrainStep(model, lambda y, labels: (F.cross_entropy(y, labels), y), sgd(model))
    torch.testing.assert_close(step(x, labels)[1], expected)


def test_the_statistics_of_logits_in_parts():
    def loss_fn(y, labels):
        return F.cross_entropy(y, labels), *torch.ops.greenroom.top_and_entropy(y.detach())

    model, (x, labels) = language_model(bias=True), tokens(0)
    logits = model(x).detach()
    expected = logits.argmax(1), torch.distributions.Categorical(logits=logits).entropy()
    torch.testing.assert_close(TrainStep(model, loss_fn, sgd(model))(x, labels)[1:], expected)


def resident_mib(tensor):
    """Of the mapping that holds it."""
    for text in re.split(r"\n(?=[0-9a-f]+-)", Path("/proc/self/smaps").read_text()):
        start, end = (int(x, 16) for x in text.split()[0].split("-"))
        if start <= tensor.data_ptr() < end:
            return int(re.search(r"Rss: +(\d+)", text)[1]) / 1024


def adapted(width=1024, layers=8):
    torch.manual_seed(0)
    frozen = [nn.Linear(width, width).requires_grad_(False) for _ in range(layers)]
    return nn.Sequential(nn.Linear(5, width), *frozen, nn.Tanh(), nn.Linear(width, 3))


def test_frozen_weights_are_streamed_from_their_file(tmp_path):
    pair, path = Pair(adapted(), sgd, memory_budget=14 * MIB), tmp_path / "model.safetensors"
    safetensors.torch.save_file(pair.model.state_dict(), path)
    saved = path.read_bytes()
    for name, tensor in safetensors.torch.load_file(path).items():
        pair.model.get_parameter(name).data = tensor
    del tensor
    pair.step.compile(torch.zeros(6, 5), torch.zeros(6, 3))
    for _ in range(2):
        torch.testing.assert_close(
            pair.step(*(batch := (torch.ones(6, 5), torch.ones(6, 3)))), pair.eager(*batch)
        )
    assert resident_mib(pair.model[4].weight) < 8
    for model, _ in pair.sides():
        model[2].weight.data[500:] *= 2
    pair.train(1)
    for model, _ in pair.sides():
        model[3].weight.data = model[3].weight * 0.5
    pair.train(1)
    assert path.read_bytes() == saved


def test_the_state_of_any_optimizer_goes_to_the_swap_directory(tmp_path):
    def rmsprop(model):
        return torch.optim.RMSprop(model.parameters(), lr=1e-4, eps=1e-3)

    model = adapted(512, 3).requires_grad_()
    pair = Pair(model, rmsprop, memory_budget=6 * MIB, swap_directory=tmp_path, clip_grad_norm=0.5)
    pair.train(2)
    state = pair.optimizer.state[model[1].weight]["square_avg"]
    assert greenroom._core.is_mapped_from_file(state.data_ptr(), state.nbytes)


def rounded(weight, bits):
    """What the kernels multiply by."""
    x, middle = F.pad(weight, (0, -weight.shape[1] % 32)).unflatten(1, (-1, 32)), 1 << bits - 1
    scales = x.gather(2, x.abs().argmax(2, keepdim=True)) / -middle
    return ((x / scales).round().clamp(-middle, middle - 1) * scales).flatten(1)[
        :, : weight.shape[1]
    ]


@pytest.mark.parametrize("bits", [4, 8])
def test_quantised_frozen_weights_train_as_their_rounded_values_do(bits):
    pair = Pair(adapted(300, 3), sgd, frozen_bits=bits)
    for _ in range(2):
        originals = [layer.weight.clone() for layer in pair.model[1:4]]
        for layer, weight in zip(pair.twin[1:4], originals, strict=True):
            layer.weight.copy_(rounded(weight, bits))
        for rows in (6, 9, 30):
            x, y = torch.randn(rows, 5), torch.randn(rows, 3)
            torch.testing.assert_close(pair.step(x, y), pair.eager(x, y), rtol=1e-4, atol=1e-6)
        torch.testing.assert_close(pair.model[0].weight, pair.twin[0].weight)
        assert_same_bits([layer.weight for layer in pair.model[1:4]], originals)
        pair.model[2].weight.data[7:].mul_(-1.5)  # PyTorch does not count this write.
    assert "BlockMatMulGrad" in pair.step.describe()
