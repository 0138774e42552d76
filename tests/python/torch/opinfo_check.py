"""Runs one of PyTorch's OpInfo samples on the engine, and judges it."""

import torch
from greenroom.torch.aliasing import Writes
from greenroom.torch.autograd_cache import compiling
from greenroom.torch.backend import Compilers
from greenroom.torch.compiled_graph import Settings
from greenroom.torch.lowering import decomposition_table, tracing
from op_by_op import OpByOp
from torch._functorch.aot_autograd import aot_function
from torch.testing._comparison import default_tolerances
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

MOST_ROUNDINGS = 16


def traced(function, tensors, dtype, dynamic=False):
    """The back end without Dynamo, which would only add time."""
    nothing = torch.fx.symbolic_trace(lambda: None)
    compilers = Compilers(Settings(), Writes(nothing))
    compiled = aot_function(
        function,
        compilers.forward,
        compilers.backward,
        compilers.partition,
        decomposition_table(),
        inference_compiler=compilers.inference,
        dynamic=dynamic,
    )
    with tracing(), compiling(compilers.compile):
        return results_and_gradients(compiled, tensors, dtype)


def with_open_sizes(function, tensors, dtype):
    return traced(function, tensors, dtype, dynamic=True)


def op_by_op(function, tensors, dtype):
    with tracing(), OpByOp():
        return results_and_gradients(function, tensors, dtype)


def results_and_gradients(function, tensors, cotangent_type):
    results = function(*tensors)
    outputs = [result for result in results if result.requires_grad]
    inputs = [tensor for tensor in tensors if tensor.requires_grad]
    if not outputs:
        return results
    generator = torch.Generator().manual_seed(0)
    with _disable_current_modes():
        cotangents = [
            torch.randn(output.shape, generator=generator).to(cotangent_type).to(output.dtype)
            for output in outputs
        ]
    gradients = torch.autograd.grad(outputs, inputs, cotangents, materialize_grads=True)
    return [*results, *gradients]


def in_float64(tensor):
    """With the same strides and offset, which as_strided depends on."""
    if not tensor.is_floating_point():
        return tensor
    memory = torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage()).double()
    wide = memory.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
    return wide.requires_grad_(tensor.requires_grad)


def assert_as_accurate(actual, eager, exact):
    """Where eager's own rounding exceeds the tolerance, ours may be up to twice as large.

    It is never more than MOST_ROUNDINGS of the largest element, plus one.
    """
    assert (actual.dtype, actual.shape) == (eager.dtype, eager.shape)
    finite = eager.isfinite() & exact.isfinite()
    torch.testing.assert_close(actual[~finite], eager[~finite], equal_nan=True)
    rtol, atol = default_tolerances(eager.dtype)
    exact = exact[finite].double()
    rounding = (eager[finite].double() - exact).abs().max().item()
    most = MOST_ROUNDINGS * torch.finfo(eager.dtype).eps * (1 + exact.abs().max().item())
    atol += min(2 * rounding, most)
    torch.testing.assert_close(actual[finite].double(), exact, rtol=rtol, atol=atol)


def check_sample(op, sample, dtype, run):
    """`run` is `traced` or `op_by_op`."""
    leaves, structure = tree_flatten(([sample.input, *sample.args], sample.kwargs))
    places = [place for place, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]

    def function(*tensors):
        filled = list(leaves)
        for place, tensor in zip(places, tensors, strict=True):
            filled[place] = tensor
        args, kwargs = tree_unflatten(filled, structure)
        return [leaf for leaf in tree_leaves(op(*args, **kwargs)) if torch.is_tensor(leaf)]

    tensors = [
        leaves[place].detach().requires_grad_(leaves[place].requires_grad) for place in places
    ]
    wide = list(map(in_float64, tensors))
    untouched = [t.detach().clone() for t in tensors]
    eager = results_and_gradients(function, tensors, dtype)
    for tensor, original in zip(tensors, untouched, strict=True):
        if not tensor.requires_grad and not torch.equal(tensor, original):
            tensor.copy_(original)  # Running statistics.
    actual = run(function, tensors, dtype)
    assert len(actual) == len(eager)
    for index, (ours, theirs) in enumerate(zip(actual, eager, strict=True)):
        try:
            torch.testing.assert_close(ours, theirs, equal_nan=True)
        except AssertionError:
            if not theirs.is_floating_point() or theirs.dtype == torch.float64:
                raise
            exact = results_and_gradients(function, wide, dtype)[index]
            assert_as_accurate(ours.detach(), theirs.detach(), exact.detach())
