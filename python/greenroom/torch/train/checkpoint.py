"""Loads a checkpoint that the runner wrote into the model and the optimizer."""

from __future__ import annotations

import os
from collections.abc import Mapping

import torch

from greenroom import _core
from greenroom.torch.train import names, optimizers, shards


def load_checkpoint(
    path: str | os.PathLike[str],
    owned: Mapping[str, torch.Tensor],
    optimizer: torch.optim.Optimizer,
) -> dict[str, torch.Tensor]:
    """Checks everything before it changes anything. Returns the gradients under accumulation."""
    stored = {name: torch.from_dlpack(value) for name, value in _core.read_checkpoint(path).items()}

    def entry(name: str, like: torch.Tensor) -> torch.Tensor:
        if name not in stored:
            raise ValueError(f"{path} has no {name}; it is not a checkpoint of this step")
        if (stored[name].dtype, stored[name].shape) != (like.dtype, like.shape):
            raise ValueError(
                f"{name} is {stored[name].dtype} {list(stored[name].shape)} in {path}, "
                f"and {like.dtype} {list(like.shape)} here"
            )
        return stored[name]

    weights = [(tensor, entry(name, tensor)) for name, tensor in owned.items() if tensor.numel()]
    labels = {id(tensor): name for name, tensor in owned.items()}
    count = len(optimizers.parameters(optimizer))
    steps = iter(entry(names.STEPS, torch.empty(count, dtype=torch.float32)))
    state: dict[torch.Tensor, dict[str, torch.Tensor]] = {}
    for group in optimizer.param_groups:
        keys = optimizers.state_names(optimizer, group)
        for weight, step in zip(group["params"], steps, strict=False):
            if step == 0 or not keys:
                continue
            state[weight] = {"step": step.clone()} if optimizers.is_adam(optimizer) else {}
            for key in keys:
                value = entry(names.state_variable(labels[id(weight)], key), weight)
                state[weight][key] = torch.empty_like(weight).copy_(value)
    key = entry(names.KEY, torch.empty(2, dtype=torch.int64))

    for tensor, value in weights:
        shards.write(tensor, value)
    optimizer.state.clear()
    optimizer.state.update(state)
    if key.any():
        optimizer.param_groups[0][names.KEY_ENTRY] = key.clone()
    sums = (names.ACCUMULATOR, names.ACCUMULATED)
    return {name: value.clone() for name, value in stored.items() if name.startswith(sums)}
