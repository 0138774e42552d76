"""Makes binaries of this build relocatable, with private copies of the libraries that they need.

Each FILE is changed in place, so copy it to where it belongs first. Afterwards it needs only glibc
and libgcc_s from the system. The copies and every symbol in them get a new name: a process that has
loaded another libstdc++, protobuf, ONNX or oneDNN, before or after ours, never mixes the two.
"""

import argparse
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

DEPS = (Path(__file__).resolve().parent.parent / ".deps").resolve()
CONDA = DEPS / "build"
CAF = DEPS / "caf/usr"
BINUTILS = CONDA / "x86_64-conda-linux-gnu/bin"
SYSROOT = CONDA / "x86_64-conda-linux-gnu/sysroot"
# A process must have one unwinder, so libgcc_s is the system's too.
SYSTEM = re.compile(r"(ld-linux-x86-64|lib(c|m|dl|rt|pthread|gcc_s))\.so\.\d")


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def patchelf(*arguments: str | Path) -> str:
    return output_of(DEPS / "bundle/bin/patchelf", *arguments)


def needed(file: Path) -> list[str]:
    return [name for name in patchelf("--print-needed", file).split() if not SYSTEM.fullmatch(name)]


def closure(files: list[Path]) -> dict[str, Path]:
    """The libraries that `files` need, by the names that they are asked for."""
    ours = {file.name for file in files} | {patchelf("--print-soname", f).strip() for f in files}
    found: dict[str, Path] = {}
    pending = list(files)
    while pending:
        file = pending.pop()
        for name in set(needed(file)) - found.keys() - ours:
            places = (CONDA / "lib" / name, CAF / "lib/x86_64-linux-gnu" / name)
            library = next((place.resolve() for place in places if place.exists()), None)
            if library is None:
                sys.exit(f"bundle: {file.name} needs {name}, which is not in {DEPS}")
            found[name] = library
            pending.append(library)
    return dict(sorted(found.items()))


def defined_symbols(libraries: Iterable[Path]) -> set[str]:
    listing = output_of(BINUTILS / "nm", "--dynamic", "--defined-only", "--portability", *libraries)
    rows = (line.split() for line in listing.splitlines() if not line.endswith(":"))
    # The absolute ones are the names of versions.
    return {row[0].partition("@")[0] for row in rows if row and row[1] != "A"}


def fingerprint(libraries: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for library in libraries:
        digest.update(library.read_bytes())
    return digest.hexdigest()[:8]


def bundle(files: list[Path], libraries: dict[str, Path], folder: Path) -> None:
    tag = "gr" + fingerprint(libraries.values())
    names = {name: name.replace(".so", f"-{tag}.so", 1) for name in libraries}
    system = [SYSROOT / "lib64/libc.so.6", SYSROOT / "lib64/libm.so.6", CONDA / "lib/libgcc_s.so.1"]
    symbols = defined_symbols(libraries.values()) - defined_symbols(system)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w") as renames:
        # Debuggers read a suffix after a dot as a clone's, and still demangle the name.
        renames.writelines(f"{symbol} {symbol}.{tag}\n" for symbol in sorted(symbols))
        renames.flush()

        def relink(source: Path, target: Path, *options: str) -> None:
            """Replaces `target` whole, since a running process may have it mapped."""
            partial = target.with_name(target.name + ".partial")
            output_of(BINUTILS / "strip", "--strip-debug", "-o", partial, source)
            partial.chmod(0o755)
            for name in set(needed(partial)) & names.keys():
                options += ("--replace-needed", name, names[name])
            place = os.path.relpath(folder, target.parent)
            # Setting a shorter path overwrites the old one, which would otherwise stay in the file.
            patchelf("--set-rpath", "", partial)
            # LD_LIBRARY_PATH comes after this kind of path.
            patchelf(*options, "--force-rpath", "--set-rpath", f"$ORIGIN/{place}", partial)
            patchelf("--rename-dynamic-symbols", renames.name, partial)
            partial.replace(target)

        for name, library in libraries.items():
            if not (folder / names[name]).exists():
                relink(library, folder / names[name], "--set-soname", names[name])
        for file in files:
            relink(file, file)


def copy_licences(libraries: Iterable[Path], compiled_in: list[str], folder: Path) -> None:
    paths = {os.path.relpath(library, CONDA) for library in libraries}
    index = ["caf 0.17.6: BSD-3-Clause OR BSL-1.0"]
    (folder / "caf").mkdir(parents=True, exist_ok=True)
    shutil.copyfile(CAF / "share/doc/libcaf-dev/copyright", folder / "caf/copyright")
    missing = set(compiled_in)
    for record in CONDA.glob("conda-meta/*.json"):
        package = json.loads(record.read_text())
        name = package["name"]
        if name not in compiled_in and paths.isdisjoint(package["files"]):
            continue
        missing.discard(name)
        index.append(f"{name} {package['version']}: {package['license']}")
        # Most packages leave their licence in the package manager's cache, and a few install it.
        cached = Path(package.get("extracted_package_dir", "")) / "info/licenses"
        if cached.is_dir():
            shutil.copytree(cached, folder / name, dirs_exist_ok=True)
        for file in package["files"]:
            if file.startswith("share/licenses/"):
                (folder / name).mkdir(exist_ok=True)
                shutil.copyfile(CONDA / file, folder / name / Path(file).name)
        if not (folder / name).exists():
            print(f"bundle: {name} left no licence text; only its name is given", file=sys.stderr)
    if missing:
        sys.exit(f"bundle: {', '.join(sorted(missing))} is not installed in {CONDA}")
    (folder / "INDEX.txt").write_text("".join(f"{line}\n" for line in sorted(index)))


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/bundle", description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE")
    parser.add_argument("--libraries", type=Path, required=True, metavar="DIR")
    parser.add_argument("--licences", type=Path, metavar="DIR")
    parser.add_argument(
        "--compiled-in",
        action="append",
        default=[],
        metavar="PACKAGE",
        help="a conda package whose code is inside a FILE, for its licence",
    )
    arguments = parser.parse_args()
    libraries = closure(arguments.files)
    bundle(arguments.files, libraries, arguments.libraries)
    if arguments.licences:
        copy_licences(libraries.values(), arguments.compiled_in, arguments.licences)


if __name__ == "__main__":
    main()
