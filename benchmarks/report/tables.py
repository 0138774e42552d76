"""The one form in which a benchmark reports: a named table whose rows may have a target."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

VERDICTS = {True: "yes", False: "NO", None: ""}
_NUMBER = re.compile(r"\d[\d,]*(\.\d+)?(e[-+]\d+)?")


def markdown_row(cells: Iterable[str]) -> str:
    return "|" + "|".join(f" {cell} " if cell else " " for cell in cells) + "|"


@dataclass
class Table:
    """`name` is that of its markers on the page and of its plot. The last column is the verdict."""

    name: str
    columns: list[str]
    note: str = ""
    rows: list[list[str]] = field(default_factory=list)

    @classmethod
    def start(cls, name: str, *columns: str, note: str = "") -> Self:
        """Prints the head. Each row is printed as it is added."""
        table = cls(name, [*columns, "met"], note)
        print(f"\n### {name}\n{note}\n\n{table.markdown()}", flush=True)
        return table

    def add(self, *cells: str, met: bool | None = None) -> None:
        if len(cells) != len(self.columns) - 1:
            raise ValueError(f"{cells} does not fit the columns {self.columns[:-1]}")
        self.rows.append([*cells, VERDICTS[met]])
        print(markdown_row(self.rows[-1]), flush=True)

    def add_limit(
        self, name: str, value: float, limit: float, unit: str, note: str = "", least: bool = False
    ) -> None:
        """For the columns: what, measured, and at most (or at least)."""
        measured = f"{value:.3g}{unit}" + (f" ({note})" if note else "")
        met = value >= limit if least else value <= limit
        self.add(name, measured, f"{limit:g}{unit}", met=bool(met))

    def numbers(self, column: str) -> dict[int, float]:
        """What each cell begins with, by row, without the cells that hold no number."""
        found = (_NUMBER.match(row[self.columns.index(column)]) for row in self.rows)
        return {row: float(n[0].replace(",", "")) for row, n in enumerate(found) if n}

    @property
    def misses(self) -> list[list[str]]:
        return [row for row in self.rows if row[-1] == VERDICTS[False]]

    def markdown(self) -> str:
        return "\n".join(map(markdown_row, [self.columns, ["---"] * len(self.columns), *self.rows]))
