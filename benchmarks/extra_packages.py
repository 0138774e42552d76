"""Peers that only some parts need, each installed into a folder of .deps on first use."""

import importlib
import os
import subprocess
import sys
from typing import Any

from programs import ROOT

_INSTALL = """
source "$0"
name=$1 python=$2
list=$root/tools/env/$name.txt
installer() { "$python" -m pip install -q --no-deps --no-cache-dir --target "$1" -r "$list"; }
install_once "$name" "$(grep -m1 ^flags /proc/cpuinfo | cat - "$list" | cksum)" installer
"""


def imported(environment: str, module: str, **settings: str) -> Any:
    """From the packages of tools/env/`environment`.txt. `settings` are for their builds."""
    script = str(ROOT / "tools/env/install.sh")
    command = ["bash", "-ec", _INSTALL, script, environment, sys.executable]
    subprocess.run(command, check=True, env=os.environ | settings)
    if (folder := str(ROOT / ".deps" / environment)) not in sys.path:
        sys.path.append(folder)
    return importlib.import_module(module)
