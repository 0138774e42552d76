"""A compiled graph: the engine's stages, and PyTorch's steps around them."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_aggregate, map_arg

from greenroom._core import Model, Session
from greenroom.torch.nodes import is_number, is_view, traced
from greenroom.torch.placement import Placement
from greenroom.torch.sizes import Sizes, is_open
from greenroom.torch.specs import Spec
from greenroom.torch.stage import Evaluate, Stage, evaluated, has_strides, restrided

_Step = Callable[[dict[Node, Any]], None]
# Gives the step for one set of shapes and strides, or None if there is then nothing to do.
_Resizer = Callable[[Evaluate, dict[Node, Any]], _Step | None]
Run = Callable[[list[Any]], list[Any]]


def _torch_step(node: Node, sizes: Sizes) -> _Resizer:
    arguments = map_aggregate((node.args, node.kwargs), lambda x: _number(sizes.scalar(x)))

    def step(values: dict[Node, Any]) -> None:
        args, kwargs = map_arg(arguments, values.__getitem__)
        values[node] = node.target(*args, **kwargs)

    return lambda evaluate, given: step


def _number(argument: Any) -> Any:
    return int(argument) if is_open(argument) else argument


def _restriding_step(
    node: Node, traced_spec: Spec, evaluate: Evaluate, given: dict[Node, Any]
) -> _Step | None:
    """Gives an input the strides that PyTorch's steps were traced with."""
    (spec,) = evaluated(evaluate, [traced_spec])

    def step(values: dict[Node, Any]) -> None:
        values[node] = restrided(values[node], spec)

    return None if has_strides(given[node], spec) else step


class Schedule:
    """It is made for `inputs`, and serves all others that pass the guards on its open sizes.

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
        self._sizes = Sizes(open=True)
        given = dict(zip(self._placeholders, inputs, strict=True))
        for position, (node, value) in enumerate(given.items()):
            if placement.engine_can_read(node):
                self._sizes.bind(position, traced(node), value)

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
        self._numbers: list[Node] = []
        steps: list[tuple[int, _Resizer, list[Node]]] = []
        for node, time in placement.times.items():
            if node not in tensors:
                continue
            if node in stepped:
                steps.append(
                    (time + time % 2, _torch_step(node, self._sizes), node.all_input_nodes)
                )
            elif node in given:
                is_read = node in seen_by_torch and placement.engine_can_read(node)
                if is_read and isinstance(given[node], torch.Tensor):
                    spec = self._sizes.describe(traced(node))
                    steps.append((0, functools.partial(_restriding_step, node, spec), [node]))
            elif node.op == "get_attr":
                self._fixed[node] = operator.attrgetter(node.target)(module)
            elif is_number(node):
                self._numbers.append(node)
            else:
                self._fixed[node] = None  # Stays so if the op has no such result.
                self.stages[time].export(node, node in channels_last and node not in seen_by_torch)
        for time, stage in self.stages.items():
            stage.finish(compile_model)
            steps.append((time, stage.resized, stage.reads))
        self._steps = self._with_last_uses(sorted(steps, key=operator.itemgetter(0)))

    def _with_last_uses(
        self, steps: list[tuple[int, _Resizer, list[Node]]]
    ) -> list[tuple[_Resizer, list[Node]]]:
        alive = {result for result in self._results if isinstance(result, Node)}
        ordered = []
        for _, step, reads in reversed(steps):
            ordered.append((step, [node for node in reads if node not in alive]))
            alive.update(reads)
        return ordered[::-1]

    def resized(self, example: Sequence[Any]) -> Run | None:
        """The function for inputs with these shapes and strides, if it serves them.

        Its calls may overlap. Each empties its list, so that an input is freed after its last use.
        """
        if self._sizes.evaluate(example, []) is None:
            return None

        def evaluate(shapes: Sequence[Sequence[int]]) -> list[list[int]]:
            numbers = self._sizes.evaluate(example, shapes)
            assert numbers is not None
            return numbers

        given = dict(zip(self._placeholders, example, strict=True))
        steps = [(resize(evaluate, given), finished) for resize, finished in self._steps]
        numbers = self._sizes.at(example, [traced(node) for node in self._numbers])
        fixed = self._fixed | dict(zip(self._numbers, numbers, strict=True))

        def run(inputs: list[Any]) -> list[Any]:
            values = dict(zip(self._placeholders, inputs, strict=True))
            values.update(fixed)
            inputs.clear()
            for step, finished in steps:
                if step is not None:
                    step(values)
                for node in finished:
                    del values[node]
            return [values[item] if isinstance(item, Node) else item for item in self._results]

        return run
