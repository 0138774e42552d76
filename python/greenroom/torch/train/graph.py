"""Puts a traced step and its updates into one engine graph."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from greenroom._core import GraphBuilder, Model
from greenroom.torch import lowering
from greenroom.torch.engines import PortTypes
from greenroom.torch.rules import Rule
from greenroom.torch.sizes import Sizes
from greenroom.torch.train import batch
from greenroom.torch.train.layout import Layout
from greenroom.torch.train.names import ACCUMULATED, KEY
from greenroom.torch.train.refusal import UnsupportedStepError
from greenroom.torch.train.trace import Joint
from greenroom.torch.train.updates import GradientOptions, Rates, Updates
from greenroom.torch.values import Emitter, EngineType, Value, engine_type


class Ports(NamedTuple):
    sizes: Sizes
    inputs: list[EngineType]
    results: list[EngineType]

    def types_for(self, sizes: Sequence[int]) -> PortTypes | None:
        """None if the graph does not serve a batch with these sizes."""
        names, shapes = zip(*self.inputs, *self.results, strict=True)
        if (numbers := self.sizes.evaluate(sizes, shapes)) is None:
            return None
        types: list[EngineType] = list(zip(names, numbers, strict=True))
        return PortTypes(types[: len(self.inputs)], types[len(self.inputs) :])


class StepGraph(NamedTuple):
    model: Model
    fallback_ops: tuple[str, ...]
    uses_key: bool
    ports: Ports
    lent: list[str]


def initial_values(layout: Layout) -> dict[str, torch.Tensor]:
    """They take no memory: lent weights, and zeros whose pages are never written."""
    types = layout.declared_types()
    largest = max(like.nbytes for name, like in types.items() if name not in layout.lent)
    zeros = torch.from_numpy(np.zeros(largest // 8 + 1, np.int64))
    return {
        name: layout.lent[name].view
        if name in layout.lent
        else zeros.view(like.dtype).as_strided(like.shape, like.stride())
        for name, like in types.items()
    }


def _exchanged(op: str, value: Value, **attributes: str) -> Value:
    if 0 in value.shape:  # A weight's shape, and so the same on all ranks.
        return value
    types = [(value.dtype, value.shape)]
    return value.emit.ops(f"ai.greenroom.{op}", [value], types, **attributes)[0]


def _input_shapes(joint: Joint, call: batch.Call) -> list[Any]:
    return joint.open_shapes.shapes if joint.open_shapes else [s for s, _ in call.inputs().values()]


def sizes_for(joint: Joint, call: batch.Call, stay_open: bool) -> Sizes:
    sizes = Sizes(open=stay_open)
    traced = (size for shape in _input_shapes(joint, call) for size in shape)
    for position, pair in enumerate(zip(traced, call.sizes(), strict=True)):
        sizes.bind(position, *pair)
    return sizes


def build_graph(
    joint: Joint,
    call: batch.Call,
    layout: Layout,
    options: GradientOptions,
    initial: Mapping[str, torch.Tensor],
    data_parallel: bool = False,
    live: bool = False,
    ends: bool | None = None,
) -> StepGraph:
    """The graph always has the collectives of data-parallel training, which one rank leaves out.

    A `live` one is not for saving. Its sizes stay open, and it also gives the gradients' norm, or
    the ids and rows of each sparse gradient. Given `ends`, it serves only the batches that end an
    accumulation, or only the others, which exchange no gradients.
    """
    sizes, forms = sizes_for(joint, call, live), call.inputs()
    emit = Emitter(GraphBuilder(), sizes.symbols)
    variables = {
        name: Value(emit, emit.builder.variable(name, value), value.dtype, value.shape)
        for name, value in initial.items()
    }
    rules: dict[torch.fx.Node, Rule] = {}
    for name, matrix in layout.matrices.items():
        rules |= matrix.rules(layout.products[name])
    cached, slots = layout.cached if live else {}, {}
    for name, each in cached.items():
        slots[name] = each.slots_in(variables, sizes)
        rules |= each.rules(variables[each.rows], slots[name])
    unread = {
        name: emit.full(joint.tensors[name].shape, 0, joint.tensors[name].dtype)
        for name in (*layout.matrices, *cached)
    }
    inputs = [
        variables.get(name, unread.get(name)) if tensor.numel() else emit.constant(tensor)
        for name, tensor in joint.tensors.items()
    ]
    for (name, (_, dtype)), shape in zip(forms.items(), _input_shapes(joint, call), strict=True):
        while name in variables:
            name += "_"
        inputs.append(emit.input(name, dtype, sizes.describe(shape)))
    rates = (
        Rates(layout, variables, options.accumulate if ends is None else 1)
        if layout.fused and ends is not False
        else None
    )
    refs = [None if value is None else value.ref for value in inputs]
    try:
        lowered = lowering.lower(emit, joint.module, sizes, refs, variables[KEY].ref, rules)
    except lowering.UnsupportedGraph as error:
        raise UnsupportedStepError(str(error)) from error

    traced = [node.meta["val"] for node in joint.module.graph.output_node().args[0]]
    outputs = (
        Value(emit, ref, tensor.dtype, sizes.describe(tensor.shape))
        for ref, tensor in zip(lowered.outputs, traced, strict=True)
        if ref is not None
    )
    results = list(itertools.islice(outputs, len(batch.name_tensors(joint.result, ""))))
    for index, result in enumerate(results):
        emit.builder.output(f"result_{index}" if index else "loss", result.ref)
    gradients = dict(zip(joint.trained, outputs, strict=False))

    updates = Updates(layout, variables, results[0])
    for name, value in zip(joint.mutated, outputs, strict=True):
        if name in variables:
            emit.name = f"new {name}"
            first = _exchanged("Broadcast", value)
            if data_parallel:  # So that a bad batch fails the step before the ranks have met.
                emit.builder.run_after(first.ref, results[0].ref)
            updates.assign(name, first)
    means = {}
    for name in layout.trained:
        emit.name = f"gradient of {name}"
        own = updates.take_sum(name, gradients[name]) if ends else gradients[name]
        means[name] = own if ends is False else _exchanged("AllReduce", own, reduction="mean")
    if ends:
        updates.assign(ACCUMULATED, emit.scalar(0, torch.int64))
    tables = {
        name: each.rows(lowered.value, slots.get(name, {}))
        for name, each in layout.tables.items()
        if live  # A saved step's gradients may be averaged over ranks.
    }
    if rates is None:
        updates.collect({name: mean for name, mean in means.items() if name not in layout.sparse})
        for name, lookups in layout.sparse.items():
            if data_parallel:
                raise UnsupportedStepError(
                    f"the sparse gradient of {name} cannot reach other ranks"
                )
            for result in lookups.rows(lowered.value, {}):
                emit.builder.output(f"result_{len(results)}", result.ref)
                results.append(result)
        if ends is False and options.clip_norm is not None:
            results.append(emit.scalar(0, torch.float32))  # So that both graphs give the same.
            emit.builder.output("grad_norm", results[-1].ref)
    elif (norm := updates.apply(means, tables, rates, options)) is not None and live:
        results.append(norm.to(torch.float32))
        emit.builder.output("grad_norm", results[-1].ref)
    if lowered.uses_key:
        updates.advance_key()
    ports = Ports(sizes, emit.input_types, [engine_type(r.dtype, r.shape) for r in results])
    return StepGraph(
        emit.builder.build(), lowered.fallback_ops, lowered.uses_key, ports, list(layout.lent)
    )
