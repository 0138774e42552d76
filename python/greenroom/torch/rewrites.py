"""Replaces patterns with ops that keep less between the forward and the backward pass."""

from __future__ import annotations

import math
import operator
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.utils.checkpoint import CheckpointPolicy

from greenroom.torch import fused_ops
from greenroom.torch.masks import simplify_masks
from greenroom.torch.nodes import argument, aten, is_random, traced
from greenroom.torch.patterns import Names, is_call, match, match_below, named
from greenroom.torch.values import compute_type

_CUBIC = 0.044715
_SLOPE = math.sqrt(2 / math.pi)
_INNER = (aten.mul, (aten.add, "x", (aten.mul, (aten.pow, "x", 3), _CUBIC)), _SLOPE)
_GELU = (
    aten.mul,
    named("half", (aten.mul, "x", 0.5)),
    named("gate", (aten.add, named("tanh", (aten.tanh, _INNER)), 1)),
)
# Autograd adds three terms to the gradient of x, one for each place where the formula has it.
_LINEAR_TERM = named(
    "linear", (aten.mul, (aten.tanh_backward, (aten.mul, "dy", "half"), "tanh"), _SLOPE)
)
_CUBIC_TERM = named(
    "cubic", (aten.mul, (aten.mul, _LINEAR_TERM, _CUBIC), (aten.mul, (aten.pow, "x", 2), 3))
)
_OUTER_TERM = named("outer", (aten.mul, (aten.mul, "dy", "gate"), 0.5))


def _nodes(graph: Graph, *targets: Any) -> list[Node]:
    return [n for target in targets for n in graph.find_nodes(op="call_function", target=target)]


def _become(node: Node, target: Any, *args: Any, **kwargs: Any) -> None:
    """Changes what `node` computes. It keeps its users and its metadata."""
    with node.graph.inserting_before(node):
        replacement = node.graph.call_function(target, args, kwargs)
    replacement.meta = node.meta
    node.replace_all_uses_with(replacement)
    node.graph.erase_node(node)


def _drop_detach(graph: Graph) -> None:
    """Autograd is done, so these only stand between the parts of a pattern."""
    for node in _nodes(graph, aten.detach.default):
        node.replace_all_uses_with(node.args[0], lambda user: user.op != "output")


def _drop_attention_copies(graph: Graph) -> None:
    """Each only kept a write to the result from the backward pass, and no write is left."""
    for node in _nodes(graph, aten.clone.default):
        result = node.args[0]
        is_attention = (
            result.target is operator.getitem and result.args[0].target is fused_ops.attention
        )
        if is_attention and not node.kwargs:
            node.replace_all_uses_with(result)


def _share_key(graph: Graph) -> None:
    """One key for each device, drawn once: a recomputed op must see the same one."""
    first: dict[Any, Node] = {}
    for node in _nodes(graph, fused_ops.random_key):
        kept = first.setdefault(traced(node).device, node)
        kept.meta["recompute"] = CheckpointPolicy.MUST_SAVE
        if kept is not node:
            node.replace_all_uses_with(kept)


def _keep_draws(graph: Graph) -> None:
    """What PyTorch's generator gave is kept for the backward pass, even inside a checkpoint."""
    for node in filter(is_random, graph.nodes):
        parts = [user for user in node.users if user.target is operator.getitem]
        for kept in (node, *parts):
            kept.meta["recompute"] = CheckpointPolicy.MUST_SAVE


def _is_sum(node: Node) -> bool:
    return node.target is aten.add.Tensor and not node.kwargs


def _total_of(term: Node) -> Node | None:
    """The end of the chain of additions that `term` enters, if it enters exactly one."""
    sums = [user for user in term.users if _is_sum(user)]
    if len(sums) != 1:
        return None
    total = sums[0]
    while len(total.users) == 1 and _is_sum(next(iter(total.users))):
        total = next(iter(total.users))
    return total


def _fuse_gelu_backward(forward: Names) -> bool:
    names = match_below(_CUBIC_TERM, forward["tanh"], 4, forward)
    names = names and match_below(_OUTER_TERM, forward["gate"], 2, names)
    if not names:
        return False
    terms = [names["linear"], names["cubic"], names["outer"]]
    totals = set(map(_total_of, terms))
    if None in totals or len(totals) > 1 or [len(term.users) for term in terms] != [2, 1, 1]:
        return False
    for term in terms[:2]:
        (addition,) = filter(_is_sum, term.users)
        addition.replace_all_uses_with(addition.args[addition.args[0] is term])
        addition.graph.erase_node(addition)
    _become(terms[2], aten.gelu_backward.default, names["dy"], names["x"], approximate="tanh")
    return True


