"""What the ranks of a data-parallel step exchange between steps."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch.utils.dlpack import to_dlpack

from greenroom import _core
from greenroom.torch.train import mapped, optimizers


def agree(ranks: _core.Communicator, name: str, tensors: Mapping[str, torch.Tensor]) -> None:
    forms = [(label, tensor.dtype, tuple(tensor.shape)) for label, tensor in tensors.items()]
    ranks.agree(name, repr(forms), sum(tensor.nbytes for tensor in tensors.values()))


def take_from_first(ranks: _core.Communicator, name: str, tensor: torch.Tensor) -> torch.Tensor:
    """On the CPU. It leaves no page of a mapped tensor in memory."""
    own = (
        tensor.detach().cpu() if ranks.rank == 0 else torch.empty(tensor.shape, dtype=tensor.dtype)
    )
    first = torch.from_dlpack(ranks.take_from_first(f"sending {name}", to_dlpack(own)))
    mapped.drop_pages(own)
    return first


def start_alike(
    ranks: _core.Communicator, owned: Mapping[str, torch.Tensor], optimizer: torch.optim.Optimizer
) -> None:
    """Gives every rank the weights and buffers of rank 0, as DistributedDataParallel does."""
    agree(ranks, "comparing the ranks' models", owned)
    try:
        ranks.agree("comparing the ranks' optimizers", optimizers.described(optimizer), 0)
    except _core.InvalidArgumentError:
        raise _core.InvalidArgumentError(
            "the ranks' optimizers differ in their kind, their groups or their settings"
        ) from None
    for name, tensor in owned.items():
        first = take_from_first(ranks, name, tensor)
        # An expanded buffer cannot be written, and is the same everywhere as a rule.
        if ranks.rank != 0 and (all(tensor.stride()) or not torch.equal(tensor.cpu(), first)):
            tensor.detach().copy_(first)


def gather(
    ranks: _core.Communicator,
    parts: Mapping[str, torch.Tensor],
    wholes: Mapping[str, torch.Tensor],
) -> dict[str, torch.Tensor]:
    """Joins the ranks' `parts`, on the CPU. `wholes` have the shapes and memory orders."""
    name = f"gathering {next(iter(parts), 'nothing')}"
    agree(ranks, name, parts)
    joined = {}
    for label, part in parts.items():
        whole = ranks.gather_shards(name, to_dlpack(part.cpu()), list(wholes[label].shape))
        joined[label] = torch.empty_like(wholes[label], device="cpu")
        joined[label].copy_(torch.from_dlpack(whole))
    return joined


def _shape_of(weight: torch.Tensor) -> torch.Tensor:
    like = torch.empty_strided(weight.shape, weight.stride(), dtype=weight.dtype, device="meta")
    return torch.empty_like(like)


def whole_state_dict(ranks: _core.Communicator, optimizer: torch.optim.Optimizer) -> dict[str, Any]:
    """`optimizer.state_dict()`, with whole tensors in the place of this rank's parts."""
    saved: dict[str, Any] = optimizer.state_dict()
    weights = optimizers.parameters(optimizer)
    places = {
        f"{index}.{entry}": (index, entry)
        for index, state in sorted(saved["state"].items())
        for entry in (*optimizers.VELOCITY, *optimizers.AMSGRAD_MOMENTS)
        if torch.is_tensor(state.get(entry)) and state[entry].shape != weights[index].shape
    }
    joined = gather(
        ranks,
        {label: saved["state"][index][entry] for label, (index, entry) in places.items()},
        {label: _shape_of(weights[index]) for label, (index, _) in places.items()},
    )
    saved["state"] = {index: dict(state) for index, state in saved["state"].items()}
    for label, (index, entry) in places.items():
        saved["state"][index][entry] = joined[label]
    saved["param_groups"][0].pop(optimizers.SHARD_ENTRY, None)
    return saved
