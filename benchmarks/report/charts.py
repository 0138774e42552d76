"""Which cells of each table of the performance page are plotted."""

from typing import NamedTuple


class Panel(NamedTuple):
    """A bar for each of `columns` in each row, as long as the number that the cell begins with."""

    title: str
    columns: tuple[str, ...]
    line: float | None = None  # Where the engines are level, or the limit.
    over: str | None = None  # A column to divide by, for rows whose units differ.
    target: str | None = None  # A column to mark in each row.


class Chart(NamedTuple):
    panels: list[Panel]
    label_columns: int = 1


def _engines(unit: str, *engines: str) -> tuple[str, ...]:
    return tuple(f"{engine}, {unit}" for engine in engines)


_SPEEDUP = Panel("speed-up over ONNX Runtime", ("speed-up",), line=1, target="target")
_SHARES = _engines("share", "Greenroom", "ONNX Runtime")
_MODELS = Chart([_SPEEDUP, Panel("share of the ceiling, %", _SHARES)])
_LIMITS = Chart([Panel("measured over its limit", ("measured",), 1, over="at most")])
_LOADERS = ("Greenroom", "mapped", "ONNX Runtime")
_TRAINERS = ("Greenroom", "eager", "Inductor")

CHARTS = {
    "models": Chart([_SPEEDUP._replace(title="speed-up over the faster peer"), _MODELS.panels[1]]),
    "architectures": _MODELS,
    "batch": _MODELS,
    "loading": Chart(
        [
            Panel("to the first result, ms", _engines("ms", *_LOADERS)),
            Panel("peak resident memory, MiB", _engines("MiB", *_LOADERS)),
        ]
    ),
    "bfloat16": Chart([Panel("speed-up over float32", ("speed-up",), line=1, target="target")]),
    "training": Chart(
        [
            _SPEEDUP._replace(title="speed-up over the better peer"),
            Panel("share of the ceiling, %", _engines("share", *_TRAINERS)),
        ]
    ),
    "training-costs": Chart(
        [
            Panel("transient memory, MiB", _engines("MiB", *_TRAINERS)),
            Panel("first step, s", _engines("s", *_TRAINERS)),
        ]
    ),
    "threads": Chart([Panel("throughput ratio", ("measured",), line=1, target="at least")]),
    "overheads": _LIMITS,
    "mindspore": Chart([Panel("one step, us", _engines("us", "Greenroom", "MindSpore"))]),
    "dynamic-shapes": _LIMITS,
    "data-parallel": Chart(
        [Panel("step, ms", ("step, ms",)), Panel("optimizer state, MiB", ("state of a rank, MiB",))]
    ),
    "single-ops": Chart([Panel("one op, ns", _engines("ns", "Greenroom", "eager"))]),
    "budgets": Chart(
        [
            Panel("transient memory, MiB", ("transient, MiB",)),
            Panel("time over unlimited", ("over unlimited",), line=1),
        ],
        label_columns=2,
    ),
    "plans": Chart([Panel("seconds", ("seconds",))]),
    "pool": Chart([Panel("reserved over live bytes", ("ratio",), line=1, target="target")]),
}
