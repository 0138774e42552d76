"""Decides which of a graph's nodes the engine runs, and in how many stages.

Most graphs are one stage. PyTorch runs what an engine graph cannot hold, between stages: shapes
that depend on data, control flow, other devices and sparse layouts. Time alternates between the
two: PyTorch has the even times and the engine the odd ones. A view has no place of its own, and is
made by whichever side reads it.
"""

from __future__ import annotations

import operator

from greenroom.torch import fused_ops
from greenroom.torch.lowering import usable_rule
from greenroom.torch.nodes import (
    addresses_memory,
    aten,
    is_number,
    is_op,
    is_view,
    mutates,
    op_name,
    root_of,
    traced,
    traced_tensors,
)
from greenroom.torch.specs import SYMBOLIC

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols, statically_known_true
from torch.utils._pytree import tree_leaves

_BOOKKEEPING = (
    fused_ops.random_key,
    aten._assert_scalar.default,
    aten._assert_tensor_metadata.default,
    aten.sym_constrain_range.default,
    aten.sym_constrain_range_for_size.default,
)


def _depends_on_data(node: Node) -> bool:
    leaves = tree_leaves(traced(node))
    return any(
        has_free_unbacked_symbols(leaf)
        for leaf in leaves
        if isinstance(leaf, (torch.Tensor, *SYMBOLIC))
    )


def _is_strided(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and not (tensor.is_quantized or tensor.is_nested)


def _engine_device(graph: Graph) -> torch.device:
    devices = (tensor.device for node in graph.nodes for tensor in traced_tensors(node))
    return next((device for device in devices if device.type == "cuda"), torch.device("cpu"))


class Placement:
    def __init__(self, graph: Graph) -> None:
        self.device = _engine_device(graph)
        self.times: dict[Node, int] = {}
        # Whatever PyTorch has to compute itself, or is given.
        self.in_torch: set[Node] = set()
        self._foreign = {node for node in graph.nodes if self._is_foreign(node)}
        floor = latest = 0
        for node in graph.nodes:
            if node.op == "output":
                continue
            time = max((self.times[source] for source in node.all_input_nodes), default=0)
            if node.op != "call_function":
                self.in_torch.add(node)
            elif self._needs_torch(node):
                self.in_torch.add(node)
                if mutates(node):
                    floor = latest + latest % 2
                time = max(time + time % 2, floor)
            elif not is_view(node) and not is_number(node):
                time = max(time, floor) | 1
            self.times[node] = time
            latest = max(latest, time)

    def is_free(self, node: Node) -> bool:
        """Whether `node` only names or checks what is there, so that no kernel is involved."""
        if node.op != "call_function" or is_view(node) or node.target in _BOOKKEEPING:
            return True
        computes = is_op(node) or isinstance(node.target, torch._ops.HigherOrderOperator)
        return not computes or op_name(node).startswith("aten.sym_")

    def fallback_ops(self) -> set[str]:
        """Those that are known without shapes. A rule may still decline its arguments."""
        return {
            op_name(node)
            for node in self.times
            if not self.is_free(node) and (node in self.in_torch or usable_rule(node) is None)
        }

    def engine_can_read(self, node: Node) -> bool:
        return node not in self._foreign

    def _is_foreign(self, node: Node) -> bool:
        return _depends_on_data(node) or not all(
            _is_strided(tensor)
            and (
                tensor.device == self.device or (tensor.dim() == 0 and tensor.device.type == "cpu")
            )
            for tensor in traced_tensors(node)
        )

    def _needs_torch(self, node: Node) -> bool:
        if node.target is operator.getitem:
            return node.args[0] in self.in_torch
        if is_number(node):
            return node in self._foreign
        if not is_op(node) or node.target in _BOOKKEEPING[:2] or mutates(node):
            return True
        if any(source in self._foreign for source in (node, *node.all_input_nodes)):
            return True
        if any(tensor.device != self.device for tensor in traced_tensors(node)):
            return True
        if addresses_memory(node):
            return usable_rule(node) is None or not self._engine_has_memory(node)
        return is_view(node) and root_of(node) in self.in_torch and usable_rule(node) is None

    def _engine_has_memory(self, node: Node) -> bool:
        """Whether all the memory that `node` may address consists of an engine value's elements."""
        root = root_of(node.args[0])
        whole, part = traced(root), traced(node.args[0])
        if root in self.in_torch or whole.dtype != part.dtype:
            return False
        if node.target is aten.as_strided_scatter.default and root is not node.args[0]:
            return False
        stored = whole.untyped_storage().nbytes()
        return bool(statically_known_true(stored == whole.numel() * whole.element_size()))
