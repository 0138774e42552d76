"""Reads an optimizer's settings in the form that the update ops take."""

from __future__ import annotations

import enum
import functools
import inspect
from typing import Any

import torch
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

from greenroom.torch.train.refusal import UnsupportedStepError
from greenroom.torch.train.rows import is_large_table

# In the first parameter group: whose part the state is, as [rank, ranks].
SHARD_ENTRY = "greenroom_shard"


class AdamRate(enum.IntEnum):
    """AdamUpdate's rates, and the two from which the graph works out the bias corrections."""

    GRADIENT_SCALE = 0
    PENALTY = 1
    MEAN_GAIN = 2
    SQUARE_DECAY = 3
    SQUARE_GAIN = 4
    WEIGHT_DECAY = 5
    STEP_SIZE = 6
    CORRECTION = 7
    EPSILON = 8
    BETA1 = 9
    BETA2 = 10


class MomentumRate(enum.IntEnum):
    GRADIENT_SCALE = 0
    PENALTY = 1
    MOMENTUM = 2
    GAIN = 3
    GRADIENT_STEP = 4
    VELOCITY_STEP = 5


# The names in optimizer.state of the tensors that are shaped like their parameter.
VELOCITY = ("momentum_buffer",)
MOMENTS = ("exp_avg", "exp_avg_sq")
AMSGRAD_MOMENTS = (*MOMENTS, "max_exp_avg_sq")


def unwrapped(optimizer: Any) -> Any:
    """The wrappers of accelerate and Lightning only decide when to step, as TrainStep does."""
    wrappers = ("AcceleratedOptimizer", "LightningOptimizer")
    while any(kind.__name__ in wrappers for kind in type(optimizer).__mro__):
        optimizer = optimizer.optimizer
    return optimizer


def needs_closure(optimizer: torch.optim.Optimizer) -> bool:
    closure = inspect.signature(type(optimizer).step).parameters.get("closure")
    return closure is not None and closure.default is closure.empty


def check_optimizer(optimizer: torch.optim.Optimizer) -> None:
    if not isinstance(optimizer, torch.optim.Optimizer):
        kind = type(optimizer).__name__
        raise UnsupportedStepError(f"the optimizer is a {kind}, not a torch.optim.Optimizer")
    if needs_closure(optimizer):
        raise UnsupportedStepError(f"the optimizer {type(optimizer).__name__} needs a closure")
    if any(group.get("differentiable") for group in optimizer.param_groups):
        raise UnsupportedStepError("an optimizer with differentiable=True is not supported")
    weights = parameters(optimizer)
    if len(set(weights)) != len(weights):
        raise UnsupportedStepError("a parameter appears twice in the optimizer")


@functools.lru_cache(16)
def _is_fused_step(step: Any) -> bool:
    plain = (inspect.unwrap(kind.step) for kind in (torch.optim.SGD, torch.optim.Adam))
    return inspect.unwrap(step) in plain


def is_fused(optimizer: torch.optim.Optimizer) -> bool:
    """Whether the graph has its update. Any other's own `step` is called, after the graph."""
    return (
        _is_fused_step(type(optimizer).step)
        and ("step" not in vars(optimizer) or hasattr(optimizer.step, "_wrapped_by_lr_sched"))
        and not _has_step_hooks(optimizer)
    )


def _has_step_hooks(optimizer: torch.optim.Optimizer) -> bool:
    """Its own or global ones. The profiler's only counts steps."""
    if optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks:
        return True
    hooks = (*_global_optimizer_pre_hooks.values(), *_global_optimizer_post_hooks.values())
    return any(getattr(hook, "__module__", "") != "torch.profiler" for hook in hooks)


def parameters(optimizer: torch.optim.Optimizer) -> list[torch.Tensor]:
    return [weight for group in optimizer.param_groups for weight in group["params"]]


def is_adam(optimizer: torch.optim.Optimizer) -> bool:
    return isinstance(optimizer, torch.optim.Adam)


def state_names(optimizer: torch.optim.Optimizer, group: dict[str, Any]) -> tuple[str, ...]:
    return _fused_state(optimizer, group) if is_fused(optimizer) else ()


def _fused_state(optimizer: torch.optim.Optimizer, group: dict[str, Any]) -> tuple[str, ...]:
    if is_adam(optimizer):
        return AMSGRAD_MOMENTS if group["amsgrad"] else MOMENTS
    return VELOCITY if group["momentum"] != 0 else ()


def follows_rows(optimizer: torch.optim.Optimizer, group: dict[str, Any]) -> bool:
    """Whether the group has a large table, and its update leaves rows with no gradient alone."""
    is_plain = not (is_adam(optimizer) or group["momentum"] or group["weight_decay"])
    return is_plain and any(map(is_large_table, group["params"]))


def structure(optimizer: torch.optim.Optimizer) -> list[Any]:
    """All that a compiled graph takes from the optimizer; the rest is in `rates`."""
    fused = is_fused(optimizer)
    return [
        (
            fused and (_fused_state(optimizer, group), follows_rows(optimizer, group)),
            *map(id, group["params"]),
        )
        for group in optimizer.param_groups
    ]


def described(optimizer: torch.optim.Optimizer) -> str:
    """Its kind and settings, as text that is the same in each process that has the like."""
    if is_fused(optimizer):
        return repr(rates(optimizer, 1))

    def plain(value: Any) -> Any:
        if isinstance(value, tuple | list):
            return list(map(plain, value))
        if isinstance(value, torch.Tensor):
            return value.tolist()
        return value if isinstance(value, int | float | str | None) else type(value).__name__

    names = sorted(optimizer.defaults)
    groups = [[plain(group.get(name)) for name in names] for group in optimizer.param_groups]
    return repr((type(optimizer).__name__, groups))


def rates(optimizer: torch.optim.Optimizer, accumulate: int) -> list[tuple[float, ...]]:
    """A row for each parameter group, indexed by AdamRate or MomentumRate."""
    rows: list[tuple[float, ...]] = []
    for group in optimizer.param_groups:
        lr, decay = float(group["lr"]), float(group["weight_decay"])
        scale = (-1 if group["maximize"] else 1) / accumulate
        if is_adam(optimizer):
            beta1, beta2 = map(float, group["betas"])
            penalty, kept = (0, 1 - lr * decay) if group["decoupled_weight_decay"] else (decay, 1)
            moments = (1 - beta1, beta2, 1 - beta2)
            rows.append((scale, penalty, *moments, kept, lr, 1, float(group["eps"]), beta1, beta2))
        else:
            momentum = float(group["momentum"])
            steps = (lr, lr * momentum) if group["nesterov"] or not momentum else (0, lr)
            rows.append((scale, decay, momentum, 1 - float(group["dampening"]), *steps))
    return rows
