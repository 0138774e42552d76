"""Engines with PyTorch's settings, and runs on its tensors."""

from __future__ import annotations

import os
import threading
from typing import Any, NamedTuple

import torch

from greenroom._core import Engine, Session, Tensor
from greenroom.torch.values import EngineType

_lock = threading.Lock()
_engines: dict[tuple[torch.device, Budget], tuple[tuple[int, ...], Engine]] = {}


def tf32_options(device: torch.device) -> dict[str, bool]:
    """An Engine's, from PyTorch's two switches."""
    if device.type != "cuda":
        return {}
    return {
        "allow_tf32": torch.backends.cuda.matmul.fp32_precision == "tf32",
        "allow_tf32_convolutions": torch.backends.cudnn.conv.fp32_precision == "tf32",
    }


def placed_on(device: torch.device) -> dict[str, Any]:
    """The compile options for a graph whose inputs and outputs are PyTorch's tensors."""
    return {"device": str(device), "device_interop": device.type == "cuda", "dynamic_shapes": True}


class Budget(NamedTuple):
    memory_budget: int | str | None = None
    swap_directory: str | os.PathLike[str] | None = None


def shared_engine(device: torch.device, budget: Budget = Budget()) -> Engine:  # noqa: B008
    """The one that a device's graphs with this budget share. Another follows PyTorch's settings."""
    options: dict[str, Any] = {"threads": torch.get_num_threads(), **tf32_options(device)}
    settings, key = (os.getpid(), *options.values()), (device, budget)
    with _lock:
        if key not in _engines or _engines[key][0] != settings:
            _engines[key] = (settings, Engine(**options, **budget._asdict()))
        return _engines[key][1]


class PortTypes(NamedTuple):
    """Of one run of a graph with open sizes. The inputs begin with those that carry its symbols."""

    inputs: list[EngineType]
    outputs: list[EngineType]


def run_into(
    session: Session,
    inputs: list[torch.Tensor],
    outputs: list[torch.Tensor] | None,
    device: torch.device,
    types: PortTypes | None = None,
) -> list[Tensor]:
    """Only addresses travel: each tensor must be dense, and have the type of the session's.

    With no `outputs`, it returns the results in the engine's memory.
    """
    on_gpu = device.type == "cuda"
    carriers = [0] * (len(types.inputs) - len(inputs)) if types else []
    return session.run_raw(
        carriers + [tensor.data_ptr() for tensor in inputs],
        None if outputs is None else [tensor.data_ptr() for tensor in outputs],
        input_types=types.inputs if types else None,
        output_types=types.outputs if types else None,
        on_device=on_gpu,
        stream=torch.cuda.current_stream(device).cuda_stream if on_gpu else None,
    )
