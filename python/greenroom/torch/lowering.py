"""From a functional ATen graph to a GraphBuilder's ops.

    with tracing():
        module = <trace, with decomposition_table()>
    rewrite(module)
    lowered = lower(builder, module, inputs, key)

`rewrite` wants forward and backward in one graph, where there is a backward.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch

if TYPE_CHECKING:
    from greenroom._core import GraphBuilder, Ref


@dataclass(frozen=True)
class Lowered:
    # One for each leaf of the graph's output, in order; None where the graph returns None.
    outputs: list[Ref | None]
    # The ops that run PyTorch's own kernels, sorted, as in "aten.sort.stable".
    fallback_ops: tuple[str, ...]
    uses_key: bool


@contextlib.contextmanager
def tracing() -> Iterator[None]:
    """Keeps attention and dropout whole while a graph is traced."""
    yield


def decomposition_table() -> dict[Any, Callable[..., Any]]:
    """What to trace with."""
    return {}


def rewrite(module: torch.fx.GraphModule) -> None:
    """Replaces patterns with our fused ops, in place. Placeholders and outputs keep their order."""


def lower(
    builder: GraphBuilder, module: torch.fx.GraphModule, inputs: Sequence[Ref | None], key: Ref
) -> Lowered:
    """Adds `module`'s nodes to `builder`.

    Every node has a fake tensor of fixed shape in meta["val"]. `inputs` has a value of that shape
    and type for each placeholder, or None for one that nothing reads. `key` is int64[2], a seed
    and a counter. Raises UnsupportedGraph for what one engine graph cannot hold, such as a shape
    that depends on data.
    """
    raise NotImplementedError
