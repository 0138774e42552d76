"""TrainStep on batches whose shapes change."""

import itertools
import random

import greenroom
import pytest
import torch
import transformers
from torch import nn
from torch.nn import functional as F
from train_pair import Pair, batch, momentum, small_net


def train_on_rows(pair, counts):
    for rows in counts:
        pair.train(1, lambda index, rows=rows: batch(index, rows))


class Then(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.net, self.function = small_net(), function

    def forward(self, x):
        return self.function(self.net(x))


def test_any_number_of_shapes_takes_two_compilations():
    pair = Pair()
    train_on_rows(pair, (6, 2))
    address = pair.model[0].weight.data_ptr()
    train_on_rows(pair, (3, 5, 1, 6, 40, 2))
    assert pair.step.stats().compilations == 2
    assert pair.model[0].weight.data_ptr() == address


def test_a_branch_on_a_size_is_followed():
    pair = Pair(Then(lambda y: y * 2 if len(y) > 4 else y.sin()))
    train_on_rows(pair, (6, 7, 3, 9, 2, 5, 4))
    assert pair.step.stats().compilations == 3


def test_a_value_that_only_another_size_reads_is_followed():
    factors = {"small": 2.0}
    pair = Pair(Then(lambda y: y if y.size(0) > 4 else y * factors["small"]))
    train_on_rows(pair, (6, 3, 2))
    factors["small"] = 5.0
    train_on_rows(pair, (3, 4))


@pytest.mark.parametrize(
    "function",
    [
        lambda y: y * (3 if isinstance(y.size(0), int) else 1),
        lambda y: y * (3 if type(y.size(0)) is int else 1),
        lambda y: y * {2: 0.5, 3: 2.0}.get(y.size(0), 1.0),
        lambda y: y * len(str(y.size(0))),
        lambda y: y * len(f"{y.shape}"),
        lambda y: y * y.size(0) ** -0.5,
        lambda y: torch.stack([row * i for i, row in enumerate(y)]),
        lambda y: y + y[:1].squeeze().sum(0),
        lambda y: y + y.squeeze(0).sum(0),
        lambda y: y[1:].sum(0) + y[-3:].mean(0) + y[::2].sum(0) + y,
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_code_sees_sizes_as_integers(function):
    train_on_rows(Pair(Then(function)), (6, 12, 3, 2, 1, 11))


def test_sizes_that_the_code_needs_share_a_bounded_cache():
    pair = Pair(Then(lambda y: torch.stack(list(y))), cache_size=2)
    train_on_rows(pair, (6, 2, 6, 2))
    assert pair.step.stats().compilations == 2
    with pytest.warns(RuntimeWarning, match="cache_size=2"):
        train_on_rows(pair, (3, 4, 6))
    assert pair.step.stats().compilations == 5


def test_a_convolutional_net_takes_any_batch_and_image_size():
    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.Tanh(), nn.AvgPool2d(2)),
        *(nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.MaxPool2d(3, 2, 1), nn.GroupNorm(2, 8)),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 4)),
    )
    pair = Pair(model, momentum, F.cross_entropy)
    for rows, *size in ((4, 16, 16), (3, 20, 27), (5, 33, 18), (2, 24, 24), (1, 41, 30)):
        drawn = torch.randn(rows, 3, *size), torch.randint(4, (rows,))
        pair.train(1, lambda _, drawn=drawn: drawn)
    assert pair.step.stats().compilations == 2


class Logits(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, ids):
        return self.model(ids, attention_mask=(ids > 0).long()).logits.flatten(0, 1)


def small_language_model(kind):
    torch.manual_seed(0)
    sizes = {"num_hidden_layers": 2, "num_attention_heads": 2, "vocab_size": 50, "use_cache": False}
    if kind == "llama":
        config = transformers.LlamaConfig(
            hidden_size=32, intermediate_size=48, num_key_value_heads=1, **sizes
        )
        return Logits(transformers.LlamaForCausalLM(config))
    config = transformers.GPT2Config(n_embd=32, resid_pdrop=0, embd_pdrop=0, attn_pdrop=0, **sizes)
    return Logits(transformers.GPT2LMHeadModel(config))


def tokens(rows, length):
    ids = torch.randint(1, 50, (rows, length))
    ids[-1, length - length // 4 :] = 0
    return ids, ids.roll(-1, 1).flatten()


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_a_language_model_takes_any_batch_and_length(kind):
    pair = Pair(small_language_model(kind), momentum, F.cross_entropy)
    for shape in ((4, 9), (4, 12), (3, 3), (2, 40), (1, 7), (7, 7), (5, 2)):
        pair.train(1, lambda _, shape=shape: tokens(*shape))
    assert pair.step.stats().compilations == 2


@pytest.mark.parametrize("swaps", [False, True])
def test_whether_a_batch_fits_does_not_depend_on_the_order(swaps, tmp_path):
    def verdicts(order):
        torch.manual_seed(0)
        layers = itertools.chain(*((nn.Linear(256, 256), nn.Tanh()) for _ in range(4)))
        model = nn.Sequential(*layers)
        budget = {"memory_budget": "5MiB", "swap_directory": tmp_path if swaps else None}
        pair, fitted = Pair(model, momentum, **budget), {}
        for rows in order:
            x = torch.randn(rows, 256)
            try:
                pair.train(1, lambda _, x=x: (x, x))
                fitted[rows] = True
            except greenroom.OutOfMemoryError:
                fitted[rows] = False
        assert pair.step.stats().peak_bytes <= 5 << 20
        return fitted

    rows = [8, 64, 300, 500, 700, 900, 1100, 1400, 4000]
    ascending = verdicts(rows)
    assert set(ascending.values()) == {True, False}
    assert verdicts(rows[::-1]) == ascending
    assert verdicts(random.Random(0).sample(rows, len(rows))) == ascending
