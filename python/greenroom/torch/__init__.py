"""PyTorch on the engine. See docs/pytorch.md and docs/train-step.md."""

from greenroom.torch import direct_calls  # noqa: F401 (it registers our ops' kernels)
from greenroom.torch.fallback import FallbackWarning, fallback_ops
from greenroom.torch.train import TrainStats, TrainStep, UnsupportedStepError

__all__ = ["FallbackWarning", "TrainStats", "TrainStep", "UnsupportedStepError", "fallback_ops"]
