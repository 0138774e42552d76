"""Runs a language model's output layer and its loss a few thousand classes at a time.

No kernel then needs the whole logits, so a budget can drop each part and compute it again.
"""

from __future__ import annotations

import functools
from collections.abc import Collection
from typing import Any

import torch
from torch.fx import Graph, Node

from greenroom.torch import fused_ops
from greenroom.torch.nodes import aten, is_number, traced, untransposed
from greenroom.torch.ops.indexing import from_the_start
from greenroom.torch.ops.losses import Softmax, Targets
from greenroom.torch.rules import Call, Rule
from greenroom.torch.values import Value, compute_type, concat

_CLASSES = 8192  # In a part.
_SMALLEST = 8 << 20  # Logits. Fewer are not worth the further kernels.
_OF_THE_LOSS = (
    fused_ops.cross_entropy,
    fused_ops.cross_entropy_backward,
    fused_ops.top_and_entropy,
)


def _readers(start: Node) -> list[Node]:
    """Of `start`'s rows, through views and through casts to or from the type of computing."""
    found, fake = [], traced(start)
    for user in start.users:
        if user.target in (aten.view.default, aten._unsafe_view.default, aten._to_copy.default):
            result = traced(user)
            keeps_rows = result.dim() > 0 and str(result.shape[-1]) == str(fake.shape[-1])
            if keeps_rows and compute_type(result.dtype) == compute_type(fake.dtype):
                found += _readers(user)
                continue
        if user.target is aten.t.default:
            found += _readers_of_transpose(user)
        elif not is_number(user):
            found.append(user)
    return found


def _readers_of_transpose(node: Node) -> list[Node]:
    is_factor = all(user.target is aten.mm.default for user in node.users)
    return list(node.users) if is_factor else [node]


def _kind_of_gradient(node: Node, layer: Node) -> str | None:
    """Which of the layer's gradients `node` computes from that of the logits."""
    if node.target is aten.sum.dim_IntList:
        return "bias" if node.args[1] == [0] and traced(node.args[0]).dim() == 2 else None
    if node.target is not aten.mm.default:
        return None
    (left, left_turned), (right, right_turned) = map(untransposed, node.args)
    (x, x_turned), (weights, weights_turned) = map(untransposed, layer.args[-2:])
    if right is weights and right_turned != weights_turned and not left_turned:
        return "input"
    if left is x and left_turned != x_turned and not right_turned:
        return "weights"
    return "transposed weights" if right is x and right_turned == x_turned and left_turned else None


def _times(a: Value, b: Value) -> Value:
    return a.op("MatMul", b, shape=(a.shape[0], b.shape[1]))


class _Layer:
    """Its rules are called in the order in which they stand here."""

    def __init__(self, with_entropy: bool, kinds: Collection[str | None]) -> None:
        self._softmax = Softmax(with_entropy)
        self._gradients: dict[str | None, list[Value]] = {kind: [] for kind in kinds}
        self._logits: dict[int, Value] = {}  # By their first class.

    def product(self, call: Call, *operands: Value) -> Any:
        *self._bias, self._x, self._weights = operands
        return call.zeros()  # Only the rules below stand for its readers.

    def loss(self, call: Call, logits: Value, target: Value, *options: Any) -> list[Value]:
        targets, count = Targets(call, target, *options), logits.shape[1]
        # A class that is out of range fails the step here.
        classes = call.emit.range(count).gather(0, from_the_start(targets.classes, count))
        self._classes, picked = classes.along(0, 2), call.wide(0)
        for start in range(0, count, _CLASSES):
            width = min(_CLASSES, count - start)
            part = _times(self._x, self._weights.slice(1, start, width))
            for bias in self._bias:
                part = part + bias.slice(0, start, width)
            self._logits[start] = part = part.widened()
            self._softmax.add(part)
            places = (self._classes - start).map("Clip", 0, width - 1)
            here = part.op("GatherElements", places, shape=places.shape, axis=1)
            picked = (self._classes >= start).select(here, picked)
        top, total = self._softmax.top_and_sum()
        losses = targets.counts.select((total.map("Log") + (top - picked)).flat(), 0)
        return [*targets.reduce(losses), (total.map("Log") + top).flat()]

    def statistics(self, call: Call, logits: Value) -> list[Value]:
        return self._softmax.best_and_entropy()

    def loss_gradient(
        self, call: Call, dloss: Value, _: Value, target: Value, *options: Any
    ) -> Any:
        *settings, total, lse = options
        rows = Targets(call, target, *settings).row_gradients(dloss, total).along(0, 2)
        for start, part in self._logits.items():
            chosen = call.emit.range(part.shape[1]).equals(self._classes - start).to(part.dtype)
            dy = (((part - lse.along(0, 2)).map("Exp") - chosen) * rows).to(self._x.dtype)
            for kind, parts in self._gradients.items():
                if kind == "input":
                    weights = self._weights.slice(1, start, part.shape[1]).permute([1, 0])
                    parts[:] = [sum(parts, _times(dy, weights).widened())]
                elif kind == "weights":
                    parts.append(_times(self._x.permute([1, 0]), dy))
                else:
                    turned = dy.permute([1, 0])
                    parts.append(
                        turned.widened().sum([1]) if kind == "bias" else _times(turned, self._x)
                    )
        return call.zeros()

    def gradient(self, kind: str | None, call: Call, *_: Any) -> Value:
        return concat(self._gradients[kind], 1 if kind == "weights" else 0).reshape(call.shape)


def _rules_of(node: Node) -> dict[Node, Rule]:
    rows, classes = traced(node).shape
    is_small = isinstance(rows, int) and isinstance(classes, int) and rows * classes < _SMALLEST
    if not isinstance(classes, int) or classes < 2 * _CLASSES or is_small or node.kwargs:
        return {}
    if len(node.args) == 3 and traced(node.args[0]).shape != torch.Size([classes]):
        return {}
    readers = sorted(_readers(node))
    by_op = {reader.target: reader for reader in readers}
    if len(by_op) < len(readers) or not by_op.keys() <= set(_OF_THE_LOSS):
        return {}
    loss, backward, statistics = map(by_op.get, _OF_THE_LOSS)
    if (
        loss is None
        or loss is not readers[0]
        or traced(loss.args[0]).element_size() < traced(node).element_size()
    ):
        return {}
    kinds = {each: _kind_of_gradient(each, node) for each in _readers(backward)} if backward else {}
    if None in kinds.values():
        return {}
    layer = _Layer(statistics is not None, kinds.values())
    rules: dict[Node | None, Rule] = {
        node: layer.product,
        loss: layer.loss,
        statistics: layer.statistics,
        backward: layer.loss_gradient,
    }
    rules |= {each: functools.partial(layer.gradient, kind) for each, kind in kinds.items()}
    return {each: rule for each, rule in rules.items() if each is not None}


def rules_for(graph: Graph, skipped: Collection[Node]) -> dict[Node, Rule]:
    """For the large products that only a cross entropy reads, and for all that follows them."""
    rules: dict[Node, Rule] = {}
    for target in (aten.mm.default, aten.addmm.default):
        for node in graph.find_nodes(op="call_function", target=target):
            rules |= {} if node in skipped else _rules_of(node)
    return rules
