"""PyTorch on the engine. See docs/pytorch.md and docs/train-step.md."""

import importlib
from typing import Any

from greenroom.torch import direct_calls  # noqa: F401 (it registers our ops' kernels)
from greenroom.torch.fallback import FallbackWarning, fallback_ops
from greenroom.torch.train import TrainStats, TrainStep, UnsupportedStepError
from greenroom.torch.trainers.driver import PiecesWarning
from greenroom.torch.trainers.hugging_face import attach

__all__ = [
    "FallbackWarning",
    "PiecesWarning",
    "TrainStats",
    "TrainStep",
    "UnsupportedStepError",
    "attach",
    "fallback_ops",
]


def __getattr__(name: str) -> Any:
    """Lightning is optional, so its module is imported on first use."""
    if name == "lightning":
        return importlib.import_module("greenroom.torch.lightning")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
