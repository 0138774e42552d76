"""The table that leads the performance page. It is computed from the page's other tables."""

from collections.abc import Collection
from typing import NamedTuple

from report.tables import Table

MEAN = "geometric mean"


class Measure(NamedTuple):
    """The range of a column, in the rows that mention `rows`."""

    name: str
    column: str
    over: str | None = None  # A column to divide by.
    rows: str = ""


class Headline(NamedTuple):
    work: str
    section: str  # Where the page has the method.
    tables: tuple[str, ...]  # The measures are of the first, and the misses of all.
    peer: str
    measures: tuple[Measure, ...]  # With none, the result is how many targets are met.
    target: str
    label_columns: int = 1


_SPEEDUP = (Measure("speed-up", "speed-up"),)
_ORT = "ONNX Runtime"
HEADLINES = (
    Headline(
        "five models at batch 1",
        "models",
        ("models",),
        f"the faster of {_ORT} and OpenVINO",
        _SPEEDUP,
        "mean 1.35; transformers at 80% of the ceiling",
    ),
    Headline("the same at batch 8", "batch-8", ("batch",), _ORT, _SPEEDUP, "mean 1.25"),
    Headline(
        "ten other architectures",
        "other-architectures",
        ("architectures",),
        _ORT,
        _SPEEDUP,
        "mean 1",
    ),
    Headline(
        "from the file to the first result",
        "from-the-file-to-the-first-result",
        ("loading",),
        _ORT,
        (
            Measure("resident memory", "Greenroom, MiB", f"{_ORT}, MiB"),
            Measure("time", "Greenroom, ms", f"{_ORT}, ms"),
        ),
        "both below 1",
    ),
    Headline(
        "shapes that never repeat", "open-shapes", ("new-shapes",), _ORT, _SPEEDUP, "mean 1.3"
    ),
    Headline("models in int8", "quantised-models", ("quantized",), _ORT, _SPEEDUP, "each 1.2"),
    Headline(
        "SmolLM2 in int4",
        "quantised-models",
        ("decoders",),
        "onnxruntime-genai and llama.cpp",
        (
            Measure("decoding", "ratio", rows="bandwidth"),
            Measure("prompts", "ratio", rows="prompt"),
        ),
        "1.5 and 1.2",
    ),
    Headline(
        "transformers in bfloat16",
        "bfloat16",
        ("bfloat16",),
        "our float32",
        _SPEEDUP,
        "1.5, unless emulated",
    ),
    Headline(
        "convolutions in bfloat16",
        "bfloat16",
        ("bfloat16-convolutions",),
        "OpenVINO",
        _SPEEDUP,
        "each 1",
    ),
    Headline(
        "three training steps",
        "training",
        ("training", "training-costs"),
        "the better of eager PyTorch and Inductor",
        _SPEEDUP,
        "each 1.6; GPT-2 at 65% of the ceiling",
    ),
    Headline(
        "whole fine-tuning jobs",
        "fine-tuning",
        ("fine-tuning",),
        "PyTorch, or no budget",
        _SPEEDUP,
        "by job",
    ),
    Headline(
        "fine-tuning on natural lengths",
        "open-shapes",
        ("natural-lengths",),
        "eager PyTorch",
        _SPEEDUP,
        "each 1.5",
    ),
    Headline(
        "training from an ONNX file",
        "training-from-an-onnx-file",
        ("native-training",),
        "`TrainStep`",
        (Measure("time of a step", "measured", rows="a step"),),
        "1.1, and others by row",
    ),
    Headline(
        "training on two ranks",
        "data-parallel",
        ("data-parallel", "data-parallel-checks"),
        "DDP",
        (Measure("speed-up", "DDP's time over it", rows="TrainStep"),),
        "1.3",
    ),
    Headline(
        "the same with sharded weights",
        "sharded-weights",
        ("sharded", "sharded-checks"),
        "FSDP2",
        (Measure("speed-up", "speed-up", rows="TrainStep"),),
        "1.5",
    ),
    Headline(
        "25% to 50% of the memory",
        "budgets",
        ("budgets", "streaming"),
        "no budget",
        (Measure("time of a step", "over unlimited", rows="at most"),),
        "1.25 to 1.35",
        2,
    ),
    Headline(
        "threads and overheads",
        "threads-and-callers",
        ("threads", "overheads", "mindspore", "single-ops"),
        f"{_ORT}, oneTBB, MindSpore and PyTorch",
        (),
        "by row",
    ),
    Headline(
        "many shapes, and huge graphs",
        "open-shapes",
        ("dynamic-shapes",),
        "fewer and smaller ones",
        (),
        "by row",
    ),
    Headline(
        "memory plans and the pool", "plans", ("plans", "pool"), "the lower bound", (), "by row"
    ),
)


def _range(values: Collection[float]) -> str:
    if not values:
        return "not measured"
    return " to ".join(dict.fromkeys(f"{end(values):.2f}" for end in (min, max)))


def _result(measure: Measure, table: Table) -> str:
    values = table.numbers(measure.column)
    if measure.over:
        values = {row: values[row] / whole for row, whole in table.numbers(measure.over).items()}
    means = [values.pop(i) for i, row in enumerate(table.rows) if row[0] == MEAN]
    chosen = [value for i, value in values.items() if measure.rows in " ".join(table.rows[i])]
    return ", ".join([f"{measure.name} {_range(chosen)}", *(f"mean {m:.2f}" for m in means)])


def summary(tables: list[Table]) -> Table:
    by_name = {table.name: table for table in tables}
    result = Table("summary", ["work and method", "compared with", "result", "target", "misses"])
    for line in HEADLINES:
        own = [by_name[name] for name in line.tables]
        misses = [" ".join(row[: line.label_columns]) for table in own for row in table.misses]
        judged = sum(bool(row[-1]) for table in own for row in table.rows)
        figures = "; ".join(_result(measure, own[0]) for measure in line.measures)
        result.rows.append(
            [
                f"[{line.work}](#{line.section})",
                line.peer,
                figures or f"{judged - len(misses)} of {judged} targets met",
                line.target,
                "; ".join(dict.fromkeys(misses)) or "none",
            ]
        )
    return result
