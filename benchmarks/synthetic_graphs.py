"""Graphs of one-element ops, which measure an engine and not its kernels."""

import random
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

CHAIN_NODES = 1000

# Each gives the op and the operands of node i. Value 0 is the input, and node i writes value i + 1.
Wiring = Callable[[int, int], tuple[str, int, int]]


def chain(i: int, _nodes: int) -> tuple[str, int, int]:
    return "Add", i, 0


def hourglass(i: int, nodes: int) -> tuple[str, int, int]:
    """The second half reads the first in reverse, as a backward pass does: all of it is live."""
    return "Add", i, min(i, nodes - i)


def tangle(i: int, _nodes: int) -> tuple[str, int, int]:
    pick = random.Random(i)
    return pick.choice(["Add", "Mul", "Max"]), i, pick.randint(max(0, i - 1000), i)


WIRINGS = (chain, hourglass, tangle)


def write(folder: Path, wiring: Wiring, nodes: int) -> Path:
    """Writes model.onnx and its input into `folder`."""
    wired = (wiring(i, nodes) for i in range(nodes))
    graph = helper.make_graph(
        [
            helper.make_node(op, [f"v{a}", f"v{b}"], [f"v{i + 1}"])
            for i, (op, a, b) in enumerate(wired)
        ],
        wiring.__name__,
        [helper.make_tensor_value_info("v0", TensorProto.FLOAT, [1])],
        [helper.make_tensor_value_info(f"v{nodes}", TensorProto.FLOAT, [1])],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / "model.onnx")
    np.save(folder / "v0.npy", np.ones(1, np.float32))
    return folder
