"""Compares a function under torch.compile with the same function in eager mode."""

import copy

import torch
from greenroom.torch.backend import compile_graph
from torch.utils._pytree import tree_leaves


def compile_whole(function, **options):
    torch._dynamo.reset()
    return torch.compile(function, backend=compile_graph, fullgraph=True, **options)


def outcome(function, inputs):
    """The results, then the gradients of a seeded sum of them."""
    results = tree_leaves(function(*inputs))
    generator = torch.Generator().manual_seed(0)
    losses = [
        (result * torch.randn(result.shape, generator=generator)).sum().real
        for result in results
        if result.requires_grad
    ]
    leaves = [x for x in inputs if torch.is_tensor(x) and x.requires_grad]
    gradients = torch.autograd.grad(sum(losses), leaves) if losses else ()
    return results, gradients


def assert_same_as_eager(function, *inputs, compiled=None, **options):
    """Results with their strides, gradients, and what became of the inputs."""
    ours, theirs = copy.deepcopy(inputs), copy.deepcopy(inputs)
    results, gradients = outcome(compiled or compile_whole(function, **options), ours)
    expected_results, expected_gradients = outcome(function, theirs)
    torch.testing.assert_close(results, expected_results, equal_nan=True)
    for result, expected in zip(results, expected_results, strict=True):
        axes = zip(result.shape, result.stride(), expected.stride(), strict=True)
        assert all(size <= 1 or a == b for size, a, b in axes) or result.numel() == 0
    torch.testing.assert_close(gradients, expected_gradients, equal_nan=True)
    torch.testing.assert_close(ours, theirs, equal_nan=True)
    return results


def randn(*shape, **options):
    return torch.randn(shape, requires_grad=True, **options)
