"""Stands in for a batch's sizes during a trace, so that the trace holds for other batches too."""

from __future__ import annotations

import collections
import contextlib
import sys
import types
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch._dynamo.source import LocalSource
from torch.fx.experimental import _config
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv
from torch.utils._pytree import tree_leaves

from greenroom.torch.overrides import overridden

_PYTORCH = str(Path(torch.__file__).parent)


class NeedsIntegers(Exception):
    """The trace with symbols differs from one with their values."""


def _isinstance(value: Any, kinds: Any) -> bool:
    return isinstance(0 if isinstance(value, torch.SymInt) else value, kinds)


def _len(value: Any) -> Any:
    return value.size(0) if isinstance(value, torch.Tensor) and value.dim() else len(value)


class _AsType(type):
    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, type)


class _Type(type, metaclass=_AsType):
    def __new__(cls, *args: Any) -> Any:
        return int if isinstance(args[0], torch.SymInt) else type(*args)


_BUILTINS = {"isinstance": _isinstance, "len": _len, "type": _Type}


def _as_text(size: torch.SymInt, *form: str) -> str:
    is_for_pytorch = sys._getframe(1).f_code.co_filename.startswith(_PYTORCH)
    return format(size.node._graph_repr() if is_for_pytorch else int(size), *form)


@contextlib.contextmanager
def _symbols_as_integers(code: Collection[types.CodeType]) -> Iterator[None]:
    """PyTorch's own code knows of symbols. To all other, they look like integers."""
    outside = [each for each in code if not each.co_filename.startswith(_PYTORCH)]
    wanted: dict[str, set[str]] = collections.defaultdict(set)
    for each in outside:
        unused = set() if "int" in each.co_names else {"type"}
        wanted[each.co_filename] |= (_BUILTINS.keys() & each.co_names) - unused
    modules = [vars(m) for m in list(sys.modules.values()) if isinstance(m, types.ModuleType)]
    by_file = {scope.get("__file__"): scope for scope in modules}
    with contextlib.ExitStack() as stack:
        for method in ("__repr__", "__format__"):
            stack.enter_context(overridden(torch.SymInt, method, _as_text))
        for file, names in wanted.items():
            scope = by_file.get(file, vars(sys.modules["__main__"]))  # A notebook has no file.
            for name in names - scope.keys():
                scope[name] = _BUILTINS[name]
                stack.callback(scope.pop, name)
        yield


class OpenShapes:
    """A symbol for each size of `shapes` but 1. `code` is what the trace will run."""

    def __init__(self, shapes: Iterable[Sequence[int]], code: Collection[types.CodeType]) -> None:
        self.environment = ShapeEnv(
            duck_shape=False,
            specialize_zero_one=False,
            allow_scalar_outputs=False,
            allow_dynamic_output_shape_ops=False,
        )
        self.symbols: list[Any] = []
        self.shapes = [[self._symbol(size) for size in shape] for shape in shapes]
        self._code = code
        self.condition = "True"
        self._compiled: Any = None

    def _symbol(self, size: int) -> Any:
        if size == 1:
            self.symbols.append(size)
            return size
        source = LocalSource(f"size_{len(self.symbols)}")
        symbol = self.environment.create_symbol(size, source, DimDynamic.DYNAMIC)
        self.symbols.append(self.environment.create_symintnode(symbol, hint=size, source=source))
        return self.symbols[-1]

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        """PyTorch then takes the general path where a size of 1 would only allow a shortcut."""
        with (
            _config.patch(backed_size_oblivious=True),
            _symbols_as_integers(self._code),
        ):
            yield

    def guard_squeezes(self, graph: torch.fx.Graph) -> None:
        """To them a size of 1 means more than a shortcut. The comparisons leave the guards."""
        for node in graph.nodes:
            if getattr(node.target, "overloadpacket", None) is torch.ops.aten.squeeze:
                shape = node.args[0].meta["val"].shape
                axes = tree_leaves(node.args[1:]) or range(len(shape))
                dropped = sum(bool(shape[axis] == 1) for axis in axes if shape)
                if node.meta["val"].dim() != len(shape) - dropped:
                    raise NeedsIntegers

    def by_name(self) -> dict[str, Any]:
        return {symbol.name: symbol for symbol in self.environment.var_to_range}

    def settle(self, condition: str | None = None) -> None:
        """Call it after the last question about the symbols, or with an earlier condition."""
        produce = self.environment.produce_guards_expression
        self.condition = condition or produce(self.symbols, ignore_static=False) or "True"
        self._compiled = compile(self.condition, "<shape guards>", "eval")

    def admit(self, sizes: Sequence[int]) -> bool:
        """Whether the code takes the same path at these sizes. An empty batch is traced apart."""
        return all(sizes) and self.environment.evaluate_guards_expression(self._compiled, sizes)
