"""The gradients of embedding tables, as the rows that a batch has looked up."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from greenroom.torch import fused_ops
from greenroom.torch.nodes import aten
from greenroom.torch.values import Value, concat

_SMALLEST_TABLE = 16 << 20


def is_large_table(weight: torch.Tensor) -> bool:
    return bool(weight.dim() == 2 and weight.itemsize >= 4 and weight.nbytes >= _SMALLEST_TABLE)


def dense_backward(original: Callable[..., Any], *args: Any) -> Any:
    """Stands in for `embedding_backward`, since a trace cannot hold a sparse tensor."""
    gradient = original(*args[:-1], False)
    return fused_ops.sparse_gradient(gradient) if args[-1] else gradient


class Rows(NamedTuple):
    """An id may come several times. That of padding is -1, and its row is zero."""

    ids: Value
    gradients: Value


class Lookups(NamedTuple):
    nodes: list[Node]
    is_sparse: bool  # In PyTorch.

    @classmethod
    def of(cls, gradient: Node) -> Lookups | None:
        """None unless the gradient comes from lookups alone."""
        if gradient.target is aten.embedding_dense_backward.default:
            return None if gradient.args[-1] else cls([gradient], False)
        is_marked = gradient.target is fused_ops.sparse_gradient
        if not is_marked and (gradient.target is not aten.add.Tensor or gradient.kwargs):
            return None
        nodes, is_sparse = [], True
        for term in gradient.args:
            if not isinstance(term, Node) or (found := cls.of(term)) is None:
                return None
            nodes += found.nodes
            is_sparse &= is_marked or found.is_sparse
        return cls(nodes, is_sparse)

    def rows(self, value_of: Callable[[Node], Value]) -> Rows:
        ids, gradients = [], []
        for node in self.nodes:
            dy, index = value_of(node.args[0]), value_of(node.args[1]).to(torch.int64).flat()
            is_padding = index.equals(node.args[3])
            ids.append(is_padding.select(-1, index))
            gradients.append(
                is_padding.along(0, 2).select(0, dy.reshape((index.size, dy.shape[-1])))
            )
        return Rows(concat(ids, 0), concat(gradients, 0))
