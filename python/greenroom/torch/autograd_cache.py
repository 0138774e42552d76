"""Keeps torch.compile's traces on disk, so that a later run of a script need not make them again.

AOTAutograd makes the keys, the guards and the entries. They hold our graphs, and lie in our cache.
"""

from __future__ import annotations

import base64
import contextlib
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import torch
from torch._dynamo.source import LocalSource
from torch._functorch import config
from torch._functorch._aot_autograd.autograd_cache import AOTAutogradCache, BypassAOTAutogradCache
from torch._inductor.output_code import OutputCode
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv
from torch.utils._python_dispatch import _disable_current_modes

from greenroom.torch import disk_cache, graph_json
from greenroom.torch.overrides import overridden

# Makes the function of a graph, given notes of what else was learnt in tracing it.
Compile = Callable[[GraphModule, Any], Callable[[list[Any]], list[Any]]]

_MOST_VARIANTS = 8  # Of one graph, for other guards on its sizes.
_compile: ContextVar[Compile] = ContextVar("compile")


class Traced(OutputCode):
    """What a compiler gives AOTAutograd within `compiling`."""

    def __init__(self, module: GraphModule, notes: Any) -> None:
        super().__init__()
        self._boxed_call = True  # Tells AOTAutograd to pass a list, which the call may empty.
        self._graph: Any = module
        self._notes = notes
        self._function: Any = _compile.get()(module, notes)

    def __call__(self, inputs: Any) -> Any:
        return self._function(inputs)

    def prepare_for_serialization(self) -> None:
        writer = graph_json.Writer()
        try:
            nodes = writer.graph(self._graph)
        except graph_json.NotPlain as cause:
            raise BypassAOTAutogradCache(f"the graph holds {cause}") from None
        if any(type(writer.hints.get(name)) is not int for name in writer.symbols):
            raise BypassAOTAutogradCache("the graph holds a number that is no input's size")
        self._graph, self._function = (nodes, writer.table, writer.hints), None

    def post_compile(self, *unused: Any) -> None:
        nodes, table, hints = self._graph
        environment = ShapeEnv(duck_shape=False, specialize_zero_one=False)
        symbols = {
            name: environment.create_symbol(
                hint, LocalSource(name), DimDynamic.DYNAMIC, positive=hint > 0 or None
            )
            for name, hint in hints.items()
        }
        with _disable_current_modes():
            reader = graph_json.Reader(table, FakeTensorMode(shape_env=environment), symbols)
            self._function = _compile.get()(reader.graph(nodes), self._notes)


def _is_self_contained(module: GraphModule, inputs: Sequence[Any]) -> bool:
    """The key would miss a change in the code of a custom op or of a tensor's class."""
    graphs = (each.graph for each in module.modules() if isinstance(each, GraphModule))
    targets = (node.target for graph in graphs for node in graph.nodes)
    ops = (t for t in targets if isinstance(t, torch._ops.OpOverload | torch._ops.OpOverloadPacket))
    kinds = {type(each) for each in inputs if isinstance(each, torch.Tensor)}
    return kinds <= {torch.Tensor, torch.nn.Parameter} and all(
        str(op).partition(".")[0] in graph_json.NAMESPACES for op in ops
    )


@contextlib.contextmanager
def compiling(compile_graph: Compile) -> Iterator[None]:
    """For the graphs that AOTAutograd traces or finds meanwhile."""
    with contextlib.ExitStack() as stack:
        stack.callback(_compile.reset, _compile.set(compile_graph))
        yield


@contextlib.contextmanager
def caching(module: GraphModule, inputs: Sequence[Any], variant: Any) -> Iterator[None]:
    """For one call of AOTAutograd, inside `capture.tracing`. `variant` is a part of the key."""
    found: dict[Path, tuple[str, dict[str, str]]] = {}
    with contextlib.ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="greenroom-"))

        def folder_for(their_key: str) -> str:
            folder = Path(scratch, their_key)
            if folder not in found:
                key = disk_cache.key_of([their_key, variant])
                found[folder] = key, disk_cache.read(key) or {}
                folder.mkdir()
                for name, entry in found[folder][1].items():
                    (folder / name).write_bytes(base64.b64decode(entry))
            return str(folder)

        stack.enter_context(overridden(AOTAutogradCache, "_get_tmp_dir_for_key", folder_for))
        stack.enter_context(
            config.patch(
                force_autograd_cache=_is_self_contained(module, inputs),
                bundled_autograd_cache=True,
                enable_remote_autograd_cache=False,
                force_non_lazy_backward_lowering=True,
            )
        )
        yield
        for folder, (key, known) in found.items():
            made = [path for path in folder.iterdir() if path.name not in known]
            if made:
                new = {path.name: base64.b64encode(path.read_bytes()).decode() for path in made}
                disk_cache.write(key, dict([*new.items(), *known.items()][:_MOST_VARIANTS]))
