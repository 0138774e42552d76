"""A model's tensors as ordinary safetensors, of which a rank holds one at a time."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

import torch

from greenroom.torch.specs import row_major_bytes
from greenroom.torch.train import shards
from greenroom.torch.train.layout import once_each

_TYPES = {
    **{torch.float64: "F64", torch.float32: "F32", torch.float16: "F16", torch.bfloat16: "BF16"},
    **{torch.int64: "I64", torch.int32: "I32", torch.int16: "I16", torch.int8: "I8"},
    **{torch.uint64: "U64", torch.uint32: "U32", torch.uint16: "U16", torch.uint8: "U8"},
    torch.bool: "BOOL",
}


def tensors_of(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Those of its state_dict, and a tied one under its first name."""
    entries = model.state_dict(keep_vars=True).items()
    return once_each((name, value) for name, value in entries if torch.is_tensor(value))


def _write(path: Path, tensors: Mapping[str, torch.Tensor], values: Iterator[torch.Tensor]) -> None:
    header: dict[str, object] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, tensor in tensors.items():
        span = [end, end := end + tensor.numel() * tensor.element_size()]
        header[name] = {"dtype": _TYPES[tensor.dtype], "shape": tensor.shape, "data_offsets": span}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 64)
    partial = path.with_name(f"{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(len(text).to_bytes(8, "little") + text)
            for value in values:
                file.write(row_major_bytes(value))
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def save(path: str | os.PathLike[str], model: torch.nn.Module, group: shards.Group | None) -> None:
    """Every rank calls it, and rank 0 writes the file, whole or not at all."""
    # Wider elements come first, so that each tensor is aligned.
    tensors = dict(sorted(tensors_of(model).items(), key=lambda item: -item[1].element_size()))
    values = map(shards.whole, tensors.values())
    with contextlib.ExitStack() as stack:
        if group is not None:
            stack.callback(group.ranks.agree, "ending the export", "", 0)
            # Every rank takes part in each gather, also if it writes nothing or the write fails.
            stack.callback(lambda: [None for _ in values])
        if group is None or group.ranks.rank == 0:
            _write(Path(path), tensors, values)


def load(path: str | os.PathLike[str], model: torch.nn.Module) -> None:
    """From a file, or from all such files in a folder. It checks before it changes anything."""
    import safetensors.torch

    files = sorted(Path(path).glob("*.safetensors")) if Path(path).is_dir() else [Path(path)]
    stored = {k: v for file in files for k, v in safetensors.torch.load_file(file).items()}
    named = model.state_dict(keep_vars=True)
    by_tensor = {id(named[name]): value for name, value in stored.items() if name in named}
    tensors = tensors_of(model)
    for name, tensor in tensors.items():
        if id(tensor) not in by_tensor:
            raise ValueError(f"{path} has no {name}")
        if (shape := by_tensor[id(tensor)].shape) != tensor.shape:
            raise ValueError(f"{name} is {list(shape)} in {path}, and {list(tensor.shape)} here")
    for tensor in tensors.values():
        shards.write(tensor, by_tensor[id(tensor)])
