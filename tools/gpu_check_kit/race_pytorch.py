"""Exports one reference model, compares its output with PyTorch's, and may time both in turn.

Every contender takes its inputs from pageable host memory and leaves its output there, because
that is what the runner's time covers.
"""

import argparse
import json
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from kit_process import RUNNER, native_environment
from reference_models import Workload, build, export

ROUNDS = 3
Step = Callable[[], torch.Tensor]


def export_model(name: str, folder: Path) -> None:
    """The older exporter is the quicker one, but does not take every model."""
    workload = build(name)
    try:
        export(workload, "torchscript", folder)
    except Exception as error:
        print(f"the torchscript exporter failed, so trying dynamo: {error}")
        export(workload, "dynamo", folder)


def eager_step(workload: Workload, device: str) -> Step:
    return lambda: workload.model(*(x.to(device) for x in workload.inputs.values())).cpu()


def graph_step(workload: Workload) -> Step:
    sources = list(workload.inputs.values())
    inputs = [x.cuda() for x in sources]
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            workload.model(*inputs)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = workload.model(*inputs)

    def step() -> torch.Tensor:
        for target, source in zip(inputs, sources, strict=True):
            target.copy_(source, non_blocking=True)
        graph.replay()
        return output.cpu()

    return step


def median_ms(step: Step, steps: int) -> float:
    for _ in range(3):
        step()
    times = []
    for _ in range(steps):
        begin = time.perf_counter()
        step()
        times.append(1e3 * (time.perf_counter() - begin))
    return statistics.median(times)


def greenroom_ms(workload: Workload, options: argparse.Namespace) -> float:
    folder = options.folder
    command = [RUNNER, "bench", folder / "model.onnx", "--json", "--output-dir", folder]
    command += ["--device", options.device, "--steps", str(options.steps)]
    command += ["--tf32"] if options.tf32 else []
    for name in workload.inputs:
        command += ["--input", f"{name}={folder / name}.npy"]
    done = subprocess.run(command, capture_output=True, text=True, env=native_environment())
    if done.returncode != 0:
        raise SystemExit(done.stderr.strip() or f"the runner ended with {done.returncode}")
    return float(json.loads(done.stdout)["median_ms"])


def relative_error(actual: torch.Tensor, expected: torch.Tensor) -> float:
    """The largest difference, over the largest expected magnitude."""
    if actual.shape != expected.shape:
        return float("inf")
    return float((actual - expected).abs().max() / expected.abs().max())


def race(options: argparse.Namespace) -> dict[str, Any]:
    on_gpu = options.device == "cuda"
    if on_gpu and not torch.cuda.is_available():
        raise SystemExit(f"PyTorch {torch.__version__} cannot use a GPU")
    precision = "tf32" if options.tf32 else "ieee"
    torch.backends.cuda.matmul.fp32_precision = precision
    torch.backends.cudnn.conv.fp32_precision = precision
    torch.backends.cudnn.benchmark = True

    workload = build(options.model)
    workload.model.to(options.device)
    steps = {"eager": eager_step(workload, options.device)}
    expected = steps["eager"]()
    if not float(expected.std()) > 1e-4:
        raise SystemExit("PyTorch's output is constant, so a comparison would prove nothing")
    result: dict[str, Any] = {"no_graph": "it needs a GPU"}
    greenroom_ms(workload, options)
    actual = torch.from_numpy(np.load(options.folder / "output_0.npy"))
    result["error"] = relative_error(actual, expected)
    if options.action == "compare":
        return result
    if on_gpu:
        try:
            replay = graph_step(workload)
            if relative_error(replay(), expected) < 1e-2:
                steps["graph"] = replay
            else:
                result["no_graph"] = "its output differs from eager's"
        except RuntimeError as error:
            result["no_graph"] = str(error).splitlines()[0]

    rounds: dict[str, list[float]] = {name: [] for name in ("greenroom", *steps)}
    for _ in range(ROUNDS):
        rounds["greenroom"].append(greenroom_ms(workload, options))
        for name, step in steps.items():
            rounds[name].append(median_ms(step, options.steps))
    return result | {name: statistics.median(times) for name, times in rounds.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=("compare", "race"))
    parser.add_argument("model")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--tf32", action="store_true")
    options = parser.parse_args()
    exported = options.folder / "exported"
    if not exported.exists():
        export_model(options.model, options.folder)
        exported.touch()
    with torch.no_grad():
        print(json.dumps(race(options)))


if __name__ == "__main__":
    main()
