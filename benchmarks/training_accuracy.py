"""Compares TrainStep's gradients and losses with eager PyTorch's, for tests and benchmarks."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from greenroom.torch import TrainStep
from torch.utils._pytree import tree_map_only
from training_workloads import TrainingWorkload

TOLERANCE = 1e-4
# Where float32 rounding alone exceeds the tolerance, two correct results differ from the exact one
# by amounts of the same order, but not by the same amount.
ROUNDING_MARGIN = 3
ROUNDING_AT_ZERO = 2e-5  # In standard deviations of a ReLU's input.

Step = Callable[[Any, Any], torch.Tensor]
LossFunction = Callable[[Any, Any], torch.Tensor]


class Error(NamedTuple):
    """A relative error, and the most that it may be."""

    value: float
    limit: float
    where: str

    @property
    def met(self) -> bool:
        return self.value <= self.limit


def eager_step(model: Any, loss_fn: LossFunction, optimizer: torch.optim.Optimizer) -> Step:
    def step(x: Any, y: Any) -> torch.Tensor:
        loss = loss_fn(model(x), y)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return step


def _doubled(batch: Any) -> Any:
    return tree_map_only(torch.Tensor, lambda t: t.double() if t.is_floating_point() else t, batch)


def velocities(model: torch.nn.Module, optimizer: torch.optim.SGD) -> dict[str, torch.Tensor]:
    """After one step with momentum, these are the gradients."""
    return {
        name: optimizer.state[weight]["momentum_buffer"].to(torch.float64, copy=True)
        for name, weight in model.named_parameters()
        if weight in optimizer.state
    }


def gradients(
    model: torch.nn.Module, loss_fn: LossFunction, batch: Any, make_step: Callable[..., Step]
) -> dict[str, torch.Tensor]:
    """Leaves `model` alone."""
    model = copy.deepcopy(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0, momentum=0.9)
    make_step(model, loss_fn, optimizer)(*batch)
    return velocities(model, optimizer)


def gradient_error(
    model: torch.nn.Module,
    loss_fn: LossFunction,
    batch: Any,
    ours: dict[str, torch.Tensor] | None = None,
) -> Error:
    """The L2 error of the parameter that is nearest its limit, or furthest past it.

    It is taken against eager's gradient, and against the float64 one where that fails.
    """
    ours = ours or gradients(model, loss_fn, batch, TrainStep)
    eager = gradients(model, loss_fn, batch, eager_step)
    if ours.keys() != eager.keys():
        raise ValueError(f"only one side has a gradient for {sorted(ours.keys() ^ eager.keys())}")
    largest = max(float(gradient.norm()) for gradient in eager.values())
    if not largest > 1e-6:
        raise ValueError("the reference gradients vanish, so they would prove nothing")

    exact: dict[str, torch.Tensor] = {}
    errors = []
    for name, gradient in ours.items():
        value, limit = float((gradient - eager[name]).norm() / eager[name].norm()), TOLERANCE
        if not value <= limit:
            exact = exact or gradients(
                copy.deepcopy(model).double(), loss_fn, _doubled(batch), eager_step
            )
            # A bias before a normalisation has a gradient of exactly 0, and only rounding to show.
            scale = float(exact[name].norm())
            scale = scale if scale > 1e-9 * largest else largest
            value = float((gradient - exact[name]).norm().nan_to_num(torch.inf)) / scale
            limit = max(limit, ROUNDING_MARGIN * float((eager[name] - exact[name]).norm()) / scale)
        errors.append(Error(value, limit, name))
    return max(errors, key=lambda error: error.value / error.limit)


class _ReluSides(torch.overrides.TorchFunctionMode):
    """Records which inputs of each ReLU are positive, or imposes the sides that are `given`."""

    def __init__(self, given: list[torch.Tensor] | None) -> None:
        super().__init__()
        self.given = given
        self.sides: list[torch.Tensor] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not torch.nn.functional.relu:
            return func(*args, **(kwargs or {}))
        x = args[0]
        self.sides.append(x > 0)
        if self.given is None:
            return func(*args, **(kwargs or {}))
        side = self.given[len(self.sides) - 1]
        if (x[side != self.sides[-1]].abs() > ROUNDING_AT_ZERO * x.std()).any():
            raise ValueError("a ReLU's input has another sign, and rounding cannot explain it")
        return x * side


class _WithSides(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, given: list[torch.Tensor] | None = None) -> None:
        super().__init__()
        self.model = copy.deepcopy(model)
        self.given = given

    def forward(self, x: Any) -> tuple[Any, list[torch.Tensor]]:
        with _ReluSides(self.given) as mode:
            return self.model(x), mode.sides


def same_branch_error(model: torch.nn.Module, loss_fn: LossFunction, batch: Any) -> Error:
    """`gradient_error` where eager takes TrainStep's side of each ReLU.

    Among millions of ReLU inputs a few round to the other side of 0. Each moves the gradients of
    all earlier layers by about 1e-3, between eager's float32 and float64 just as well.
    """
    recorder = _WithSides(model)
    optimizer = torch.optim.SGD(recorder.parameters(), lr=0, momentum=0.9)
    _, sides = TrainStep(recorder, lambda out, y: (loss_fn(out[0], y), out[1]), optimizer)(*batch)
    ours = velocities(recorder, optimizer)
    return gradient_error(_WithSides(model, sides), lambda out, y: loss_fn(out[0], y), batch, ours)


def loss_curve(
    workload: TrainingWorkload,
    make_step: Callable[..., Step],
    steps: int,
    exact: bool = False,
    first_batch: int = 0,
) -> torch.Tensor:
    """Trains a copy of the model on a new batch in each step."""
    model = copy.deepcopy(workload.model)
    model = model.double() if exact else model
    optimizer = TrainingWorkload(model, workload.loss_fn, workload.draw).optimizer()
    step = make_step(model, workload.loss_fn, optimizer)
    batches = (workload.batch(first_batch + index) for index in range(steps))
    return torch.stack([step(*(_doubled(b) if exact else b)) for b in batches]).double()


def loss_curve_error(workload: TrainingWorkload, steps: int = 50, first_batch: int = 0) -> Error:
    """The largest relative difference of a loss, against float64 where eager's curve fails."""
    ours, eager = (
        loss_curve(workload, make, steps, False, first_batch) for make in (TrainStep, eager_step)
    )
    if not eager[-5:].mean() < eager[:5].mean():
        raise ValueError("the reference loss does not fall, so the curve would prove nothing")
    differences, limit = (ours / eager - 1).abs(), TOLERANCE
    if not differences.max() <= limit:
        exact = loss_curve(workload, eager_step, steps, True, first_batch)
        differences = (ours / exact - 1).abs()
        limit = max(limit, ROUNDING_MARGIN * float((eager / exact - 1).abs().max()))
    return Error(float(differences.max()), limit, f"step {int(differences.argmax()) + 1}")
