"""From a functional ATen graph to a GraphBuilder's ops.

    with tracing():
        module = <trace, with decomposition_table()>
    rewrite(module)
    lowered = lower(emit, module, sizes, inputs, key, rules)

`rewrite` wants forward and backward in one graph, where there is a backward.
"""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_aggregate, map_arg
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves

from greenroom.torch import fused_ops, ops, output_layer
from greenroom.torch.capture import tracing
from greenroom.torch.decompositions import decomposition_table
from greenroom.torch.fallback import emit_fallback, takes_generator
from greenroom.torch.nodes import (
    addresses_memory,
    argument,
    aten,
    is_number,
    mutates,
    op_name,
    root_of,
    traced,
    traced_tensors,
)
from greenroom.torch.rewrites import rewrite
from greenroom.torch.rules import Call, Declined, Rule, rule_for
from greenroom.torch.sizes import Sizes, hint, same
from greenroom.torch.specs import Spec, UnsupportedGraph, inverse, last_offset
from greenroom.torch.values import Emitter, Value, is_native

if TYPE_CHECKING:
    from greenroom._core import Ref

__all__ = [
    "Lowered",
    "Lowering",
    "UnsupportedGraph",
    "decomposition_table",
    "lower",
    "rewrite",
    "tracing",
    "usable_rule",
]


_TAKE_ANY_NUMBERS = (aten.add, aten.sub, aten.mul, aten.div)
_REAL_OPS = {
    "Add": operator.add,
    "Mul": operator.mul,
    "ToFloat": operator.mul,  # It has one operand.
    "FloatTrueDiv": operator.truediv,
    "IntTrueDiv": operator.truediv,
}


@dataclass(frozen=True)
class Lowered:
    # One for each leaf of the graph's output, in order; None where the graph returns None.
    outputs: list[Ref | None]
    # The ops that run PyTorch's own kernels, sorted, as in "aten.sort.stable".
    fallback_ops: tuple[str, ...]
    uses_key: bool
    value: Callable[[Node], Any]


def usable_rule(node: Node) -> Rule | None:
    """The rule for `node`'s op, if there is one and the engine has all of its types."""
    tensors = (t for source in (node, *node.all_input_nodes) for t in traced_tensors(source))
    if any(isinstance(arg, complex) for arg in (*node.args, *node.kwargs.values())):
        return None
    return rule_for(node.target) if all(is_native(t.dtype) for t in tensors) else None


