"""How the benchmarks report what they measured, and on what."""

import platform
import re
from pathlib import Path


class Table:
    """Prints rows as they are measured, and remembers whether all met their targets."""

    def __init__(self, *columns: str) -> None:
        self.all_met = True
        print(f"\n| {' | '.join(columns)} | met |\n|{' --- |' * (len(columns) + 1)}")

    def add(self, *cells: str, met: bool) -> None:
        self.all_met &= met
        print(f"| {' | '.join(cells)} | {'yes' if met else 'NO'} |", flush=True)

    def add_limit(self, name: str, value: float, limit: float, unit: str, note: str = "") -> None:
        self.add(name, f"{value:.3g}{unit}{note}", f"{limit:g}{unit}", met=value <= limit)


def processor_name() -> str:
    found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return found[1] if found else platform.machine()
