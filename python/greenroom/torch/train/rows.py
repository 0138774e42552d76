"""The gradients of embedding tables, as the rows that a batch has looked up."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from greenroom.torch import fused_ops
from greenroom.torch.nodes import aten
from greenroom.torch.values import Value, concat

_SMALLEST_TABLE = 16 << 20
_SUM, _MEAN = 0, 1  # Modes of an embedding bag.


def is_large_table(weight: torch.Tensor) -> bool:
    return bool(weight.dim() == 2 and weight.numel() * weight.itemsize >= _SMALLEST_TABLE)


def dense_backward(original: Callable[..., Any], *args: Any) -> Any:
    """Stands in for `embedding_backward`, since a trace cannot hold a sparse tensor."""
    gradient = original(*args[:-1], False)
    return fused_ops.sparse_gradient(gradient) if args[-1] else gradient


def embedding_bag(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Stands in for that op with a lookup and a sum, if the table's gradient should be rows."""
    declared = aten.embedding_bag.padding_idx._schema.arguments
    given = dict(zip((each.name for each in declared), args, strict=False)) | kwargs
    weight, ids, offsets = (given[name] for name in ("weight", "indices", "offsets"))
    mode, sparse = given.get("mode", _SUM), given.get("sparse", False)
    if mode > _MEAN or given.get("scale_grad_by_freq") or not (sparse or is_large_table(weight)):
        return original(*args, **kwargs)
    padding = -1 if given.get("padding_idx") is None else given["padding_idx"] % weight.shape[0]
    rows = torch.embedding(weight, ids, padding, sparse=sparse)
    rows = rows.to(torch.promote_types(rows.dtype, torch.float32))
    if (factors := given.get("per_sample_weights")) is not None:
        rows = rows * factors[:, None]
    # An offset beyond the ids, or a first one that is not 0, gives an index out of range.
    starts = offsets.new_zeros(ids.shape[0] + 1).index_add(0, offsets, torch.ones_like(offsets))
    bags, counts = starts[:-1].cumsum(0) - 1, (ids != padding)[:, None]

    def summed(values: torch.Tensor) -> torch.Tensor:
        sums = values.new_zeros(offsets.shape[0], values.shape[1]).index_add(0, bags, values)
        return sums[:-1] if given.get("include_last_offset") else sums

    result = summed(rows if padding < 0 else rows.where(counts, 0))
    if mode == _MEAN:
        result = result / summed(counts.long()).clamp(min=1)
    return result.to(weight.dtype), *(ids.new_empty(0) for _ in range(3))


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

    def rows(self, value_of: Callable[[Node], Value], slots: Mapping[Node, Value]) -> Rows:
        """`slots` stand for the ids of a table that is cached."""
        ids, gradients = [], []
        for node in self.nodes:
            dy, index = value_of(node.args[0]), value_of(node.args[1]).to(torch.int64).flat()
            is_padding = index.equals(node.args[3])
            ids.append(is_padding.select(-1, slots.get(node.args[1], index).flat()))
            gradients.append(
                is_padding.along(0, 2).select(0, dy.reshape((index.size, dy.shape[-1])))
            )
        return Rows(concat(ids, 0), concat(gradients, 0))
