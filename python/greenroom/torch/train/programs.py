"""A step's compiled graphs: finds the one for a call, or compiles it."""

from __future__ import annotations

import collections
import contextlib
import operator
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch._dynamo import utils as dynamo_utils

from greenroom import _core
from greenroom.torch import engines, fallback
from greenroom.torch.train import batch, mapped, names, optimizers, refusal
from greenroom.torch.train.binding import Binding
from greenroom.torch.train.graph import StepGraph, build_graph, initial_values, sizes_for
from greenroom.torch.train.guards import Guards
from greenroom.torch.train.layout import Layout
from greenroom.torch.train.refusal import UnsupportedStepError
from greenroom.torch.train.source import Source
from greenroom.torch.train.store import Program, WeightStore
from greenroom.torch.train.trace import Joint
from greenroom.torch.train.updates import GradientOptions

_autograd_settings = operator.attrgetter("requires_grad", *refusal.TENSOR_HOOKS)
_MOST_GUARDS = 4  # For one program.
_MOST_COUNTED_CALLS = 256
# A trace makes a million objects that stay alive, which each full garbage collection walks again.
# torch.compile defers those too, in the versions of PyTorch that have this.
_deferred_full_collections = getattr(dynamo_utils, "deferred_full_gc", contextlib.nullcontext)


