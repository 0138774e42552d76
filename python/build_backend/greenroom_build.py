"""The PEP 517 back end, which builds with ./bazelw. As a script it prepares python/ for import."""

import argparse
import base64
import hashlib
import os
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import tomllib
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PACKAGE = ROOT / "python/greenroom"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
VERSION = re.findall(r'__version__ = "(.+)"', (PACKAGE / "__init__.py").read_text())[0]
RELEASE = f"{PROJECT['name']}-{VERSION}"
DIST_INFO = f"{RELEASE}.dist-info"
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


@contextmanager
def _built(targets: list[str]) -> Iterator[None]:
    try:
        _run("./bazelw", "build", *targets)
        yield
    finally:
        # Bazel keeps its outputs outside the tree, where they would outlive pip's copy of it.
        if any(re.match("pip-(req-build|install|wheel)-", part) for part in ROOT.parts):
            _run("./bazelw", "clean", "--expunge")


def _add_binaries(package: Path, licences: Path | None, *, command: bool = True) -> None:
    abi = _python_and_abi()[1]
    if abi == "cp311":
        _run("bash", "-euc", "source tools/env/install.sh; install_conda python311")
    suffix = ".abi3.so" if abi == "abi3" else ".cpython-311-x86_64-linux-gnu.so"
    places = {f"//python/binding:_core.{abi}.so": package / f"_core{suffix}"}
    if command:
        places["//examples/graph_runner:greenroom"] = package / "_bin/greenroom"
    with _built(list(places)):
        for target, place in places.items():
            place.parent.mkdir(exist_ok=True)
            # A running process may have the old file mapped.
            place.unlink(missing_ok=True)
            shutil.copyfile(ROOT / "bazel-bin" / target[2:].replace(":", "/"), place)
    options = [f"--libraries={package / '_libraries'}"]
    if licences:
        options += [f"--licences={licences}", *(f"--compiled-in={name}" for name in COMPILED_IN)]
    _run("tools/bundle", *options, *places.values())


def _metadata() -> str:
    fields = [
        ("Metadata-Version", "2.4"),
        ("Name", PROJECT["name"]),
        ("Version", VERSION),
        ("Summary", PROJECT["description"]),
        ("License-Expression", PROJECT["license"]),
        ("License-File", "LICENSE"),
        ("Requires-Python", PROJECT["requires-python"]),
        ("Description-Content-Type", "text/markdown"),
        *(("Requires-Dist", requirement) for requirement in PROJECT["dependencies"]),
    ]
    for extra, requirements in PROJECT["optional-dependencies"].items():
        fields.append(("Provides-Extra", extra))
        fields += [("Requires-Dist", f'{each}; extra == "{extra}"') for each in requirements]
    header = "".join(f"{name}: {value}\n" for name, value in fields)
    readme = (ROOT / PROJECT["readme"]).read_text(encoding="utf-8")
    return f"{header}\n{readme}"


def _write_dist_info(parent: Path) -> Path:
    folder = parent / DIST_INFO
    (folder / "licenses").mkdir(parents=True, exist_ok=True)
    shutil.copyfile(ROOT / "LICENSE", folder / "licenses/LICENSE")
    (folder / "METADATA").write_text(_metadata(), encoding="utf-8")
    groups = {"console_scripts": PROJECT["scripts"], **PROJECT["entry-points"]}
    (folder / "entry_points.txt").write_text(
        "".join(
            f"[{group}]\n" + "".join(f"{name} = {target}\n" for name, target in entries.items())
            for group, entries in groups.items()
        )
    )
    return folder


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    partial = path.with_name(f"{path.name}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _pack_wheel(tree: Path, destination: str) -> str:
    tag = "-".join((*_python_and_abi(), PLATFORM))
    (tree / DIST_INFO / "WHEEL").write_text(
        f"Wheel-Version: 1.0\nGenerator: greenroom_build\nRoot-Is-Purelib: false\nTag: {tag}\n"
    )
    path = Path(destination) / f"{RELEASE}-{tag}.whl"
    with _replacing(path) as partial, zipfile.ZipFile(partial, "w") as wheel:

        def add(name: str, contents: bytes, executable: bool = False) -> str:
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (0o100755 if executable else 0o100644) << 16
            wheel.writestr(entry, contents, zipfile.ZIP_DEFLATED, compresslevel=3)
            digest = base64.urlsafe_b64encode(hashlib.sha256(contents).digest()).rstrip(b"=")
            return f"{name},sha256={digest.decode()},{len(contents)}\n"

        files = sorted(tree.rglob("*"), key=lambda file: (DIST_INFO in file.parts, file))
        record = "".join(
            add(str(file.relative_to(tree)), file.read_bytes(), bool(file.stat().st_mode & 0o100))
            for file in files
            if file.is_file()
        )
        add(f"{DIST_INFO}/RECORD", f"{record}{DIST_INFO}/RECORD,,\n".encode())
    return path.name


def prepare_metadata_for_build_wheel(
    metadata_directory: str, config_settings: object = None
) -> str:
    return _write_dist_info(Path(metadata_directory)).name


prepare_metadata_for_build_editable = prepare_metadata_for_build_wheel


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: str | None = None
) -> str:
    with tempfile.TemporaryDirectory() as folder:
        tree = Path(folder)
        built = shutil.ignore_patterns("__pycache__", "*.so", "_bin", "_libraries", ".*")
        shutil.copytree(PACKAGE, tree / PACKAGE.name, ignore=built)
        _add_binaries(tree / PACKAGE.name, _write_dist_info(tree) / "licenses/bundled")
        return _pack_wheel(tree, wheel_directory)


def build_editable(
    wheel_directory: str, config_settings: object = None, metadata_directory: str | None = None
) -> str:
    _add_binaries(PACKAGE, None)
    with tempfile.TemporaryDirectory() as folder:
        tree = Path(folder)
        _write_dist_info(tree)
        (tree / "greenroom.pth").write_text(f"{PACKAGE.parent}\n")
        return _pack_wheel(tree, wheel_directory)


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    """Packs the files that git tracks."""
    listing = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True)
    path = Path(sdist_directory) / f"{RELEASE}.tar.gz"
    with (
        tempfile.TemporaryDirectory() as folder,
        _replacing(path) as partial,
        tarfile.open(partial, "w:gz") as archive,
    ):
        for name in filter(None, listing.split("\0")):
            archive.add(ROOT / name, f"{RELEASE}/{name}")
        archive.add(_write_dist_info(Path(folder)) / "METADATA", f"{RELEASE}/PKG-INFO")
    return path.name


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="tools/develop",
        description="Builds the package inside python/, where tools/python finds it.",
    )
    parser.add_argument("--no-command", action="store_true", help="leave the graph runner out")
    _add_binaries(PACKAGE, None, command=not parser.parse_args().no_command)
    for old in PACKAGE.parent.glob("*.dist-info"):
        shutil.rmtree(old)
    _write_dist_info(PACKAGE.parent)


if __name__ == "__main__":
    main()
