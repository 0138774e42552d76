"""The `greenroom` command: the graph runner, which takes this process over."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    runner = Path(__file__).parent / "_bin/greenroom"
    # Python ignores these two, and a new program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execv(runner, ["greenroom", *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"greenroom: cannot start {runner}: {error.strerror}")


if __name__ == "__main__":
    main()
