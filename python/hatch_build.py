"""Hatchling's build hook: it builds the package's binaries with ./bazelw and bundles them."""

import os
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).resolve().parents[1]
# The libraries need glibc 2.34 and GCC 12's libgcc_s, and this is the first platform with both.
PLATFORM = "manylinux_2_35_x86_64"
COMPILED_IN = ("cli11", "dlpack", "indicators", "nanobind", "nlohmann_json")


def _python_and_abi() -> tuple[str, str]:
    if platform.python_implementation() != "CPython" or sysconfig.get_config_var("Py_GIL_DISABLED"):
        sys.exit("greenroom: the package needs CPython with the GIL")
    return ("cp311", "cp311") if sys.version_info[:2] == (3, 11) else ("cp312", "abi3")


def _run(*command: str | Path) -> None:
    if not (ROOT / ".deps").exists():
        # pip builds in a folder that it then removes, so keep what a second build can use.
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "greenroom"
        os.environ.setdefault("GREENROOM_DEPS", str(cache / "deps"))
        os.environ.setdefault("GREENROOM_DISK_CACHE", str(cache / "bazel"))
    # pip's isolation is meant for this interpreter, not for the toolchain's.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    if status := subprocess.run(command, cwd=ROOT, env=environment, check=False).returncode:
        sys.exit(f"greenroom: {command[0]} ended with status {status}; see the messages above")


def _build(places: dict[str, Path]) -> None:
    """Builds each Bazel target, and copies it to its place."""
    try:
        _run("./bazelw", "build", *places)
        for target, place in places.items():
            place.parent.mkdir(parents=True, exist_ok=True)
            # A running process may have the old file mapped.
            place.unlink(missing_ok=True)
            shutil.copyfile(ROOT / "bazel-bin" / target[2:].replace(":", "/"), place)
    finally:
        # Bazel keeps its outputs outside the tree, where they would outlive pip's copy of it.
        if any(re.match("pip-(req-build|install|wheel)-", part) for part in ROOT.parts):
            _run("./bazelw", "clean", "--expunge")


def _add_binaries(package: Path, licences: Path | None) -> None:
    abi = _python_and_abi()[1]
    if abi == "cp311":
        _run("bash", "-euc", "source tools/env/install.sh; install_conda python311")
    suffix = ".abi3.so" if abi == "abi3" else ".cpython-311-x86_64-linux-gnu.so"
    places = {
        f"//python/binding:_core.{abi}.so": package / f"_core{suffix}",
        "//examples/graph_runner:greenroom": package / "_bin/greenroom",
    }
    _build(places)
    options = [f"--libraries={package / '_libraries'}"]
    if licences:
        options += [f"--licences={licences}", *(f"--compiled-in={name}" for name in COMPILED_IN)]
    _run("tools/bundle", *options, *places.values())


class BazelHook(BuildHookInterface):
    """An editable install gets the binaries inside python/, and a wheel gets copies of its own."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        build_data["pure_python"] = False
        build_data["tag"] = "-".join((*_python_and_abi(), PLATFORM))
        if version == "editable":
            _add_binaries(ROOT / "python/greenroom", None)
            return
        # It is removed with the hook, also if the build fails.
        self._staging = tempfile.TemporaryDirectory(prefix="greenroom-wheel-")
        package, licences = (
            Path(self._staging.name, "package"),
            Path(self._staging.name, "licences"),
        )
        _add_binaries(package, licences)
        dist_info = f"{self.metadata.name}-{self.metadata.version}.dist-info"
        build_data["force_include"] |= {
            str(package): "greenroom",
            str(licences): f"{dist_info}/licenses/bundled",
        }
