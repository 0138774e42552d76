"""A cached single op from Python, beside PyTorch's eager op on the same small tensors."""

import functools
import time
from collections.abc import Callable, Iterator

import numpy as np
import torch
from greenroom import _core
from options import Options
from report.machine import version
from report.tables import Table

CALLS = 500
TURNS_PER_ROUND = 20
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


def measure(options: Options) -> Iterator[Table]:
    torch.set_num_threads(options.threads)
    torch.manual_seed(0)
    engine = _core.Engine(threads=options.threads)
    columns = ("op", "shapes", "Greenroom, ns", "eager, ns", "ratio")
    table = Table.start("single-ops", *columns, note=f"{version('torch')}.")
    for op, attributes, name, arguments, shapes in CASES:
        tensors = [torch.randn(shape) for shape in shapes]
        # Each side computes on its own kind of tensor.
        operands = [engine.run_op("Identity", [tensor])[0] for tensor in tensors]
        run = functools.partial(engine.run_op, op, operands, attributes)
        eager = functools.partial(getattr(torch, name), *tensors, *arguments)
        right = np.allclose(run()[0].numpy(), eager().numpy(), rtol=1e-4, atol=1e-6)
        rounds = [
            (nanoseconds(run, engine.drain_ops), nanoseconds(eager, int))
            for _ in range(TURNS_PER_ROUND * options.rounds)
        ]
        ours, theirs = np.min(rounds, axis=0)
        table.add(
            op,
            ", ".join("x".join(map(str, shape)) for shape in shapes),
            f"{ours:,.0f}",
            f"{theirs:,.0f}",
            f"{ours / theirs:.2f}",
            met=bool(right and ours < theirs),
        )
    yield table
