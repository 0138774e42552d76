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
from greenroom.torch.train.binding import Binding, Place
from greenroom.torch.train.graph import build_graph, untouched_zeros
from greenroom.torch.train.python_state import PythonState
from greenroom.torch.train.refusal import UnsupportedStepError
from greenroom.torch.train.trace import Joint, Tracer
from greenroom.torch.train.updates import GradientOptions

_autograd_settings = operator.attrgetter("requires_grad", *refusal.TENSOR_HOOKS)


@dataclass(eq=False)
class Program:
    """One compiled graph, and the conditions under which it is the step."""

    call: batch.Call
    settings: list[Any]
    python_state: PythonState
    joint: Joint
    layout: names.Layout
    session: _core.Session
    binding: Binding
    fallback_ops: tuple[str, ...]
    results: list[batch.TensorForm]
    written: list[torch.Tensor]
    runs: int = 0


@dataclass
class Family:
    """Programs that share one set of variables. The one that was used last comes first."""

    engine: _core.Engine
    device: torch.device
    programs: list[Program] = field(default_factory=list)
    types: dict[str, torch.Tensor] = field(default_factory=dict)
    occupants: dict[int, Place] = field(default_factory=dict)

    def admits(self, layout: names.Layout, device: torch.device) -> bool:
        return device == self.device and all(
            names.same_type(like, self.types.get(name, like)) for name, like in layout.types.items()
        )

    def compile(self, model: _core.Model, **options: Any) -> _core.Session:
        add = self.programs[0].session.add_graph if self.programs else self.engine.compile
        return add(model, device=str(self.device), **options)


@dataclass
class Programs:
    """Nothing of the model or the optimizer changes until a compilation has succeeded."""

    model: torch.nn.Module
    loss_fn: Callable[..., Any]
    optimizer: torch.optim.Optimizer
    options: GradientOptions
    new_engine: Callable[..., _core.Engine]
    compile_options: dict[str, Any]
    capacity: int
    ranks: _core.Communicator | None = None
    shard_optimizer: bool = False

    def __post_init__(self) -> None:
        self.family = self._new_family()
        self.compilations = 0
        self.accumulated: dict[str, torch.Tensor] = {}  # By variable.
        self._rates: list[tuple[float, ...]] | None = None  # What their variable holds.

    def device(self) -> torch.device:
        return next(g["params"][0].device for g in self.optimizer.param_groups if g["params"])

    def owned_tensors(self) -> dict[str, torch.Tensor]:
        return names.owned_tensors(self.model, self.loss_fn, self.optimizer)

    def prepare(self, call: batch.Call) -> Program:
        """The program for this call, ready to run."""
        settings = self._settings()
        for program in self.family.programs:
            if (program.call, program.settings) == (call, settings):
                if not program.python_state.holds():
                    continue
                bound = program.binding.holds()
                if bound or program.layout.fits(self.family.device):
                    return self._activate(program, bound)
        return self._activate(self._compile(call))

    def prepare_usual(self) -> Program:
        """The latest program for the batch that was seen most often, whatever the mode is now."""
        programs = self.family.programs
        calls = [program.call for program in programs]
        call = max(calls, key=lambda call: sum(each.runs for each in programs if each.call == call))
        usual = next(program for program in programs if program.call == call)
        is_current = (
            usual.settings[0] == optimizers.structure(self.optimizer)
            and usual.layout.fits(self.family.device)
            and all(usual.joint.tensors.get(n) is t for n, t in self.owned_tensors().items())
        )
        return self._activate(usual) if is_current else self.prepare(call)

    def _new_family(self) -> Family:
        device = self.device()
        return Family(self.new_engine(allow_tf32=engines.allows_tf32(device)), device)

    def _settings(self) -> list[Any]:
        """What a graph depends on, besides the call and the model's Python state."""
        kind = self.family.device.type
        return [
            optimizers.structure(self.optimizer),
            [
                "hooked" if before or after else requires_grad
                for group in self.optimizer.param_groups
                for requires_grad, before, after in map(_autograd_settings, group["params"])
            ],
            optimizers.has_step_hooks(self.optimizer),
            torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind),
        ]

    def _activate(self, program: Program, bound: bool = False) -> Program:
        programs = self.family.programs
        if program is not programs[0]:
            self._check_accumulation(program.layout)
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
        programs = self.family.programs
        begun = programs and self.accumulated.get(names.ACCUMULATED, 0)
        if begun and set(layout.trained) != set(programs[0].layout.trained):
            raise UnsupportedStepError(
                "the set of trained parameters changed in the middle of a gradient accumulation"
            )

    def _trace(self, call: batch.Call, owned: dict[str, torch.Tensor]) -> tuple[Joint, PythonState]:
        state = PythonState({"model": self.model, "loss_fn": self.loss_fn})
        refusal.check_modules(state.modules)
        dense = {name: t for name, t in state.tensors.items() if t.layout == torch.strided}
        weights = set(optimizers.parameters(self.optimizer))
        optimized = {name for name, tensor in owned.items() if tensor in weights}
        compute_loss = functools.partial(call.loss, self.model, self.loss_fn)
        tracer = Tracer(compute_loss, list(call.inputs().values()), state, self.device())
        with torch.inference_mode(False), torch.enable_grad():
            return tracer.trace(names.add_captured(owned, dense, names.CAPTURED), optimized), state

    def _compile(self, call: batch.Call) -> Program:
        device = self.device()
        if device.type not in ("cpu", "cuda"):
            raise UnsupportedStepError(f"the weights are on {device}; use the CPU or a CUDA GPU")
        optimizers.check_optimizer(self.optimizer)
        owned = self.owned_tensors()
        joint, state = self._trace(call, owned)
        sharding = self.ranks if self.shard_optimizer else None
        layout = names.Layout(joint, set(owned), self.optimizer, self.options.accumulate, sharding)
        self._check_accumulation(layout)
        zeros = untouched_zeros(layout)
        graph = build_graph(joint, call, layout, self.options, zeros, self.ranks is not None)
        options = dict(self.compile_options)
        if self.ranks is not None:
            options.update(
                communicator=self.ranks, data_parallel=True, shard_optimizer=self.shard_optimizer
            )

        family = self.family
        if not family.admits(layout, device):
            # The old variables live on as the tensors' memory, until binding has copied them.
            family = self._new_family()
        session = family.compile(graph.model, **options)
        fallback.warn_about(graph.fallback_ops)
        self.family = family
        family.types |= layout.types
        self.compilations += 1

        places = (self.optimizer, self.accumulated, family.occupants)
        program = Program(
            call=call,
            settings=self._settings(),
            python_state=state,
            joint=joint,
            layout=layout,
            session=session,
            binding=Binding(session, layout, graph.uses_key, *places),
            fallback_ops=graph.fallback_ops,
            results=list(batch.name_tensors(joint.result, "").values()),
            written=[joint.tensors[name] for name in (*joint.trained, *joint.mutated)],
        )
        family.programs.insert(0, program)
        if len(family.programs) > self.capacity:
            self._evict()
        return program

    def _evict(self) -> None:
        cause = self.family.programs[1].python_state.first_change() or "a shape or a setting"
        self.family.programs.pop().session.close()
        warnings.warn(
            f"TrainStep has compiled more than cache_size={self.capacity} graphs, the last because "
            f"{cause} changed. Pad batches to a few shapes, and keep a value that changes often in "
            "a tensor that is updated in place.",
            RuntimeWarning,
            stacklevel=5,
        )
