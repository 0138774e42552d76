"""A run's tables, with how and where they were measured, as a JSON file."""

import dataclasses
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from report.tables import Table


def replace_text(path: Path, text: str) -> None:
    """Whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f"{path.name}.tmp")
    unfinished.write_text(text)
    unfinished.replace(path)


@dataclass
class PartResult:
    command: str  # Measures this part alone again.
    tables: list[Table]
    failure: str = ""


@dataclass
class Results:
    command: str
    hardware: str
    versions: list[str]
    parts: dict[str, PartResult] = field(default_factory=dict)

    def save(self, path: Path) -> None:
        replace_text(path, json.dumps(dataclasses.asdict(self), indent=1) + "\n")

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            fields = json.loads(path.read_text())
            parts = {
                name: PartResult(**part | {"tables": [Table(**table) for table in part["tables"]]})
                for name, part in fields["parts"].items()
            }
            return cls(**fields | {"parts": parts})
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{path} is not a file of results: {error!r}") from None

    def shortfalls(self) -> list[str]:
        """A line for each part that failed, and each table with a wrong result or a miss."""
        lines = [f"{name} failed: {p.failure}" for name, p in self.parts.items() if p.failure]
        tables = (table for part in self.parts.values() for table in part.tables)
        return lines + [
            f"{table.name} has a row that is not met" for table in tables if table.misses
        ]
