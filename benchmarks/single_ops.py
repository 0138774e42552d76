"""Times a cached single op from Python, beside PyTorch's eager op on the same small tensors.

Run tools/develop first. The exit status is 1 if a result is wrong or PyTorch is faster.
"""

import functools
import sys
import time
from collections.abc import Callable

import numpy as np
import torch
from greenroom import _core
from tables import Table, processor_name

CALLS = 500
ROUNDS = 100
# Our op and its attributes, PyTorch's function and its last arguments, and the inputs' shapes.
CASES: list[tuple[str, dict[str, int] | None, str, tuple[int, ...], list[tuple[int, ...]]]] = [
    ("Add", None, "add", (), [(1,), (1,)]),
    ("Mul", None, "mul", (), [(32, 32), (32,)]),
    ("Relu", None, "relu", (), [(256,)]),
    ("MatMul", None, "matmul", (), [(8, 8), (8, 8)]),
    ("Softmax", {"axis": 1}, "softmax", (1,), [(4, 16)]),
]


def nanoseconds(call: Callable[[], object], finish: Callable[[], object]) -> float:
    start = time.perf_counter_ns()
    for _ in range(CALLS):
        call()
    finish()
    return (time.perf_counter_ns() - start) / CALLS


def main() -> int:
    torch.set_num_threads(2)
    torch.manual_seed(0)
    engine = _core.Engine(threads=2)
    print(f"{processor_name()}, PyTorch {torch.__version__}; the best of {ROUNDS} rounds")
    table = Table("op", "shapes", "Greenroom, ns", "PyTorch eager, ns", "ratio")
    for op, attributes, name, options, shapes in CASES:
        tensors = [torch.randn(shape) for shape in shapes]
        # Each side computes on its own kind of tensor.
        operands = [engine.run_op("Identity", [tensor])[0] for tensor in tensors]
        run = functools.partial(engine.run_op, op, operands, attributes)
        eager = functools.partial(getattr(torch, name), *tensors, *options)
        right = np.allclose(run()[0].numpy(), eager().numpy(), rtol=1e-4, atol=1e-6)
        rounds = [
            (nanoseconds(run, engine.drain_ops), nanoseconds(eager, int)) for _ in range(ROUNDS)
        ]
        ours, theirs = np.min(rounds, axis=0)
        table.add(
            op,
            ", ".join("x".join(map(str, shape)) for shape in shapes),
            f"{ours:.0f}",
            f"{theirs:.0f}",
            f"{ours / theirs:.2f}",
            met=right and ours < theirs,
        )
    return 0 if table.all_met else 1


if __name__ == "__main__":
    sys.exit(main())
