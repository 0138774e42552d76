"""Puts results on the performance page, and makes the summary and plots from what it shows."""

import subprocess

from programs import ROOT, python_with

from report import page
from report.charts import CHARTS
from report.results import Results, replace_text
from report.summary import summary

PAGE = ROOT / "docs/performance.md"


def publish(results: Results) -> None:
    """Tables that `results` lacks stay as they are, with their own hardware."""
    text = PAGE.read_text()
    for part in results.parts.values():
        for table in part.tables:
            if table.name not in page.names(text):
                print(f"{PAGE.name} has no markers for the table {table.name}")
            elif table.rows:
                plotted = table.name in CHARTS
                text = page.with_table(text, table, part.command, results.hardware, plotted)
    text = page.with_block(text, "summary", [summary(page.read_tables(text)).markdown()])
    replace_text(PAGE, text)
    command = python_with("plots", "-m", "report.plots", PAGE, PAGE.with_name("figures"))
    subprocess.run(command, cwd=ROOT / "benchmarks", check=True)
