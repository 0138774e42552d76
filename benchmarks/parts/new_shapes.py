"""Public models on inputs whose shapes never repeat, beside ONNX Runtime."""

import itertools
import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import decoding
import greenroom
import numpy as np
from contenders import Array, Feed, peer
from exports import exported_with_dynamic_axes
from huggingface_hub import hf_hub_download
from options import Options
from report.machine import version
from report.tables import Table
from turns import SPIN_SECONDS

Run = Callable[[Feed], list[Array]]
Turn = Callable[[Run], object]


class Workload(NamedTuple):
    """Each call of `feeds` gives inputs of shapes that no earlier one had."""

    model: Path
    feeds: Callable[[], list[Feed]]
    turn: Callable[[], Turn] | None = None  # For work that is not a list of inputs.


def _in_turns(feeds: Iterable[Feed], count: int) -> Callable[[], list[Feed]]:
    """Past the last shape it starts again, long after the engines have seen others."""
    endless = itertools.cycle(feeds)
    return lambda: list(itertools.islice(endless, count))


def _sentences(options: Options) -> Workload:
    rng = np.random.default_rng(0)
    feeds = (
        {
            "input_ids": rng.integers(1000, 20000, (1, tokens)),
            "attention_mask": np.ones((1, tokens), np.int64),
            "token_type_ids": np.zeros((1, tokens), np.int64),
        }
        for tokens in rng.permutation(np.arange(4, 129))
    )
    model = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    return Workload(Path(model), _in_turns(feeds, 25))


def _speech(options: Options) -> Workload:
    rng = np.random.default_rng(0)
    feeds: Iterable[Feed] = (
        {
            "input_ids": np.pad(rng.integers(43, 160, (1, phonemes)), ((0, 0), (1, 1))),
            "style": rng.normal(0, 0.1, (1, 256)).astype(np.float32),
            "speed": np.ones(1, np.float32),
        }
        for phonemes in rng.permutation(np.arange(15, 61))
    )
    model = hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
    return Workload(Path(model), _in_turns(feeds, 2))


def _images(name: str, count: int) -> Callable[[Options], Workload]:
    def workload(options: Options) -> Workload:
        rng = np.random.default_rng(0)
        sizes = rng.permutation(list(itertools.product(range(128, 289), repeat=2)))
        feeds = ({"image": rng.standard_normal((1, 3, *size), np.float32)} for size in sizes)
        folder = exported_with_dynamic_axes(name, options.exporters[0], options)
        return Workload(folder / "model.onnx", _in_turns(feeds, count))

    return workload


def _decoding(options: Options) -> Workload:
    folder = exported_with_dynamic_axes("distilgpt2-cache", options.exporters[0], options)
    example = dict(np.load(folder / "feed_0.npz"))
    lengths = itertools.count(len(decoding.PROMPT), decoding.TOKENS + 1)

    def turn() -> Turn:
        prompt = [11] * (next(lengths) % 400)
        return lambda run: decoding.decode(run, example, prompt)

    return Workload(folder / "model.onnx", list, turn)


WORKLOADS = {
    "all-MiniLM-L6-v2": _sentences,
    "Kokoro-82M": _speech,
    "resnet-50": _images("resnet-50", 12),
    "mobilenet_v2": _images("mobilenet_v2", 60),
    "distilgpt2": _decoding,
}


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def _race(workload: Workload, runs: Iterable[Run]) -> list[float]:
    feeds = workload.feeds()
    turn = workload.turn() if workload.turn else lambda run: [run(feed) for feed in feeds]
    times = []
    for run in runs:
        time.sleep(SPIN_SECONDS)
        times.append(_seconds(lambda: turn(run)))  # noqa: B023 (it is called at once)
    return times


def _cost_of_a_new_shape(run: Run, feeds: list[Feed]) -> float:
    times = [[_seconds(lambda: run(feed)) for _ in range(2)] for feed in feeds]  # noqa: B023
    return statistics.median(new / repeated for new, repeated in times)


def measure(options: Options) -> Iterator[Table]:
    columns = ("model", "ms", "ONNX Runtime, ms", "speed-up", "first turn's", "new over repeated")
    note = f"{version('onnxruntime')}."
    table = Table.start("new-shapes", *columns, "compilations", "target", note=note)
    ratios = []
    for name in options.models or WORKLOADS:
        workload = WORKLOADS[name](options)
        session = greenroom.Session(workload.model, threads=options.threads)
        runs = (session.run, peer(workload.model, options.threads))
        first, *turns = [_race(workload, runs) for _ in range(1 + options.rounds)]
        ratios.append(statistics.median(theirs / ours for ours, theirs in turns))
        times = (f"{1000 * statistics.median(each):,.0f}" for each in zip(*turns, strict=True))
        feeds = [*workload.feeds(), *workload.feeds()]
        cost = _cost_of_a_new_shape(session.run, feeds) if feeds else None
        table.add(
            name,
            *times,
            f"{ratios[-1]:.2f}",
            f"{first[1] / first[0]:.2f}",
            f"{cost:.2f}" if cost else "",
            str(session.stats().compilations),
            "1.05x, and 1.05 at most" if cost else "1.05x",
            met=ratios[-1] >= 1.05 and (cost or 1) <= 1.05,
        )
    mean = statistics.geometric_mean(ratios)
    table.add("geometric mean", "", "", f"{mean:.2f}", "", "", "", "1.3x", met=mean >= 1.3)
    yield table
