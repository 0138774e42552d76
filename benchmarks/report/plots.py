"""Draws the tables of a page as bar charts. usage: python -m report.plots PAGE FOLDER"""

import io
import re
import sys
from pathlib import Path
from typing import Any

import matplotlib  # type: ignore[import-not-found]
from matplotlib.figure import Figure  # type: ignore[import-not-found]

from report import page
from report.charts import CHARTS, Chart, Panel
from report.results import replace_text
from report.tables import Table

# There is no background, and every colour stands out from both white and black.
INK, OURS, MAPPED, PEER, OTHER_PEER = "#7a828c", "#2da160", "#2a9fb0", "#d0802a", "#9470d8"
COLOURS = {
    "mapped": MAPPED,
    **dict.fromkeys(["ONNX Runtime", "MindSpore", "eager", "checkpoint", "DDP"], PEER),
    "Inductor": OTHER_PEER,
}
STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "greenroom",
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "font.size": 8.5,
    **dict.fromkeys(["text.color", "axes.edgecolor", "xtick.color", "ytick.color"], INK),
    **{f"axes.spines.{side}": False for side in ("top", "right", "bottom")},
}


def draw_panel(axes: Any, table: Table, panel: Panel, label_column: int) -> None:
    columns = [column for column in panel.columns if table.numbers(column)]
    height = 0.76 / len(columns)
    for index, column in enumerate(columns):
        engine, values = column.split(",")[0], table.numbers(column)
        if panel.over:
            limits = table.numbers(panel.over)
            values = {row: round(value / limits[row], 2) for row, value in values.items()}
        bars = axes.barh(
            [row + height * (index - (len(columns) - 1) / 2) for row in values],
            list(values.values()),
            height * 0.9,
            color=[
                COLOURS.get(engine, COLOURS.get(table.rows[row][label_column], OURS))
                for row in values
            ],
            label=engine if len(columns) > 1 else None,
        )
        if panel.line is None:
            axes.bar_label(bars, fmt="{:,g}", padding=3, fontsize=7.5)
        else:  # In a column of their own, clear of the line and the marks.
            for row, value in values.items():
                axes.text(
                    1.01, row, f"{value:.2f}", va="center", transform=axes.get_yaxis_transform()
                )
    if panel.line is not None:
        axes.axvline(panel.line, color=INK, linewidth=0.8, linestyle="--")
    if targets := panel.target and table.numbers(panel.target):
        marks = {"marker": "D", "s": 16, "color": "#e0566b", "zorder": 3, "label": "target"}
        axes.scatter(list(targets.values()), list(targets), **marks)
    axes.set_title(panel.title, loc="left", fontsize=9, fontweight="bold")
    axes.set_xticks([] if panel.line is None else [panel.line])
    axes.margins(x=0.16 if panel.line is None else 0.04)
    axes.tick_params(length=0)


def draw(table: Table, chart: Chart) -> Any:
    panels = [p for p in chart.panels if any(table.numbers(column) for column in p.columns)]
    bars = max(len(panel.columns) for panel in panels)
    size = (7.6, 0.8 + len(table.rows) * (0.1 + 0.12 * bars))
    figure = Figure(figsize=size, layout="constrained")
    figure.get_layout_engine().set(wspace=0.08)
    (all_axes,) = figure.subplots(1, len(panels), sharey=True, squeeze=False)
    legend: dict[str, Any] = {}
    for axes, panel in zip(all_axes, panels, strict=True):
        draw_panel(axes, table, panel, chart.label_columns - 1)
        handles, names = axes.get_legend_handles_labels()
        legend.update(zip(names, handles, strict=True))
    labels = [", ".join(row[: chart.label_columns]).replace("`", "") for row in table.rows]
    all_axes[0].set_yticks(range(len(labels)), labels)
    all_axes[0].set_ylim(len(labels) - 0.5, -0.5)
    if legend:
        figure.legend(legend.values(), legend, loc="outside lower center", ncols=4, frameon=False)
    return figure


def main() -> None:
    source, folder = map(Path, sys.argv[1:])
    matplotlib.rcParams.update(STYLE)
    for table in page.read_tables(source.read_text()):
        if table.name in CHARTS:
            svg = io.StringIO()
            unsigned = dict.fromkeys(["Creator", "Date", "Format", "Type"])
            figure = draw(table, CHARTS[table.name])
            figure.savefig(svg, format="svg", transparent=True, metadata=unsigned)
            replace_text(folder / f"{table.name}.svg", re.sub(r"\s*\n\s*", "\n", svg.getvalue()))


if __name__ == "__main__":
    main()
