"""One run of the engine within a compiled graph."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule, Node

from greenroom._core import GraphBuilder, Model, Session
from greenroom.torch.engines import PortTypes, run_into
from greenroom.torch.lowering import Lowering
from greenroom.torch.nodes import is_view
from greenroom.torch.placement import Placement
from greenroom.torch.sizes import Sizes
from greenroom.torch.specs import Spec, inverse, last_offset, row_major_strides
from greenroom.torch.values import Emitter, EngineType, engine_type

Evaluate = Callable[[Sequence[Sequence[int]]], list[list[int]]]


class _Port(NamedTuple):
    node: Node
    spec: Spec  # It is dense.
    order: list[int]

    def engine_type(self) -> EngineType:
        return engine_type(self.spec.dtype, [self.spec.shape[axis] for axis in self.order])


def _dense(spec: Spec, order: Sequence[int]) -> Spec:
    strides = row_major_strides([spec.shape[axis] for axis in order])
    return replace(spec, strides=tuple(strides[place] for place in inverse(order)), offset=0)


class _StageLowering(Lowering):
    """Makes a graph input of each tensor that comes from outside the stage."""

    def __init__(
        self, module: GraphModule, sizes: Sizes, placement: Placement, given: Mapping[Node, Any]
    ) -> None:
        super().__init__(Emitter(GraphBuilder(), sizes.symbols), module, sizes)
        self.inputs: list[_Port] = []
        self._placement = placement
        self._given = given

    def missing(self, node: Node) -> Any:
        if is_view(node) and node not in self._placement.in_torch:
            return self.add(node)
        spec = self.spec(node)
        if spec is None:
            return None
        order = spec.order
        if node in self._given and self._given[node].dim() == len(order):
            order = Sizes().describe(self._given[node]).order
        self.inputs.append(_Port(node, _dense(spec, order), order))
        nested = self.emit.input(node.name, spec.dtype, [spec.shape[axis] for axis in order])
        return nested.permute(inverse(order))


class Stage:
    """Lowers `nodes` when it is made, and compiles them in `finish`. Calls may overlap.

    `given` has this call's inputs of the graph. Others of its memory orders need no copy.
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
        self._outputs: list[_Port] = []
        self._gapped: dict[Node, Spec] = {}
        self._carriers = [(0, symbol) for symbol in sizes.symbols]
        self.reads = [port.node for port in self._inputs]
        self.fallback_ops = lowering.fallback_ops

    def export(self, node: Node, channels_last: bool) -> None:
        """Makes `node` a result, with PyTorch's strides unless `channels_last` overrules them."""
        assert self._lowering is not None
        spec = self._lowering.spec(node)
        if spec is None:
            return
        order = [0, *range(2, len(spec.shape)), 1] if channels_last else spec.order
        result = self._lowering.value(node).permute(order)
        self._lowering.emit.builder.output(node.name, result.ref)
        if channels_last:
            spec = _dense(spec, order)
        elif not spec.is_dense or spec.offset != 0:
            self._gapped[node], spec = spec, _dense(spec, order)
        self._outputs.append(_Port(node, spec, order))

    def finish(self, compile_model: Callable[[Model], Session]) -> None:
        assert self._lowering is not None
        builder, self._lowering = self._lowering.emit.builder, None
        needed = self._outputs or self.fallback_ops
        self.session = compile_model(builder.build()) if needed else None

    def resized(self, evaluate: Evaluate, given: Mapping[Node, Any]) -> Callable[..., None]:
        """The step for calls with the shapes and strides of `given`."""
        ports = [*self._inputs, *self._outputs]
        specs = evaluated(evaluate, [*(port.spec for port in ports), *self._gapped.values()])
        ports = [port._replace(spec=spec) for port, spec in zip(ports, specs, strict=False)]
        gapped = dict(zip(self._gapped, specs[len(ports) :], strict=True))
        inputs, outputs = ports[: len(self._inputs)], ports[len(self._inputs) :]
        ready = [port.node in given and self._is_ready(given[port.node], port) for port in inputs]
        types = None
        if self._carriers:
            carriers: list[EngineType] = [("uint8", shape) for shape in evaluate(self._carriers)]
            types = PortTypes(
                carriers + [port.engine_type() for port in inputs],
                [port.engine_type() for port in outputs],
            )
        device = self._device

        def step(values: dict[Node, Any]) -> None:
            if self.session is None:
                return
            taken = [
                values[port.node] if is_ready else self._prepared(values[port.node], port)
                for port, is_ready in zip(inputs, ready, strict=True)
            ]
            made = [
                torch.empty_strided(spec.shape, spec.strides, dtype=spec.dtype, device=device)
                for _, spec, _ in outputs
            ]
            run_into(self.session, taken, made, device, types)
            for (node, *_), tensor in zip(outputs, made, strict=True):
                values[node] = restrided(tensor, gapped[node]) if node in gapped else tensor

        return step

    def _is_ready(self, tensor: torch.Tensor, port: _Port) -> bool:
        spec = port.spec
        return (
            (tensor.dtype, tensor.shape, tensor.device) == (spec.dtype, spec.shape, self._device)
            and not (tensor.is_neg() or tensor.is_complex())
            and has_strides(tensor, spec)
        )

    def _prepared(self, tensor: torch.Tensor, port: _Port) -> torch.Tensor:
        node, spec, order = port
        # The engine takes addresses on trust.
        if (tensor.dtype, tensor.shape) != (spec.dtype, spec.shape):
            raise RuntimeError(
                f'"{node.name}" is {tensor.dtype} of shape {list(tensor.shape)}, and was traced as '
                f"{spec.dtype} of shape {list(spec.shape)}"
            )
        plain = tensor.resolve_conj().resolve_neg().to(self._device)
        return plain.permute(order).contiguous()


def has_strides(tensor: torch.Tensor, spec: Spec) -> bool:
    strides = tensor.stride()
    axes = zip(spec.shape, spec.strides, strides, strict=False)
    return strides == spec.strides or spec.size == 0 or all(n == 1 or a == b for n, a, b in axes)


def evaluated(evaluate: Evaluate, specs: Sequence[Spec]) -> list[Spec]:
    """With the numbers that their open sizes have in one call."""
    numbers = iter(evaluate([part for s in specs for part in (s.shape, s.strides, [s.offset])]))
    return [
        Spec(spec.dtype, tuple(shape), tuple(strides), offset, spec.device)
        for spec, shape, strides, (offset,) in zip(specs, numbers, numbers, numbers, strict=True)
    ]


def restrided(tensor: torch.Tensor, spec: Spec) -> torch.Tensor:
    """A copy of `tensor` with `spec`'s strides and offset, which may leave gaps or overlap."""
    reach = last_offset(spec.shape, spec.strides)
    result = tensor.new_zeros(spec.offset + max(reach + 1, 0))
    result = result.as_strided(spec.shape, spec.strides, spec.offset)
    distinct = tuple(slice(None if step else 1) for step in spec.strides)
    result[distinct].copy_(tensor[distinct])
    return result
