"""The end of a step's graph: accumulation, clipping and the optimizer's updates."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import torch

from greenroom.torch.train import names
from greenroom.torch.train.layout import Layout, Optimized
from greenroom.torch.train.optimizers import AMSGRAD_MOMENTS, AdamRate, MomentumRate
from greenroom.torch.train.rows import Rows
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


class Rates:
    """A row of rates for each of the optimizer's parameters, since each has its own step count.

    Add it before the forward pass: an update can move only as early as its rates are known.
    """

    def __init__(self, layout: Layout, variables: Mapping[str, Value], batches: int) -> None:
        emit = variables[names.RATES].emit
        emit.name = "rates"
        idle = _IDLE_ADAM if layout.adam else _IDLE_MOMENTUM
        self._columns = emit.range(len(idle))
        table = variables[names.RATES].gather(0, emit.integers(e.group for e in layout.optimized))
        steps = variables[names.STEPS].along(0, 2).to(torch.float64)
        if layout.adam:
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
            table = ((steps < 1) & self._columns.equals(int(MomentumRate.GAIN))).select(1, table)

        self.due: Value | None = None  # Whether this batch ends an accumulation.
        if batches > 1:
            self.due = variables[names.ACCUMULATED] >= batches - 1
            table = self.due.select(table, emit.constant(torch.tensor(idle).double()))
        self._set(table)

    def scale_gradients(self, factor: Value) -> None:
        factors = self._columns.equals(int(AdamRate.GRADIENT_SCALE)).select(factor, 1)
        self._set(self._tables[torch.float64] * factors)

    def row(self, index: int, dtype: torch.dtype) -> Value:
        return self._tables[compute_type(dtype)].slice(0, index, 1).flat()

    def _set(self, table: Value) -> None:
        self._tables = {dtype: table.to(dtype) for dtype in (torch.float32, torch.float64)}


class Updates:
    """Adds the updates to the graph of `loss`. `variables` holds each variable's latest value.

    Every update waits for the loss, so that Ctrl-C ends the forward pass at once.
    """

    def __init__(self, layout: Layout, variables: dict[str, Value], loss: Value) -> None:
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

    def collect(self, gradients: Mapping[str, Value]) -> None:
        """Only adds them up, for an update by other means."""
        self._accumulate(dict(gradients), self._emit.scalar(False, torch.bool))

    def take_sum(self, name: str, gradient: Value) -> Value:
        """With those that `collect` has added up, which it clears."""
        total = self._variables[names.ACCUMULATOR + name] + gradient
        self.assign(names.ACCUMULATOR + name, self._emit.full(total.shape, 0, total.dtype))
        return total

    def apply(
        self,
        gradients: Mapping[str, Value],
        tables: Mapping[str, Rows],
        rates: Rates,
        options: GradientOptions,
    ) -> Value | None:
        """Returns the norm before clipping, if it clips by that. `tables` are updated by rows."""
        sums, norm = dict(gradients), None
        if rates.due is not None:
            self._accumulate(sums, rates.due)
        self._emit.name = "clip gradients"
        # The rates turn the sums over an accumulation's batches into means.
        if options.clip_value is not None:
            limit = options.clip_value * options.accumulate
            sums = {name: total.map("Clip", -limit, limit) for name, total in sums.items()}
        if options.clip_norm is not None:
            norm = _norm(list(sums.values())) / options.accumulate
            # As in torch.nn.utils.clip_grad_norm_. An infinite limit only measures.
            if options.clip_norm < math.inf:
                rates.scale_gradients((options.clip_norm / (norm + 1e-6)).map("Min", 1))

        for index, each in enumerate(self._layout.optimized):
            self._emit.name = f"update {each.name}"
            if each.name in tables:
                self._update_rows(each.name, tables[each.name], rates.row(index, each.weight.dtype))
            elif each.name in sums:
                self._update(each, sums[each.name], rates.row(index, each.weight.dtype), rates.due)

        self._emit.name = "count steps"
        counted = self._emit.constant(
            torch.tensor([e.name in sums for e in self._layout.optimized])
        )
        counted = counted if rates.due is None else counted & rates.due
        self.assign(names.STEPS, self._variables[names.STEPS] + counted.to(torch.float32))
        return norm

    def _accumulate(self, gradients: dict[str, Value], due: Value) -> None:
        """Replaces the gradients with their running sums."""
        self._emit.name = "accumulate"
        self.assign(names.ACCUMULATED, due.select(0, self._variables[names.ACCUMULATED] + 1))
        for name, gradient in gradients.items():
            gradients[name] = self._variables[names.ACCUMULATOR + name] + gradient
            self.assign(names.ACCUMULATOR + name, due.select(0, gradients[name]))

    def _update_rows(self, name: str, rows: Rows, rates: Value) -> None:
        scale, step = (
            rates.slice(0, i, 1) for i in (MomentumRate.GRADIENT_SCALE, MomentumRate.GRADIENT_STEP)
        )
        changes = -(rows.gradients * scale * step)
        if name in self._layout.cached:
            name = self._layout.cached[name].rows
        table, ids = self._variables[name], rows.ids.along(0, 2)
        self.assign(name, table.op("ScatterND", ids, changes, reduction="add"))

    def _update(self, each: Optimized, gradient: Value, rates: Value, due: Value | None) -> None:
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

        def assign(index: int, value: Value) -> Value:
            # Idle rates would not do: 0 times an infinite gradient is NaN.
            new = value if due is None else due.select(value, variables[index])
            return self.assign(written[index], new).widened()

        weight, *state = (variable.widened() for variable in variables)
        penalty = rate(AdamRate.PENALTY)
        decay = penalty.equals(0).select(0, weight * penalty)
        g = gradient.widened() * rate(AdamRate.GRADIENT_SCALE) + decay
        if not state:
            assign(0, weight - g * rate(MomentumRate.GRADIENT_STEP))
            return
        mean, square, largest = state
        mean = assign(1, mean + (g - mean) * rate(AdamRate.MEAN_GAIN))
        square = assign(
            2, square * rate(AdamRate.SQUARE_DECAY) + g * rate(AdamRate.SQUARE_GAIN) * g
        )
        root = assign(3, largest.map("Max", square)).map("Sqrt")
        change = mean / (root / rate(AdamRate.CORRECTION) + rate(AdamRate.EPSILON))
        assign(0, weight * rate(AdamRate.WEIGHT_DECAY) - change * rate(AdamRate.STEP_SIZE))


def _norm(sums: list[Value]) -> Value:
    first, *rest = (
        total.widened().op("ReduceSumSquare", shape=(), keepdims=0).to(torch.float64)
        for total in sums
    )
    return first.op("Sum", *rest).map("Sqrt")
