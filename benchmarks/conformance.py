"""Runs ONNX 1.21's node cases under ONNX's own test runner, on Greenroom and on ONNX Runtime.

The exit status is 1 if Greenroom passes fewer than its target.
"""

import argparse
import collections
import importlib
import json
import os
import sys
import unittest
import warnings
from pathlib import Path
from typing import Any

from report.tables import Table

LEAST_PASSED = 1450
# The build's ONNX is the last release that ships the cases as files.
BUILD_PACKAGES = Path(__file__).resolve().parent.parent / ".deps/build/lib/python3.12/site-packages"
OUTCOMES = ("passed", "wrong", "refused", "crashed")


def node_cases(backend: Any) -> dict[str, unittest.TestCase]:
    with warnings.catch_warnings(action="ignore"):
        runner = importlib.import_module("onnx.backend.test").BackendTest(backend, __name__)
    suite = runner.test_cases["OnnxBackendNodeModelTest"]
    return {
        name.removeprefix("test_").removesuffix("_cpu"): suite(name)
        for name in vars(suite)
        if name.startswith("test_") and name.endswith("_cpu")
    }


def outcome(case: unittest.TestCase) -> str:
    result = unittest.TestResult()
    case.run(result)
    if result.failures:
        return "wrong"
    return "refused" if result.errors or result.skipped else "passed"


def run_all(backend: Any) -> dict[str, str]:
    """In child processes, so that a crash is charged to its case."""
    cases = node_cases(backend)
    outcomes: list[str] = []
    while len(outcomes) < len(cases):
        reading, writing = os.pipe()
        child = os.fork()
        if child == 0:
            for case in list(cases.values())[len(outcomes) :]:
                os.write(writing, f"{outcome(case)}\n".encode())
            os._exit(0)
        os.close(writing)
        with os.fdopen(reading) as lines:
            outcomes += lines.read().split()
        if os.waitpid(child, 0)[1] != 0:
            outcomes.append("crashed")
    return dict(zip(cases, outcomes, strict=True))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="list Greenroom's outcomes alone")
    options = parser.parse_args()
    sys.path.insert(0, str(BUILD_PACKAGES))
    # ONNX Runtime's back end would skip every opset that this ONNX does not list as released.
    os.environ["ALLOW_RELEASED_ONNX_OPSET_ONLY"] = "0"
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Threads do not survive a fork.
    ours = run_all(importlib.import_module("greenroom.backend"))
    if options.json:
        print(json.dumps(ours))
        return 0
    peer = importlib.import_module("onnxruntime")
    peer.set_default_logger_severity(4)
    theirs = run_all(importlib.import_module("onnxruntime.backend"))
    table = Table.start("conformance", "engine", *OUTCOMES)
    for name, outcomes in (("Greenroom", ours), (f"ONNX Runtime {peer.__version__}", theirs)):
        counts = collections.Counter(outcomes.values())
        met = outcomes is theirs or counts["passed"] >= LEAST_PASSED
        table.add(name, *(str(counts[kind]) for kind in OUTCOMES), met=met)
    return 1 if table.misses else 0


if __name__ == "__main__":
    sys.exit(main())
