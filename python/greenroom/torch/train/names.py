"""The names of a step's variables. Checkpoints hold them, so they are part of a file format."""

STEPS = "optimizer.steps"  # How often each of the optimizer's parameters was updated.
RATES = "greenroom.rates"
KEY = "greenroom.random_key"
ACCUMULATED = "greenroom.accumulated_batches"
ACCUMULATOR = "greenroom.gradient."  # Before a weight's name.
SPARSE_ACCUMULATOR = "greenroom.sparse_gradient."  # The same for a sum that is no variable.
CAPTURED = "greenroom.captured."  # Before the number of a tensor that is outside the model.

# The random key's entry in the first parameter group, from where it reaches ordinary checkpoints.
KEY_ENTRY = "greenroom_random_key"


def state_variable(weight: str, entry: str) -> str:
    return f"optimizer.state.{weight}.{entry}"
