"""Takes steps in MindSpore's CPU graph mode, for the part mindspore, in an environment of its own.

usage: mindspore_steps.py THREADS DISPATCH_THREADS|default chain NODES
       mindspore_steps.py THREADS DISPATCH_THREADS|default mlp FILE.npz

After the first step it prints one line of JSON. Then it answers each line of input, a number of
steps, with the list of their seconds. It writes its compiled graphs into the working folder.
"""

import json
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mindspore as ms  # type: ignore[import-not-found]
import numpy as np
from turns import timer

Step = Callable[[], Any]


def chain(argument: str) -> Step:
    nodes = int(argument)
    ms.set_recursion_limit(10 * nodes)  # Its compiler recurses to unroll a loop.

    def add_up(x: Any) -> Any:
        y = x
        for _ in range(nodes):
            y = y + x
        return y

    compiled, one = ms.jit(add_up), ms.Tensor(np.ones(1, np.float32))
    return lambda: compiled(one).asnumpy()


def mlp(argument: str) -> Step:
    """The file has the weights, the biases and one batch. AdamW has PyTorch's settings."""
    arrays = np.load(argument)
    model = ms.nn.SequentialCell()
    for weight, bias in zip(arrays["weights"], arrays["biases"], strict=True):
        model.append(
            ms.nn.Dense(*weight.shape[::-1], ms.Tensor(weight), ms.Tensor(bias), activation="relu")
        )
    optimizer = ms.nn.AdamWeightDecay(model.trainable_params(), 1e-3, eps=1e-8, weight_decay=0.01)
    step = ms.nn.TrainOneStepCell(ms.nn.WithLossCell(model, ms.nn.MSELoss()), optimizer).set_train()
    x, y = ms.Tensor(arrays["x"]), ms.Tensor(arrays["y"])
    return lambda: step(x, y).asnumpy()


def compiled_adds() -> int:
    """In the graph that it runs, after all its passes."""
    graphs = (path.read_text() for path in Path().rglob("graph_build*.ir"))
    return max((len(re.findall(r"= (?:PrimFunc_)?Add\w*\(", text)) for text in graphs), default=0)


def main() -> None:
    threads, dispatchers, work, argument = sys.argv[1:]
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # MindSpore may print.
    if work == "chain":
        os.environ["MS_DEV_SAVE_GRAPHS"] = "1"
    ms.set_device("CPU")
    ms.set_context(mode=ms.GRAPH_MODE)
    ms.device_context.cpu.op_tuning.threads_num(int(threads))
    if dispatchers != "default":
        ms.runtime.dispatch_threads_num(int(dispatchers))
    step = {"chain": chain, "mlp": mlp}[work](argument)
    first = {"result": step().item(), "adds": compiled_adds()}
    print(json.dumps(first), file=answers)
    for line in sys.stdin:
        print(json.dumps(timer(step)(int(line))), file=answers)


if __name__ == "__main__":
    main()
