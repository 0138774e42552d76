"""The engine that all of a device's compiled graphs share."""

from __future__ import annotations

import os
import threading

import torch

from greenroom._core import Engine

_lock = threading.Lock()
_engines: dict[torch.device, tuple[tuple[int, ...], Engine]] = {}


def allows_tf32(device: torch.device) -> bool:
    return bool(device.type == "cuda" and torch.backends.cuda.matmul.fp32_precision == "tf32")


def shared_engine(device: torch.device) -> Engine:
    """An engine with PyTorch's present settings. When they change, a new one takes over."""
    threads = torch.get_num_threads()
    allow_tf32 = allows_tf32(device)
    settings = (os.getpid(), threads, allow_tf32)
    with _lock:
        if device not in _engines or _engines[device][0] != settings:
            _engines[device] = (settings, Engine(threads=threads, allow_tf32=allow_tf32))
        return _engines[device][1]
