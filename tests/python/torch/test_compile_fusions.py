"""The fused ops: what they compute, what they draw and what they keep for the backward pass."""

import math

import pytest
import torch
from eager_twin import assert_same_as_eager, compile_whole, randn
from greenroom.torch import fused_ops, masks
from greenroom.torch.nodes import argument
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.filterwarnings("error::greenroom.torch.FallbackWarning")
attend = functional.scaled_dot_product_attention


def kept_bytes(function, *inputs):
    """What the compiled forward pass saves, beside its inputs."""
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        compile_whole(function)(*inputs)
    sizes = {t.untyped_storage().data_ptr(): t.untyped_storage().nbytes() for t in saved}
    return sum(sizes[address] for address in sizes.keys() - {x.data_ptr() for x in inputs})


def spelt_out_gelu(x):
    return 0.5 * x * (1.0 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x.pow(3.0))))


@pytest.mark.parametrize(
    "function",
    [
        spelt_out_gelu,
        lambda x: x.sin() + spelt_out_gelu(x) * x,
        lambda x: spelt_out_gelu(x) + spelt_out_gelu(x).square(),
        lambda x: 0.5 * x * (1 + torch.tanh(0.8 * (x + 0.044715 * x.pow(3)))),
        lambda x: 0.5 * x.detach() * (1 + torch.tanh(0.7978845608 * (x + 0.044715 * x.pow(3)))),
    ],
    ids=["alone", "other readers", "twice", "other constant", "detached"],
)
def test_a_spelt_out_gelu_and_its_near_misses(function):
    assert_same_as_eager(function, randn(40))


def test_gelu_keeps_only_its_input():
    assert kept_bytes(spelt_out_gelu, randn(100)) == 0


def test_cross_entropy_keeps_no_probabilities():
    target = torch.randint(100, (8,))
    assert kept_bytes(functional.cross_entropy, randn(8, 100), target) <= 8 * 8


def test_log_probabilities_with_another_reader_stay_right():
    def function(x, target):
        log_p = x.log_softmax(1)
        return functional.nll_loss(log_p, target), log_p.exp()

    assert_same_as_eager(function, randn(4, 5), torch.tensor([0, 4, -100, 2]))


def test_a_maximum_pool_keeps_no_indices():
    assert kept_bytes(lambda x: functional.max_pool2d(x, 3, 2, 1), randn(1, 2, 8, 8)) == 0


def test_relu6_is_differentiated_by_its_output():
    x = torch.tensor([[-1.0, 0, 3, 6, 7]], requires_grad=True)
    assert_same_as_eager(lambda x, w: functional.relu6(x * 1, inplace=True) @ w, x, randn(5, 2))


def test_dropout_keeps_no_mask_and_repeats_it_backwards():
    def function(x):
        return functional.dropout(x, 0.25), functional.dropout(x, 0.25)

    x = torch.ones(20_000, requires_grad=True)
    assert kept_bytes(function, x) == 16
    first, second = compile_whole(function)(x)
    assert first.unique().tolist() == pytest.approx([0, 4 / 3])
    assert (first == 0).float().mean().item() == pytest.approx(0.25, abs=0.02)
    assert ((first == 0) & (second == 0)).float().mean().item() == pytest.approx(1 / 16, abs=0.01)
    torch.testing.assert_close(
        torch.autograd.grad((first + 2 * second).sum(), x)[0], first + 2 * second
    )


def test_the_seed_decides_every_draw():
    compiled = compile_whole(lambda x: functional.dropout(x) + torch.randn_like(x))
    x, draws = torch.ones(64), []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        draws += [compiled(x), compiled(x)]
    assert torch.equal(draws[0], draws[2]) and torch.equal(draws[1], draws[3])
    assert not torch.equal(draws[0], draws[1]) and not torch.equal(draws[0], draws[4])


def test_random_ops_have_their_distributions():
    def function(x):
        return {
            (0.5, 12**-0.5): torch.rand(x.shape),
            (0.498, 12**-0.5): torch.rand_like(x, dtype=torch.bfloat16),
            (0, 1): torch.randn(x.shape),
            (2, 0.5): x.clone().normal_(2, 0.5),
            (0, 3**-0.5): x.clone().uniform_(-1, 1),
            (0.5, 0.5): x.clone().exponential_(2),
            (0.2, 0.4): x.clone().bernoulli_(0.2),
            (0.9, 0.3): torch.bernoulli(x * 0.9),
            (1, 1): functional.dropout1d(x[:, None], 0.5),
            (1, 0.5): torch.native_dropout(x, 0.2, True)[0],
        }

    results = compile_whole(function)(torch.ones(40_000))
    for moments, draws in results.items():
        assert (draws.float().mean(), draws.float().std()) == pytest.approx(moments, abs=0.025)
    assert results[0.498, 12**-0.5].max() < 1


