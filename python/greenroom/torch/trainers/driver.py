"""What the adaptors share: a step as one graph where that can be, and otherwise in pieces."""

from __future__ import annotations

import contextlib
import dataclasses
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch._dynamo.variables import VariableTracker

from greenroom import _core
from greenroom.torch import remembered_calls
from greenroom.torch.backend import compile_graph
from greenroom.torch.engines import Budget
from greenroom.torch.overrides import overridden
from greenroom.torch.train import (
    TrainStats,
    TrainStep,
    UnsupportedStepError,
    mapped,
    optimizers,
    shards,
)
from greenroom.torch.train.side_effects import is_users

_MOST_COMPILATIONS = 4
_OF_THE_TRAINER = ("accumulate", "clip_grad_norm", "clip_grad_value", "process_group")


class PiecesWarning(UserWarning):
    """A trainer's step does not fit one graph, and runs as several."""


class _Loss(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, compute: Callable[..., Any]) -> None:
        super().__init__()
        self.model = model
        self.compute = compute

    def forward(self, *, arguments: Any, weight: torch.Tensor) -> Any:
        loss, extra = self.compute(*arguments)
        return loss * weight, loss, extra


def _itself(results: Any) -> Any:
    return results


def _repeated_layers(module: torch.nn.Module) -> list[torch.nn.Module]:
    if isinstance(module, torch.nn.ModuleList) and any(map(_has_forward, module)):
        return list(filter(_has_forward, module))
    return [layer for child in module.children() for layer in _repeated_layers(child)]


def _has_forward(module: torch.nn.Module) -> bool:
    return type(module).forward is not torch.nn.Module.forward


def _leave_to_python(call: remembered_calls.RememberedCall) -> Any:
    """Ends the graph there, so that each step makes the call."""
    if not is_users(call.function):
        return None
    return VariableTracker.build(call.tx, torch._dynamo.graph_break).call_function(call.tx, [], {})


class Driver:
    """`options` are TrainStep's. The trainer decides on accumulation and clipping."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        if taken := sorted(set(options) & set(_OF_THE_TRAINER)):
            raise TypeError(f"{taken[0]} comes from the trainer's own settings")
        self._budget = {name: options[name] for name in Budget._fields if name in options}
        _core.Engine(threads=1, **self._budget)  # It checks them.
        self._options = {name: value for name, value in options.items() if name != "shard_weights"}
        self.wants_shards = bool(options.get("shard_weights"))
        self.group: shards.Group | None = None  # Once the model is sharded.
        self._step: TrainStep | None = None
        self._made_for: tuple[Any, ...] = ()
        self._batches = 1
        self._pieces: dict[torch.nn.Module, dict[torch.nn.Module, Any]] = {}
        self.in_pieces = False

    @property
    def grad_norm(self) -> torch.Tensor | None:
        return self._step.grad_norm if self._step else None

    def stats(self) -> TrainStats | None:
        """None while it runs in pieces."""
        return self._step.stats() if self._step else None

    def spread(self, model: torch.nn.Module) -> None:
        """Shards the model over all ranks, if there are several."""
        world = torch.distributed.group.WORLD
        if world is None or world.size() == 1:
            return
        self.group = shards.connect(model, world, self._options.get("collective_timeout"))
        shards.spread(self.group, model)
        self._options |= {"process_group": world, "shard_weights": True}

    def begin(
        self,
        model: torch.nn.Module,
        compute: Callable[..., Any],
        optimizer: Any,
        accumulates: bool,
        **clipping: float | None,
    ) -> None:
        """Call it before each step. `compute` gives the loss and what else the trainer needs."""
        optimizer = optimizers.unwrapped(optimizer)
        made_for = (model, optimizer, accumulates, clipping)
        if made_for == self._made_for:
            return
        if self._step is not None and optimizer is self._made_for[1]:
            self.fall_back("the settings of accumulation or clipping change during training")
            return
        self._made_for, self._step = made_for, None
        # The trainer says which batch ends an accumulation, so any count above 1 will do.
        self._batches = 2 if accumulates else 1
        settings: dict[str, Any] = {"accumulate": self._batches, **clipping, **self._options}
        with self._falling_back():
            step = TrainStep(_Loss(model, compute), _itself, optimizer, **settings)
            step._programs.source = dataclasses.replace(step._source, needs_guards=True)
            self._step = step

    def step(self, arguments: Any, weight: float, ends: bool) -> tuple[torch.Tensor, Any] | None:
        """Adds the gradient of the loss times `weight`, and updates if the batch `ends` a group.

        Returns what `compute` does, or None if the trainer must run this and all later steps.
        """
        compilations = self._step._programs.compilations if self._step and not self.group else 0
        if compilations > _MOST_COMPILATIONS:
            self.fall_back("one graph would be compiled again and again")
        if self._step is None:
            return None
        device = self._step._source.device()
        given = {"arguments": arguments, "weight": torch.tensor(weight * self._batches).to(device)}
        with self._falling_back():
            _, loss, extra = self._step._step((), given, ends)
            return loss, extra
        return None

    def restart(self) -> None:
        """Forgets the gradients of an accumulation that an earlier training left unfinished."""
        if self._step is not None:
            self._step._take_gradients(1)

    def evaluating(self, model: torch.nn.Module) -> AbstractContextManager[None]:
        """Stands around the eager passes between steps."""
        return (
            mapped.streamed(model) if "memory_budget" in self._budget else contextlib.nullcontext()
        )

    def fall_back(self, cause: str) -> None:
        """The gradients that were added up so far go to `.grad`."""
        if self.in_pieces:
            return
        if self.group is not None:
            raise UnsupportedStepError(f"shard_weights needs the step as one graph, and {cause}")
        if self._step is not None:
            for weight, gradient in self._step._take_gradients(self._batches).items():
                weight.grad = gradient
        self._step, self.in_pieces = None, True
        limited, quantizes = "memory_budget" in self._budget, bool(self._options.get("frozen_bits"))
        warnings.warn(
            f"Greenroom runs the step in pieces, with PyTorch's optimizer, because {cause}."
            + " The budget then covers activations, and not weights or their state." * limited
            + " No weights are quantised." * quantizes,
            PiecesWarning,
            stacklevel=2,
        )

    @contextlib.contextmanager
    def pieces(self, model: torch.nn.Module, whole: Iterable[torch.nn.Module]) -> Iterator[None]:
        """Within it, the model's repeated layers go through torch.compile, or else all of `whole`.

        Such layers share one compilation, and libraries keep their branches on data outside them.
        """
        if model not in self._pieces:
            modules = dict.fromkeys(_repeated_layers(model) or whole)
            self._pieces = {model: {module: self._compiled(module) for module in modules}}
        with contextlib.ExitStack() as stack:
            # A checkpointed layer of transformers sets a variable, and resets it.
            settings = {"skip_fwd_side_effects_in_bwd_under_checkpoint": True}
            stack.enter_context(torch._dynamo.config.patch(settings))
            stack.enter_context(remembered_calls.handled_by(_leave_to_python))
            for module, compiled in self._pieces[model].items():
                stack.enter_context(overridden(module, "_compiled_call_impl", compiled))
            yield

    def _compiled(self, module: torch.nn.Module) -> Any:
        options = self._budget or None
        return torch.compile(module._call_impl, backend=compile_graph, options=options)

    @contextlib.contextmanager
    def _falling_back(self) -> Iterator[None]:
        try:
            yield
        except UnsupportedStepError as refusal:
            self.fall_back(f"one graph cannot hold it: {str(refusal).rstrip('.')}")
