"""The back end's cache, settings, types and errors."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from eager_twin import assert_same_as_eager, compile_whole, randn
from greenroom.torch import compiled_graph
from greenroom.torch.engines import shared_engine
from torch.nn import functional

pytestmark = pytest.mark.filterwarnings("error::greenroom.torch.FallbackWarning")


@pytest.fixture
def compilations(monkeypatch):
    """The engine of each schedule that gets compiled."""
    engines, schedule = [], compiled_graph.Schedule

    def recorded(*args):
        engines.append(args[3].func.__self__)
        return schedule(*args)

    monkeypatch.setattr(compiled_graph, "Schedule", recorded)
    return engines


def test_the_back_end_is_found_by_its_name():
    model, x = torch.nn.Linear(3, 2), torch.randn(4, 3)
    with torch.inference_mode():
        torch.testing.assert_close(torch.compile(model, backend="greenroom")(x), model(x))


def test_new_shapes_only_resize(compilations):
    compiled = compile_whole(lambda x: x.sum(0) / x.size(0), dynamic=True)
    for rows in (2, 3, 2, 4, 9):
        x = torch.randn(rows, 5)
        torch.testing.assert_close(compiled(x), x.mean(0))
    assert len(compilations) == 1


def test_a_size_may_stand_wherever_a_number_does():
    def function(x):
        n, steps = x.size(0), torch.arange(x.size(0), 3 * x.size(0), 2)
        numbers = (x < n, steps == n, x.clamp(-n, n), x % n, steps // n, x.abs() ** n, n - x, n / x)
        filled = (torch.full_like(x, n), x.masked_fill(x > 0, n), torch.where(x > 0, n, x))
        scaled = (x.add(x, alpha=n), x * n**-0.5, x / (n / 3), x.tril(n - 5), x.roll(n // 2, 0))
        return *numbers, *filled, *scaled, x.topk(n - 1, 0).values, functional.pad(x, (n, 1))

    compiled = compile_whole(function, dynamic=True)
    for rows in (4, 7, 3):
        x = torch.randn(rows, 9)
        torch.testing.assert_close(compiled(x), function(x))


def test_sizes_that_a_lowering_needs_compile_into_a_bounded_cache(compilations):
    compiled = compile_whole(lambda x: x.cumprod(0), dynamic=True, options={"cache_size": 2})
    counts = []
    for rows in (2, 3, 4, 2, 5, 8, 2, 3):
        x = torch.randn(rows, 11)
        torch.testing.assert_close(compiled(x), x.cumprod(0))
        counts.append(len(compilations))
    assert counts == [1, 2, 2, 2, 3, 3, 3, 4]


def test_symbolic_sizes_and_numbers_reach_both_passes():
    def function(x, w, shift):
        y = functional.conv1d(x, w)[..., 1 : x.size(2) // 2]
        heads = y.transpose(1, 2)[:, None]
        y = functional.scaled_dot_product_attention(heads, heads, heads, is_causal=True)
        scores = y.reshape(-1, 4) * x.size(2) ** -0.5 + torch.arange(4) * shift
        return functional.cross_entropy(scores, torch.arange(scores.size(0)) % 4)

    compiled = compile_whole(function, dynamic=True)
    for batch, length, shift in ((5, 12, 2), (6, 17, 3), (5, 12, 3)):
        inputs = (randn(batch, 3, length), randn(4, 3, 2), shift)
        assert_same_as_eager(function, *inputs, compiled=compiled)


def test_slices_of_a_data_set_and_changing_numbers_compile_once(compilations):
    compiled, rows = compile_whole(lambda x, gain: x * gain, dynamic=True), torch.randn(20, 3)
    for start in (4, 8, 12):
        x, gain = rows[start : start + 4], start / 7
        torch.testing.assert_close(compiled(x, gain), x * gain)
    assert len(compilations) == 1


def test_graphs_share_an_engine_that_follows_pytorchs_thread_count(compilations):
    before, x = torch.get_num_threads(), torch.ones(3)
    try:
        for threads in (1, 2):
            torch.set_num_threads(threads)
            compile_whole(torch.sin)(x)
            compile_whole(torch.cos)(x)
            assert compilations[-2] is compilations[-1] is shared_engine(x.device)
            assert compilations[-1].threads == threads
    finally:
        torch.set_num_threads(before)


def test_calls_may_overlap():
    compiled = compile_whole(lambda x: (x @ x).tanh())
    inputs = list(torch.randn(32, 8, 8))
    compiled(inputs[0])
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(compiled, inputs))
    torch.testing.assert_close(results, [(x @ x).tanh() for x in inputs])


def test_types_are_promoted_as_in_eager_mode():
    def function(flags, small, large, half, point):
        return (
            *(flags + flags, flags * 2, flags + 0.5, flags > small, flags.sum(), flags.cumsum(0)),
            *(small + 200, small * large, small / 2, small // -3, small**2, small < 2.5),
            *(large + 1, large == 2**53, large % 7, large.float(), large.sum()),
            *(half * point, half + small, half == 0.1, point * 0.1, small * point),
            torch.where(flags, small, 0.5),
            torch.cat([flags, small, half]),
        )

    assert_same_as_eager(
        function,
        torch.tensor([True, False, True]),
        torch.tensor([-100, 2, 77], dtype=torch.int8),
        torch.tensor([2**53 + 1, -5, 2**53]),
        torch.tensor([0.1, -2.0, 300.0], dtype=torch.bfloat16),
        torch.tensor(1 / 3, dtype=torch.float64),
    )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_narrow_op_rounds_once(dtype):
    def function(x, y):
        return torch.add(x, y, alpha=0.3), x * 1.001, functional.silu(x), x.rsqrt(), x.var()

    x, y = (torch.rand(2, 500) + 0.5).to(dtype)
    exact = [result.to(dtype) for result in function(x.float(), y.float())]
    torch.testing.assert_close(list(compile_whole(function)(x, y)), exact, rtol=0, atol=0)


def test_ops_that_have_no_opinfo():
    aten, prims = torch.ops.aten, torch.ops.prims

    def function(x, gain):
        y = x.detach() * 2
        steps = prims.iota(3, start=1, step=2, dtype=torch.int32, device="cpu", requires_grad=False)
        return (
            torch._weight_norm(x, gain, 0),
            *aten.unsafe_split_with_sizes(x * 2, [1, 3], 1),
            aten._reshape_alias(y, [4, 3], [3, 1]) + 1,
            torch.as_strided_copy(y, [2, 2], [3, 2], 1),
            steps,
        )

    assert_same_as_eager(function, randn(3, 4), randn(3, 1))


@pytest.mark.parametrize("rows", [0, 3])
def test_a_mean_loss_takes_an_empty_batch_too(rows):
    def function(x, y):
        losses = (functional.mse_loss, functional.smooth_l1_loss, functional.huber_loss)
        return [loss(x, y) for loss in losses]

    assert_same_as_eager(function, randn(rows, 2), randn(rows, 2))


def test_float64_keeps_its_numbers_exact():
    x = torch.rand(5, dtype=torch.float64) - 0.5
    results = compile_whole(lambda x: (x * 0.1, functional.leaky_relu(x, 0.1), x.clamp(max=0.1)))(x)
    assert all(map(torch.equal, results, (x * 0.1, x.maximum(x * 0.1), x.clamp(max=0.1))))


@pytest.mark.parametrize("index", [-1, 4])
def test_an_index_out_of_range_is_an_error_and_the_next_call_works(index):
    table = torch.randn(4, 2)
    lookup = compile_whole(lambda rows: functional.embedding(rows, table))
    with pytest.raises(RuntimeError, match=r"embedding.*out of range"):
        lookup(torch.tensor([0, index]))
    assert torch.equal(lookup(torch.tensor([0, 3])), table[[0, 3]])


def test_binary_cross_entropy_refuses_what_is_no_probability():
    with pytest.raises(RuntimeError, match="between 0 and 1"):
        compile_whole(functional.binary_cross_entropy)(torch.tensor([0.5, 1.5]), torch.ones(2))


@pytest.mark.parametrize(
    ("options", "message"), [({"fast": True}, 'no option "fast"'), ({"cache_size": 0}, "positive")]
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(Exception, match=message):
        compile_whole(torch.sin, options=options)(torch.ones(1))
