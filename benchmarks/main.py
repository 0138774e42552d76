"""Runs the chosen parts, each in a process of its own, and keeps or publishes their tables."""

import importlib
import os
import shlex
import subprocess
import sys
import time
import traceback

from options import Options, parse
from parts import PARTS
from programs import ROOT, call_apart
from report import machine
from report.publish import publish
from report.results import PartResult, Results
from report.tables import Table


def run_part(name: str, options: Options) -> list[Table]:
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # The profiler would write into the tables.
    os.environ["GREENROOM_CACHE_DIR"] = ""  # First steps are cold, unless a part says otherwise.
    module, function = PARTS[name].function.split(".")
    return list(getattr(importlib.import_module(f"parts.{module}"), function)(options))


def measure(options: Options) -> Results:
    """A part that fails does not stop the others, and the file is written after each."""
    command = shlex.join(["benchmarks/run", *sys.argv[1:]])
    results = Results(command, machine.hardware(), [machine.version(p) for p in machine.PACKAGES])
    path = options.results or ROOT / ".deps/results" / time.strftime("%Y%m%d-%H%M%S.json")
    print(f"{results.hardware}, {options.threads} threads", flush=True)
    for name in options.parts:
        start = time.monotonic()
        results.parts[name] = part = PartResult(options.command(name), [])
        try:
            part.tables = call_apart(run_part, name, options)
        except Exception as error:  # The peers and the exporters raise many kinds.
            traceback.print_exception(error.__cause__ or error)
            part.failure = f"{type(error).__name__}: {error}".splitlines()[0]
        results.save(path)
        print(f"\n{name} took {time.monotonic() - start:.0f} s. Results: {path}", flush=True)
    return results


def main() -> int:
    options = parse()
    try:
        results = Results.load(options.publish_from) if options.publish_from else measure(options)
        if options.publish or options.publish_from:
            publish(results)
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        print(f"benchmarks/run: {error}", file=sys.stderr)
        return 2
    for line in results.shortfalls():
        print(line, file=sys.stderr)
    return 1 if results.shortfalls() else 0


if __name__ == "__main__":
    sys.exit(main())
