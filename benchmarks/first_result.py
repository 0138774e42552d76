"""Prints the milliseconds and the peak resident MiB from an ONNX file to its first result.

usage: first_result.py greenroom|mapped|onnxruntime FOLDER THREADS

What Python and the imports take is left out. It is a process of its own because a peak never falls.
"""

import functools
import json
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Run = Callable[[dict[str, Any]], object]


def import_greenroom(threads: int, **settings: Any) -> Callable[[Path], Run]:
    import greenroom

    return lambda model: greenroom.Session(model, threads=threads, **settings).run


def import_onnxruntime(threads: int) -> Callable[[Path], Run]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    return lambda model: functools.partial(
        onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"]).run, None
    )


def mebibytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def main() -> None:
    importers: dict[str, Callable[[int], Callable[[Path], Run]]] = {
        "greenroom": import_greenroom,
        "mapped": functools.partial(import_greenroom, map_weights=True),
        "onnxruntime": import_onnxruntime,
    }
    folder, load = Path(sys.argv[2]), importers[sys.argv[1]](int(sys.argv[3]))
    feed = {path.stem: np.load(path) for path in folder.glob("*.npy")}
    before, start = mebibytes("VmRSS"), time.perf_counter()
    run = load(folder / "model.onnx")
    run(feed)
    milliseconds = 1000 * (time.perf_counter() - start)
    print(json.dumps({"ms": milliseconds, "MiB": mebibytes("VmHWM") - before}))


if __name__ == "__main__":
    main()
