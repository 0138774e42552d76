"""The traces that TrainStep keeps on disk."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from greenroom.torch.train import trace
from test_train_shapes import Then, train_on_rows
from train_pair import Pair

SCRIPT = """
import torch
from greenroom.torch.train import trace
from test_train_shapes import F, Pair, momentum, small_language_model, tokens
traces, original = [], trace.Tracer.trace
trace.Tracer.trace = lambda *args: traces.append(1) or original(*args)
pair = Pair(small_language_model("llama"), momentum, F.cross_entropy)
for shape in ((4, 9), (4, 12), (2, 5)):
    pair.train(1, lambda _: tokens(*shape))
print(len(traces), pair.step(*tokens(3, 3)).item())
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("GREENROOM_CACHE_DIR", str(tmp_path))
    return tmp_path / "traces"


@pytest.fixture
def traces(monkeypatch):
    made, original = [], trace.Tracer.trace
    monkeypatch.setattr(trace.Tracer, "trace", lambda *args: made.append(1) or original(*args))
    return made


def test_a_second_process_traces_nothing_and_gives_the_same_bits(folder):
    def run():
        command = [sys.executable, "-c", SCRIPT]
        return subprocess.check_output(command, cwd=Path(__file__).parent, text=True).split()

    cold, warm = run(), run()
    assert (cold[0], warm[0], cold[1]) == ("2", "0", warm[1])
    assert folder.stat().st_mode & 0o077 == 0


def test_whatever_changes_the_step_is_a_miss(folder, traces):
    def scaled(factor, limit):
        return lambda y: y * torch.tensor([factor, 1, 2]) if len(y) < limit else y

    variants = [scaled(2.0, 8), scaled(3.0, 8), scaled(2.0, 20), lambda y: y[:, [2, 1, 0]]]
    for _ in range(2):
        traces.clear()
        for function in variants:
            train_on_rows(Pair(Then(function)), (6, 3, 7, 10))
        frozen = Then(variants[0])
        frozen.net[0].requires_grad_(False)
        train_on_rows(Pair(frozen), (6, 3))
    assert not traces


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:99] + bytes([data[99] ^ 1]) + data[100:],
    ],
)
def test_a_damaged_entry_is_a_miss_and_is_replaced(folder, traces, damage):
    Pair().train(1)
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    for _ in range(2):
        Pair().train(1)
    assert len(traces) == 2


def test_a_folder_that_others_can_reach_is_not_used(folder, traces):
    Pair().train(1)
    folder.chmod(0o777)
    Pair().train(1)
    assert len(traces) == 2


def test_an_empty_name_turns_it_off(monkeypatch, traces):
    monkeypatch.setenv("GREENROOM_CACHE_DIR", "")
    for _ in range(2):
        Pair().train(1)
    assert len(traces) == 2
