"""Runs the archive's programs, each within a time limit."""

import contextlib
import importlib.util
import os
import signal
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

KIT = Path(__file__).resolve().parent
RUNNER = KIT / "greenroom/_bin/greenroom"
SUITE = KIT / "greenroom/_bin/gpu_test"


@dataclass(frozen=True)
class Finished:
    """How a program ended. `status` is None if it could not start or ran out of time."""

    status: int | None
    stdout: str
    stderr: str

    @property
    def ok(self) -> bool:
        return self.status == 0

    def last_words(self) -> str:
        lines = (self.stderr.strip() or self.stdout.strip()).splitlines()
        return lines[-1].strip() if lines else f"exit status {self.status}"


def native_environment() -> dict[str, str]:
    """For our programs: PyTorch's cuBLAS, cuDNN, NVRTC and NCCL."""
    folders: list[Path] = []
    if (wheels := importlib.util.find_spec("nvidia")) is not None:
        for root in wheels.submodule_search_locations or []:
            folders += sorted(Path(root).glob("*/lib"))
    paths = [*map(str, folders), os.environ.get("LD_LIBRARY_PATH", "")]
    return {**os.environ, "LD_LIBRARY_PATH": ":".join(filter(None, paths))}


def run(
    command: Sequence[str | Path], deadline: float, *, native: bool, log: Path | None = None
) -> Finished:
    """Ends the program and its children at `deadline`, a time.monotonic() value."""
    seconds = deadline - time.monotonic()
    if seconds <= 0:
        return Finished(None, "", "no time was left")
    try:
        process = subprocess.Popen(
            command,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            env=native_environment() if native else None,
            start_new_session=True,
        )
    except OSError as error:
        return Finished(None, "", str(error))
    try:
        stdout, stderr = process.communicate(timeout=seconds)
        finished = Finished(process.returncode, stdout, stderr)
    except (subprocess.TimeoutExpired, KeyboardInterrupt) as interruption:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        stdout, stderr = process.communicate()
        if isinstance(interruption, KeyboardInterrupt):
            raise
        finished = Finished(None, stdout, f"{stderr}\nstopped after {seconds:.0f} s")
    if log is not None:
        log.write_text(finished.stdout + finished.stderr)
    return finished