def test_a_checkpointed_region_draws_the_same_again():
    def region(x):
        return (functional.dropout(x.exp()) * torch.rand_like(x)).sin()

    x = torch.zeros(64, requires_grad=True)
    y = compile_whole(lambda x: checkpoint(region, x / 1, use_reentrant=False) / 2)(x) * 2
    inner = y.detach().asin()
    (gradient,) = torch.autograd.grad(y.sum(), x)
    below_the_crest = gradient > 0.1
    assert torch.equal(gradient == 0, y == 0)
    torch.testing.assert_close(
        gradient[below_the_crest], (inner * inner.cos())[below_the_crest], atol=1e-4, rtol=1e-4
    )


def test_attention_with_dropout_is_fused_and_repeats_its_draws():
    def function(q, k, v):
        return attend(q, k, v, dropout_p=0.5, is_causal=True)

    q, k = randn(2, 2, 32, 4), randn(2, 2, 32, 4)
    # With this v the result is the matrix of probabilities, which shows the draws.
    v = torch.eye(32).repeat(2, 2, 1, 1).requires_grad_()
    y = compile_whole(function)(q, k, v)
    assert y.is_contiguous()
    assert kept_bytes(function, q, k, k) < y.nbytes / 2
    probabilities = attend(q, k, v.detach(), is_causal=True)
    assert (y != 0).sum() / (probabilities != 0).sum() == pytest.approx(0.5, abs=0.05)
    expected, dy = (probabilities * (y != 0) * 2) @ v, torch.randn(y.shape)
    torch.testing.assert_close(y, expected)
    torch.testing.assert_close(*(torch.autograd.grad(r, (q, k, v), dy) for r in (y, expected)))


@pytest.mark.parametrize(
    ("make_mask", "causal"),
    [
        (lambda i: i[:, None] >= i, True),
        (lambda i: torch.where(i[:, None] >= i, 0, torch.finfo().min), True),
        (lambda i: (i >= 0)[None], False),
        (lambda i: i[:, None] > i, None),
        (lambda i: torch.where(i[:, None] >= i, 0, -2.0), None),
    ],
    ids=["causal", "lowest", "open", "strict", "soft"],
)
def test_a_mask_that_needs_no_data_is_recognised(make_mask, causal, monkeypatch):
    seen = []

    def simplify(graph):
        masks.simplify_masks(graph)
        (node,) = graph.find_nodes(op="call_function", target=fused_ops.attention)
        seen.append(None if argument(node, "mask") else argument(node, "causal"))

    monkeypatch.setattr("greenroom.torch.rewrites.simplify_masks", simplify)
    assert_same_as_eager(lambda x: attend(x, x, x, make_mask(torch.arange(5))), randn(2, 2, 5, 4))
    assert seen == [causal]


def test_attention_takes_any_rank_grouped_heads_and_a_trained_mask():
    def function(q, k, bias):
        return (
            attend(q, k, k, enable_gqa=True),
            attend(q[0, 0], k[0, 0], k[0, 0], scale=0.3),
            attend(q[:, None, :2], k, k, bias.detach() > 0),
            attend(q[:, :2], k, k, bias),
        )

    assert_same_as_eager(function, randn(2, 4, 3, 8), randn(2, 2, 5, 8), randn(3, 5))


def test_the_cpus_flash_attention_is_lowered_when_called_by_name():
    flash = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
    assert_same_as_eager(lambda x: flash(x, x, x, 0.0, True)[0], randn(2, 2, 5, 4))


def test_compiling_leaves_pytorchs_own_attention_and_dropout_as_they_were():
    ops = (torch.ops.aten.scaled_dot_product_attention.default, torch.ops.aten.dropout.default)
    before = [dict(op.py_kernels) for op in ops]
    compile_whole(lambda x: attend(x, x, x))(torch.ones(1, 1, 2, 2))
    assert [op.py_kernels for op in ops] == before
