"""Traces in the engine's cache on disk, as JSON."""

from __future__ import annotations

import functools
import hashlib
import json
import sys
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

from greenroom import _core

_NAME = "traces"


@functools.cache
def _versions() -> list[Any]:
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    own = hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()
    return [own, sys.version, torch.__version__, torch.version.git_version]


def key_of(parts: Iterable[Any]) -> str:
    """It also covers this package's code, Python, PyTorch and the switches that a trace follows."""
    switches = [
        torch.get_default_dtype(),
        torch.are_deterministic_algorithms_enabled(),
        torch.backends.mkldnn.enabled,
        torch.backends.cudnn.enabled,
        torch.nn.attention._cur_sdpa_kernel_backends(),
    ]
    return hashlib.sha256(ascii([_versions(), switches, *parts]).encode()).hexdigest()


def read(key: str) -> Any:
    """None unless the entry is there and whole."""
    entry = _core.read_cache(_NAME, key)
    return entry and json.loads(zlib.decompress(entry))


def write(key: str, value: Any) -> None:
    _core.write_cache(_NAME, key, zlib.compress(json.dumps(value).encode(), 1))
