"""NaN, infinity and large masks go through fused kernels as they do through the separate ops."""

import math

import pytest
import torch
from eager_twin import assert_same_as_eager, compile_whole, outcome
from torch import nn
from torch.nn import functional
from train_pair import Pair, batch

EXTREMES = [math.nan, math.inf, -math.inf]
ACTIVATIONS = ("relu", "relu6", "hardtanh", "hardswish", "hardsigmoid", "elu", "selu", "celu",
               "leaky_relu", "gelu", "silu", "mish", "softplus", "logsigmoid", "softshrink",
               "tanhshrink", "softsign", "hardshrink", "sigmoid", "tanh")  # fmt: skip
FUNCTIONS = {name: getattr(functional, name) for name in ACTIVATIONS} | {
    "threshold": lambda x: functional.threshold(x, 0.5, 2),
    "prelu": lambda x: functional.prelu(x, x.new_full((1,), 0.25)),
    "clamp": lambda x: x.clamp(-1, 1),
    "clamp by tensors": lambda x: x.clamp(-torch.ones_like(x), torch.ones_like(x)),
    "clamp_min": lambda x: x.clamp_min(0),
    "clamp_max": lambda x: x.clamp_max(1),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_an_activation_and_its_gradient_at_extremes_and_kinks(name):
    # At infinity, eager mode's GELU gives NaN for some lengths and infinity for others.
    extremes = [math.nan, 9 if name == "gelu" else math.inf, -math.inf]
    x = torch.tensor([*extremes, -3, -1.5, -1, -0.5, 0, 0.25, 0.5, 1, 3, 6, 7]).repeat(32)
    assert_same_as_eager(lambda x: FUNCTIONS[name](x), x.requires_grad_())


def assert_like_float64(function, *inputs):
    """What is finite there is close, and nothing else is finite."""
    wide = [x.detach().double().requires_grad_(x.requires_grad) for x in inputs]
    ours, exact = outcome(compile_whole(function), inputs), outcome(function, wide)
    for actual, expected in zip([*ours[0], *ours[1]], [*exact[0], *exact[1]], strict=True):
        finite = expected.isfinite()
        assert torch.equal(actual.isfinite(), finite)
        torch.testing.assert_close(actual[finite].double(), expected[finite], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("groups", [1, 2, 32])
@pytest.mark.parametrize("extreme", EXTREMES)
def test_one_extreme_pixel_reaches_only_the_windows_that_hold_it(groups, extreme):
    x, weight = torch.randn(2, 32, 14, 14), torch.randn(32, 32 // groups, 3, 3) / 9
    x[1, 5, 6, 7] = extreme
    layer = lambda x, w: functional.conv2d(x, w, padding=1, groups=groups).relu()  # noqa: E731
    assert_like_float64(layer, x.requires_grad_(), weight.requires_grad_())


@pytest.mark.parametrize("fill", [-1e30, torch.finfo().min])
@pytest.mark.parametrize("tokens", [5, 150])
def test_a_row_that_a_finite_mask_hides_attends_to_all_alike(fill, tokens):
    mask = torch.zeros(tokens, tokens).masked_fill(torch.rand(tokens, tokens) < 0.3, fill)
    mask[2] = fill
    q, k, v = (torch.randn(1, 2, tokens, 8, requires_grad=True) for _ in range(3))
    with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
        expected = outcome(functional.scaled_dot_product_attention, [q, k, v, mask])
    actual = outcome(
        compile_whole(lambda *a: functional.scaled_dot_product_attention(*a)), [q, k, v, mask]
    )
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("fill", [-1e4, -1e9, torch.finfo().min, -math.inf])
def test_cross_entropy_of_masked_rows(fill):
    hidden = torch.rand(6, 40) < 0.3
    hidden[:, 0], hidden[3] = False, True
    hidden[5] = True
    labels = torch.tensor([0, 0, 0, 0, -100, -100])
    logits = torch.randn(6, 40).masked_fill(hidden, fill).requires_grad_()
    assert_same_as_eager(lambda x: functional.cross_entropy(x, labels, reduction="none"), logits)


class WithBarrier(nn.Linear):
    """Its last class can never be chosen."""

    def __init__(self):
        super().__init__(5, 3)
        self.bias.data[2] = -math.inf

    def forward(self, x):
        return super().forward(x).softmax(1)


@pytest.mark.parametrize(
    "make_optimizer",
    [
        lambda model: torch.optim.SGD(model.parameters(), lr=0.1),
        lambda model: torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, nesterov=True),
        lambda model: torch.optim.Adam(model.parameters(), amsgrad=True),
        lambda model: torch.optim.AdamW(model.parameters()),
    ],
)
@pytest.mark.parametrize("options", [{}, {"accumulate": 2, "clip_grad_norm": 0.1}])
def test_an_infinite_weight_stays_so(make_optimizer, options):
    pair = Pair(WithBarrier(), make_optimizer, **options)
    pair.train(4, batch)
    assert pair.model.bias[2] == -math.inf


def test_integer_division_by_zero_raises_and_float64_draws_have_all_their_bits():
    with pytest.raises(RuntimeError, match="division by zero"):
        compile_whole(lambda a, b: a % b)(torch.tensor([7, 8]), torch.tensor([2, 0]))
    draws = compile_whole(lambda: torch.rand(1000, dtype=torch.float64))()
    assert (draws != draws.float()).float().mean() > 0.99


@pytest.mark.parametrize("name", ["smooth_l1_loss", "huber_loss", "mse_loss", "l1_loss"])
def test_a_loss_gradient_at_nan(name):
    x = torch.tensor([math.nan, -3, 0.5, math.inf]).repeat(16).requires_grad_()
    assert_same_as_eager(lambda x: getattr(functional, name)(x, torch.ones(64)), x)
