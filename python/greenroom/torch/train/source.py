"""The user's code of a step: traces it, and finds out what the trace depends on."""

from __future__ import annotations

import functools
import logging
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from greenroom.torch.train import batch, optimizers, refusal, trace_cache
from greenroom.torch.train.guards import Guards, NotFollowed
from greenroom.torch.train.layout import owned_tensors, with_captured
from greenroom.torch.train.trace import Joint, Tracer

_log = logging.getLogger("greenroom")


@dataclass(frozen=True)
class Source:
    model: torch.nn.Module
    loss_fn: Callable[..., Any]
    optimizer: torch.optim.Optimizer
    needs_guards: bool = False  # It refuses code that it would have to trace on every step.

    def device(self) -> torch.device:
        return next(g["params"][0].device for g in self.optimizer.param_groups if g["params"])

    def owned_tensors(self) -> dict[str, torch.Tensor]:
        return owned_tensors(self.model, self.loss_fn, self.optimizer)

    def trace(self, call: batch.Call, open_sizes: bool) -> tuple[Joint, Guards | None]:
        """With no guards, the trace holds for this call alone."""
        self.owned_tensors()  # Their refusals come first.
        refusal.check_modules(self.modules())
        try:
            with torch.inference_mode(False), torch.enable_grad():
                guards = Guards(self.model, self.loss_fn, call, self.device())
        except NotFollowed as cause:
            if self.needs_guards:
                raise refusal.UnsupportedStepError(cause.summary()) from None
            joint = self.trace_unguarded(call)
            if not joint.is_same(self.trace_unguarded(call)):
                raise refusal.side_effects(
                    ["makes a generator, or changes a Python value that it reads"]
                ) from None
            warnings.warn(
                "TrainStep traces the Python code again on every step, which is slow, because "
                f"Dynamo cannot tell what it reads: {cause.summary()}",
                RuntimeWarning,
                stacklevel=5,
            )
            return joint, None
        opened = self.trace_open(call, guards) if open_sizes else None
        return opened or self._trace(call, guards), guards

    def trace_open(self, call: batch.Call, guards: Guards) -> Joint | None:
        """None if the code needs plain integers. A trace with those reports any other fault."""
        try:
            return self._trace(call, guards, open_sizes=True) if all(call.sizes()) else None
        except Exception:
            _log.debug("the step cannot be traced with open sizes", exc_info=True)
            return None

    def trace_unguarded(self, call: batch.Call) -> Joint:
        return self._trace(call, None)

    def _trace(self, call: batch.Call, guards: Guards | None, open_sizes: bool = False) -> Joint:
        owned, modules = self.owned_tensors(), self.modules(guards.modules if guards else ())
        refusal.check_modules(modules)
        weights = set(optimizers.parameters(self.optimizer))
        optimized = {name for name, tensor in owned.items() if tensor in weights}
        tensors = with_captured(owned, guards.tensors if guards else ())
        key = guards and trace_cache.key_for(call, guards, tensors, optimized, open_sizes)
        joint = trace_cache.load(key, tensors, call) if key else None
        if joint is None:
            tracer = Tracer(
                functools.partial(call.loss, self.model, self.loss_fn, call.spreads(self.model)),
                list(call.inputs().values()),
                modules,
                guards.changed if guards else {},
                guards.roots if guards else {"model": self.model, "loss_fn": self.loss_fn},
                self.device(),
                guards.code if guards and open_sizes else None,
            )
            with torch.inference_mode(False), torch.enable_grad():
                joint = tracer.trace(tensors, optimized)
            if key and len(joint.tensors) == len(tensors):
                trace_cache.store(key, joint)
        for name in joint.used():
            refusal.check_tensor(name, joint.tensors[name], self.device())
        return joint

    def modules(self, others: Sequence[torch.nn.Module] = ()) -> dict[str, torch.nn.Module]:
        roots = [("model", self.model), ("loss_fn", self.loss_fn)]
        roots += [(f"{type(module).__name__} {i}", module) for i, module in enumerate(others)]
        seen: set[torch.nn.Module] = set()
        return {
            name: module
            for label, root in roots
            if isinstance(root, torch.nn.Module)
            for name, module in root.named_modules(seen, label)
        }
