"""Asks the system about the processor, this process's memory and the installed peers."""

import importlib.metadata
import os
import re
from pathlib import Path

PACKAGES = {
    "onnxruntime": "ONNX Runtime",
    "torch": "PyTorch",
    "transformers": "transformers",
    "onnxruntime-genai": "onnxruntime-genai",
    "trl": "trl",
}
# Widest first.
VECTORS = {
    "amx_bf16": "AVX-512 and AMX",
    "avx512_bf16": "AVX-512 with bfloat16",
    "avx512f": "AVX-512",
    "avx2": "AVX2",
}


def _cpuinfo(key: str) -> str:
    found = re.search(rf"^{key}\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return found[1] if found else "unknown"


def has_flag(flag: str) -> bool:
    return flag in _cpuinfo("flags").split()


def hardware() -> str:
    vectors = next((name for flag, name in VECTORS.items() if has_flag(flag)), "no AVX2")
    kind = f"family {_cpuinfo('cpu family')}, model {_cpuinfo('model')}, {vectors}"
    return f"{len(os.sched_getaffinity(0))} cores of {_cpuinfo('model name')} ({kind})"


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def peak_resident_bytes() -> int:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) << 10


def version(package: str) -> str:
    return f"{PACKAGES[package]} {importlib.metadata.version(package)}"
