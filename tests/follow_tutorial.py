"""Follows a tutorial in the current folder as a reader would, and checks what it prints.

It starts at the heading of step 1, and takes the fenced blocks in order:

    one with a title    is saved as the file of that name
    python              runs, with the names that earlier blocks left
    sh                  runs in Bash, and must succeed
    text                must be part of what the last block printed; "..." stands for anything
"""

import contextlib
import io
import re
import subprocess
import sys
from pathlib import Path

BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)


def shows(printed, expected):
    pieces = (r"\s+".join(map(re.escape, piece.split())) for piece in expected.split("..."))
    return re.search(".*".join(pieces), printed, re.DOTALL) is not None


def follow(page):
    """Returns how many outputs it checked."""
    names, printed, checked = {"__name__": "__main__"}, "", 0
    for language, title, code in BLOCK.findall(page.read_text("utf-8").partition("\n## 1. ")[2]):
        if title:
            Path(title).write_text(code, "utf-8")
        elif language == "python":
            with contextlib.redirect_stdout(io.StringIO()) as output:
                exec(compile(code, page.name, "exec"), names)
            printed = output.getvalue()
        elif language == "sh":
            printed = subprocess.check_output(["bash", "-euc", code], text=True)
        elif language != "text":
            sys.exit(f"{page.name} has a block of {language} with no file name")
        elif shows(printed, code):
            checked += 1
        else:
            sys.exit(f"{page.name} promises\n{code}\nbut the code printed\n{printed}")
    return checked


if __name__ == "__main__":
    if not follow(Path(sys.argv[1])):
        sys.exit(f"{sys.argv[1]} has no output to check")
