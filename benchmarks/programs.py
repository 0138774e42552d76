"""Starts the other processes that the benchmarks use."""

import json
import multiprocessing
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

ROOT = Path(__file__).resolve().parent.parent
RUNNER = ROOT / "bazel-bin/examples/graph_runner/greenroom"
MIB = 1 << 20

T = TypeVar("T")

# A child's peak memory starts at its parent's, so a small process stands between.
_MEASURE_CHILD = """
import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
print(status, time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Cost(NamedTuple):
    seconds: float
    resident_mib: float


def run_for_json(*command: str | Path) -> dict[str, Any]:
    result: dict[str, Any] = json.loads(subprocess.check_output(command))
    return result


def runner(*arguments: str) -> dict[str, Any]:
    return run_for_json(RUNNER, *arguments, "--json")


def runner_cost(*arguments: str, statuses: tuple[int, ...] = (0,)) -> Cost:
    """Of the whole process, which must end with one of `statuses`."""
    command = [str(RUNNER), *arguments]
    status, seconds, kib = subprocess.check_output(
        [sys.executable, "-c", _MEASURE_CHILD, *command]
    ).split()
    if int(status) not in statuses:
        raise subprocess.CalledProcessError(int(status), command)
    return Cost(float(seconds), int(kib) / 1024)


def ceiling_flops(threads: int) -> float:
    return float(run_for_json(ROOT / "bazel-bin/benchmarks/ceiling", str(threads))["flops"])


def memory_bandwidth(threads: int) -> float:
    """In bytes a second."""
    return float(run_for_json(ROOT / "bazel-bin/benchmarks/bandwidth", str(threads))["bytes"])


def dispatch(threads: int, *mode: str) -> dict[str, Any]:
    return run_for_json(ROOT / "bazel-bin/benchmarks/dispatch", str(threads), *mode)


def python_with(environment: str, *arguments: str | Path) -> list[str | Path]:
    """The command for a Python that has the packages of tools/env/`environment`.txt."""
    return [ROOT / "benchmarks/python_with", environment, *arguments]


def fresh_process() -> ProcessPoolExecutor:
    """It has none of this process's imports, threads or memory."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def call_apart(function: Callable[..., T], *arguments: Any) -> T:
    with fresh_process() as process:
        return process.submit(function, *arguments).result()
