"""Decides which of a graph's nodes the engine runs, and in how many stages.

Most graphs are one stage. PyTorch runs what an engine graph cannot hold, between stages: shapes
that depend on data, control flow, other devices and sparse layouts. Time alternates between the
two: PyTorch has the even times and the engine the odd ones. A view has no place of its own, and is
made by whichever side reads it.
"""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols, statically_known_true
from torch.utils._pytree import tree_leaves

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
from greenroom.torch.specs import SYMBOLIC, extents

_ALWAYS_IN_TORCH = (fused_ops.random_key, aten._assert_scalar.default)
_BOOKKEEPING = (
    *_ALWAYS_IN_TORCH,
    aten._assert_tensor_metadata.default,
    aten.sym_constrain_range.default,
    aten.sym_constrain_range_for_size.default,
)


def _given_symbols(graph: Graph, device: torch.device) -> set[Any]:
    """Those that a call's shapes and numbers decide, and that do not stem from data.

    A number that nothing needs, such as an input's offset, is left out.
    """
    tensors = (tensor for node in graph.nodes for tensor in traced_tensors(node))
    sizes = (size for tensor in filter(_is_strided, tensors) for size in extents(tensor))
    needed = {
        s for size in sizes if isinstance(size, SYMBOLIC) for s in size.node.expr.free_symbols
    }
    numbers: list[Any] = []
    for node in graph.find_nodes(op="placeholder"):
        value = traced(node)
        if _is_strided(value):
            is_plain = _is_readable(value, device) and not has_free_unbacked_symbols(value)
            numbers += extents(value) if is_plain else ()
        elif isinstance(value, SYMBOLIC) and (node.users or value.node.expr in needed):
            numbers.append(value)
    return {
        number.node.expr
        for number in numbers
        if isinstance(number, SYMBOLIC)
        and number.node.expr.is_Symbol
        and not has_free_unbacked_symbols(number)
    }


def _is_strided(value: Any) -> bool:
    if not isinstance(value, torch.Tensor):
        return False
    return value.layout == torch.strided and not (value.is_quantized or value.is_nested)


def _is_readable(tensor: torch.Tensor, device: torch.device) -> bool:
    """PyTorch lets a 0-d tensor on the host join an op on any device."""
    return bool(tensor.device == device or (tensor.dim() == 0 and tensor.device.type == "cpu"))


def _engine_device(graph: Graph) -> torch.device:
    devices = (tensor.device for node in graph.nodes for tensor in traced_tensors(node))
    return next((device for device in devices if device.type == "cuda"), torch.device("cpu"))


class Placement:
    def __init__(self, graph: Graph) -> None:
        self.device = _engine_device(graph)
        self.times: dict[Node, int] = {}
        # Whatever PyTorch has to compute itself, or is given.
        self.in_torch: set[Node] = set()
        symbols = _given_symbols(graph, self.device)
        self._foreign = {node for node in graph.nodes if self._is_foreign(node, symbols)}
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

    def _is_foreign(self, node: Node, symbols: set[Any]) -> bool:
        numbers = []
        for leaf in tree_leaves(traced(node)):
            if not _is_strided(leaf):
                numbers.append(leaf)
            elif not _is_readable(leaf, self.device):
                return True
            else:
                numbers += extents(leaf)
                if node.op == "call_function" and not is_view(node):
                    numbers.append(leaf.storage_offset())
        return not all(
            number.node.expr.free_symbols <= symbols
            if isinstance(number, SYMBOLIC)
            else isinstance(number, int | float | None)
            for number in numbers
        )

    def _needs_torch(self, node: Node) -> bool:
        if node.target is operator.getitem:
            return node.args[0] in self.in_torch
        if is_number(node):
            return node in self._foreign
        if not is_op(node) or node.target in _ALWAYS_IN_TORCH or mutates(node):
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
