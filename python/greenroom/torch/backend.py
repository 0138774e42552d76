"""The back end behind `torch.compile(model, backend="greenroom")`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import GraphModule
from torch.utils.checkpoint import CheckpointPolicy

from greenroom.torch.aliasing import Writes, eagerly
from greenroom.torch.autograd_cache import Traced, caching, compiling
from greenroom.torch.channels_last import channels_last_nodes
from greenroom.torch.compiled_graph import DEFAULT_CACHE_SIZE, CompiledGraph, Settings
from greenroom.torch.engines import Budget
from greenroom.torch.fallback import warn_about
from greenroom.torch.lowering import decomposition_table, rewrite, tracing
from greenroom.torch.placement import Placement


class Compilers:
    """What AOTAutograd calls to compile one of Dynamo's graphs."""

    def __init__(self, settings: Settings, writes: Writes) -> None:
        self._settings = settings
        self._writes = writes
        self._visible_results = 0
        self._expected: set[str] = set()
        self._reported: set[str] = set()

    def partition(self, joint: GraphModule, inputs: Any, **options: Any) -> Any:
        rewrite(joint)
        self._visible_results = options["num_fwd_outputs"]
        if self._settings.budget.memory_budget is not None:
            # Only random draws are kept. The backward graph computes the rest again, within a plan.
            for node in joint.graph.nodes:
                if node.op == "call_function" and not node.is_impure():
                    node.meta.setdefault("recompute", CheckpointPolicy.MUST_RECOMPUTE)
        forward, backward = min_cut_rematerialization_partition(joint, inputs, **options)
        # So that the forward pass's warning is the only one.
        self._expected = Placement(backward.graph).fallback_ops()
        return forward, backward

    def forward(self, module: GraphModule, example_inputs: Any) -> Traced:
        visible = module.graph.output_node().args[0][: self._visible_results]
        free = {node.name for node in channels_last_nodes(module.graph).difference(visible)}
        return Traced(module, [self._writes.seen_in_trace(), self._expected, free])

    def backward(self, module: GraphModule, example_inputs: Any) -> Traced:
        return Traced(module, [set(), set(), set()])

    def inference(self, module: GraphModule, example_inputs: Any) -> Traced:
        rewrite(module)
        return Traced(module, [self._writes.seen_in_trace(), set(), set()])

    def compile(self, module: GraphModule, notes: Any) -> CompiledGraph:
        """For a graph that was just traced, or that comes from the cache."""
        written, expected, names = notes
        self._writes.add(written)
        self._expected |= expected
        channels_last = {node for node in module.graph.nodes if node.name in names}
        return CompiledGraph(module, self._report, self._settings, channels_last)

    def _report(self, ops: set[str]) -> None:
        new = (ops | self._expected) - self._reported
        self._reported |= new
        warn_about(new)


def read_settings(mode: str | None, options: Mapping[str, Any]) -> Settings:
    """Of Inductor's modes it takes the CUDA graphs."""
    known = ("cache_size", *Budget._fields)
    if unknown := sorted(set(options) - set(known)):
        raise ValueError(f'Greenroom has no option "{unknown[0]}"; it has {", ".join(known)}')
    size = options.get("cache_size", DEFAULT_CACHE_SIZE)
    if not isinstance(size, int) or size < 1:
        raise ValueError(f"cache_size is {size!r}, and must be a positive integer")
    budget = Budget(*map(options.get, Budget._fields))
    return Settings(size, mode in ("reduce-overhead", "max-autotune"), budget)


def compile_graph(
    module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """Compiles a graph that Dynamo captured."""
    writes = Writes(module)
    settings = read_settings(mode, options or {})
    compilers = Compilers(settings, writes)
    if writes.may_be_lost(example_inputs):
        return eagerly(module)
    compile_all = aot_autograd(
        fw_compiler=compilers.forward,
        bw_compiler=compilers.backward,
        inference_compiler=compilers.inference,
        partition_fn=compilers.partition,
        decompositions=decomposition_table(),
    )
    recomputes = settings.budget.memory_budget is not None
    with tracing(), compiling(compilers.compile), caching(module, example_inputs, recomputes):
        compiled: Callable[..., Any] = compile_all(module, example_inputs)
    return writes.guarded(compiled, module)
