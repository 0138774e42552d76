"""Strides, aliasing and mutation under torch.compile."""

import pickle

import greenroom
import pytest
import torch
from eager_twin import assert_same_as_eager, compile_whole, randn
from greenroom.torch import FallbackWarning
from greenroom.torch.stage import Stage
from torch import nn

pytestmark = pytest.mark.filterwarnings("error::greenroom.torch.FallbackWarning")

LAYOUTS = {
    "transposed": lambda: torch.randn(4, 3, 2).permute(2, 0, 1),
    "offset": lambda: torch.randn(25)[1:].view(2, 4, 3),
    "gapped": lambda: torch.randn(2, 8, 5)[:, ::2, 1:4],
    "expanded": lambda: torch.randn(2, 1, 3).expand(2, 4, 3),
    "overlapping": lambda: torch.randn(12).as_strided((2, 4, 3), (1, 1, 2)),
    "empty": lambda: torch.randn(2, 0, 3),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_input_layout_gives_eagers_values_and_strides(layout):
    x = LAYOUTS[layout]().requires_grad_()
    assert_same_as_eager(lambda x: (x.sin() * 2, x.sum(1), x.transpose(0, 2).exp()), x)


def test_dense_inputs_are_read_where_they_lie(monkeypatch):
    monkeypatch.delattr(Stage, "_prepared")
    x = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    assert_same_as_eager(lambda x, y: x + y, x, torch.randn(21)[1:].view(5, 4).t())


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_a_convolution_keeps_the_memory_format(memory_format):
    x = torch.randn(2, 4, 6, 6).contiguous(memory_format=memory_format).requires_grad_()

    def network(x, w):
        y = torch.conv2d(x, w, padding=1).relu()
        return y, torch.nn.functional.adaptive_avg_pool2d(torch.conv2d(y, w).tanh(), 1)

    assert_same_as_eager(network, x, (torch.randn(4, 4, 3, 3) / 6).requires_grad_())


def test_results_alias_exactly_what_they_alias_in_eager_mode():
    def function(x):
        y = x * 2
        return x[1], y, y.t()[1:], y.view(-1), x.clone(), x * 2, x + 0

    def sharing(x, results):
        addresses = [tensor.untyped_storage().data_ptr() for tensor in (x, *results)]
        return [addresses.index(address) for address in addresses]

    x = torch.randn(3, 4)
    assert sharing(x, compile_whole(function)(x)) == sharing(x, function(x))
    assert_same_as_eager(function, randn(3, 4))


def test_results_are_ordinary_tensors_that_outlive_later_calls():
    function = compile_whole(lambda x: (x + 1, torch.zeros(3)))
    first, zeros = function(torch.zeros(3))
    zeros += 5
    assert function(torch.ones(3))[1].tolist() == [0, 0, 0]
    assert pickle.loads(pickle.dumps(first.resize_(6)))[:3].tolist() == [1, 1, 1]


def test_inputs_are_mutated_as_in_eager_mode():
    def function(x, counter, w):
        x[:, ::2].mul_(3)
        x.t()[1] += 1
        x.diagonal().zero_()
        counter += 1
        return x @ w

    assert_same_as_eager(function, torch.randn(4, 4), torch.tensor(7), randn(4, 2))


def test_a_mutation_shows_through_another_input_that_shares_memory():
    def function(a, b):
        a.add_(1)
        return b * 2

    ours, theirs = torch.arange(8.0), torch.arange(8.0)
    with pytest.warns(FallbackWarning, match="overlapping"):
        result = compile_whole(function)(ours[:5], ours[3:])
    torch.testing.assert_close((result, ours), (function(theirs[:5], theirs[3:]), theirs))


def test_a_view_of_an_intermediate_is_mutated_with_its_gradient():
    def function(x):
        y = x.exp()
        z = y.clone()
        z[1:, 1].mul_(x[0, :2])
        z.as_strided((2, 2), (1, 5), 1).add_(1)
        return z

    assert_same_as_eager(function, randn(3, 4))


def test_as_strided_sees_memory_and_not_elements():
    def function(x):
        y = x.t() * 2
        return y[1:].as_strided((2, 3), (2, 1), 1) + 1, y[2].as_strided((2, 2), (1, 2)) + 1

    assert_same_as_eager(function, randn(3, 4))


@pytest.mark.parametrize("dynamic", [False, True])
def test_as_strided_reaches_beyond_an_input_at_any_offset(dynamic):
    def function(x):
        return x.as_strided((3, 2), (2, 1)) + x.as_strided((3, 2), (1, 3), 0)

    compiled, memory = compile_whole(function, dynamic=dynamic), torch.arange(20.0)
    for start in (2, 5):
        torch.testing.assert_close(compiled(memory[start:][:3]), function(memory[start:][:3]))


def test_a_result_with_gaps_has_them():
    assert_same_as_eager(lambda x: torch.empty_strided((2, 3), (8, 2)).copy_(x), torch.randn(2, 3))


def test_a_second_backward_pass_finds_the_saved_tensors_intact():
    x = randn(5)
    loss = compile_whole(lambda x: x.exp().sin().sum())(x)
    (first,) = torch.autograd.grad(loss, x, retain_graph=True)
    assert torch.equal(first, torch.autograd.grad(loss, x)[0])


def test_under_a_budget_no_activation_is_kept_between_the_passes():
    layers = [layer for _ in range(12) for layer in (nn.Linear(64, 64), nn.Tanh(), nn.Dropout(0.1))]
    model, kept = nn.Sequential(*layers), []

    def gradients(x, **options):
        torch.manual_seed(1)
        kept.clear()
        compiled = compile_whole(lambda x: model(x).square().mean(), options=options)
        with torch.autograd.graph.saved_tensors_hooks(
            lambda t: kept.append(t.nbytes) or t, lambda t: t
        ):
            loss = compiled(x)
        return torch.autograd.grad(loss, [*model.parameters()])

    x = torch.randn(4096, 64)  # 1 MiB, as each activation is.
    expected = gradients(x)
    assert sum(kept) > 12 << 20
    torch.testing.assert_close(gradients(x, memory_budget="8MiB"), expected)
    assert sum(kept) < 1.5 * 2**20
    with pytest.raises(greenroom.OutOfMemoryError, match="smallest budget"):
        gradients(x, memory_budget="512KiB")
