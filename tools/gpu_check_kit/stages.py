"""The stages of the GPU check, in the order in which they run."""

import functools
import importlib.util
import json
import os
import re
import shutil
import sys
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from kit_process import KIT, RUNNER, SUITE, Finished, run

MODELS = ("resnet50", "mobilenet_v2", "bert", "gpt2", "vit_b_16")
STEPS = {name: f"{name} step against Inductor" for name in ("mlp", "resnet18", "gpt2")}
SIZES = {
    "rows": "largest batch in 8 GiB against checkpointing",
    "layers": "largest model in 8 GiB against checkpointing",
}
PACKAGES = ("numpy", "torch", "torchvision", "transformers", "onnx")
# Each part of the suite runs in a process of its own, so that both end in time under a sanitizer.
SUITE_PARTS = {"conformance": "~[training]~[nccl]", "training": "[training]"}
SUMMARY = r"All tests passed.*|test cases:.*"


@dataclass(frozen=True)
class Row:
    check: str
    verdict: Literal["PASS", "FAIL", "MISSING"]
    detail: str


@dataclass(frozen=True)
class Setting:
    """What a stage runs with. `deadline` is a time.monotonic() value."""

    models: list[str]
    tf32: bool
    rehearse: bool
    logs: Path
    exports: Path
    deadline: float


def judge(check: str, passed: bool, detail: str) -> Row:
    return Row(check, "PASS" if passed else "FAIL", detail)


def find_gpu(deadline: float) -> Row:
    listed = run([RUNNER, "devices"], deadline, native=True)
    if not listed.ok:
        return Row("GPU", "FAIL", f"the runner does not start: {listed.last_words()}")
    if found := re.search(r"^cuda:0 +(.*sm_\d+.*)", listed.stdout, re.MULTILINE):
        return Row("GPU", "PASS", found[1])
    # Asking for the device gives the reason why it is not there.
    model = [str(KIT / "digits.onnx"), "--dim", "batch=1"]
    reason = run([RUNNER, "bench", *model, "--device", "cuda"], deadline, native=True)
    return Row("GPU", "MISSING", reason.last_words())


def suite_row(check: str, done: Finished, pattern: str) -> Row:
    """Success needs the summary too, so a program that ends without running tests does not pass."""
    summaries = re.findall(pattern, done.stdout)
    complete = done.status is not None and bool(summaries)
    return judge(check, done.ok and complete, summaries[-1] if complete else done.last_words())


