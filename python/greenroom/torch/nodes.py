"""What kind of node an ATen graph's node is."""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from greenroom.torch.specs import SYMBOLIC

aten = torch.ops.aten


def traced(node: Node) -> Any:
    """The fake tensors or symbols that stood for `node`'s result."""
    return node.meta.get("val")


def traced_tensors(node: Node) -> list[torch.Tensor]:
    value = traced(node)
    if isinstance(value, torch.Tensor):
        return [value]
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def is_number(node: Node) -> bool:
    return isinstance(traced(node), (int, float, *SYMBOLIC))


def is_op(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload)


def is_random(node: Node) -> bool:
    return is_op(node) and torch.Tag.nondeterministic_seeded in node.target.tags


def is_view(node: Node) -> bool:
    """Whether the result shares the memory of the first argument."""
    if node.target is operator.getitem:
        return is_view(node.args[0])
    views = is_op(node) and (node.target.is_view or node.target is aten._unsafe_view.default)
    return views and isinstance(node.args[0], Node)


def root_of(node: Node) -> Node:
    """The node that owns the memory which `node` views."""
    while is_view(node):
        node = node.args[0]
    return node


def addresses_memory(node: Node) -> bool:
    """Whether the result depends on where the first argument's elements lie."""
    packet = getattr(node.target, "overloadpacket", None)
    return packet in (aten.as_strided, aten.as_strided_copy, aten.as_strided_scatter)


def mutates(node: Node) -> bool:
    return is_op(node) and bool(node.target._schema.is_mutable)


def argument(node: Node, name: str) -> Any:
    """An op's argument by its name in the schema, or its default."""
    for position, declared in enumerate(node.target._schema.arguments):
        if declared.name == name:
            if position < len(node.args):
                return node.args[position]
            return node.kwargs.get(name, declared.default_value)
    raise KeyError(name)


def op_name(node: Node) -> str:
    if is_op(node):
        return str(node.target)
    name = getattr(node.target, "__name__", str(node.target))
    if isinstance(node.target, torch._ops.HigherOrderOperator):
        # Such a wrapper only makes the op among its arguments look functional.
        wrapped = (str(arg) for arg in node.args if isinstance(arg, torch._ops.OpOverload))
        return next(wrapped, f"higher_order.{name}")
    return name


def untransposed(node: Node) -> tuple[Node, bool]:
    """The matrix that `node` is made from by transposing, and whether that turns it."""
    turned = False
    while node.target is aten.t.default:
        node, turned = node.args[0], not turned
    return node, turned
