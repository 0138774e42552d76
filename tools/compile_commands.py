#!/usr/bin/env python3
"""Writes compile_commands.json at the root of the checkout, for clangd and other tools."""

import json
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
GCC_ONLY = ("-fno-canonical-system-headers", "-fvect-cost", "-includetools/standard_library.h")


def bazel(*arguments: str) -> str:
    return subprocess.check_output([ROOT / "bazelw", *arguments], cwd=ROOT, text=True)


def parts_of(source: str) -> list[str]:
    """A unity file stands for the sources of its folder."""
    if not source.endswith("_unity.cc"):
        return [source]
    folder = Path(source.partition("/bin/")[2]).parent
    return [str(folder / path.name) for path in (ROOT / folder).glob("*.cc")]


def main() -> None:
    query = bazel("aquery", 'mnemonic("CppCompile", //...)', "--output=jsonproto")
    # Bazel's own working folder changes with each build, so libraries are named where they stay.
    external = f"{bazel('info', 'output_base').strip()}/external/"
    commands = {}
    for action in json.loads(query)["actions"]:
        arguments = [
            external + argument.removeprefix("external/")
            if argument.startswith("external/")
            else argument
            for argument in action["arguments"]
            if not argument.startswith(GCC_ONLY)
        ]
        place = arguments.index("-c") + 1
        for source in parts_of(arguments[place]):
            own = [*arguments[:place], source, *arguments[place + 1 :]]
            if source == arguments[place] or source not in commands:
                commands[source] = {"directory": str(ROOT), "file": source, "arguments": own}
    (ROOT / "compile_commands.json").write_text(json.dumps(list(commands.values()), indent=1))
    print(f"compile_commands.json has {len(commands)} files")


if __name__ == "__main__":
    main()
