"""Lets PyTorch call our fused ops, as it must in a branch of torch.cond, for example."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch._subclasses import FakeTensorMode
from torch.utils._pytree import tree_leaves

from greenroom.torch import fused_ops
from greenroom.torch.compiled_graph import DEFAULT_CACHE_SIZE, CompiledGraph, Settings


def _draw_key(*, device: torch.device) -> torch.Tensor:
    """From the device's generator, so that torch.manual_seed decides all our draws."""
    return torch.empty(2, dtype=torch.int64, device=device).random_()


class _TensorType(tuple[Any, ...]):
    """Shape, type and device."""


@functools.lru_cache(DEFAULT_CACHE_SIZE)
def _compiled(op: Any, *described: Any) -> CompiledGraph:
    graph = torch.fx.Graph()
    args = list(described)
    with FakeTensorMode():
        for place, item in enumerate(described):
            if isinstance(item, _TensorType):
                args[place] = graph.placeholder(f"input_{place}")
                args[place].meta["val"] = torch.empty(item[0], dtype=item[1], device=item[2])
        call = torch.fx.Proxy(graph.call_function(op, tuple(args)))
        fakes = op(*torch.fx.node.map_arg(args, lambda node: node.meta["val"]))
    call.node.meta["val"] = fakes
    results = [call[i].node for i in range(len(fakes))] if isinstance(fakes, tuple) else [call.node]
    for result, fake in zip(results, tree_leaves(fakes), strict=True):
        result.meta["val"] = fake
    graph.output(results)
    return CompiledGraph(torch.fx.GraphModule({}, graph), lambda _: None, Settings())


def _call(op: Any, *args: Any) -> Any:
    def describe(arg: Any) -> Any:
        if isinstance(arg, torch.Tensor):
            return _TensorType((arg.shape, arg.dtype, arg.device))
        return tuple(arg) if isinstance(arg, list) else arg

    tensors = [arg for arg in args if isinstance(arg, torch.Tensor)]
    results = _compiled(op, *map(describe, args))(tensors)
    return tuple(results) if results[1:] else results[0]


for _op in fused_ops.OPS:
    _kernel = _draw_key if _op is fused_ops.random_key else functools.partial(_call, _op)
    fused_ops.LIBRARY.impl(_op, _kernel, "CompositeExplicitAutograd")
