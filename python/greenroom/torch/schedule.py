"""A graph compiled for one set of shapes: the engine's stages, and PyTorch's steps around them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_aggregate, map_arg

from greenroom._core import Model, Session
from greenroom.torch.nodes import is_number, is_view, traced
from greenroom.torch.placement import Placement
from greenroom.torch.specs import Sizes, Spec
from greenroom.torch.stage import Stage, restrided

_Step = Callable[[dict[Node, Any]], None]


def _torch_step(node: Node, sizes: Sizes) -> _Step:
    arguments = map_aggregate((node.args, node.kwargs), sizes.scalar)

    def step(values: dict[Node, Any]) -> None:
        args, kwargs = map_arg(arguments, values.__getitem__)
        values[node] = node.target(*args, **kwargs)

    return step


def _restriding_step(node: Node, spec: Spec) -> _Step:
    def step(values: dict[Node, Any]) -> None:
        values[node] = restrided(values[node], spec)

    return step


class Schedule:
    """Calls may overlap. Each brings inputs of the same shapes and strides as `inputs`.

    The results in `channels_last` go only to another Schedule, which takes any strides.
    """

    def __init__(
        self,
        module: GraphModule,
        placement: Placement,
        inputs: Sequence[Any],
        compile_model: Callable[[Model], Session],
        channels_last: Collection[Node],
    ) -> None:
        graph = module.graph
        self._placeholders = graph.find_nodes(op="placeholder")
        self._results = list(graph.output_node().args[0])
        self._placement = placement
        self._sizes = Sizes()
        given = dict(zip(self._placeholders, inputs, strict=True))
        for node, value in given.items():
            if placement.engine_can_read(node):
                self._sizes.bind(traced(node), value)

        nodes_by_time: dict[int, list[Node]] = {}
        for node, time in placement.times.items():
            if not (node in placement.in_torch or is_view(node) or is_number(node)):
                nodes_by_time.setdefault(time, []).append(node)
        self.stages = {
            time: Stage(module, nodes, self._sizes, placement, given)
            for time, nodes in nodes_by_time.items()
        }

        # Views of a result are made by PyTorch, so they alias as they would without us.
        stepped = {node for node in placement.in_torch if node.op == "call_function"}
        read = [node for stage in self.stages.values() for node in stage.reads]
        wanted = [*stepped, *read, *graph.output_node().all_input_nodes]
        tensors: set[Node] = set()
        while wanted:
            node = wanted.pop()
            if node not in tensors:
                tensors.add(node)
                if is_view(node) or node in stepped:
                    stepped.add(node)
                    wanted.extend(node.all_input_nodes)
        seen_by_torch = {source for node in stepped for source in node.all_input_nodes}

        self._fixed: dict[Node, Any] = {}
        steps: list[tuple[int, _Step, list[Node]]] = []
        for node, time in placement.times.items():
            if node not in tensors:
                continue
            if node in stepped:
                steps.append(
                    (time + time % 2, _torch_step(node, self._sizes), node.all_input_nodes)
                )
            elif node in given:
                spec = self._traced_layout(node, given[node]) if node in seen_by_torch else None
                steps += [(0, _restriding_step(node, spec), [node])] if spec else []
            elif node.op == "get_attr":
                self._fixed[node] = operator.attrgetter(node.target)(module)
            elif is_number(node):
                self._fixed[node] = self._sizes.scalar(traced(node))
            else:
                self._fixed[node] = None  # Stays so if the op has no such result.
                self.stages[time].export(node, node in channels_last and node not in seen_by_torch)
        for time, stage in self.stages.items():
            stage.finish(compile_model)
            steps.append((time, stage, stage.reads))
        self._steps = self._with_last_uses(sorted(steps, key=operator.itemgetter(0)))

    def _traced_layout(self, node: Node, value: Any) -> Spec | None:
        """What PyTorch's steps expect of an input, if that is not what it has."""
        if not isinstance(value, torch.Tensor) or not self._placement.engine_can_read(node):
            return None
        spec: Spec = self._sizes.describe(traced(node))
        axes = zip(spec.shape, spec.strides, value.stride(), strict=False)
        differs = spec.size > 0 and any(size > 1 and a != b for size, a, b in axes)
        return spec if differs else None

    def _with_last_uses(
        self, steps: list[tuple[int, _Step, list[Node]]]
    ) -> list[tuple[_Step, list[Node]]]:
        alive = {result for result in self._results if isinstance(result, Node)}
        ordered = []
        for _, step, reads in reversed(steps):
            ordered.append((step, [node for node in reads if node not in alive]))
            alive.update(reads)
        return ordered[::-1]

    def __call__(self, inputs: list[Any]) -> list[Any]:
        """Empties `inputs`, so that each can be freed after its last use."""
        values = dict(zip(self._placeholders, inputs, strict=True))
        values.update(self._fixed)
        inputs.clear()
        for step, finished in self._steps:
            step(values)
            for node in finished:
                del values[node]
        return [values[item] if isinstance(item, Node) else item for item in self._results]
