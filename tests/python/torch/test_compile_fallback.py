"""Ops and types that the engine lacks."""

import warnings

import greenroom.torch
import pytest
import torch
from eager_twin import assert_same_as_eager, compile_whole, randn
from greenroom.torch import FallbackWarning

pytestmark = pytest.mark.filterwarnings("ignore::greenroom.torch.FallbackWarning")


@torch.library.custom_op("greenroom_test::scaled", mutates_args=())
def scaled(x: torch.Tensor, factor: float) -> tuple[torch.Tensor, torch.Tensor]:
    if factor < 0:
        raise ValueError("the factor is negative")
    return x * factor, torch.tensor(x.stride())


scaled.register_fake(lambda x, _: (torch.empty_like(x), x.new_empty(x.dim(), dtype=torch.int64)))
scaled.register_autograd(lambda ctx, dy, _: (dy * 3, None))


@torch.library.custom_op("greenroom_test::bump", mutates_args=["x"])
def bump(x: torch.Tensor) -> None:
    x += 1


@torch.library.custom_op("greenroom_test::liar", mutates_args=())
def liar(x: torch.Tensor) -> torch.Tensor:
    return x[:1].clone()


liar.register_fake(torch.empty_like)


def test_one_warning_names_the_ops_of_both_passes():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert_same_as_eager(lambda x: (x.abs() + 1).lgamma() * 2, randn(3, 4))
    (message,) = [str(w.message) for w in caught if w.category is FallbackWarning]
    assert message.endswith("aten.digamma.default, aten.lgamma.default")
    assert {"aten.digamma.default", "aten.lgamma.default"} <= set(greenroom.torch.fallback_ops())


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.cummax(x * 2, 1),
        lambda x: torch.linalg.solve(x @ x.t() + 4 * torch.eye(4), x.cos()),
        lambda x: torch.fft.irfft(torch.fft.rfft(x + 1).conj() * 1j) + 1,
        lambda x: torch.view_as_real(torch.view_as_complex(x.view(4, 2, 2) * 2).exp()),
        lambda x: (x.detach() * 2).to(torch.float8_e4m3fn).float() + x,
        lambda x: (x.detach() * 2).view(torch.int32) >> 3,
        lambda x: torch.nn.functional.avg_pool2d((x[None] * 9).long(), 2) + x[0, 0],
    ],
    ids=["two results", "checked", "fft", "complex view", "float8", "bits", "declined"],
)
def test_pytorchs_kernels_run_among_ours(function):
    with pytest.warns(FallbackWarning):
        assert_same_as_eager(function, randn(4, 4))


def test_a_kernel_leaves_pytorchs_thread_count_as_it_was():
    before = torch.get_num_threads()
    compile_whole(torch.lgamma)(torch.ones(3))
    assert torch.get_num_threads() == before


def test_complex_tensors_enter_and_leave():
    z = torch.randn(3, 2, dtype=torch.complex64).t().requires_grad_()
    assert_same_as_eager(lambda z, x: (z * x.exp(), z.conj().imag + 1), z, randn(3))


def test_a_users_op_sees_eagers_strides():
    assert_same_as_eager(lambda x: scaled(x.t().sin(), 3.0), randn(2, 3))


def test_a_users_op_may_mutate():
    def function(x):
        y = x * 2
        bump(y)
        bump(x)
        return x + y

    assert_same_as_eager(function, torch.randn(3))
    assert "greenroom_test.bump.default" in greenroom.torch.fallback_ops()


def test_an_error_in_a_users_op_is_named_and_the_next_call_works():
    function = compile_whole(lambda x, factor: scaled(x + 1, factor)[0] * 2)
    with pytest.raises(RuntimeError, match="the factor is negative"):
        function(torch.ones(2), -1.0)
    assert function(torch.ones(2), 2.0).tolist() == [8, 8]


def test_a_wrong_fake_implementation_is_named():
    with pytest.raises(RuntimeError, match=r"liar.* shape \[1\].* promised \[3\]"):
        compile_whole(lambda x: liar(x) + 1)(torch.ones(3))


@pytest.mark.parametrize("dynamic", [False, True])
def test_shapes_may_depend_on_data(dynamic):
    def function(x):
        y = x.tanh()
        positive = y[y > 0]
        return positive * 2, x * positive.sum() + (x > 1).sum().item()

    compiled = compile_whole(function, dynamic=dynamic)
    for _ in range(3):
        assert_same_as_eager(function, randn(4, 5), compiled=compiled)
    assert "aten.index.Tensor" in greenroom.torch.fallback_ops()


def test_a_branch_may_hold_attention():
    def function(x):
        attend = torch.nn.functional.scaled_dot_product_attention
        branches = (lambda x: attend(x, x, x).contiguous(), lambda x: x.cos())
        return torch.cond(x.sum() > 0, *branches, (x * 2,)) + 1

    compiled = compile_whole(function)
    for sign in (1, -1):
        x = (sign * torch.rand(1, 2, 3, 4)).requires_grad_()
        assert_same_as_eager(function, x, compiled=compiled)


def test_a_sparse_gradient_stays_sparse():
    table, rows = randn(5, 3), torch.tensor([1, 1, 4])
    compile_whole(lambda: torch.embedding(table, rows, sparse=True).mul(2).sum())().backward()
    assert table.grad.is_sparse
    assert table.grad.to_dense()[:, 0].tolist() == [0, 4, 0, 0, 2]


def test_pytorchs_random_ops_draw_what_they_draw_in_eager_mode():
    def function(x):
        return x + torch.randint(1000, (8,)), x * torch.randint(1000, (8,)), torch.randperm(8) + 1

    compiled, x = compile_whole(function), torch.ones(8)
    torch.manual_seed(1)
    expected = [function(x), function(x)]
    torch.manual_seed(1)
    torch.testing.assert_close([compiled(x), compiled(x)], expected)
