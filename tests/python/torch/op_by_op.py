"""Eager PyTorch, with the engine computing each ATen op through its rule or decomposition.

With no tracing this is ten times as fast as AOTAutograd, which makes every sample affordable.
"""

import operator
from types import SimpleNamespace

import torch
from greenroom._core import GraphBuilder
from greenroom.torch.engines import shared_engine
from greenroom.torch.fallback import warn_about
from greenroom.torch.lowering import decomposition_table, lower
from greenroom.torch.rules import rule_for
from greenroom.torch.sizes import Sizes
from greenroom.torch.values import Emitter, engine_type
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

DECOMPOSITIONS = decomposition_table()


def on_the_engine(op, args, kwargs, expected):
    """`op`'s tensors. PyTorch's result, `expected`, stands in for the fake one."""
    graph, builder, inputs, refs = torch.fx.Graph(), GraphBuilder(), [], []

    def placeholder(tensor):
        node = graph.placeholder(f"input_{len(inputs)}")
        node.meta["val"] = tensor
        inputs.append(tensor)
        refs.append(builder.input(node.name, *engine_type(tensor.dtype, tensor.shape)))
        return node

    call = graph.call_function(op, *tree_map_only(torch.Tensor, placeholder, (args, kwargs)))
    call.meta["val"] = expected
    graph.output(
        [graph.call_function(operator.getitem, (call, i)) for i in range(len(expected))]
        if isinstance(expected, list | tuple)
        else [call]
    )
    lowered = lower(Emitter(builder), SimpleNamespace(graph=graph), Sizes(), refs, None, {})
    warn_about(lowered.fallback_ops)
    for index, ref in enumerate(filter(None, lowered.outputs)):
        builder.output(f"output_{index}", ref)
    session = shared_engine(torch.device("cpu")).compile(builder.build())
    return map(torch.from_dlpack, session.run([tensor.detach() for tensor in inputs]))


class OpByOp(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if rule_for(op) is None and not op._schema.is_mutable and not op.is_view:
            with self:
                result = DECOMPOSITIONS.get(op, op.decompose)(*args, **kwargs)
            if result is not NotImplemented:
                return result
        expected = op(*args, **kwargs)
        tensors = [leaf for leaf in tree_leaves(expected) if torch.is_tensor(leaf)]
        # Mutation and as_strided mean something only in a whole graph.
        if not tensors or op._schema.is_mutable or "strided" in op.name():
            return expected
        if op is torch.ops.aten.detach.default or tensors[0]._is_zerotensor():
            return expected
        if op.namespace == "greenroom" or (rule_for(op) is None and op.is_view):
            return expected
        for tensor, ours in zip(tensors, on_the_engine(op, args, kwargs, expected), strict=True):
            if op.is_view or op is torch.ops.aten._unsafe_view.default:
                torch.testing.assert_close(ours, tensor, rtol=0, atol=0, equal_nan=True)
            else:
                tensor.copy_(ours)
        return expected
