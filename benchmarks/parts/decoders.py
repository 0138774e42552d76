"""SmolLM2 in int4, from onnxruntime-genai's builder, beside its runtime and llama.cpp."""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import llama_peer
import numpy as np
from huggingface_hub import snapshot_download
from options import Options
from programs import MIB, call_apart, memory_bandwidth
from report.machine import peak_resident_bytes, resident_bytes, version
from report.tables import Table
from turns import SPIN_SECONDS

MODELS = ("SmolLM2-135M", "SmolLM2-1.7B")
PROMPT = list(range(1000, 1128))
TOKENS = 32

Decoder = Callable[[], Iterator[int]]  # The likeliest tokens after the prompt.


def _greenroom(threads: int) -> Callable[[Path], Decoder]:
    import greenroom

    def load(folder: Path) -> Decoder:
        settings = json.loads((folder / "genai_config.json").read_text())["model"]["decoder"]
        layers = range(settings["num_hidden_layers"])
        caches = [f"{layer}.{kind}" for layer in layers for kind in ("key", "value")]
        state = {f"present.{name}": f"past_key_values.{name}" for name in caches}
        session = greenroom.Session(folder / "model.onnx", threads=threads, state=state)

        def decode() -> Iterator[int]:
            session.reset_state()
            ids, mask = PROMPT, np.ones((1, len(PROMPT) + TOKENS), np.int64)
            for length in range(len(PROMPT), mask.size + 1):
                ids = [int(session.run([np.array([ids]), mask[:, :length]])[0][0, -1].argmax())]
                yield ids[0]

        return decode

    return load


def _genai(threads: int) -> Callable[[Path], Decoder]:
    import onnxruntime_genai as genai

    def load(folder: Path) -> Decoder:
        config, options = genai.Config(str(folder)), {"intra_op_num_threads": threads}
        config.overlay(json.dumps({"model": {"decoder": {"session_options": options}}}))
        model = genai.Model(config)

        def decode() -> Iterator[int]:
            settings, length = genai.GeneratorParams(model), len(PROMPT) + TOKENS + 1
            settings.set_search_options(min_length=length, max_length=length)
            generator = genai.Generator(model, settings)
            generator.append_tokens(np.array(PROMPT, np.int32))
            for _ in range(TOKENS + 1):
                generator.generate_next_token()
                yield int(generator.get_next_tokens()[0])

        return decode

    return load


def _first_token(
    engine: Callable[[int], Callable[[Path], Decoder]], folder: Path, threads: int
) -> tuple[float, float]:
    """The milliseconds from the file to it, and the peak resident MiB after all tokens."""
    load = engine(threads)
    before, start = resident_bytes(), time.perf_counter()
    tokens = load(folder)()
    next(tokens)
    milliseconds = 1000 * (time.perf_counter() - start)
    list(tokens)
    return milliseconds, (peak_resident_bytes() - before) / MIB


def _second_start(
    engine: Callable[[int], Callable[[Path], Decoder]], folder: Path, threads: int
) -> tuple[float, float]:
    """A virtual machine fills soonest what was just freed, so each engine follows itself."""
    call_apart(_first_token, engine, folder, threads)
    return call_apart(_first_token, engine, folder, threads)


def _seconds(decode: Decoder) -> tuple[float, float]:
    time.sleep(SPIN_SECONDS)
    start = time.perf_counter()
    times = [time.perf_counter() for _ in decode()]
    return times[0] - start, (times[-1] - times[0]) / TOKENS


def _built(name: str, options: Options) -> Path:
    folder, repository = options.cache / f"{name}-int4", f"HuggingFaceTB/{name}"
    if not (folder / "model.gguf").exists():
        source = snapshot_download(repository, allow_patterns=["*.json", "*.txt", "*.safetensors"])
        builder = [
            sys.executable,
            "-m",
            "onnxruntime_genai.models.builder",
            "-p",
            "int4",
            "-e",
            "cpu",
        ]
        places = ["-i", source, "-o", str(folder), "-c", str(folder / "parts")]
        subprocess.run([*builder, *places], check=True, capture_output=True)
        call_apart(llama_peer.write, repository, folder / "model.gguf")
    return folder


def measure(options: Options) -> Iterator[Table]:
    bandwidth = memory_bandwidth(options.threads)
    note = f"{version('onnxruntime-genai')}, llama-cpp-python {llama_peer.library().__version__}."
    note += f" Memory reads at {bandwidth / 1e9:.0f} GB/s."
    columns = ("model", "measure", "Greenroom", "onnxruntime-genai", "llama.cpp", "ratio", "target")
    table = Table.start("decoders", *columns, note=note)
    for name in options.models or MODELS:
        folder = _built(name, options)
        starts = [
            [_second_start(engine, folder, options.threads) for engine in (_greenroom, _genai)]
            for _ in range(options.slow_rounds)
        ]
        firsts = np.median(starts, axis=0)
        decoders = [engine(options.threads)(folder) for engine in (_greenroom, _genai)]
        decoders.append(llama_peer.decoder(folder / "model.gguf", options.threads, PROMPT, TOKENS))
        for decode in decoders:
            list(decode())
        turns = [list(map(_seconds, decoders)) for _ in range(options.rounds)]
        reading, decoding = (
            [count / statistics.median(turn[side][i] for turn in turns) for side in range(3)]
            for i, count in enumerate((len(PROMPT), 1))
        )
        share = decoding[0] * (folder / "model.onnx.data").stat().st_size / bandwidth
        label, ratio = f"tokens a second; {share:.0%} of the bandwidth", decoding[0] / decoding[1]
        met = ratio >= 1.5 and decoding[0] > decoding[2]
        table.add(
            name, label, *(f"{x:.1f}" for x in decoding), f"{ratio:.2f}", "1.5x, and ahead", met=met
        )
        label, ratio = "prompt tokens a second", reading[0] / max(reading[1:])
        table.add(
            name, label, *(f"{x:,.0f}" for x in reading), f"{ratio:.2f}", "1.2x", met=ratio >= 1.2
        )
        for label, ours, theirs in zip(
            ("to the first token, ms", "resident, MiB"), *firsts, strict=True
        ):
            figures = (f"{ours:,.0f}", f"{theirs:,.0f}", "", f"{ours / theirs:.2f}")
            table.add(name, label, *figures, "below 1", met=ours < theirs)
    yield table
