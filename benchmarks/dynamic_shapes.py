"""Measures what changing shapes cost: decoding, memory over many shapes, and compile time.

The exit status is 1 if a target is missed. benchmarks/real_models.py exports the models.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import greenroom
import numpy as np
import onnxruntime
import synthetic_graphs
from contenders import ROOT, runner
from tables import Table, processor_name

PROMPT = [464, 3139, 286, 4881, 318]
TOKENS = 50
SHAPES = 10_000
MIB = 2**20


def decode(run: Callable[[dict[str, Any]], list[Any]], names: list[str], extra: int) -> float:
    """Milliseconds for a prompt that is `extra` tokens longer than the usual, and 50 tokens."""
    tokens = PROMPT + [11] * extra
    cache = [np.zeros((1, 12, 0, 64), np.float32)] * (len(names) - 2)
    start = time.perf_counter()
    for _ in range(TOKENS):
        ids = np.array([tokens[cache[0].shape[2] :]])
        mask = np.ones((1, len(tokens)), np.int64)
        logits, *cache = run(dict(zip(names, [ids, mask, *cache], strict=True)))
        tokens.append(int(logits[0, -1].argmax()))
    return 1000 * (time.perf_counter() - start)


def measure_decoding(model: Path, options: argparse.Namespace, table: Table) -> None:
    """The cache holds 16 shapes and a turn brings 50, so no step finds its shapes there."""
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = options.threads
    settings.log_severity_level = 3
    peer = onnxruntime.InferenceSession(model, settings, ["CPUExecutionProvider"])
    session = greenroom.Session(model, threads=options.threads)
    names = [spec.name for spec in session.inputs]
    ours, theirs = [], []
    for turn in range(1 + options.rounds):
        theirs.append(decode(lambda feed: peer.run(None, feed), names, turn))
        time.sleep(0.2)  # Its threads spin for a while after a run.
        ours.append(decode(session.run, names, turn))
    mine, other = statistics.median(ours[1:]), statistics.median(theirs[1:])
    note = f" ({mine:.0f} against {other:.0f} ms; the first turn {ours[0]:.0f} and {theirs[0]:.0f})"
    table.add_limit(f"decoding {model.parent.name}, over ONNX Runtime", mine / other, 1, "x", note)


def resident_mib() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / MIB


def measure_memory(model: Path, options: argparse.Namespace, table: Table) -> None:
    session = greenroom.Session(model, threads=options.threads)
    rng = np.random.default_rng(0)

    def run(batch: int, tokens: int) -> float:
        session.run([np.ones((batch, tokens), np.int64)] * len(session.inputs))
        return resident_mib()

    first = run(1, 1)
    sizes = [run(*rng.integers((1, 1), (9, 257)).tolist()) for _ in range(options.shapes)]
    early, late = max(sizes[: len(sizes) // 5]), max(sizes)
    note = f" ({late:.0f} MiB after {len(sizes):,} shapes, and {early:.0f} after a fifth)"
    table.add_limit("peak resident memory, over its early peak", late / early, 1.05, "x", note)
    session.trim()
    left = resident_mib()
    note = f" ({first:.0f} MiB at first, and {left:.0f} after trim)"
    table.add_limit(
        "of its growth, left after trim", (left - first) / (late - first), 0.25, "", note
    )


def write_small_encoder(path: Path) -> None:
    """A BERT of two narrow layers, so that 10,000 runs take minutes."""
    import torch
    import transformers

    config = transformers.BertConfig(
        hidden_size=64, num_hidden_layers=2, num_attention_heads=2, intermediate_size=256
    )
    torch.manual_seed(0)
    model = transformers.BertModel(config, add_pooling_layer=False).eval()
    shapes = ({0: torch.export.Dim("batch"), 1: torch.export.Dim("tokens", max=512)},)
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(model, (torch.ones(2, 9).long(),), path, dynamic_shapes=shapes, verbose=False)


def measure_scaling(options: argparse.Namespace, table: Table) -> None:
    for wiring in (synthetic_graphs.chain, synthetic_graphs.hourglass, synthetic_graphs.tangle):
        with tempfile.TemporaryDirectory() as scratch:
            folders = [
                synthetic_graphs.write(Path(scratch, str(n)), wiring, n) for n in (10**4, 10**5)
            ]
            flags = ["--random-inputs", "--json", "--no-fusion", f"--threads={options.threads}"]
            turns = [
                [runner("run", f"{folder}/model.onnx", *flags)["compile_ms"] for folder in folders]
                for _ in range(options.rounds)
            ]
        small, large = map(statistics.median, zip(*turns, strict=True))
        name = f"compiling 100,000 nodes over 10,000: {wiring.__name__}"
        table.add_limit(name, large / small, 12, "x", f" ({large:.0f} against {small:.0f} ms)")


def main() -> int:
    parts = ["decoding", "memory", "scaling"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5, help="turns for each contender")
    parser.add_argument("--shapes", type=int, default=SHAPES)
    parser.add_argument("--cache", type=Path, default=ROOT / ".deps/models", help="of the exports")
    options = parser.parse_args()

    print(f"{processor_name()}, {options.threads} threads, ONNX Runtime {onnxruntime.__version__}")
    table = Table("measure", "measured", "at most")
    if "memory" in options.parts:
        encoder = options.cache / "small-encoder/model.onnx"
        if not encoder.exists():
            # Elsewhere, so that PyTorch is no part of the memory that is measured.
            with ProcessPoolExecutor(1) as other:
                other.submit(write_small_encoder, encoder).result()
        measure_memory(encoder, options, table)
    for exporter in ("dynamo", "torchscript") if "decoding" in options.parts else ():
        measure_decoding(options.cache / f"distilgpt2-cache-{exporter}/model.onnx", options, table)
    if "scaling" in options.parts:
        measure_scaling(options, table)
    return 0 if table.all_met else 1


if __name__ == "__main__":
    sys.exit(main())
