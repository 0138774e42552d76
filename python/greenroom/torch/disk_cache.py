"""A folder of JSON entries that is private to its user, and that any process may lose or share."""

from __future__ import annotations

import contextlib
import functools
import gzip
import hashlib
import json
import logging
import os
import sys
import tempfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

MOST_BYTES = 256 << 20
_SUFFIX = ".greenroom.json.gz"

_log = logging.getLogger("greenroom")


@functools.cache
def _versions() -> list[Any]:
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    own = hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()
    return [own, sys.version, torch.__version__, torch.version.git_version]


def key_of(parts: Iterable[Any]) -> str:
    """It also covers this package's code, PyTorch and Python."""
    return hashlib.sha256(ascii([_versions(), *parts]).encode()).hexdigest()


def _folder() -> Path | None:
    """None if the cache is turned off. Raises OSError if others could write to it."""
    chosen = os.environ.get("GREENROOM_CACHE_DIR")
    if chosen == "":
        return None
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = Path(chosen or Path(home, "greenroom"), "traces")
    folder.mkdir(0o700, parents=True, exist_ok=True)
    found = folder.stat()
    if found.st_uid != os.geteuid() or found.st_mode & 0o077:
        raise PermissionError(f"{folder} is not private to this user")
    return folder


def read(key: str) -> Any:
    """None unless the entry is there and whole."""
    try:
        if (folder := _folder()) is None:
            return None
        path = folder / (key + _SUFFIX)
        stored_key, value = json.loads(gzip.decompress(path.read_bytes()))
        path.touch()
    except (OSError, EOFError, ValueError, TypeError, zlib.error) as error:
        _log.debug("no entry in the cache: %s", error)
        return None
    return value if stored_key == key else None


def write(key: str, value: Any) -> None:
    """The entries that were used longest ago make room. A failure only costs a later miss."""
    try:
        if (folder := _folder()) is None:
            return
        with tempfile.NamedTemporaryFile(dir=folder, suffix=_SUFFIX) as file:
            file.write(gzip.compress(json.dumps([key, value]).encode(), 1))
            file.flush()
            (folder / (key + _SUFFIX)).unlink(missing_ok=True)
            os.link(file.name, folder / (key + _SUFFIX))
        _trim(folder)
    except OSError as error:
        _log.debug("cannot write to the cache: %s", error)


def _trim(folder: Path) -> None:
    entries = []
    for path in folder.glob("*" + _SUFFIX):
        with contextlib.suppress(FileNotFoundError):
            entries.append((path.stat(), path))
    total = 0
    for found, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        total += found.st_size
        if total > MOST_BYTES:
            path.unlink(missing_ok=True)
