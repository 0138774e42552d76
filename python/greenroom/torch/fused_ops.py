"""The engine's fused ops as PyTorch ops, so that they can stand in a traced graph.

Random ones are pure functions of a key and a stream, as in graph/kernel_ops/training_ops.h.
That is how a backward pass repeats a draw instead of keeping it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from greenroom.torch.values import compute_type

LIBRARY = torch.library.Library("greenroom", "DEF")
OPS: list[Any] = []

_ATTENTION = "Tensor? mask, Tensor? key, float scale, bool causal, float ratio, int stream"
_LOSS = "Tensor logits, Tensor target, Tensor? weight, int reduction, SymInt ignore_index"


def _define(schema: str, fake: Callable[..., Any]) -> Any:
    name = LIBRARY.define(schema)
    torch.library.register_fake(f"greenroom::{name}", fake, lib=LIBRARY)
    OPS.append(getattr(torch.ops.greenroom, name).default)
    return OPS[-1]


def _statistic(x: torch.Tensor) -> torch.Tensor:
    return x.new_empty(x.shape[:-1], dtype=compute_type(x.dtype))


random_key = _define(
    "random_key(*, Device device) -> Tensor",
    lambda *, device: torch.empty(2, dtype=torch.int64, device=device),
)
uniform = _define(
    "uniform(Tensor key, SymInt[] size, int stream) -> Tensor",
    lambda key, size, stream: key.new_empty(size, dtype=torch.float32),
)
dropout = _define(
    "dropout(Tensor x, Tensor key, float ratio, int stream) -> Tensor",
    lambda x, *_: torch.empty_like(x),
)
attention = _define(
    f"attention(Tensor q, Tensor k, Tensor v, {_ATTENTION}) -> (Tensor, Tensor)",
    lambda q, k, v, *_: (
        q.new_empty(q.size(0), q.size(2), q.size(1), v.size(3)).transpose(1, 2),
        _statistic(q),
    ),
)
attention_backward = _define(
    "attention_backward(Tensor dy, Tensor q, Tensor k, Tensor v, Tensor y, Tensor lse, "
    f"{_ATTENTION}) -> (Tensor, Tensor, Tensor)",
    lambda dy, q, k, v, *_: tuple(map(torch.empty_like, (q, k, v))),
)
# nll_loss_forward of log_softmax, with each row's log-sum-exp as a third result.
cross_entropy = _define(
    f"cross_entropy({_LOSS}) -> (Tensor, Tensor, Tensor)",
    lambda logits, target, weight, reduction, ignore_index: (
        logits.new_empty(() if reduction else target.shape),
        logits.new_empty(()),
        _statistic(logits),
    ),
)
cross_entropy_backward = _define(
    f"cross_entropy_backward(Tensor dloss, {_LOSS}, Tensor total_weight, Tensor lse) -> Tensor",
    lambda dloss, logits, *_: logits.new_empty(logits.shape),
)
max_pool_backward = _define(
    "max_pool_backward(Tensor dy, Tensor x, int rank, int[] kernel, int[] stride, int[] padding, "
    "int[] dilation, bool ceil_mode) -> Tensor",
    lambda dy, x, *_: torch.empty_like(x),
)
# Of each row's softmax, with no gradient.
top_and_entropy = _define(
    "top_and_entropy(Tensor logits) -> (Tensor, Tensor)",
    lambda logits: (logits.new_empty(logits.shape[:-1], dtype=torch.int64), _statistic(logits)),
)
# Its argument, where PyTorch would have a sparse tensor.
sparse_gradient = _define("sparse_gradient(Tensor dense) -> Tensor", torch.empty_like)
