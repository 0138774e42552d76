"""Prints the milliseconds and the peak resident MiB from an ONNX file to its first result.

usage: first_result.py FOLDER THREADS [RUNNER]

With RUNNER, it measures that whole process. Without, it measures ONNX Runtime, and leaves out what
Python and its imports take. It is a process of its own because a peak never falls, and a child
starts from its parent's.
"""

import json
import re
import resource
import subprocess
import sys
import time
from pathlib import Path


def greenroom(folder: Path, threads: int, runner: str) -> tuple[float, int]:
    inputs = [f"--input={path.stem}={path}" for path in folder.glob("*.npy")]
    command = [runner, "run", str(folder / "model.onnx"), f"--threads={threads}", *inputs]
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss


def own_kibibytes(field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def peer(folder: Path, threads: int) -> tuple[float, int]:
    import numpy as np
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    before = own_kibibytes("VmRSS")
    start = time.perf_counter()
    session = onnxruntime.InferenceSession(folder / "model.onnx", options, ["CPUExecutionProvider"])
    session.run(None, {path.stem: np.load(path) for path in folder.glob("*.npy")})
    return time.perf_counter() - start, own_kibibytes("VmHWM") - before


def main() -> None:
    folder, threads, runner = Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3:]
    seconds, kibibytes = greenroom(folder, threads, *runner) if runner else peer(folder, threads)
    print(json.dumps({"ms": 1000 * seconds, "mib": kibibytes / 1024}))


if __name__ == "__main__":
    main()
