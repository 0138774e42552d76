"""A step's compiled graphs: finds the one for a call, or compiles it."""

from __future__ import annotations

import functools
import operator
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from greenroom import _core
from greenroom.torch import engines, fallback
from greenroom.torch.train import batch, optimizers, refusal
from greenroom.torch.train import layout as names
from greenroom.torch.train.binding import Binding, Tenants
from greenroom.torch.train.graph import StepGraph, build_graph, untouched_zeros
from greenroom.torch.train.guards import Guards
from greenroom.torch.train.refusal import UnsupportedStepError
from greenroom.torch.train.source import Source
from greenroom.torch.train.trace import Joint
from greenroom.torch.train.updates import GradientOptions

_autograd_settings = operator.attrgetter("requires_grad", *refusal.TENSOR_HOOKS)
_MOST_GUARDS = 4  # For one program.


@dataclass(eq=False)
class Program:
    """One graph, and the conditions under which it is the step."""

    call: batch.Call
    settings: list[Any]
    guards: list[Guards]  # Any one will do. With none, only another trace can tell.
    joint: Joint
    layout: names.Layout
    session: _core.Session | None  # None after it has made room for another.
    binding: Binding
    fallback_ops: tuple[str, ...]
    results: list[batch.TensorForm]
    written: list[torch.Tensor]
    runs: int = 0

    def close(self) -> None:
        if self.session is not None:
            self.session.close()
        self.session = None


@dataclass
class WeightStore:
    """Programs that share one set of variables. The one that was used last comes first."""

    engine: _core.Engine
    device: torch.device
    tf32: dict[str, bool]
    programs: list[Program] = field(default_factory=list)
    types: dict[str, torch.Tensor] = field(default_factory=dict)
    tenants: Tenants = field(default_factory=Tenants)

    def admits(self, layout: names.Layout, device: torch.device) -> bool:
        return (device, engines.tf32_options(device)) == (self.device, self.tf32) and all(
            names.same_type(like, self.types.get(name, like)) for name, like in layout.types.items()
        )

    @functools.cached_property
    def root(self) -> _core.Session:
        """It computes nothing, and keeps the variables while programs come and go."""
        builder = _core.GraphBuilder()
        builder.output("nothing", builder.input("empty", "uint8", [0]))
        return self.engine.compile(builder.build(), device=str(self.device))

    def compile(self, model: _core.Model, **options: Any) -> _core.Session:
        add = functools.partial(self.root.add_graph, model, **engines.placed_on(self.device))
        try:
            return add(**options)
        except _core.OutOfMemoryError:
            # The others' constants, and the room kept for their steps, may be what is missing.
            if not any(program.session for program in self.programs):
                raise
        for program in self.programs:
            program.close()
        return add(**options)


