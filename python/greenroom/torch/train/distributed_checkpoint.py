"""Checkpoints in the format of torch.distributed.checkpoint, which any number of ranks can read."""

from __future__ import annotations

import io
import os
import shutil
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

from greenroom.torch.train import optimizers, shards

_MODEL, _STATE, _GROUPS, _VERSION = (
    "model.",
    "optimizer.state.",
    "optimizer.groups",
    "greenroom.version",
)
_FORMAT = 1


def _beside(folder: Path, suffix: str) -> Path:
    return folder.with_name(f"{folder.name}.{suffix}")


def found(path: str | os.PathLike[str]) -> Path | None:
    """A save that was cut short may have left the last checkpoint under its second name."""
    folder = Path(path).absolute()
    return next(
        (each for each in (folder, _beside(folder, "previous")) if (each / ".metadata").exists()),
        None,
    )


def _call(name: str, state: dict[str, Any], folder: Path, group: shards.Group | None) -> None:
    import torch.distributed.checkpoint as dcp

    ranks = {"process_group": group.process_group} if group else {"no_dist": True}
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "torch.distributed is (disabled|unavailable)")
            getattr(dcp, name)(state, checkpoint_id=folder, **ranks)
    except dcp.CheckpointException as error:  # It is no Exception.
        cause = next(iter(error.failures.values()))[0]
        raise OSError(f"cannot {name} the checkpoint {folder}: {cause}") from None


def _on_first(group: shards.Group | None, action: Callable[[], Any]) -> None:
    """All ranks wait for it, and learn if it fails."""
    failures: list[OSError | None] = [None]
    try:
        if group is None or group.ranks.rank == 0:
            action()
    except OSError as error:
        failures = [error]
    if group is not None:
        torch.distributed.broadcast_object_list(failures, group=group.process_group, group_src=0)
    if failures[0] is not None:
        raise failures[0]


def save(
    path: str | os.PathLike[str],
    tensors: Mapping[str, torch.Tensor],
    optimizer: torch.optim.Optimizer | None,
    group: shards.Group | None,
    add_files: Callable[[Path], Any] = lambda _: None,
) -> None:
    """Replaces the folder whole or not at all."""
    state: dict[str, Any] = {_MODEL + name: tensor.detach() for name, tensor in tensors.items()}
    state[_VERSION] = torch.tensor(_FORMAT)
    if optimizer is not None:
        saved, weights = optimizer.state_dict(), optimizers.parameters(optimizer)
        saved["param_groups"][0].pop(optimizers.SHARD_ENTRY, None)
        others: dict[int, Any] = {}
        for index, entries in saved["state"].items():
            for entry, value in entries.items():
                if not torch.is_tensor(value):
                    others.setdefault(index, {})[entry] = value
                    continue
                is_part = optimizers.SHARD_ENTRY in optimizer.param_groups[0] and value.dim() > 0
                if group and is_part and value.shape != weights[index].shape:
                    value = group.distributed(value, weights[index].shape)
                state[f"{_STATE}{index}.{entry}"] = value
        torch.save({"param_groups": saved["param_groups"], "state": others}, rest := io.BytesIO())
        state[_GROUPS] = torch.frombuffer(bytearray(rest.getvalue()), dtype=torch.uint8)

    folder = Path(path).absolute()
    partial, previous = _beside(folder, "partial"), _beside(folder, "previous")

    def begin() -> None:
        if folder.exists() and not (folder / ".metadata").exists() and any(folder.iterdir()):
            raise FileExistsError(f"{folder} holds other files than a checkpoint")
        shutil.rmtree(partial, ignore_errors=True)

    def commit() -> None:
        add_files(partial)
        if (folder / ".metadata").exists():
            shutil.rmtree(previous, ignore_errors=True)
            folder.rename(previous)
        partial.rename(folder)
        shutil.rmtree(previous, ignore_errors=True)

    _on_first(group, begin)
    _call("save", state, partial, group)
    _on_first(group, commit)


def load(
    path: str | os.PathLike[str],
    tensors: Mapping[str, torch.Tensor],
    optimizer: torch.optim.Optimizer | None,
    group: shards.Group | None,
) -> None:
    """Reads everything before it changes anything."""
    import torch.distributed.checkpoint as dcp

    if (folder := found(path)) is None:
        raise FileNotFoundError(f"{path} is no checkpoint")
    stored: dict[str, Any] = dcp.FileSystemReader(folder).read_metadata().state_dict_metadata
    parts: dict[str, torch.Tensor] = {}
    state: dict[str, Any] = {}

    def expect(key: str, like: torch.Tensor | None = None) -> None:
        if key not in stored:
            raise ValueError(f"{path} has no {key}; it is not a checkpoint of this step")
        size, dtype = stored[key].size, stored[key].properties.dtype
        if like is not None and size != like.shape:
            raise ValueError(f"{key} is {list(size)} in {path}, and {list(like.shape)} here")
        if like is not None and (part := shards.part_of(like)):
            parts[key] = torch.zeros_like(part.tensors["own"], dtype=dtype)
            state[key] = part.group.distributed(parts[key], size)
        else:
            parts[key] = state[key] = torch.empty(size, dtype=dtype)

    expect(_VERSION)
    for name, tensor in tensors.items():
        expect(_MODEL + name, tensor)
    entries = {
        key: key.removeprefix(_STATE).split(".", 1) for key in stored if key.startswith(_STATE)
    }
    if optimizer is not None:
        weights = dict(enumerate(optimizers.parameters(optimizer)))
        expect(_GROUPS)
        for key, (index, _) in entries.items():
            weight = weights.get(int(index))
            expect(key, weight if weight is not None and weight.shape == stored[key].size else None)
    _call("load", state, folder, group)
    if state[_VERSION] != _FORMAT:
        raise ValueError(
            f"{path} has version {int(state[_VERSION])}, and this Greenroom reads {_FORMAT}"
        )

    if optimizer is not None:
        saved = torch.load(io.BytesIO(state[_GROUPS].numpy()), "cpu", weights_only=True)
        for key, (index, entry) in entries.items():
            saved["state"].setdefault(int(index), {})[entry] = parts[key]
        if group and any(map(shards.part_of, weights.values())):
            saved["param_groups"][0][optimizers.SHARD_ENTRY] = [group.ranks.rank, group.ranks.ranks]
        optimizer.load_state_dict(saved)
    for name, tensor in tensors.items():
        shards.write(tensor, state[_MODEL + name])
