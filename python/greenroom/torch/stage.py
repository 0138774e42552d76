"""One run of the engine within a compiled graph."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.fx import GraphModule, Node

from greenroom._core import GraphBuilder, Model, Session
from greenroom.torch.engines import run_into
from greenroom.torch.lowering import Lowering
from greenroom.torch.nodes import is_view
from greenroom.torch.placement import Placement
from greenroom.torch.specs import Sizes, Spec, inverse, last_offset, row_major_strides


def _dense(spec: Spec, order: Sequence[int]) -> Spec:
    strides = row_major_strides([spec.shape[axis] for axis in order])
    return replace(spec, strides=tuple(strides[place] for place in inverse(order)), offset=0)


class _StageLowering(Lowering):
    """Makes a graph input of each tensor that comes from outside the stage."""

    def __init__(
        self, module: GraphModule, sizes: Sizes, placement: Placement, given: Mapping[Node, Any]
    ) -> None:
        self.builder = GraphBuilder()
        super().__init__(self.builder, module, sizes)
        # Each with the layout that the engine expects, and whether the tensor always has it.
        self.inputs: list[tuple[Node, Spec, bool]] = []
        self._placement = placement
        self._given = given

    def missing(self, node: Node) -> Any:
        if is_view(node) and node not in self._placement.in_torch:
            return self.add(node)
        spec = self.spec(node)
        if spec is None:
            return None
        ready = False
        if node in self._given:
            tensor = self._given[node]
            actual = Sizes().describe(tensor)
            if (actual.dtype, actual.shape) == (spec.dtype, spec.shape):
                spec = actual
                ready = spec.is_dense and spec.device == self._placement.device
                ready = ready and not (tensor.is_neg() or tensor.is_complex())
        self.inputs.append((node, spec, ready))
        nested = self.emit.input(node.name, spec.dtype, spec.nested_shape)
        return nested.permute(inverse(spec.order))


class Stage:
    """Lowers `nodes` when it is made, and compiles them in `finish`. Calls may overlap.

    `given` has this call's inputs of the graph. Later calls bring the same shapes and strides.
    """

    def __init__(
        self,
        module: GraphModule,
        nodes: Sequence[Node],
        sizes: Sizes,
        placement: Placement,
        given: Mapping[Node, Any],
    ) -> None:
        lowering = _StageLowering(module, sizes, placement, given)
        for node in nodes:
            lowering.add(node)
        self._lowering: _StageLowering | None = lowering
        self._device = placement.device
        self._inputs = lowering.inputs
        self._outputs: list[tuple[Node, Spec, Spec | None]] = []
        self.reads = [node for node, *_ in self._inputs]
        self.fallback_ops = lowering.fallback_ops

    def export(self, node: Node, channels_last: bool) -> None:
        """Makes `node` a result, with PyTorch's strides unless `channels_last` overrules them."""
        assert self._lowering is not None
        spec = self._lowering.spec(node)
        if spec is None:
            return
        if channels_last:
            spec = _dense(spec, [0, *range(2, len(spec.shape)), 1])
        self._lowering.builder.output(node.name, self._lowering.value(node).permute(spec.order).ref)
        if spec.is_dense and spec.offset == 0:
            self._outputs.append((node, spec, None))
        else:
            self._outputs.append((node, _dense(spec, spec.order), spec))

    def finish(self, compile_model: Callable[[Model], Session]) -> None:
        assert self._lowering is not None
        builder, self._lowering = self._lowering.builder, None
        needed = self._outputs or self.fallback_ops
        self.session = compile_model(builder.build()) if needed else None

    def _prepared(self, node: Node, tensor: torch.Tensor, spec: Spec) -> torch.Tensor:
        # The engine takes addresses on trust.
        if (tensor.dtype, tensor.shape) != (spec.dtype, spec.shape):
            raise RuntimeError(
                f'"{node.name}" is {tensor.dtype} of shape {list(tensor.shape)}, and was traced as '
                f"{spec.dtype} of shape {list(spec.shape)}"
            )
        plain = tensor.resolve_conj().resolve_neg().to(self._device)
        return plain.permute(spec.order).contiguous()

    def __call__(self, values: dict[Node, Any]) -> None:
        if self.session is None:
            return
        device = self._device
        inputs = [
            values[node] if ready else self._prepared(node, values[node], spec)
            for node, spec, ready in self._inputs
        ]
        outputs = [
            torch.empty_strided(spec.shape, spec.strides, dtype=spec.dtype, device=device)
            for _, spec, _ in self._outputs
        ]
        run_into(self.session, inputs, outputs, device)
        for (node, _, gapped), tensor in zip(self._outputs, outputs, strict=True):
            values[node] = tensor if gapped is None else restrided(tensor, gapped)


def restrided(tensor: torch.Tensor, spec: Spec) -> torch.Tensor:
    """A copy of `tensor` with `spec`'s strides and offset, which may leave gaps or overlap."""
    reach = last_offset(spec.shape, spec.strides)
    result = tensor.new_zeros(spec.offset + max(reach + 1, 0))
    result = result.as_strided(spec.shape, spec.strides, spec.offset)
    distinct = tuple(slice(None if step else 1) for step in spec.strides)
    result[distinct].copy_(tensor[distinct])
    return result