@dataclass
class Programs:
    """Nothing of the model or the optimizer changes until a compilation has succeeded."""

    source: Source
    options: GradientOptions
    new_engine: Callable[..., _core.Engine]
    compile_options: dict[str, Any]
    capacity: int
    ranks: _core.Communicator | None = None
    shard_optimizer: bool = False

    def __post_init__(self) -> None:
        self.optimizer = self.source.optimizer
        self.store = self._new_store()
        self.compilations = 0
        self.accumulated: dict[str, torch.Tensor] = {}  # By variable.
        self._rates: list[tuple[float, ...]] | None = None  # What their variable holds.

    def prepare(self, call: batch.Call) -> Program:
        """The program for this call, ready to run."""
        key, device = (call, self._settings()), self.store.device
        candidates = [each for each in self.store.programs if (each.call, each.settings) == key]
        for program in candidates:
            if any(guards.holds() for guards in program.guards):
                bound = program.binding.holds()
                if bound or program.layout.fits(device):
                    return self._activate(program, bound)

        if self.source.device().type not in ("cpu", "cuda"):
            raise UnsupportedStepError(
                f"the weights are on {self.source.device()}; use the CPU or a CUDA GPU"
            )
        optimizers.check_optimizer(self.optimizer)
        if candidates and not candidates[0].guards:
            joint, new = self.source.trace_unguarded(call), None
        else:
            joint, new = self.source.trace(call)
        guards = [new] if new else []
        for program in candidates:
            if program.layout.fits(device) and program.joint.is_same(joint):
                program.guards = [*guards, *program.guards][:_MOST_GUARDS] if guards else []
                return self._activate(program, program.binding.holds())
        return self._activate(self._compile(call, joint, guards))

    def prepare_usual(self) -> Program:
        """The latest program for the batch that was seen most often, whatever the mode is now."""
        programs = self.store.programs
        calls = [program.call for program in programs]
        call = max(calls, key=lambda call: sum(each.runs for each in programs if each.call == call))
        usual = next(program for program in programs if program.call == call)
        owned = self.source.owned_tensors()
        is_current = (
            usual.settings[0] == optimizers.structure(self.optimizer)
            and usual.layout.fits(self.store.device)
            and all(usual.joint.tensors.get(name) is tensor for name, tensor in owned.items())
        )
        return self._activate(usual) if is_current else self.prepare(call)

    def session_of(self, program: Program) -> _core.Session:
        if program.session is None:
            graph = self._graph(program.call, program.joint, program.layout)
            program.session = self._open(self.store, graph.model)
        return program.session

    def _new_store(self) -> WeightStore:
        device = self.source.device()
        tf32 = engines.tf32_options(device)
        return WeightStore(self.new_engine(**tf32), device, tf32)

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
            optimizers.has_step_hooks(self.optimizer),
            torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind),
            engines.tf32_options(self.store.device),
        ]

    def _activate(self, program: Program, bound: bool = False) -> Program:
        programs = self.store.programs
        if program is not programs[0]:
            self._check_accumulation(program.layout)
        self.session_of(program)
        if program is not programs[0]:
            programs.remove(program)
            programs.insert(0, program)
        if not bound:
            with torch.inference_mode(False), torch.no_grad():
                program.binding.bind()
            self._rates = None
        program.binding.refresh_copies()
        rates = optimizers.rates(self.optimizer, self.options.accumulate)
        if rates != self._rates:
            program.binding.rates.copy_(torch.tensor(rates, dtype=torch.float64))
            self._rates = rates
        return program

    def _check_accumulation(self, layout: names.Layout) -> None:
        programs = self.store.programs
        begun = programs and self.accumulated.get(names.ACCUMULATED, 0)
        if begun and set(layout.trained) != set(programs[0].layout.trained):
            raise UnsupportedStepError(
                "the set of trained parameters changed in the middle of a gradient accumulation"
            )

    def _graph(self, call: batch.Call, joint: Joint, layout: names.Layout) -> StepGraph:
        zeros = untouched_zeros(layout)
        return build_graph(joint, call, layout, self.options, zeros, self.ranks is not None)

    def _open(self, store: WeightStore, model: _core.Model) -> _core.Session:
        options = dict(self.compile_options)
        if self.ranks is not None:
            options.update(
                communicator=self.ranks, data_parallel=True, shard_optimizer=self.shard_optimizer
            )
        session = store.compile(model, **options)
        self.compilations += 1
        return session

    def _compile(self, call: batch.Call, joint: Joint, guards: list[Guards]) -> Program:
        owned = set(self.source.owned_tensors())
        sharding = self.ranks if self.shard_optimizer else None
        layout = names.Layout(joint, owned, self.optimizer, self.options.accumulate, sharding)
        self._check_accumulation(layout)
        graph = self._graph(call, joint, layout)

        store = self.store
        if not store.admits(layout, self.source.device()):
            # The old variables live on as the tensors' memory, until binding has copied them.
            store = self._new_store()
        session = self._open(store, graph.model)
        fallback.warn_about(graph.fallback_ops)
        self.store = store
        store.types |= layout.types

        places = (self.optimizer, self.accumulated, store.tenants)
        program = Program(
            call=call,
            settings=self._settings(),
            guards=guards,
            joint=joint,
            layout=layout,
            session=session,
            binding=Binding(store.root, layout, graph.uses_key, *places),
            fallback_ops=graph.fallback_ops,
            results=list(batch.name_tensors(joint.result, "").values()),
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
            f"{cause}. Pad batches to a few shapes, and keep a value that changes often in a "
            "tensor that is updated in place.",
            RuntimeWarning,
            stacklevel=5,
        )
