"""Runs a graph eagerly on the calls in which PyTorch's functional trace of it would lose a write.

That trace takes inputs to be as separate as they were in the first call, and sees nothing of an
input's memory but its elements.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from greenroom.torch.fallback import warn_about
from greenroom.torch.specs import address_range


class Writes:
    """Which inputs one of Dynamo's graphs writes to."""

    def __init__(self, module: GraphModule) -> None:
        traced = [
            node.meta.get("example_value") for node in module.graph.find_nodes(op="placeholder")
        ]
        self._tensors = [
            place
            for place, value in enumerate(traced)
            if isinstance(value, torch.Tensor)
            and value.layout == torch.strided
            and not value.is_nested
        ]
        self._written = {p for p in self._tensors if traced[p].is_inference() or traced[p]._version}
        self._count = len(traced)
        self._addresses_memory = any(
            "as_strided" in str(node.target)
            for node in module.graph.nodes
            if node.op != "placeholder"
        )

    def seen_in_trace(self) -> set[int]:
        """AOTAutograd also sees the writes that leave no mark on a tensor's version."""
        context = torch._guards.TracingContext.try_get()
        inputs = context.fw_metadata.input_info if context and context.fw_metadata else []
        written = {place for place, each in enumerate(inputs) if each.mutates_data}
        # It numbers the inputs otherwise if it has merged some.
        return set(self._tensors) if written and len(inputs) != self._count else written

    def add(self, written: set[int]) -> None:
        self._written |= written.intersection(self._tensors)

    def may_be_lost(self, inputs: Sequence[Any]) -> bool:
        if not self._written:
            return False
        written = [inputs[place] for place in self._written]
        if any(0 in tensor.stride() and tensor.numel() > 1 for tensor in written):
            return True
        if self._addresses_memory and any(
            tensor.nbytes != tensor.untyped_storage().nbytes() for tensor in written
        ):
            return True
        # Two storages may have the same memory, as after a round trip through NumPy.
        storages = ((inputs[place].untyped_storage(), place) for place in self._tensors)
        spans = sorted((each.data_ptr(), each.nbytes(), place) for each, place in storages)
        reaching: list[tuple[int, int]] = []  # The ends and places of those that reach this far.
        for start, size, place in spans:
            reaching = [each for each in reaching if each[0] > start]
            for _, other in reaching:
                if {place, other} & self._written and _overlap(inputs[place], inputs[other]):
                    return True
            reaching.append((start + size, place))
        return False

    def guarded(self, compiled: Callable[..., Any], module: GraphModule) -> Callable[..., Any]:
        def run(*inputs: Any) -> Any:
            return (eagerly(module) if self.may_be_lost(inputs) else compiled)(*inputs)

        return run if self._written else compiled


def _overlap(a: torch.Tensor, b: torch.Tensor) -> bool:
    (a_start, a_end), (b_start, b_end) = address_range(a), address_range(b)
    return max(a_start, b_start) < min(a_end, b_end)


def eagerly(module: GraphModule) -> Callable[..., Any]:
    warn_about(["a graph that writes to overlapping or partial views of its inputs"])
    forward: Callable[..., Any] = module.forward
    return forward