def _fuse_gelu(graph: Graph) -> None:
    for node in _nodes(graph, aten.mul.Tensor):
        names = match(_GELU, node)
        if not names or traced(names["x"]).dtype != traced(node).dtype:
            continue
        if len(names["tanh"].users) == 1 or _fuse_gelu_backward(names):
            _become(node, aten.gelu.default, names["x"], approximate="tanh")


def _fuse_cross_entropy(graph: Graph) -> None:
    for loss in _nodes(graph, aten.nll_loss_forward.default):
        log_p, *options = loss.args
        if not is_call(log_p, aten._log_softmax) or log_p.args[2]:
            continue
        logits, fake = log_p.args[0], traced(log_p)
        if fake.dim() != 2 or log_p.args[1] % 2 != 1 or not fake.is_floating_point():
            continue
        # Any other reader needs the log-probabilities in full, and then nothing is gained.
        gradients = [
            user
            for user in log_p.users
            if is_call(user, aten._log_softmax_backward_data)
            and is_call(user.args[0], aten.nll_loss_backward)
            and user.args[0].args[1:6] == loss.args
        ]
        if set(log_p.users) - {loss, *gradients, *(node.args[0] for node in gradients)}:
            continue
        with graph.inserting_after(loss):
            lse = graph.call_function(operator.getitem, (loss, 2))
        with fake.fake_mode:
            statistic = fake.new_empty(fake.size(0), dtype=compute_type(fake.dtype))
        lse.meta = {**loss.meta, "val": statistic}
        loss.meta["val"] = (*traced(loss), statistic)
        for changed in (lse, loss):
            changed.meta.pop("tensor_meta", None)
        _become(loss, fused_ops.cross_entropy, logits, *options)
        for node in gradients:
            dloss, *_, total = node.args[0].args
            _become(node, fused_ops.cross_entropy_backward, dloss, logits, *options, total, lse)


def _forget_pool_indices(graph: Graph) -> None:
    """The engine finds each maximum again, which costs less than keeping int64 indices."""
    for rank, forward, backward in (
        (2, aten.max_pool2d_with_indices, aten.max_pool2d_with_indices_backward),
        (3, aten.max_pool3d_with_indices, aten.max_pool3d_with_indices_backward),
    ):
        for node in _nodes(graph, backward.default):
            dy, x, *window, indices = node.args
            if indices.target is not operator.getitem or not is_call(indices.args[0], forward):
                continue
            names = ("self", "kernel_size", "stride", "padding", "dilation", "ceil_mode")
            if all(argument(indices.args[0], name) == argument(node, name) for name in names):
                _become(node, fused_ops.max_pool_backward, dy, x, rank, *window)


def _clamp_gradients_by_output(graph: Graph) -> None:
    """ReLU6's output shows where it clamped, and the next layer keeps that anyway."""
    clamped = {}
    for node in graph.nodes:
        if node.target not in (aten.hardtanh.default, aten.hardtanh_backward.default):
            continue
        x, low, high = (argument(node, name) for name in ("self", "min_val", "max_val"))
        while is_call(x, aten.clone):
            x = x.args[0]
        if node.target is aten.hardtanh.default:
            # Only bounds that every type holds exactly can be recognised in the output.
            if low in range(-256, 257) and high in range(-256, 257):
                clamped[x, low, high] = node
        elif (x, low, high) in clamped:
            node.update_arg(1, clamped[x, low, high])


def rewrite(module: GraphModule) -> None:
    """Replaces patterns with our fused ops, in place. Placeholders and outputs keep their order."""
    graph = module.graph
    _drop_detach(graph)
    _drop_attention_copies(graph)
    _share_key(graph)
    _keep_draws(graph)
    _drop_unused(graph)
    simplify_masks(graph)
    _fuse_gelu(graph)
    _fuse_cross_entropy(graph)
    _forget_pool_indices(graph)
    _clamp_gradients_by_output(graph)
    _drop_unused(graph)
    module.recompile()


def _drop_unused(graph: Graph) -> None:
    """An op with no result is there for its effect, such as a check."""
    graph.eliminate_dead_code(
        lambda node: (
            node.is_impure()
            or (isinstance(node.target, torch._ops.OpOverload) and not node.target._schema.returns)
        )
    )
