"""What TrainStep refuses in a model before it traces anything."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping

import torch

from greenroom._core import UnsupportedError
from greenroom.torch.specs import address_range
from greenroom.torch.values import is_native

MODULE_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
TENSOR_HOOKS = ("_backward_hooks", "_post_accumulate_grad_hooks")
# Weight norm, spectral norm, pruning and transformers' extra outputs only compute tensors.
_PURE_HOOKS = ("torch.nn.utils.", "transformers.")


class UnsupportedStepError(UnsupportedError):
    """TrainStep cannot do what eager PyTorch would. The model and the optimizer are unchanged."""


def global_hooks() -> list[dict[int, object]]:
    return [getattr(torch.nn.modules.module, f"_global{kind}") for kind in MODULE_HOOKS]


def empty_hook_tables(modules: Iterable[torch.nn.Module]) -> list[dict[int, object]]:
    """Where a hook would appear that check_modules has not seen."""
    tables = (getattr(module, kind) for module in dict.fromkeys(modules) for kind in MODULE_HOOKS)
    return [*global_hooks(), *(table for table in tables if not table)]


def side_effects(effects: list[str]) -> UnsupportedStepError:
    return UnsupportedStepError(
        f"the step {', '.join(effects[:4])}: a Python side effect would happen only once, while "
        "tracing. Keep state in a buffer, draw from PyTorch's generator, return values from "
        "loss_fn, and fill a cache with one eager forward pass beforehand"
    )


def check_modules(modules: Mapping[str, torch.nn.Module]) -> None:
    if any(global_hooks()):
        raise UnsupportedStepError("a global module hook is registered, and would not be called")
    for label, module in modules.items():
        if isinstance(module, torch.nn.parallel.DistributedDataParallel):
            raise UnsupportedStepError(
                f"{label} is a {type(module).__name__}; pass a plain module, and process_group"
            )
        if isinstance(module, torch.jit.ScriptModule):
            raise UnsupportedStepError(f"{label} is a {type(module).__name__}; pass a plain module")
        for kind in MODULE_HOOKS:
            for hook in getattr(module, kind).values():
                if not str(getattr(hook, "__module__", "")).startswith(_PURE_HOOKS):
                    what = kind.strip("_s").replace("_", " ")
                    raise UnsupportedStepError(
                        f"{label} has a {what}, which would not be called on each step; remove it"
                    )


def fault_of(tensor: torch.Tensor, device: torch.device) -> str | None:
    """Why `tensor` is not a plain dense tensor on `device`."""
    if type(tensor) is not torch.Tensor:
        if torch.nn.parameter.is_lazy(tensor):
            return "is lazy; run the model once to initialise it"
        if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            return f"is a {type(tensor).__name__}, not a plain tensor"
    if tensor.layout != torch.strided or tensor.is_nested:
        return "is sparse or nested"
    if not is_native(tensor.dtype):
        return f"has the element type {tensor.dtype}"
    if tensor.device != device:
        return f"is on {tensor.device}, and the weights on {device}"
    if tensor._backward_hooks or tensor._post_accumulate_grad_hooks:
        return "has a gradient hook, which would not be called"
    return None


def check_tensor(label: str, tensor: torch.Tensor, device: torch.device) -> None:
    if fault := fault_of(tensor, device):
        raise UnsupportedStepError(f"{label} {fault}")


def check_disjoint(tensors: Mapping[str, torch.Tensor], written: set[str]) -> None:
    """Each tensor becomes a variable of its own, so a write would no longer reach an alias."""
    spans = sorted(
        (*address_range(tensor), name) for name, tensor in tensors.items() if tensor.numel()
    )
    for index, (_, end, name) in enumerate(spans):
        for start, _, other in itertools.islice(spans, index + 1, None):
            if start >= end:
                break
            if name in written or other in written:
                raise UnsupportedStepError(
                    f"{name} and {other} are different tensors that share memory; "
                    "tie weights by assigning the same Parameter to both"
                )