class Lowering:
    """Turns nodes of one graph into Values, in the graph's order."""

    def __init__(self, emit: Emitter, module: GraphModule, sizes: Sizes) -> None:
        self.emit = emit
        self.values: dict[Node, Any] = {}
        self.rules: dict[Node, Rule] = {}  # For single nodes, in the place of their ops' rules.
        self.fallback_ops: set[str] = set()
        self.key: Value | None = None  # With one, PyTorch's kernels too draw from it.
        self.uses_key = False
        self._module = module
        self._sizes = sizes

    def spec(self, node: Node) -> Any:
        if node.op == "get_attr":
            return self._sizes.describe(operator.attrgetter(node.target)(self._module))
        return self._sizes.describe(traced(node))

    def value(self, node: Node) -> Any:
        if node not in self.values:
            if node.op == "get_attr":
                held = operator.attrgetter(node.target)(self._module)
                is_tensor = isinstance(held, torch.Tensor)
                self.values[node] = self.emit.constant(held) if is_tensor else held
            else:
                self.values[node] = self.spec(node) if is_number(node) else self.missing(node)
        return self.values[node]

    def missing(self, node: Node) -> Any:
        """The value of a node that was neither added nor given."""
        raise UnsupportedGraph(f'the graph reads "{node.name}", which was not given')

    def add(self, node: Node) -> Any:
        try:
            self.values[node] = self._lower(node)
        except UnsupportedGraph as error:
            raise UnsupportedGraph(f'node "{node.name}" ({op_name(node)}): {error}') from None
        return self.values[node]

    def _resolve(self, argument: Any) -> Any:
        return self.value(argument) if isinstance(argument, Node) else self._sizes.scalar(argument)

    def _operand(self, argument: Any) -> Any:
        """A real number that follows from open sizes, as a mean's factor does, is computed."""
        number = traced(argument) if isinstance(argument, Node) else argument
        if isinstance(number, torch.SymFloat) and self._sizes.symbols:
            return self._real(number.node.expr)
        return argument

    def _real(self, expression: Any) -> Value:
        op = _REAL_OPS.get(type(expression).__name__)
        if op is not None and not expression.is_integer:
            return functools.reduce(op, map(self._real, expression.args))
        number = self._sizes.convert(expression)
        return self.emit.scalar(number if expression.is_integer else float(number), torch.float64)

    def _lower(self, node: Node) -> Any:
        if node.target is operator.getitem:
            return self.value(node.args[0])[node.args[1]]
        if node.target in (aten._assert_tensor_metadata.default, aten._assert_scalar.default):
            return None  # Tracing has checked it, or has left a guard.
        if mutates(node):
            raise UnsupportedGraph("it overwrites an argument, and the graph must be functional")
        results = self.spec(node)
        rule = self.rules.get(node) or usable_rule(node)
        args = node.args
        if rule is not None and node.target.overloadpacket in _TAKE_ANY_NUMBERS:
            args = (*map(self._operand, args[:2]), *args[2:])
        args, kwargs = map_aggregate((args, node.kwargs), self._resolve)
        self.emit.name = node.name
        if addresses_memory(node):
            if rule is None:
                raise UnsupportedGraph(f"it addresses the memory of a {results.dtype} tensor")
            return self._address(node, rule, args, results)
        if rule is not None:
            with contextlib.suppress(Declined):
                return self._apply(rule, args, kwargs, results)
        self.fallback_ops.add(op_name(node))
        described = tree_leaves(map_arg((node.args, node.kwargs), self.spec))
        specs = [leaf for leaf in described if isinstance(leaf, Spec)]
        key = self.key if takes_generator(node) else None
        self.uses_key |= key is not None
        return emit_fallback(self.emit, node, (args, kwargs), specs, results, key)

    def _apply(self, rule: Rule, args: Any, kwargs: Any, results: Any) -> Any:
        single = not isinstance(results, list)
        call = Call(self.emit, [results] if single else results)
        is_empty = all(spec is None or spec.size == 0 for spec in call.results)
        returned: Any = call.zeros() if is_empty else rule(call, *args, **kwargs)
        computed = returned if isinstance(returned, list | tuple) else [returned]
        fitted = list(map(self._fit, computed, call.results))
        return fitted[0] if single else fitted

    def _fit(self, value: Value | None, spec: Spec | None) -> Value | None:
        if spec is None:
            return None
        if value is None or spec.size == 0:
            return self.emit.full(spec.shape, 0, spec.dtype)
        value = value.to(spec.dtype)
        if value.rank == len(spec.shape) and all(
            same(size, 1) or same(size, wanted)
            for size, wanted in zip(value.shape, spec.shape, strict=True)
        ):
            return value.expand(spec.shape)
        # A value with one element may go either way.
        keeps_size = hint(value.size) == hint(spec.size) and not same(value.size, 1)
        if same(value.size, spec.size) or (keeps_size and value.size == spec.size):
            return value.reshape(spec.shape)
        return value.expand(spec.shape)

    def _address(self, node: Node, rule: Rule, args: Any, result: Spec) -> Any:
        """as_strided and its kin, whose rules take the whole memory as a vector."""
        if result.size == 0:
            return self._fit(None, result)
        root = root_of(node.args[0])
        whole, part = self.spec(root), self.spec(node.args[0])
        shape, strides, offset = (
            map_aggregate(argument(node, name), self._resolve)
            for name in ("size", "stride", "storage_offset")
        )
        start = (part.offset if offset is None else offset) - whole.offset
        last = start + last_offset(shape, strides)
        inside = 0 in shape or 0 <= start <= last < whole.size
        if not (whole.is_dense and whole.dtype == part.dtype and inside):
            raise UnsupportedGraph(f'it addresses memory outside the elements of "{root.name}"')
        memory = self.value(root).permute(whole.order).flat()
        call = Call(self.emit, [result])
        if node.target is not aten.as_strided_scatter.default:
            return self._fit(rule(call, memory, shape, strides, start), result)
        memory = rule(call, memory, args[1], shape, strides, start)
        if part == whole:
            return memory.reshape(whole.nested_shape).permute(inverse(whole.order))
        return ops.strided.read(call, memory, part.shape, part.strides, part.offset - whole.offset)


def lower(
    emit: Emitter,
    module: GraphModule,
    sizes: Sizes,
    inputs: Sequence[Ref | None],
    key: Ref,
    rules: Mapping[Node, Rule],
) -> Lowered:
    """Adds `module`'s nodes to a graph.

    Every node has a fake tensor in meta["val"]. `inputs` has a value of that shape
    and type for each placeholder, or None for one that nothing reads. `key` is int64[2], a seed
    and a counter. Raises UnsupportedGraph for what one engine graph cannot hold, such as a shape
    that depends on data.
    """
    graph = module.graph
    lowering = Lowering(emit, module, sizes)
    lowering.key = Value(lowering.emit, key, torch.int64, (2,))
    lowering.rules = {**output_layer.rules_for(graph, skipped=rules), **rules}
    with _disable_current_modes():
        for node, ref in zip(graph.find_nodes(op="placeholder"), inputs, strict=True):
            if ref is not None:
                spec = lowering.spec(node)
                lowering.values[node] = Value(lowering.emit, ref, spec.dtype, spec.shape)
        for node in graph.nodes:
            if node.target is fused_ops.random_key:
                lowering.values[node] = lowering.key
                lowering.uses_key = True
            elif node.op == "call_function" and not is_number(node):
                lowering.add(node)
        outputs = tree_leaves(map_arg(graph.output_node().args[0], lowering.value))
    refs = [output.ref if isinstance(output, Value) else None for output in outputs]
    return Lowered(refs, tuple(sorted(lowering.fallback_ops)), lowering.uses_key, lowering.value)
