"""Greenroom runs ONNX models and PyTorch training steps inside a memory budget.

`greenroom.backend` needs the package onnx and `greenroom.torch` needs PyTorch; each is imported
when it is first used.
"""

import importlib
from types import ModuleType

from greenroom._core import (
    CancelledError,
    DeadlineExceededError,
    Error,
    InputSpec,
    InvalidArgumentError,
    OutOfMemoryError,
    RunError,
    Stats,
    UnavailableError,
    UnsupportedError,
)
from greenroom._session import Session, save_executable

__version__ = "0.2.0"

__all__ = [
    "CancelledError",
    "DeadlineExceededError",
    "Error",
    "InputSpec",
    "InvalidArgumentError",
    "OutOfMemoryError",
    "RunError",
    "Session",
    "Stats",
    "UnavailableError",
    "UnsupportedError",
    "save_executable",
]


def __getattr__(name: str) -> ModuleType:
    if name in ("backend", "torch"):
        return importlib.import_module(f"greenroom.{name}")
    raise AttributeError(f"module 'greenroom' has no attribute {name!r}")
