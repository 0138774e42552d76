"""Checks Greenroom's CUDA back end on this machine: first for correctness, and then for speed.

The exit status is 0 if every row passes, 1 if a result is wrong or could not be checked, and 3 if
only speed falls short.
"""

import argparse
import io
import sys
import tarfile
import tempfile
import time
from pathlib import Path

from stages import MODELS, STAGES, Row, Setting, find_gpu

MOST_LOG_BYTES = 15 << 20  # Of all logs together, before they are compressed.


def report(title: str, rows: list[Row]) -> str:
    if not rows:
        return ""
    width, verdicts = max(len(row.check) for row in rows), [row.verdict for row in rows]
    counts = (verdicts.count(verdict) for verdict in ("PASS", "FAIL", "MISSING"))
    lines = [f"{row.check:{width}}  {row.verdict:7}  {row.detail}" for row in rows]
    return "\n".join(
        ["{}: {} passed, {} failed, {} missing".format(title, *counts), *lines, "", ""]
    )


def pack(logs: Path, archive: Path) -> None:
    """A log that is too long keeps its two ends."""
    files, partial = sorted(logs.iterdir()), archive.with_name(f"{archive.name}.partial")
    half = MOST_LOG_BYTES // len(files) // 2
    with tarfile.open(partial, "w:gz") as packed:
        for file in files:
            text = file.read_bytes()
            text = text if len(text) <= 2 * half else text[:half] + b"\n[cut]\n" + text[-half:]
            entry = tarfile.TarInfo(f"gpu-check-logs/{file.name}")
            entry.size, entry.mtime = len(text), int(time.time())
            packed.addfile(entry, io.BytesIO(text))
    partial.replace(archive)


def check(options: argparse.Namespace, folder: Path) -> int:
    logs = folder / "logs"
    logs.mkdir()
    gpu = find_gpu(time.monotonic() + 60)
    correctness: list[Row] = [] if options.rehearse else [gpu]
    speed: list[Row] = []
    where = "on the CPU, as a rehearsal" if options.rehearse else "on the GPU"
    for name in (name for name in STAGES if name in options.stages):
        stage, start = STAGES[name], time.monotonic()
        rows = speed if stage.is_race else correctness
        if lacks := stage.lacks(gpu.verdict == "PASS", options.rehearse):
            rows.append(Row(name, "MISSING", f"it needs {lacks}"))
        else:
            deadline = start + (options.limit or stage.seconds)
            rows += stage.rows(
                Setting(options.models, options.tf32, options.rehearse, logs, folder, deadline)
            )
        print(f"{name}: {time.monotonic() - start:.0f} s", file=sys.stderr, flush=True)
        # After each stage, since the whole run may be ended from outside.
        text = report(f"Correctness {where}", correctness)
        text += report(f"Speed {where}, with TF32 {'on' if options.tf32 else 'off'}", speed)
        (logs / "report.txt").write_text(text)
        pack(logs, options.logs)
    print(f"{text}Logs: {options.logs}")
    if any(row.verdict != "PASS" for row in correctness):
        return 1
    return 3 if any(row.verdict != "PASS" for row in speed) else 0


def main() -> int:
    limits = ", ".join(f"{name} ({stage.seconds} s)" for name, stage in STAGES.items())
    parser = argparse.ArgumentParser(prog="run", description=__doc__, epilog=f"Stages: {limits}.")
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=STAGES, metavar="NAME")
    parser.add_argument("--limit", type=float, metavar="SECONDS", help="for each stage")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS, metavar="NAME")
    parser.add_argument("--tf32", action="store_true", help="let both sides run the models in TF32")
    parser.add_argument("--rehearse", action="store_true", help="run the Python stages on the CPU")
    parser.add_argument("--logs", type=Path, default=Path("gpu-check-logs.tar.gz"), metavar="FILE")
    options = parser.parse_args()
    options.models = list(dict.fromkeys(options.models))
    if options.logs.is_dir() or not options.logs.parent.is_dir():
        parser.error(f"--logs must name a file in a folder that exists, not {options.logs}")
    with tempfile.TemporaryDirectory(prefix="greenroom-gpu-check-") as folder:
        return check(options, Path(folder))


if __name__ == "__main__":
    sys.exit(main())