def together(check: Callable[[str], Row], names: Iterable[str]) -> list[Row]:
    """An export takes a few GiB, so a small machine does one at a time."""
    with ThreadPoolExecutor(max(1, len(os.sched_getaffinity(0)) // 2)) as pool:
        return list(pool.map(check, names))


def suite(at: Setting) -> list[Row]:
    def check(part: str) -> Row:
        done = run(
            [SUITE, SUITE_PARTS[part]], at.deadline, native=True, log=at.logs / f"{part}.log"
        )
        return suite_row(f"{part} suite", done, SUMMARY)

    return together(check, SUITE_PARTS)


def nccl(at: Setting) -> list[Row]:
    """The cases for two GPUs skip themselves on one, which the summary shows."""
    done = run([SUITE, "[nccl]"], at.deadline, native=True, log=at.logs / "nccl.log")
    if "cannot be loaded" in done.stdout and "libnccl" in done.stdout:
        return [Row("NCCL", "MISSING", "it needs libnccl.so.2, which PyTorch's wheels bring")]
    return [suite_row("NCCL", done, SUMMARY)]


def sanitized(tool: str, at: Setting) -> list[Row]:
    toolkits = filter(None, (os.environ.get("CUDA_HOME"), "/usr/local/cuda"))
    folders = [os.environ.get("PATH", ""), *(f"{toolkit}/bin" for toolkit in toolkits)]
    if (sanitizer := shutil.which("compute-sanitizer", path=":".join(folders))) is None:
        return [Row(tool, "MISSING", "compute-sanitizer is not on PATH or in the toolkit")]
    # The libraries probe for features with calls that fail by design.
    command = [sanitizer, "--tool", tool, "--error-exitcode", "99", "--report-api-errors", "no"]

    def check(part: str) -> Row:
        name, log = f"{part} suite under {tool}", at.logs / f"{part}-{tool}.log"
        done = run([*command, str(SUITE), SUITE_PARTS[part]], at.deadline, native=True, log=log)
        if done.status not in (0, 99, None):
            return judge(name, False, "the suite failed under it")
        return suite_row(name, done, r"(?:ERROR|RACECHECK) SUMMARY.*")

    return together(check, SUITE_PARTS)


def script(name: str, arguments: list[str], at: Setting, log: str, deadline: float) -> Finished:
    command = [sys.executable, str(KIT / name), *arguments]
    command += ["--device", "cpu" if at.rehearse else "cuda"]
    return run(command, deadline, native=False, log=at.logs / f"{log}.log")


def python_checks(names: str, at: Setting) -> list[Row]:
    """Each has a process of its own, since a lost context would fail all that follow."""

    def check(name: str) -> Row:
        done = script("python_checks.py", [name], at, name, at.deadline)
        return judge(name, done.ok, done.stdout.splitlines()[-1] if done.ok else done.last_words())

    return together(check, names.split())


def race(action: str, model: str, at: Setting, deadline: float) -> tuple[Row, dict[str, Any]]:
    """Whether the model's output is right, and the script's figures."""
    arguments = [action, model, str(at.exports / model), *["--tf32"] * at.tf32]
    arguments += ["--steps", "2"] if at.rehearse or action == "compare" else []
    done = script("race_pytorch.py", arguments, at, f"{model}-{action}", deadline)
    if not done.ok:
        return Row(model, "FAIL", done.last_words()), {}
    result, limit = json.loads(done.stdout.splitlines()[-1]), 2e-2 if at.tf32 else 1e-3
    figure = f"relative error {result['error']:.1e} (limit {limit:.0e})"
    return judge(model, result["error"] <= limit, figure), result


def models(at: Setting) -> list[Row]:
    return together(lambda model: race("compare", model, at, at.deadline)[0], at.models)


def speed(at: Setting) -> list[Row]:
    rows = []
    for index, model in enumerate(at.models):
        # Up to twice its share of what is left, so one that hangs leaves time for the others.
        now, share = time.monotonic(), min(1.0, 2 / (len(at.models) - index))
        output, result = race("race", model, at, now + (at.deadline - now) * share)
        if output.verdict != "PASS":
            rows.append(output)
            continue
        for peer, label, target in (("eager", "eager", 2.0), ("graph", "CUDA graphs", 1.1)):
            check = f"{model} against {label}"
            if peer not in result:
                rows.append(Row(check, "MISSING", f"PyTorch's graph mode: {result['no_graph']}"))
                continue
            rows.append(faster(check, result["greenroom"], result[peer], target, at))
    return rows


def contest(check: str, won: bool, detail: str, at: Setting) -> Row:
    if at.rehearse:
        return Row(check, "MISSING", f"it needs a GPU; on the CPU, {detail}")
    return judge(check, won, detail)


def faster(check: str, ours: float, theirs: float, target: float, at: Setting) -> Row:
    detail = f"{ours:.3f} ms against {theirs:.3f} ms: {theirs / ours:.2f}x (target {target:g}x)"
    return contest(check, theirs / ours >= target, detail, at)


def race_training(action: str, names: dict[str, str], at: Setting) -> list[Row]:
    rows = []
    for name, check in names.items():
        arguments = [action, name, *["--steps", "2"] * at.rehearse]
        done = script("race_training.py", arguments, at, f"{name}-{action}", at.deadline)
        if not done.ok:
            rows.append(Row(check, "FAIL", done.last_words()))
            continue
        result = json.loads(done.stdout.splitlines()[-1])
        ours, theirs = result["greenroom"], result["peer"]
        if action == "speed":
            rows.append(faster(check, ours, theirs, 1.2, at))
        else:
            rows.append(contest(check, ours > theirs, f"{ours} {name} against {theirs}", at))
    return rows


@dataclass(frozen=True)
class Stage:
    seconds: int
    rows: Callable[[Setting], list[Row]]
    in_python: bool = True  # It needs PyTorch, and can be rehearsed on the CPU.
    is_race: bool = False

    def lacks(self, has_gpu: bool, rehearse: bool) -> str | None:
        absent = [name for name in PACKAGES if importlib.util.find_spec(name) is None]
        if self.in_python and absent:
            return f"Python packages ({', '.join(absent)})"
        return None if has_gpu or (rehearse and self.in_python) else "a GPU"


def _checks(names: str) -> Stage:
    return Stage(90, functools.partial(python_checks, names))


STAGES = {
    "suite": Stage(90, suite, in_python=False),
    "session": _checks("session session-graphs"),
    "compile": _checks("compile-mlp compile-resnet18 compile-gpt2 compile-host-ops compile-graphs"),
    "step": _checks("step-mlp step-resnet18 step-gpt2 step-adamw step-bad-label"),
    "budget": _checks("step-swaps"),
    "bfloat16": _checks("compile-bfloat16 step-bfloat16"),
    "models": Stage(150, models),
    "nccl": Stage(60, nccl, in_python=False),
    "memcheck": Stage(200, functools.partial(sanitized, "memcheck"), in_python=False),
    "racecheck": Stage(200, functools.partial(sanitized, "racecheck"), in_python=False),
    "speed": Stage(300, speed, is_race=True),
    "training": Stage(400, functools.partial(race_training, "speed", STEPS), is_race=True),
    "capacity": Stage(580, functools.partial(race_training, "capacity", SIZES), is_race=True),
}
