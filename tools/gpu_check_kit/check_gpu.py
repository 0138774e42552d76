"""Checks Greenroom's CUDA back end on this machine, and prints one table.

The exit status is 0 only if every row passes. A check that could not run is MISSING.
"""

import argparse
import importlib.util
import json
import os
import re
import shutil
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from kit_process import KIT, RUNNER, SUITE, Finished, run

MODELS = ("resnet50", "mobilenet_v2", "bert", "gpt2", "vit_b_16")
PACKAGES = ("numpy", "torch", "torchvision", "transformers", "onnx")
SANITIZERS = ("memcheck", "racecheck")
# Each part of the suite runs in a process of its own, so that both end in time under a sanitizer.
SUITE_PARTS = {"conformance": "~[training]~[nccl]", "training": "[training]"}
# The checks and exports run together first; the timings follow alone.
CHECK_SECONDS = 200
TOTAL_SECONDS = 460


@dataclass(frozen=True)
class Row:
    check: str
    verdict: Literal["PASS", "FAIL", "MISSING"]
    detail: str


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


def conformance(part: str, logs: Path, deadline: float) -> Row:
    done = run([SUITE, SUITE_PARTS[part]], deadline, native=True, log=logs / f"{part}.log")
    return suite_row(f"{part} suite", done, r"All tests passed.*|test cases:.*")


def nccl(logs: Path, deadline: float) -> Row:
    """The cases for two GPUs skip themselves on one, which the summary shows."""
    done = run([SUITE, "[nccl]"], deadline, native=True, log=logs / "nccl.log")
    if "cannot be loaded" in done.stdout and "libnccl" in done.stdout:
        return Row("NCCL", "MISSING", "it needs libnccl.so.2, which PyTorch's wheels bring")
    return suite_row("NCCL", done, r"All tests passed.*|test cases:.*")


def find_sanitizer() -> str | None:
    toolkits = filter(None, (os.environ.get("CUDA_HOME"), "/usr/local/cuda"))
    folders = [os.environ.get("PATH", ""), *(f"{toolkit}/bin" for toolkit in toolkits)]
    return shutil.which("compute-sanitizer", path=":".join(folders))


def sanitize(part: str, tool: str, logs: Path, deadline: float) -> Row:
    check = f"{part} suite under {tool}"
    if (sanitizer := find_sanitizer()) is None:
        return Row(check, "MISSING", "compute-sanitizer is not on PATH or in the toolkit")
    # The libraries probe for features with calls that fail by design.
    flags = ["--tool", tool, "--error-exitcode", "99", "--report-api-errors", "no"]
    log = logs / f"{part}-{tool}.log"
    done = run([sanitizer, *flags, SUITE, SUITE_PARTS[part]], deadline, native=True, log=log)
    row = suite_row(check, done, r"(?:ERROR|RACECHECK) SUMMARY.*")
    return row if done.status in (0, 99, None) else judge(check, False, "the suite failed under it")


def pytorch(
    action: str, model: str, folder: Path, options: argparse.Namespace, deadline: float
) -> Finished:
    command = [sys.executable, str(KIT / "race_pytorch.py"), action, model, str(folder / model)]
    command += ["--device", "cpu", "--steps", "2"] if options.rehearse else []
    command += ["--tf32"] if options.tf32 else []
    return run(command, deadline, native=False, log=options.logs / f"{model}-{action}.log")


def model_rows(model: str, result: dict[str, Any], options: argparse.Namespace) -> list[Row]:
    tolerance = 2e-2 if options.tf32 else 1e-3
    correct = result["error"] <= tolerance
    error = f"relative error {result['error']:.1e} (limit {tolerance:.0e})"
    rows = [judge(f"{model} output{' on the CPU' * options.rehearse}", correct, error)]
    for peer, label, target in (("eager", "eager", 2.0), ("graph", "CUDA graphs", 1.0)):
        check = f"{model} against {label}"
        if peer not in result:
            rows.append(Row(check, "MISSING", f"PyTorch's graph mode: {result['no_graph']}"))
            continue
        ours, theirs = result["greenroom"], result[peer]
        detail = f"{ours:.3f} ms against {theirs:.3f} ms: {theirs / ours:.2f}x (target {target:g}x)"
        if options.rehearse:
            rows.append(Row(check, "MISSING", f"it needs a GPU; on the CPU, {detail}"))
        else:
            rows.append(judge(check, correct and theirs / ours >= target, detail))
    return rows


