"""Forward pass, backward pass and optimizer as one graph. See docs/train-step.md."""

from greenroom.torch.train.refusal import UnsupportedStepError
from greenroom.torch.train.step import TrainStats, TrainStep

__all__ = ["TrainStats", "TrainStep", "UnsupportedStepError"]
