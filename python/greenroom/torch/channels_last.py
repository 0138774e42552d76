"""Guesses which activations the engine holds channels-last.

A forward graph hands the backward graph its saved tensors in the layout that they have anyway,
which saves a transposing copy on either side. A wrong guess costs only those copies.
"""

from __future__ import annotations

import operator

from torch.fx import Graph, Node

from greenroom.torch.nodes import aten, is_view, traced_tensors


def channels_last_nodes(graph: Graph) -> set[Node]:
    """Convolutions' results, and what is computed from them with the same rank."""
    found: set[Node] = set()
    for node in graph.nodes:
        if node.op != "call_function" or is_view(node) or not traced_tensors(node):
            continue
        rank = traced_tensors(node)[0].dim()
        sources = [source for source in node.all_input_nodes if source in found]
        follows = any(traced_tensors(source)[0].dim() == rank for source in sources)
        is_first = node.target is not operator.getitem or node.args[1] == 0
        if node.target is aten.convolution.default or (follows and is_first):
            found.add(node)
    return found
