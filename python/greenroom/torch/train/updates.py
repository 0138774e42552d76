"""The end of a step's graph: accumulation, clipping and the optimizer's updates."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from greenroom.torch.train import layout as names
from greenroom.torch.train.optimizers import AMSGRAD_MOMENTS, AdamRate, MomentumRate
from greenroom.torch.values import Value, compute_type, concat

# With these rates an update changes nothing, so that one graph serves every batch of an
# accumulation, in the runner too.
_IDLE_ADAM = (0, 0, 0, 1, 0, 1, 0, 1, 1)
_IDLE_MOMENTUM = (0, 0, 1, 0, 0, 0)


@dataclass(frozen=True)
class GradientOptions:
    accumulate: int
    clip_norm: float | None
    clip_value: float | None


class Updates:
    """Adds the updates to the graph of `loss`. `variables` holds each variable's latest value.

    Every update waits for the loss, so that a bad batch fails the step before anything has changed.
    """

    def __init__(self, layout: names.Layout, variables: dict[str, Value], loss: Value) -> None:
        self._emit = loss.emit
        self._layout = layout
        self._variables = variables
        self._loss = loss

    def assign(self, name: str, value: Value) -> Value:
        old = self._variables[name]
        new = self._emit.builder.assign(old.ref, value.to(old.dtype).ref)
        self._emit.builder.run_after(new, self._loss.ref)
        self._variables[name] = Value(self._emit, new, old.dtype, old.shape)
        return self._variables[name]

    def advance_key(self) -> None:
        self._emit.name = "next random key"
        self.assign(names.KEY, self._variables[names.KEY] + self._emit.integers([0, 1]))

    def apply(self, gradients: Mapping[str, Value], options: GradientOptions) -> None:
        sums = dict(gradients)
        due = self._accumulate(sums, options.accumulate) if options.accumulate > 1 else None
        self._emit.name = "clip gradients"
        # The rates turn the sums over an accumulation's batches into means.
        if options.clip_value is not None:
            limit = options.clip_value * options.accumulate
            sums = {name: total.map("Clip", -limit, limit) for name, total in sums.items()}
        factor = None
        if options.clip_norm is not None:
            factor = _clip_factor(list(sums.values()), options.clip_norm, options.accumulate)

        self._emit.name = "rates"
        table = self._rates(factor, due)
        rates = {dtype: table.to(dtype) for dtype in (torch.float32, torch.float64)}
        for index, each in enumerate(self._layout.optimized):
            if each.name in sums:
                self._emit.name = f"update {each.name}"
                row = rates[compute_type(each.weight.dtype)].slice(0, index, 1).flat()
                self._update(each, sums[each.name], row)

        self._emit.name = "count steps"
        counted = self._constant([each.name in sums for each in self._layout.optimized], torch.bool)
        counted = counted if due is None else counted & due
        self.assign(names.STEPS, self._variables[names.STEPS] + counted.to(torch.float32))

    def _accumulate(self, gradients: dict[str, Value], batches: int) -> Value:
        """Replaces the gradients with their running sums, and returns whether an update is due."""
        self._emit.name = "accumulate"
        count = self._variables[names.ACCUMULATED] + 1
        due = count >= batches
        self.assign(names.ACCUMULATED, due.select(0, count))
        for name, gradient in gradients.items():
            gradients[name] = self._variables[names.ACCUMULATOR + name] + gradient
            self.assign(names.ACCUMULATOR + name, due.select(0, gradients[name]))
        return due

    def _rates(self, clip_factor: Value | None, due: Value | None) -> Value:
        """A float64 row for each parameter, since each has a step count of its own."""
        idle = _IDLE_ADAM if self._layout.adam else _IDLE_MOMENTUM
        groups = self._emit.integers(each.group for each in self._layout.optimized)
        table = self._variables[names.RATES].gather(0, groups)
        steps = self._variables[names.STEPS].along(0, 2).to(torch.float64)

        def only(column: int) -> Value:
            return self._constant([index == column for index in range(len(idle))], torch.bool)

        if self._layout.adam:
            bias = 1 - table.slice(1, AdamRate.BETA1, 2).map("Pow", steps + 1)
            columns = [
                table.slice(1, 0, AdamRate.STEP_SIZE),
                table.slice(1, AdamRate.STEP_SIZE, 1) / bias.slice(1, 0, 1),
                bias.slice(1, 1, 1).map("Sqrt"),
                table.slice(1, AdamRate.EPSILON, 1),
            ]
            table = concat(columns, 1)
        else:
            # PyTorch starts the velocity at the first gradient, with no dampening.
            table = ((steps < 1) & only(MomentumRate.GAIN)).select(1, table)
        if clip_factor is not None:
            table = table * only(AdamRate.GRADIENT_SCALE).select(clip_factor, 1)
        return table if due is None else due.select(table, self._constant(idle, torch.float64))

    def _update(self, each: names.Optimized, gradient: Value, rates: Value) -> None:
        written = [each.name, *(names.state_variable(each.name, entry) for entry in each.entries)]
        variables = [self._variables[name] for name in written]
        if each.entries not in ((), AMSGRAD_MOMENTS):
            op = "ai.greenroom.AdamUpdate" if self._layout.adam else "ai.greenroom.MomentumUpdate"
            types = [(variable.dtype, variable.shape) for variable in variables]
            updated = self._emit.ops(op, [*variables, gradient, rates], types)
            self._emit.builder.run_after(updated[0].ref, self._loss.ref)
            return

        # Plain SGD and AMSGrad have no op of their own, and fuse as elementwise ops.
        def rate(index: int) -> Value:
            return rates.slice(0, index, 1).reshape(())

        weight, *state = (variable.widened() for variable in variables)
        g = gradient.widened() * rate(AdamRate.GRADIENT_SCALE) + weight * rate(AdamRate.PENALTY)
        if not state:
            self.assign(each.name, weight - g * rate(MomentumRate.GRADIENT_STEP))
            return
        mean, square, largest = state
        mean = self.assign(written[1], mean + (g - mean) * rate(AdamRate.MEAN_GAIN)).widened()
        square = square * rate(AdamRate.SQUARE_DECAY) + g * g * rate(AdamRate.SQUARE_GAIN)
        square = self.assign(written[2], square).widened()
        root = self.assign(written[3], largest.map("Max", square)).widened().map("Sqrt")
        change = mean / (root / rate(AdamRate.CORRECTION) + rate(AdamRate.EPSILON))
        decayed = weight * rate(AdamRate.WEIGHT_DECAY)
        self.assign(each.name, decayed - change * rate(AdamRate.STEP_SIZE))

    def _constant(self, value: Any, dtype: torch.dtype) -> Value:
        return self._emit.constant(torch.tensor(value, dtype=dtype, device="cpu"))


def _clip_factor(sums: list[Value], limit: float, batches: int) -> Value:
    """As in torch.nn.utils.clip_grad_norm_."""
    first, *rest = (
        total.widened().op("ReduceSumSquare", shape=(), keepdims=0).to(torch.float64)
        for total in sums
    )
    norm = first.op("Sum", *rest).map("Sqrt") / batches
    return (limit / (norm + 1e-6)).map("Min", 1)
