"""Engines with PyTorch's settings, and runs on its tensors."""

from __future__ import annotations

import os
import threading

import torch

from greenroom._core import Engine, Session

_lock = threading.Lock()
_engines: dict[torch.device, tuple[tuple[int, ...], Engine]] = {}


def allows_tf32(device: torch.device) -> bool:
    return bool(device.type == "cuda" and torch.backends.cuda.matmul.fp32_precision == "tf32")


def shared_engine(device: torch.device) -> Engine:
    """The one that a device's graphs share. When PyTorch's settings change, another takes over."""
    threads = torch.get_num_threads()
    allow_tf32 = allows_tf32(device)
    settings = (os.getpid(), threads, allow_tf32)
    with _lock:
        if device not in _engines or _engines[device][0] != settings:
            _engines[device] = (settings, Engine(threads=threads, allow_tf32=allow_tf32))
        return _engines[device][1]


def run_into(
    session: Session, inputs: list[torch.Tensor], outputs: list[torch.Tensor], device: torch.device
) -> None:
    """Only addresses travel: each tensor must be dense, and have the type of the session's."""
    on_gpu = device.type == "cuda"
    session.run_raw(
        [tensor.data_ptr() for tensor in inputs],
        [tensor.data_ptr() for tensor in outputs],
        on_device=on_gpu,
        stream=torch.cuda.current_stream(device).cuda_stream if on_gpu else None,
    )
