"""Compares TrainStep's gradients and losses with eager PyTorch's, for tests and benchmarks."""

import copy
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from greenroom.torch import TrainStep
from torch.nn import functional
from torch.utils._pytree import tree_map_only

TOLERANCE = 1e-4
# A bias or a scale before a normalisation has next to no gradient, and only rounding to show. So an
# error is relative to at least this share of the largest gradient.
FAINTEST = 1e-2
ROUNDING_AT_A_KINK = 2e-5  # In standard deviations of the op's input.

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


def _max_pool_at(x: torch.Tensor, recorded: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    kwargs.pop("return_indices", None)
    _, places = functional.max_pool2d_with_indices(recorded, *args, **kwargs)
    return x.flatten(2).gather(2, places.flatten(2)).view_as(places)


class _Branches(torch.overrides.TorchFunctionMode):
    """Records which branch each ReLU, ReLU6 and maximum pool takes, or imposes those `given`."""

    def __init__(self, given: list[torch.Tensor] | None) -> None:
        super().__init__()
        self.given = given
        self.taken: list[torch.Tensor] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        pools = func is functional.max_pool2d
        if not pools and func is not functional.relu and func is not functional.hardtanh:
            return func(*args, **kwargs)
        if self.given is None:
            y = func(*args, **kwargs)
            passes = (y > 0) if func is functional.relu else (y > 0) & (y < 6)
            self.taken.append(args[0].detach().clone() if pools else passes)
            return y
        x, record = args[0], self.given[len(self.taken)]
        self.taken.append(record)
        own = func(x.detach().clone(), *args[1:], **kwargs)
        level = 0 if func is functional.relu else 6.0 * (x > 3)
        y = _max_pool_at(x, record, *args[1:], **kwargs) if pools else x.where(record, level)
        if (y - own).abs().max() > ROUNDING_AT_A_KINK * x.std():
            raise ValueError(f"{func.__name__} took a branch that rounding cannot explain")
        return y


class _WithBranches(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, given: list[torch.Tensor] | None = None) -> None:
        super().__init__()
        self.model = copy.deepcopy(model)
        self.given = given

    def forward(self, x: Any) -> tuple[Any, list[torch.Tensor]]:
        mode = _Branches(self.given)
        with mode:
            return self.model(x), mode.taken


def _gradients(model: torch.nn.Module, optimizer: torch.optim.SGD) -> dict[str, torch.Tensor]:
    """After one step with momentum, they are its velocities."""
    return {
        name: optimizer.state[weight]["momentum_buffer"].double()
        for name, weight in model.named_parameters()
        if weight in optimizer.state
    }


def gradient_error(
    model: torch.nn.Module, loss_fn: LossFunction, batch: Any, make_step: Any = TrainStep
) -> Error:
    """The largest relative L2 error of a parameter's gradient, against eager mode in float64.

    Among millions of ReLU inputs a few round to the other side of 0, and each moves the gradients
    of all earlier layers by about 1e-3. So the reference takes the branches that the step took.
    """
    recorder = _WithBranches(model)
    optimizer = torch.optim.SGD(recorder.parameters(), lr=0, momentum=0.9)
    _, taken = make_step(recorder, lambda out, y: (loss_fn(out[0], y), out[1]), optimizer)(*batch)
    ours = _gradients(recorder, optimizer)

    wide, (x, y) = _WithBranches(model, taken).double(), _doubled(batch)
    loss_fn(wide(x)[0], y).backward()
    exact = {name: w.grad for name, w in wide.named_parameters() if w.grad is not None}
    if ours.keys() != exact.keys():
        raise ValueError(f"only one side has a gradient for {sorted(ours.keys() ^ exact.keys())}")
    largest = max(float(gradient.norm()) for gradient in exact.values())
    if not largest > 1e-6:
        raise ValueError("the reference gradients vanish, so they would prove nothing")

    def error_of(name: str) -> Error:
        scale = max(float(exact[name].norm()), FAINTEST * largest)
        distance = float((ours[name] - exact[name]).norm().nan_to_num(torch.inf))
        return Error(distance / scale, TOLERANCE, name.removeprefix("model."))

    return max(map(error_of, ours))


def loss_error(
    model: torch.nn.Module, loss_fn: LossFunction, step: Step, batches: Iterable[Any]
) -> Error:
    """Trains, and judges each loss against eager mode in float64 from the same weights.

    Two whole runs in float32 cannot be compared: one ReLU's branch sends them percents apart.
    """
    errors, wide = [], copy.deepcopy(model).double()
    for number, batch in enumerate(batches, 1):
        wide.load_state_dict(model.state_dict())
        x, y = _doubled(batch)
        with torch.no_grad():
            exact = loss_fn(wide(x), y)
        error = (step(*batch) / exact - 1).abs().nan_to_num(torch.inf)
        errors.append(Error(float(error), TOLERANCE, f"step {number}"))
    return max(errors)
