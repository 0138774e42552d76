"""A traced ATen graph as JSON values, and back, with what tracing knew of each result."""

from __future__ import annotations

import base64
import operator
from collections.abc import Mapping
from typing import Any

import sympy
import torch
from torch._subclasses.fake_tensor import FakeTensorMode, is_fake
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.sym_node import SymNode
from torch.utils._sympy import functions

from greenroom.torch.nodes import aten, is_number, is_op, traced
from greenroom.torch.specs import SYMBOLIC, row_major_bytes

_NUMBERS = {"int": torch.SymInt, "float": torch.SymFloat, "bool": torch.SymBool}
_FUNCTIONS = {"number": int, "item": operator.getitem}
NAMESPACES = ("aten", "prims", "greenroom")  # Another op's definition could change unseen.


class NotPlain(Exception):
    """The graph holds something that cannot be written."""


def _formula(expression: Any) -> Any:
    if expression.is_Symbol:
        return expression.name
    if expression.is_Integer or expression.is_Float:
        return int(expression) if expression.is_Integer else float(expression)
    if expression.is_Rational:
        return ["Rational", expression.p, expression.q]
    return [type(expression).__name__, *map(_formula, expression.args)]


class Writer:
    """Each distinct tensor type and formula is listed once, in `table`."""

    def __init__(self) -> None:
        self.table: list[Any] = []
        self.hints: dict[str, Any] = {}  # Of the symbols that stand alone somewhere.
        self.symbols: set[str] = set()
        self._places: dict[Any, int] = {}

    def value(self, value: Any) -> Any:
        if isinstance(value, Node):
            return {"node": value.name}
        if isinstance(value, SYMBOLIC):
            kind, expression = value.node.pytype.__name__, value.node.expr
            self.symbols.update(symbol.name for symbol in expression.free_symbols)
            if expression.is_Symbol:
                self.hints[expression.name] = value.node.hint
            return self._listed((kind, expression), lambda: [kind, _formula(expression)])
        if isinstance(value, torch.Tensor) and value.layout == torch.strided:
            places = [value.shape, value.stride(), value.storage_offset()]
            entry = ["tensor", *map(self.value, (value.dtype, value.device, *places))]
            return self._listed(str(entry), lambda: entry)
        if isinstance(value, list | tuple):
            return [self.value(item) for item in value]
        if isinstance(value, torch.dtype | torch.layout | torch.memory_format):
            return {"torch": str(value).removeprefix("torch.")}
        if isinstance(value, torch.device):
            return {"device": str(value)}
        if value is None or type(value) in (bool, int, float, str):
            return value
        raise NotPlain(type(value).__name__)

    def graph(self, module: GraphModule) -> list[Any]:
        """Of a number only its formula stays, and checks of numbers are left to guards."""
        return [
            [
                node.op,
                node.name,
                self._target(module, node),
                self.value(() if is_number(node) else node.args),
                {name: self.value(argument) for name, argument in node.kwargs.items()},
                self.value(traced(node)),
            ]
            for node in module.graph.nodes
            if node.target is not aten._assert_scalar.default
        ]

    def _listed(self, key: Any, make: Any) -> Any:
        if key not in self._places:
            self._places[key] = len(self.table)
            self.table.append(make())
        return {"listed": self._places[key]}

    def _target(self, module: GraphModule, node: Node) -> Any:
        if node.op == "get_attr":
            held: Any = getattr(module, node.target, None)
            if type(held) is not torch.Tensor or is_fake(held) or held.layout != torch.strided:
                raise NotPlain(node.target)
            kind = self.value([held.dtype, held.shape, held.device])
            return [node.target, base64.b64encode(row_major_bytes(held)).decode(), kind]
        if node.op != "call_function":
            return node.target
        if is_number(node) or node.target is operator.getitem:
            return "number" if is_number(node) else "item"
        if not is_op(node) or node.target.namespace not in NAMESPACES:
            raise NotPlain(str(node.target))
        return str(node.target)


class Reader:
    """`symbols` has those of `mode`'s shape environment, by name."""

    def __init__(self, table: list[Any], mode: FakeTensorMode, symbols: Mapping[str, Any]) -> None:
        self._mode = mode
        self._symbols = symbols
        self._nodes: dict[str, Node] = {}
        self._listed: list[Any] = []
        for kind, *parts in table:
            self._listed.append(self._entry(kind, parts))

    def value(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.value(item) for item in value]
        if not isinstance(value, dict):
            return value
        ((kind, name),) = value.items()
        if kind in ("node", "listed"):
            return self._nodes[name] if kind == "node" else self._listed[name]
        return torch.device(name) if kind == "device" else getattr(torch, name)

    def graph(self, nodes: list[Any]) -> GraphModule:
        graph, constants = Graph(), {}
        for op, name, target, args, kwargs, result in nodes:
            if op == "get_attr":
                target, data, kind = target
                dtype, shape, device = self.value(kind)
                elements = torch.tensor(list(base64.b64decode(data)), dtype=torch.uint8)
                constants[target] = elements.view(dtype).reshape(shape).to(device)
            elif op == "call_function":
                target = _FUNCTIONS.get(target) or operator.attrgetter(target)(torch.ops)
            keywords = {key: self.value(argument) for key, argument in kwargs.items()}
            node = graph.create_node(op, target, tuple(self.value(args)), keywords, name)
            node.meta["val"] = self.value(result)
            self._nodes[name] = node
        return GraphModule(constants, graph)

    def _entry(self, kind: str, parts: list[Any]) -> Any:
        if kind != "tensor":
            pytype = {"int": int, "float": float, "bool": bool}[kind]
            node = SymNode(self._expression(parts[0]), self._mode.shape_env, pytype, None)
            return _NUMBERS[kind](node)
        dtype, device, shape, strides, offset = self.value(parts)
        with self._mode:
            return torch.empty(2**56, dtype=dtype, device=device).as_strided(shape, strides, offset)

    def _expression(self, formula: Any) -> Any:
        if not isinstance(formula, list):
            return self._symbols[formula] if isinstance(formula, str) else sympy.sympify(formula)
        name, *operands = formula
        function = getattr(functions, name, None) or getattr(sympy, name)
        return function(*map(self._expression, operands))