def check_all(options: argparse.Namespace, folder: Path) -> list[Row]:
    start = time.monotonic()
    rows = [find_gpu(start + 60)]
    has_gpu = rows[0].verdict == "PASS"
    absent = [name for name in PACKAGES if importlib.util.find_spec(name) is None]
    lacks = [f"Python packages ({', '.join(absent)})"] if absent else []
    lacks += [] if has_gpu or options.rehearse else ["a GPU"]

    deadline = start + CHECK_SECONDS
    # An export takes a few GiB, so a small machine does one at a time.
    exporters = max(1, min(len(MODELS), len(os.sched_getaffinity(0)) // 2))
    with ThreadPoolExecutor() as checks, ThreadPoolExecutor(exporters) as exports:
        exported = {
            model: exports.submit(pytorch, "export", model, folder, options, deadline)
            for model in ([] if lacks else options.models)
        }
        if has_gpu:
            running = [checks.submit(nccl, options.logs, deadline)]
            for part in SUITE_PARTS:
                running.append(checks.submit(conformance, part, options.logs, deadline))
                for tool in SANITIZERS:
                    running.append(checks.submit(sanitize, part, tool, options.logs, deadline))
            rows += [check.result() for check in running]
        else:
            needs = "it needs a GPU" + ("" if find_sanitizer() else ", and compute-sanitizer")
            rows.append(Row("NCCL", "MISSING", "it needs a GPU"))
            for part in SUITE_PARTS:
                rows.append(Row(f"{part} suite", "MISSING", "it needs a GPU"))
                rows += [Row(f"{part} suite under {tool}", "MISSING", needs) for tool in SANITIZERS]

    for index, model in enumerate(options.models):
        if lacks:
            rows.append(Row(model, "MISSING", f"it needs {' and '.join(lacks)}"))
        elif not (export := exported[model].result()).ok:
            rows.append(Row(model, "MISSING", f"the export failed: {export.last_words()}"))
        else:
            print(f"timing {model}", file=sys.stderr)
            # Up to twice its share of what is left, so one that hangs leaves time for the others.
            now = time.monotonic()
            share = min(1.0, 2 / (len(options.models) - index))
            limit = now + (start + TOTAL_SECONDS - now) * share
            raced = pytorch("race", model, folder, options, limit)
            if raced.ok:
                rows += model_rows(model, json.loads(raced.stdout.splitlines()[-1]), options)
            else:
                rows.append(Row(model, "FAIL", raced.last_words()))
    return rows


def main() -> int:
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS, metavar="NAME")
    parser.add_argument("--tf32", action="store_true", help="allow TF32 on both sides")
    parser.add_argument("--rehearse", action="store_true", help="compare on the CPU instead")
    parser.add_argument("--logs", type=Path, default=Path("gpu-check-logs"), metavar="DIR")
    options = parser.parse_args()
    options.models = list(dict.fromkeys(options.models))
    try:
        options.logs.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"cannot create {options.logs}: {error.strerror}")

    start = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="greenroom-gpu-check-") as folder:
        rows = check_all(options, Path(folder))
    width = max(len(row.check) for row in rows)
    print(f"{'check':{width}}  result   detail")
    for row in rows:
        print(f"{row.check:{width}}  {row.verdict:7}  {row.detail}")
    verdicts = [row.verdict for row in rows]
    print(
        f"\n{verdicts.count('PASS')} passed, {verdicts.count('FAIL')} failed and "
        f"{verdicts.count('MISSING')} missing in {time.monotonic() - start:.0f} s, "
        f"with TF32 {'on' if options.tf32 else 'off'}. Logs: {options.logs}"
    )
    return 0 if set(verdicts) == {"PASS"} else 1


if __name__ == "__main__":
    sys.exit(main())
