"""Checks real models, exported with dynamic axes, against ONNX Runtime, and prints a table.

It needs the package that tools/develop builds. The first run downloads trained weights from
Hugging Face and exports each model. The exit status is 1 if a result is wrong.
"""

import argparse
import sys
from pathlib import Path
from typing import Any

import greenroom
import huggingface_hub
import numpy as np
import onnxruntime
import real_model_exports
from contenders import ROOT
from numpy.typing import NDArray
from reference_models import EXPORTERS
from tables import Table

Array = NDArray[Any]
Feed = dict[str, Array]

MOST_ERROR = 1e-4
DECODED_TOKENS = 50
PROMPT = [464, 3139, 286, 4881, 318]  # "The capital of France is"
READY_MADE = "Xenova/all-MiniLM-L6-v2"


class PeerError(Exception):
    """ONNX Runtime cannot run the file, so the exporter wrote a faulty one."""


def peer_session(model: Path, threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def relative_error(actual: Array, expected: Array) -> float:
    """In the L2 norm. Integers must be equal."""
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        raise ValueError(
            f"{actual.dtype}{list(actual.shape)} is not {expected.dtype}{list(expected.shape)}"
        )
    if expected.dtype.kind != "f":
        return 0.0 if np.array_equal(actual, expected) else np.inf
    if not expected.size or not expected.std() > 1e-6:
        raise ValueError("the reference output does not vary, so it would prove nothing")
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def decode(session: Any, feed: Feed) -> list[int]:
    """Decodes greedily with the cache. `feed` gives the inputs' names and the cache's shape."""
    tokens = list(PROMPT)
    cache = [value[:1, :, :0] for value in list(feed.values())[2:]]
    for _ in range(DECODED_TOKENS):
        ids = np.array([tokens[cache[0].shape[2] :]])
        inputs = dict(zip(feed, [ids, np.ones((1, len(tokens)), np.int64), *cache], strict=True))
        is_ours = isinstance(session, greenroom.Session)
        logits, *cache = session.run(inputs) if is_ours else session.run(None, inputs)
        tokens.append(int(logits[0, -1].argmax()))
    return tokens


def compare(model: Path, feeds: list[Feed], threads: int) -> tuple[float, str]:
    """The largest error over `feeds`, and a note on what was compared."""
    peer = peer_session(model, threads)
    ours = greenroom.Session(model, threads=threads)
    errors, shapes = [], []
    for feed in feeds:
        try:
            expected = peer.run(None, feed)
        except Exception as error:  # Its exceptions have no base of their own.
            raise PeerError(error) from error
        errors += [relative_error(*pair) for pair in zip(ours.run(feed), expected, strict=True)]
        shapes.append("x".join(map(str, expected[0].shape)))
    note = ", ".join(shapes)
    if "past_key_0" in feeds[0]:
        if decode(ours, feeds[0]) != decode(peer, feeds[0]):
            raise ValueError("the decoded tokens differ")
        note += f"; {DECODED_TOKENS} decoded tokens are equal"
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


def main() -> int:
    names = [*real_model_exports.WORKLOADS, READY_MADE]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=names, default=names, metavar="MODEL")
    parser.add_argument("--exporters", nargs="+", choices=EXPORTERS, default=EXPORTERS)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--cache", type=Path, default=ROOT / ".deps/models", help="for the exports")
    options = parser.parse_args()

    table = Table("model", "exporter", "shapes of the first output", "error")
    left_out = []
    for name in options.models:
        if name == READY_MADE:
            model = Path(huggingface_hub.hf_hub_download(name, "onnx/model.onnx"))
            add_row(table, (name, "ready-made"), model, ready_made_feeds(), options.threads)
            continue
        for exporter in options.exporters:
            folder = options.cache / f"{name}-{exporter}"
            refusal = folder / "refused.txt"
            if not refusal.exists() and not (folder / "feed_0.npz").exists():
                real_model_exports.export(name, exporter, folder)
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
    return 0 if table.all_met else 1


if __name__ == "__main__":
    sys.exit(main())
