"""The Python tutorials print what their pages say. tools/test_archive follows the one for C++."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import greenroom
import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.mark.parametrize("page", ["tutorial-onnx.md", "tutorial-fine-tune.md"])
def test_a_reader_sees_what_the_page_promises(page, tmp_path):
    shutil.copytree(ROOT / "examples/digits", tmp_path / "digits")
    # After tools/develop, nothing else has put the command on the path.
    path = f"{os.environ['PATH']}:{Path(greenroom.__file__).parent / '_bin'}"
    done = subprocess.run(
        [sys.executable, ROOT / "tests/follow_tutorial.py", ROOT / "docs" / page],
        cwd=tmp_path,
        env=os.environ | {"PATH": path, "HF_HUB_OFFLINE": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