@dataclass
class Programs:
    """Nothing of the model or the optimizer changes until a compilation has succeeded."""

    source: Source
    options: GradientOptions
    new_engine: Callable[..., _core.Engine]
    compile_options: dict[str, Any]
    capacity: int
    budget: engines.Budget
    frozen_bits: int | None
    ranks: _core.Communicator | None = None
    shard_optimizer: bool = False

    def __post_init__(self) -> None:
        self.optimizer = self.source.optimizer
        self.store = self._new_store()
        self.compilations = 0
        self.accumulated: dict[str, torch.Tensor] = {}  # By variable.
        self._rates: list[tuple[float, ...]] | None = None  # What their variable holds.
        self._runs: collections.Counter[batch.Call] = collections.Counter()
        self._closed: list[batch.Form] = []  # The outlines of calls whose sizes cannot stay open.

    def prepare(self, call: batch.Call) -> Program:
        """The program for this call, ready to run.

        A batch that would have fitted as the first one fits whatever came before it.
        """
        is_first = not self.store.programs
        try:
            return self._prepare(call)
        except _core.OutOfMemoryError:
            if is_first:
                raise
        # Variables stay where their first graph put them, and this batch may need them swapped.
        can_swap = self.budget.swap_directory is not None or self.store.device.type == "cuda"
        traced = next((each for each in self.store.programs if self._is_trace(each, call)), None)
        if traced is not None and can_swap:
            with contextlib.suppress(_core.OutOfMemoryError):
                return self._start(call, traced.joint, traced.guards, new_store=True)
        joint, guards = self.source.trace(call, open_sizes=False)
        return self._start(call, joint, [guards] if guards else [], new_store=can_swap)

    def _is_trace(self, program: Program, call: batch.Call) -> bool:
        return (
            program.settings == self._settings()
            and program.traces(call)
            and program.layout.fits(self.store.device)
            and any(guards.holds() for guards in program.guards)
        )

    def _prepare(self, call: batch.Call) -> Program:
        settings, device = self._settings(), self.store.device
        alike = [each for each in self.store.programs if each.settings == settings]
        alike = [each for each in alike if each.layout.is_current()]
        # One for these very sizes comes first, so that they give the same bits each time.
        alike.sort(key=lambda each: each.joint.open_shapes is not None)
        candidates = []
        for program in alike:
            if (types := program.types_for(call)) is None:
                continue
            candidates.append(program)
            if any(each.holds() for each in program.guards):
                bound = program.binding.holds()
                if bound or program.layout.fits(device):
                    return self._activate(program, types, bound)

        if self.source.device().type not in ("cpu", "cuda"):
            raise UnsupportedStepError(
                f"the weights are on {self.source.device()}; use the CPU or a CUDA GPU"
            )
        optimizers.check_optimizer(self.optimizer)
        guards: list[Guards]
        if candidates and not candidates[0].guards:
            joint, guards = self.source.trace_unguarded(call), []
        else:
            with _deferred_full_collections():
                joint, guards = self._trace(call, alike)
        for program in candidates:
            if program.layout.fits(device) and program.joint.is_same(joint):
                program.guards = [*guards, *program.guards][:_MOST_GUARDS] if guards else []
                return self._activate(program, program.types_for(call), program.binding.holds())
        return self._start(call, joint, guards)

    def _start(
        self, call: batch.Call, joint: Joint, guards: list[Guards], new_store: bool = False
    ) -> Program:
        program = self._compile(call, joint, guards, new_store)
        return self._activate(program, program.types_for(call))

    def _trace(self, call: batch.Call, alike: list[Program]) -> tuple[Joint, list[Guards]]:
        """Sizes stay open from the second shape on. Earlier traces and guards are used again."""
        outline, open_sizes = call.outline(), False
        for program in alike:
            if program.call.outline() != outline or program.call == call:
                open_sizes |= program.call == call and program.joint.open_shapes is not None
                continue
            open_sizes = outline not in self._closed
            guards = next((each for each in program.guards if each.holds()), None)
            if guards is None or not open_sizes or not program.layout.fits(self.store.device):
                continue
            if program.traces(call):
                return program.joint, [guards]
            if any(each.joint.open_shapes and each.traces(call) for each in alike):
                continue
            refusal.check_modules(self.source.modules())
            # A size of 1 is traced as fixed, so the earlier batch may be the better example.
            pairs = zip(call.sizes(), program.call.sizes(), strict=True)
            example = program.call if any(now == 1 < then for now, then in pairs) else call
            joint = self.source.trace_open(example, guards)
            if joint is None or joint.open_shapes is None:
                self._closed += [outline] if all(call.sizes()) else []
                open_sizes = False
            # The code then takes one path for both batches, and reads the same values on it.
            elif joint.open_shapes.admit(guards.sizes) and joint.open_shapes.admit(call.sizes()):
                return joint, [guards]
            break
        joint, new = self.source.trace(call, open_sizes)
        return joint, [new] if new else []

    def count(self, call: batch.Call) -> None:
        """Notes a step, for `prepare_usual`."""
        self._runs[call] += 1
        if len(self._runs) > 2 * _MOST_COUNTED_CALLS:
            self._runs = collections.Counter(dict(self._runs.most_common(_MOST_COUNTED_CALLS)))

    def prepare_usual(self) -> tuple[Program, batch.Call]:
        """The latest program for the batch that was seen most often, whatever the mode is now."""
        programs = self.store.programs
        calls = [*(program.call for program in programs), *self._runs]
        calls = [call for call in calls if any(each.types_for(call) for each in programs)]
        call = max(calls, key=self._runs.__getitem__)
        usual = next(program for program in programs if program.types_for(call))
        owned = self.source.owned_tensors()
        is_current = (
            usual.settings[0] == optimizers.structure(self.optimizer)
            and usual.layout.fits(self.store.device)
            and all(usual.joint.tensors.get(name) is tensor for name, tensor in owned.items())
        )
        program = self._activate(usual, usual.types_for(call)) if is_current else self.prepare(call)
        return program, call

    def session_of(self, program: Program) -> _core.Session:
        if program.session is None:
            graph = self._graph(program.call, program.joint, program.layout)
            program.session = self._open(self.store, graph, program.call, program.layout)
            program.ports, program.types = graph.ports, None
        return program.session

    def collector_of(self, program: Program) -> _core.Session:
        """For the batch that `prepare` last saw, if it ends no accumulation."""
        if not program.layout.sums_apart:
            return self.session_of(program)
        if program.collector is None:
            graph = self._graph(program.call, program.joint, program.layout, ends=False)
            program.collector = self._open(self.store, graph, program.call, program.layout)
        return program.collector

    def _new_store(self) -> WeightStore:
        device = self.source.device()
        tf32 = engines.tf32_options(device)
        return WeightStore(self.new_engine(**tf32, **self.budget._asdict()), device, tf32)

    def _settings(self) -> list[Any]:
        """What a graph depends on, besides the call and the model's Python state."""
        kind = self.store.device.type
        return [
            optimizers.structure(self.optimizer),
            [
                "hooked" if before or after else requires_grad
                for group in self.optimizer.param_groups
                for requires_grad, before, after in map(_autograd_settings, group["params"])
            ],
            torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind),
            engines.tf32_options(self.store.device),
        ]

    def _activate(
        self, program: Program, types: engines.PortTypes | None, bound: bool = False
    ) -> Program:
        programs = self.store.programs
        if program is not programs[0]:
            self._check_accumulation(program.layout)
        session = self.session_of(program)
        if types is not None and types is not program.types:
            self.store.with_room(lambda: session.prepare(types.inputs), keep=program)
            program.types = types
        if program is not programs[0]:
            programs.remove(program)
            programs.insert(0, program)
        program.binding.move_tables()
        if not bound:
            with torch.inference_mode(False), torch.no_grad():
                program.binding.bind()
            self._rates = None
        program.binding.refresh_copies()
        fused = program.layout.fused
        rates = optimizers.rates(self.optimizer, self.options.accumulate) if fused else None
        if rates is not None and rates != self._rates:
            program.binding.rates.copy_(torch.tensor(rates, dtype=torch.float64))
            self._rates = rates
        return program

    def _check_accumulation(self, layout: Layout) -> None:
        programs = self.store.programs
        begun = programs and self.accumulated.get(names.ACCUMULATED, 0)
        if begun and set(layout.trained) != set(programs[0].layout.trained):
            raise UnsupportedStepError(
                "the set of trained parameters changed in the middle of a gradient accumulation"
            )

    def _graph(
        self, call: batch.Call, joint: Joint, layout: Layout, ends: bool = True
    ) -> StepGraph:
        initial, parallel = initial_values(layout), self.ranks is not None
        batches = ends if layout.sums_apart else None
        return build_graph(joint, call, layout, self.options, initial, parallel, True, batches)

    def swap_memory(self, layout: Layout) -> mapped.SwapMemory | None:
        """For gradients and state that PyTorch holds, if they are too many beside the budget."""
        folder = self.budget.swap_directory
        if folder is None or not self._exceed_budget_share(layout, layout.trained, 1 / 8):
            return None
        return mapped.SwapMemory(folder)

    def _exceed_budget_share(self, layout: Layout, variables: Iterable[str], share: float) -> bool:
        size, budget = (
            sum(layout.types[name].nbytes for name in variables),
            self.budget.memory_budget,
        )
        return budget is not None and size > share * _core.parse_size(budget)

    def _open(
        self, store: WeightStore, graph: StepGraph, call: batch.Call, layout: Layout
    ) -> _core.Session:
        options = {**self.compile_options, **engines.placed_on(store.device)}
        if self.ranks is not None:
            options.update(
                communicator=self.ranks, data_parallel=True, shard_optimizer=self.shard_optimizer
            )
        if layout.shards_weights:
            options["sharded_variables"] = list(layout.shards)
            options["own_variables"] = layout.accumulators if layout.sums_apart else []
        options["borrowed_variables"] = graph.lent
        types = graph.ports.types_for(call.sizes())
        assert types is not None

        def prepared() -> _core.Session:
            session = store.root.add_graph(graph.model, **options)
            try:
                session.prepare(types.inputs)
            except BaseException:
                session.close()
                raise
            return session

        session = store.with_room(prepared)
        self.compilations += 1
        return session

    def _compile(
        self, call: batch.Call, joint: Joint, guards: list[Guards], new_store: bool
    ) -> Program:
        owned = set(self.source.owned_tensors())
        sharding = self.ranks if self.shard_optimizer else None
        bits = self.frozen_bits or 0
        room = _core.parse_size(self.budget.memory_budget or 0) // 4
        # Rows can be neither added up, nor clipped, nor averaged over ranks.
        by_rows = self.ranks is None and self.options == GradientOptions(1, None, None)
        layout = Layout(
            joint, owned, self.optimizer, self.options.accumulate, sharding, bits > 0, room, by_rows
        )
        self._check_accumulation(layout)

        store = self.store
        if new_store or not store.admits(layout, self.source.device()):
            # The old variables live on as the tensors' memory, until binding has copied them.
            store = self._new_store()
            store.matrices = self.store.matrices

        def place_weights(is_tight: bool) -> int:
            if layout.cacheable:
                sizes = sizes_for(joint, call, stay_open=False)
                store.cache_tables(layout, sizes, self.budget.swap_directory, adds=is_tight)
            store.assign_frozen(layout, joint, bits, lends=is_tight)
            return len(layout.lent) + len(layout.cached)

        # Weights stay outside the engine if they leave the step little room, or too little.
        outside = place_weights(self._exceed_budget_share(layout, layout.moved, 3 / 4))
        graph = self._graph(call, joint, layout)
        try:
            session = self._open(store, graph, call, layout)
        except _core.OutOfMemoryError:
            if place_weights(is_tight=True) == outside:
                raise
            graph = self._graph(call, joint, layout)
            session = self._open(store, graph, call, layout)
        fallback.warn_about(graph.fallback_ops)
        self.store = store
        store.adopt(layout)

        places = (self.optimizer, self.accumulated, store.tenants, store.caches)
        program = Program(
            call=call,
            settings=self._settings(),
            guards=guards,
            joint=joint,
            layout=layout,
            session=session,
            binding=Binding(store.root, layout, graph.uses_key, *places),
            fallback_ops=graph.fallback_ops,
            ports=graph.ports,
            written=[joint.tensors[name] for name in (*joint.trained, *joint.mutated)],
        )
        store.programs.insert(0, program)
        if len(store.programs) > self.capacity:
            self._evict()
        return program

    def _evict(self) -> None:
        changes = (guards.first_change() for guards in self.store.programs[1].guards)
        failed = next(filter(None, changes), None)
        self.store.programs.pop().close()
        cause = f"`{failed}` no longer held" if failed else "a shape, a setting or a value changed"
        warnings.warn(
            f"TrainStep has compiled more than cache_size={self.capacity} graphs, the last because "
            f"{cause}. Keep a value that changes often in a tensor that is updated in place, and "
            "pad batches to a few shapes if the code branches on their sizes.",
            RuntimeWarning,
            stacklevel=5,
        )
