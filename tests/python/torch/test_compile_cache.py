"""The traces that torch.compile keeps on disk."""

import copy

import pytest
import torch
from greenroom.torch.backend import Compilers
from torch import nn


@pytest.fixture
def traces(monkeypatch):
    made = []
    for name in ("forward", "inference"):
        original = getattr(Compilers, name)
        monkeypatch.setattr(Compilers, name, lambda *a, f=original: made.append(1) or f(*a))
    return made


def anew(function, **options):
    """As a second run of the script would compile it."""
    torch._dynamo.reset()
    return torch.compile(function, backend="greenroom", **options)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_second_run_traces_nothing_and_trains_alike(traces, dynamic):
    first = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 2, 1))
    for _ in range(2):
        traces.clear()
        model, twin = copy.deepcopy(first), copy.deepcopy(first)
        compiled = anew(model, dynamic=dynamic)
        for rows in (2, 5):
            x = torch.randn(rows, 3, 6 + rows, 8)
            compiled(x).square().mean().backward()
            twin(x).square().mean().backward()
        torch.testing.assert_close(model.state_dict(), twin.state_dict())
        torch.testing.assert_close(*([p.grad for p in m.parameters()] for m in (model, twin)))
    assert not traces


def test_whatever_changes_the_graph_is_a_miss(traces):
    def scaled(factor):
        return lambda x: x.add_(1) * torch.tensor([factor, 1, 2])

    for _ in range(2):
        traces.clear()
        for function in (scaled(2.0), scaled(3.0), lambda x: x.add_(2).flip(0)):
            for x in (torch.ones(3), torch.ones(3).double(), torch.rand(3, 3).T):
                ours, theirs = x.clone(), x.clone()
                torch.testing.assert_close((anew(function)(ours), ours), (function(theirs), theirs))
    assert len(traces) <= 6  # Those with a constant tensor may be traced again.


def test_a_graph_with_a_custom_op_is_not_kept(traces):
    @torch.library.custom_op("greenroom_cache_test::twice", mutates_args=())
    def twice(x: torch.Tensor) -> torch.Tensor:
        return 2 * x

    twice.register_fake(torch.empty_like)
    for _ in range(2):
        with pytest.warns(Warning, match="twice"):
            assert anew(lambda x: twice(x) + 1)(torch.ones(1)).item() == 3
    assert len(traces) == 2
