"""Models in int8, as ONNX Runtime's quantiser writes them, beside ONNX Runtime."""

import functools
import logging
import shutil
import statistics
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import greenroom
import numpy as np
import onnx
from contenders import Array, Feed, peer, read_feed, relative_error
from exports import exported, exported_with_dynamic_axes
from huggingface_hub import hf_hub_download
from onnxruntime import quantization
from options import Options
from programs import call_apart
from report.machine import version
from report.tables import Table
from turns import median_ms, timer

from parts.loading import UNITS, first_results

Run = Callable[[Feed], list[Array]]


class Workload(NamedTuple):
    original: Path
    feeds: list[Feed]
    write: Callable[[Path], object]  # Makes the quantised file.


def _sentences(types: bool) -> list[Feed]:
    rng = np.random.default_rng(0)
    lengths = rng.lognormal(np.log(24), 0.6, 12).astype(int) + 2
    return [
        {
            "input_ids": rng.integers(1000, 20000, (1, n)),
            "attention_mask": np.ones((1, n), np.int64),
        }
        | ({"token_type_ids": np.zeros((1, n), np.int64)} if types else {})
        for n in lengths
    ]


def _minilm(options: Options) -> Workload:
    names = ("onnx/model.onnx", "onnx/model_quantized.onnx")
    original, small = (Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", name)) for name in names)
    return Workload(original, _sentences(types=True), functools.partial(shutil.copyfile, small))


def _without_shapes(path: Path) -> onnx.ModelProto:
    """The quantiser transposes weights, and then trips over the shapes that the exporter noted."""
    logging.disable(logging.WARNING)
    model = onnx.load(path)
    del model.graph.value_info[:]
    return model


def _dynamic(original: Path, to: Path) -> None:
    quantization.quantize_dynamic(
        _without_shapes(original), to, per_channel=True, reduce_range=True
    )


def _bert(options: Options) -> Workload:
    original = exported_with_dynamic_axes("bert-base", options.exporters[0], options) / "model.onnx"
    return Workload(original, _sentences(types=False), functools.partial(_dynamic, original))


class _Calibration(quantization.CalibrationDataReader):
    def __init__(self, feed: Feed) -> None:
        self._feeds = iter([feed])

    def get_next(self) -> Feed | None:
        return next(self._feeds, None)


def _static(original: Path, to: Path) -> None:
    """Unsigned activations are what ONNX Runtime is fastest with."""
    quantization.quantize_static(
        _without_shapes(original),
        to,
        _Calibration(read_feed(original.parent)),
        activation_type=quantization.QuantType.QUInt8,
        per_channel=True,
        reduce_range=True,
    )


def _images(name: str, options: Options) -> Workload:
    folder = exported([name], options)[0].folder
    original = folder / "model.onnx"
    return Workload(original, [read_feed(folder)], functools.partial(_static, original))


WORKLOADS: dict[str, Callable[[Options], Workload]] = {
    "all-MiniLM-L6-v2": _minilm,
    "bert-base": _bert,
    "resnet50": functools.partial(_images, "resnet50"),
    "mobilenet_v2": functools.partial(_images, "mobilenet_v2"),
}


def _all(run: Run, feeds: list[Feed]) -> list[Array]:
    return [run(feed)[0] for feed in feeds]


def _quantized(name: str, workload: Workload, options: Options) -> Path:
    folder = options.cache / f"{name}-int8"
    if not any(folder.glob("*.npy")):
        folder.mkdir(parents=True, exist_ok=True)
        call_apart(workload.write, folder / "model.onnx")
        for input_name, value in workload.feeds[0].items():
            np.save(folder / f"{input_name}.npy", value)
    return folder


def measure(options: Options) -> Iterator[Table]:
    columns = ("model", "ms", "ONNX Runtime, ms", "speed-up", "distance, over theirs")
    note = f"{version('onnxruntime')}."
    table = Table.start("quantized", *columns, "first result, ms", "resident, MiB", note=note)
    for name in options.models or WORKLOADS:
        workload = WORKLOADS[name](options)
        folder = _quantized(name, workload, options)
        runs = {
            "greenroom": greenroom.Session(folder / "model.onnx", threads=options.threads).run,
            "onnxruntime": peer(folder / "model.onnx", options.threads),
        }
        exact = _all(peer(workload.original, options.threads), workload.feeds)
        steps = {side: functools.partial(_all, run, workload.feeds) for side, run in runs.items()}
        near, far = (
            statistics.mean(relative_error(*pair, 1e-3) for pair in zip(step(), exact, strict=True))
            for step in steps.values()
        )
        timers = {side: timer(step) for side, step in steps.items()}
        ours, theirs = median_ms(timers, options.rounds, options.seconds).values()
        first = first_results(runs, folder, options)
        is_lighter = all(first[0][unit] < first[1][unit] for unit in UNITS)
        table.add(
            name,
            *(f"{figure:.2f}" for figure in (ours, theirs, theirs / ours, near / far)),
            *(f"{first[0][unit]:.0f} against {first[1][unit]:.0f}" for unit in UNITS),
            met=theirs / ours >= 1.2 and near / far <= 1.15 and is_lighter,
        )
    yield table
