"""Real models, exported with dynamic axes, against ONNX Runtime.

The first run downloads trained weights from Hugging Face and exports each model.
"""

from collections.abc import Iterator
from pathlib import Path

import greenroom
import huggingface_hub
import numpy as np
import real_model_exports
from contenders import MOST_ERROR, Feed, peer, relative_error
from decoding import PROMPT, TOKENS, decode
from exports import exported_with_dynamic_axes
from options import Options
from report.tables import Table

READY_MADE = "Xenova/all-MiniLM-L6-v2"


class PeerError(Exception):
    """ONNX Runtime cannot run the file, so the exporter wrote a faulty one."""


def compare(model: Path, feeds: list[Feed], threads: int) -> tuple[float, str]:
    """The largest error over `feeds`, and a note on what was compared."""
    theirs = peer(model, threads)
    ours = greenroom.Session(model, threads=threads)
    errors, shapes = [], []
    for feed in feeds:
        try:
            expected = theirs(feed)
        except Exception as error:  # Its exceptions have no base of their own.
            raise PeerError(error) from error
        pairs = zip(ours.run(feed), expected, strict=True)
        errors += [relative_error(*pair, least_spread=1e-6) for pair in pairs]
        shapes.append("x".join(map(str, expected[0].shape)))
    note = ", ".join(shapes)
    if "past_key_0" in feeds[0]:
        if decode(ours.run, feeds[0], PROMPT) != decode(theirs, feeds[0], PROMPT):
            raise ValueError("the decoded tokens differ")
        note += f"; {TOKENS} decoded tokens are equal"
    return float(np.max(errors)), note


def add_row(
    table: Table, names: tuple[str, str], model: Path, feeds: list[Feed], threads: int
) -> None:
    try:
        error, note = compare(model, feeds, threads)
    except (greenroom.Error, ValueError) as failure:
        table.add(*names, str(failure), "", met=False)
    else:
        table.add(*names, note, f"{error:.1e}", met=error <= MOST_ERROR)


def ready_made_feeds() -> list[Feed]:
    feeds = [real_model_exports.token_feed(*shape) for shape in ((2, 12), (1, 1), (3, 37))]
    return [
        {name: value.numpy() for name, value in feed.items()}
        | {"token_type_ids": np.zeros(feed["input_ids"].shape, np.int64)}
        for feed in feeds
    ]


def measure(options: Options) -> Iterator[Table]:
    names = [*real_model_exports.WORKLOADS, READY_MADE]
    if unknown := [name for name in options.models if name not in names]:
        raise ValueError(f"{unknown[0]} is not one of {', '.join(names)}")
    table = Table.start("real-models", "model", "exporter", "shapes of the first output", "error")
    left_out = []
    for name in options.models or names:
        if name == READY_MADE:
            model = Path(huggingface_hub.hf_hub_download(name, "onnx/model.onnx"))
            add_row(table, (name, "ready-made"), model, ready_made_feeds(), options.threads)
            continue
        for exporter in options.exporters:
            folder = exported_with_dynamic_axes(name, exporter, options)
            refusal = folder / "refused.txt"
            if refusal.exists():
                left_out.append(f"- {name}, {exporter}: {refusal.read_text().splitlines()[0][:90]}")
                continue
            feeds = [dict(np.load(path)) for path in sorted(folder.glob("feed_*.npz"))]
            try:
                add_row(table, (name, exporter), folder / "model.onnx", feeds, options.threads)
            except PeerError as error:
                left_out.append(f"- {name}, {exporter}: ONNX Runtime fails: {str(error)[:120]}")
    if left_out:
        print("\nLeft out, because the exporter cannot write a working model:", *left_out, sep="\n")
    yield table
