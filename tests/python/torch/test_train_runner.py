"""A saved step trains in the runner, with no Python, to the bits of the Python steps."""

import re
import runpy
import subprocess
import sys
import time
from pathlib import Path

import greenroom
import numpy as np
import pytest
import safetensors.torch
import torch
import training_workloads
from greenroom.torch import TrainStep
from train_pair import Pair, adamw, assert_same_bits, batch, momentum, small_net, snapshot

EXAMPLE = Path(__file__).parents[3] / "examples/train_digits/train_digits.py"
BATCHES = 5


class Training:
    """A workload with dropout, and its files in `folder`."""

    def __init__(self, folder, name, make_optimizer=adamw, **options):
        self.workload = training_workloads.build(name, reduced=True, dropout=0.1)
        self.model = self.workload.model
        self.optimizer = make_optimizer(self.model)
        self.step = TrainStep(
            self.model, self.workload.loss_fn, self.optimizer, threads=2, **options
        )
        self.batches = [self.workload.batch(index) for index in range(BATCHES)]
        self.folder, self.checkpoint = folder, folder / "state.safetensors"

    def train(self, steps):
        return [self.step(*self.batches[index % BATCHES]) for index in steps]

    def save(self):
        self.step.save(self.folder / "step.onnx")
        for name, tensors in zip("xy", zip(*self.batches, strict=True), strict=True):
            np.save(self.folder / f"{name}.npy", torch.cat(tensors).numpy())

    def command(self, steps, *flags):
        inputs = [f"--input={name}={self.folder / name}.npy" for name in "xy"]
        run = [sys.executable, "-m", "greenroom", "run", self.folder / "step.onnx", *inputs]
        return [*run, "--threads=2", f"--steps={steps}", f"--checkpoint={self.checkpoint}", *flags]

    def snapshot(self):
        return snapshot(self.model, self.optimizer)


@pytest.mark.parametrize(
    ("name", "make_optimizer", "options"),
    [
        ("mlp", momentum, {"accumulate": 3, "clip_grad_norm": 0.5}),
        ("resnet18", adamw, {}),
        ("gpt2", adamw, {"clip_grad_norm": 1.0}),
    ],
)
def test_the_runner_continues_to_the_same_bits(tmp_path, name, make_optimizer, options):
    training = Training(tmp_path, name, make_optimizer, **options)
    training.train(range(4))
    training.save()
    subprocess.run(training.command(7), check=True, capture_output=True)
    training.train(range(7))

    stored = safetensors.torch.load_file(training.checkpoint)
    for key, tensor in (*training.model.named_parameters(), *training.model.named_buffers()):
        assert_same_bits(stored[key], tensor.detach())

    other = Training(tmp_path, name, make_optimizer, **options)
    other.step.load_checkpoint(other.checkpoint)
    assert_same_bits(other.snapshot(), training.snapshot())
    assert_same_bits(other.train(range(3)), training.train(range(3)))
    assert_same_bits(other.snapshot(), training.snapshot())


def test_a_killed_runner_resumes_to_the_same_bits(tmp_path):
    steps = 600
    training = Training(tmp_path, "mlp")
    training.step.compile(*training.batches[0])
    training.save()
    command = training.command(steps, "--checkpoint-every=7", "--resume")

    def version():
        return training.checkpoint.read_bytes() if training.checkpoint.exists() else None

    for _ in range(3):
        before = version()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            while process.poll() is None and version() == before:
                time.sleep(0.001)
            process.kill()
    subprocess.run(command, check=True, capture_output=True)

    training.train(range(steps))
    expected = training.snapshot()
    training.train(range(2))
    training.step.load_checkpoint(training.checkpoint)
    assert_same_bits(training.snapshot(), expected)


def test_a_damaged_or_foreign_checkpoint_changes_nothing(tmp_path):
    training = Training(tmp_path, "mlp")
    training.train(range(1))
    training.save()
    subprocess.run(training.command(2), check=True, capture_output=True)

    pair = Pair()
    with pytest.raises(ValueError, match=r"0\.weight is torch.float32 \[16, 16\]"):
        pair.step.load_checkpoint(training.checkpoint)
    assert_same_bits(pair.model.state_dict(), small_net().state_dict())

    before, contents = training.snapshot(), bytearray(training.checkpoint.read_bytes())
    contents[-9] ^= 1
    training.checkpoint.write_bytes(contents)
    with pytest.raises(greenroom.Error, match="damaged"):
        training.step.load_checkpoint(training.checkpoint)
    assert_same_bits(training.snapshot(), before)


def test_save_takes_the_usual_batch_and_the_present_weights(tmp_path):
    pair = Pair()
    pair.train(3)
    pair.train(1, lambda index: batch(index, rows=2))
    pair.model[0].weight.data = torch.ones(7, 5)
    pair.model.eval()
    pair.step.save(tmp_path / "step.onnx")

    x, y = batch(9)
    (loss,) = greenroom.Session(tmp_path / "step.onnx").run({"x": x, "y": y})
    torch.testing.assert_close(torch.as_tensor(loss), pair.loss_fn(pair.model(x), y).detach())


def test_the_usual_batch_counts_its_steps_in_every_mode(tmp_path):
    pair = Pair()
    pair.train(3, lambda index: batch(index, rows=2))
    pair.train(2)
    pair.model.eval()
    pair.train(2)
    pair.step.save(tmp_path / "step.onnx")
    assert greenroom.Session(tmp_path / "step.onnx").inputs[0].shape == (6, 5)


def test_the_digits_example_passes_95_percent(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [str(EXAMPLE), "--save", str(tmp_path)])
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    assert float(re.findall(r"test accuracy ([\d.]+)%", capsys.readouterr().out)[-1]) > 95
    assert {file.name for file in tmp_path.iterdir()} == {"step.onnx", "x.npy", "y.npy"}
