"""The user's code of a step: traces it, and finds out what the trace depends on."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from greenroom.torch.train import batch, optimizers, refusal
from greenroom.torch.train import layout as names
from greenroom.torch.train.guards import Guards, NotFollowed
from greenroom.torch.train.trace import Joint, Tracer


@dataclass(frozen=True)
class Source:
    model: torch.nn.Module
    loss_fn: Callable[..., Any]
    optimizer: torch.optim.Optimizer

    def device(self) -> torch.device:
        return next(g["params"][0].device for g in self.optimizer.param_groups if g["params"])

    def owned_tensors(self) -> dict[str, torch.Tensor]:
        return names.owned_tensors(self.model, self.loss_fn, self.optimizer)

    def trace(self, call: batch.Call) -> tuple[Joint, Guards | None]:
        """With no guards, the trace holds for this call alone."""
        self.owned_tensors()  # Their refusals come first.
        refusal.check_modules(self._modules())
        try:
            with torch.inference_mode(False), torch.enable_grad():
                guards = Guards(self.model, self.loss_fn, call, self.device())
        except NotFollowed as cause:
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
        return self._trace(
            call, guards.tensors, guards.modules, guards.changed, guards.opaque
        ), guards

    def trace_unguarded(self, call: batch.Call) -> Joint:
        return self._trace(call, (), (), {}, {"model": self.model, "loss_fn": self.loss_fn})

    def _trace(
        self,
        call: batch.Call,
        tensors: Sequence[torch.Tensor],
        other_modules: Sequence[torch.nn.Module],
        watched: dict[str, Any],
        roots: dict[str, Any],
    ) -> Joint:
        owned, modules = self.owned_tensors(), self._modules(other_modules)
        refusal.check_modules(modules)
        weights = set(optimizers.parameters(self.optimizer))
        optimized = {name for name, tensor in owned.items() if tensor in weights}
        loss = functools.partial(call.loss, self.model, self.loss_fn, call.spreads(self.model))
        tracer = Tracer(loss, list(call.inputs().values()), modules, watched, roots, self.device())
        with torch.inference_mode(False), torch.enable_grad():
            return tracer.trace(names.with_captured(owned, tensors), optimized)

    def _modules(self, others: Sequence[torch.nn.Module] = ()) -> dict[str, torch.nn.Module]:
        roots = [("model", self.model), ("loss_fn", self.loss_fn)]
        roots += [(f"{type(module).__name__} {i}", module) for i, module in enumerate(others)]
        seen: set[torch.nn.Module] = set()
        return {
            name: module
            for label, root in roots
            if isinstance(root, torch.nn.Module)
            for name, module in root.named_modules(seen, label)
        }
