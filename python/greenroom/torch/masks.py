"""Recognises attention masks that are causal or hide nothing.

While it is traced, transformers spells such masks out from positions. Told that attention is causal
instead, the kernel skips half of the scores.
"""

from __future__ import annotations

import math
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.node import map_arg
from torch.utils._python_dispatch import _disable_current_modes

from greenroom.torch import fused_ops
from greenroom.torch.nodes import argument, is_op, is_random, traced, traced_tensors

_MOST_ELEMENTS = 1 << 27


def _known_nodes(graph: Graph) -> set[Node]:
    """Those of moderate, fixed size that depend on no input and on no draw."""
    known: set[Node] = set()
    for node in graph.nodes:
        if (
            is_op(node)
            and node.target.namespace == "aten"
            and known.issuperset(node.all_input_nodes)
            and not is_random(node)
            and all(type(t.numel()) is int for t in traced_tensors(node))
            and all(t.numel() <= _MOST_ELEMENTS for t in traced_tensors(node))
        ):
            known.add(node)
    return known


def _evaluate(mask: Node, values: dict[Node, Any]) -> torch.Tensor:
    needed, waiting = set(), [mask]
    while waiting:
        node = waiting.pop()
        if node not in needed and node not in values:
            needed.add(node)
            waiting.extend(node.all_input_nodes)
    for node in sorted(needed):
        args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
        values[node] = node.target(*args, **kwargs)
    return values[mask]


def _causality(mask: torch.Tensor, queries: int, keys: int) -> bool | None:
    """True for a causal mask, False for one that hides nothing, None for any other."""
    visible = mask if mask.dtype == torch.bool else mask == 0
    if visible.all():
        return False
    # Every query of a causal mask sees a key, beside which the lowest number weighs nothing.
    if mask.dtype != torch.bool:
        lowest = torch.finfo(mask.dtype).min if mask.dtype != torch.float16 else -math.inf
        if not (visible | (mask <= lowest)).all():
            return None
    causal = torch.ones(queries, keys, dtype=torch.bool, device=mask.device).tril()
    return True if (visible == causal).all() else None


def simplify_masks(graph: Graph) -> None:
    ops = (fused_ops.attention, fused_ops.attention_backward)
    masked = [node for node in graph.nodes if node.target in ops and argument(node, "mask")]
    known = _known_nodes(graph) if masked else set()
    values: dict[Node, Any] = {}
    verdicts: dict[Any, bool | None] = {}
    for node in masked:
        mask = argument(node, "mask")
        sizes = [traced(argument(node, name)).size(2) for name in ("q", "k")]
        if mask not in known or any(type(size) is not int for size in sizes):
            continue
        if math.prod(sizes) > _MOST_ELEMENTS:
            continue
        if (mask, *sizes) not in verdicts:
            with _disable_current_modes(), torch._C._DisableAutocast():
                verdicts[mask, *sizes] = _causality(_evaluate(mask, values), *sizes)
        if (causal := verdicts[mask, *sizes]) is not None:
            names = [declared.name for declared in node.target._schema.arguments]
            node.update_arg(names.index("mask"), None)
            node.update_arg(names.index("causal"), causal or argument(node, "causal"))
