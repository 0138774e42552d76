"""What changing shapes cost: memory over many shapes, and compile time."""

import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

import greenroom
import numpy as np
import synthetic_graphs
from options import Options
from programs import MIB, call_apart, runner
from report.machine import resident_bytes
from report.tables import Table


def measure_memory(model: Path, options: Options, table: Table) -> None:
    session = greenroom.Session(model, threads=options.threads)
    rng = np.random.default_rng(0)

    def run(batch: int, tokens: int) -> float:
        session.run([np.ones((batch, tokens), np.int64)] * len(session.inputs))
        return resident_bytes() / MIB

    first = run(1, 1)
    sizes = [run(*rng.integers((1, 1), (9, 257)).tolist()) for _ in range(options.shapes)]
    early, late = max(sizes[: len(sizes) // 5]), max(sizes)
    note = f"{late:.0f} MiB after {len(sizes):,} shapes, and {early:.0f} after a fifth"
    table.add_limit("peak resident memory, over its early peak", late / early, 1.05, "x", note)
    session.trim()
    left = resident_bytes() / MIB
    note = f"{first:.0f} MiB at first, and {left:.0f} after"
    table.add_limit(
        "of its growth, left after `trim`", (left - first) / (late - first), 0.25, "", note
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


def measure_scaling(options: Options, table: Table) -> None:
    for wiring in synthetic_graphs.WIRINGS:
        with tempfile.TemporaryDirectory() as scratch:
            folders = [
                synthetic_graphs.write(Path(scratch, str(n)), wiring, n) for n in (10**4, 10**5)
            ]
            flags = ["--random-inputs", "--no-fusion", f"--threads={options.threads}"]
            turns = [
                [runner("run", f"{folder}/model.onnx", *flags)["compile_ms"] for folder in folders]
                for _ in range(options.rounds)
            ]
        small, large = map(statistics.median, zip(*turns, strict=True))
        name = f"compiling 100,000 nodes over 10,000: {wiring.__name__}"
        table.add_limit(name, large / small, 12, "x", f"{large:.0f} against {small:.0f} ms")


def measure(options: Options) -> Iterator[Table]:
    encoder = options.cache / "small-encoder/model.onnx"
    if not encoder.exists():
        call_apart(write_small_encoder, encoder)  # PyTorch is no part of the memory measured.
    table = Table.start("dynamic-shapes", "measure", "measured", "at most")
    measure_memory(encoder, options, table)
    measure_scaling(options, table)
    yield table
