"""Reads and rewrites the tables of the performance page, each between its two markers."""

import re
import textwrap

from report.tables import Table

_BLOCK = re.compile(r"<!-- begin (\S+) -->\n(.*?)<!-- end \1 -->", re.DOTALL)


def names(page: str) -> list[str]:
    return [block[1] for block in _BLOCK.finditer(page)]


def read_tables(page: str) -> list[Table]:
    tables = []
    for block in _BLOCK.finditer(page):
        lines = [line for line in block[2].splitlines() if line.startswith("|")]
        if lines:
            head, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
            tables.append(Table(block[1], head, rows=rows))
    return tables


def with_block(page: str, name: str, paragraphs: list[str]) -> str:
    text = "\n\n".join([f"<!-- begin {name} -->", *paragraphs, f"<!-- end {name} -->"])
    return _BLOCK.sub(lambda block: text if block[1] == name else block[0], page)


def with_table(page: str, table: Table, command: str, hardware: str, plotted: bool) -> str:
    paragraphs = [f"![A plot of the table below](figures/{table.name}.svg)"] if plotted else []
    paragraphs.append(table.markdown())
    caption = textwrap.fill(f"on {hardware}. {table.note}", 100, break_on_hyphens=False)
    paragraphs.append(f"`{command}`\n{caption}")
    return with_block(page, table.name, paragraphs)
