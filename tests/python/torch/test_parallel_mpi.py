"""The runner under Open MPI's mpirun, on loopback, against eager PyTorch on the joined batch."""

import json
import os
import re
import runpy
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import greenroom
import numpy as np
import onnx
import pytest
import safetensors
import safetensors.torch
import torch
from greenroom import _core
from train_pair import Pair, assert_same_bits, batch

ROOT = Path(__file__).parents[3]
EXAMPLE = ROOT / "examples/data_parallel/train_replicas.py"
RUNNER = Path(greenroom.__file__).parent / "_bin/greenroom"
DATA = ("--input=x=x.npy", "--input=y=y.npy")
BATCHES = 24


@pytest.fixture(scope="module")
def mpirun():
    script = 'source tools/env/install.sh && install_conda mpi && echo "$deps"'
    found = subprocess.run(["bash", "-ec", script], cwd=ROOT, check=True, stdout=subprocess.PIPE)
    launcher = [Path(found.stdout.decode().strip()) / "mpi/bin/mpirun", "--allow-run-as-root"]
    launcher += ["--oversubscribe", "--bind-to", "none"]
    return [*launcher, "--mca", "pml", "ob1", "--mca", "btl_tcp_if_include", "lo"]


class Job:
    """A saved step and its data in `folder`, and the eager twin of its model."""

    def __init__(self, mpirun, folder, **options):
        self.mpirun, self.folder = mpirun, folder
        self.pair = Pair(**options)
        self.batches = [batch(index) for index in range(BATCHES)]
        self.pair.step.compile(*self.batches[0])
        self.pair.step.save(folder / "step.onnx")
        for name, tensors in zip("xy", zip(*self.batches, strict=True), strict=True):
            np.save(folder / f"{name}.npy", torch.cat(tensors).numpy())

    def command(self, flags_by_rank, *launcher_flags):
        command = [*self.mpirun, *launcher_flags]
        for flags in flags_by_rank:
            command += ["-n", "1", RUNNER, "run", "--data-parallel", "--threads=1", *flags, ":"]
        return command[:-1]

    def run(self, flags_by_rank, *launcher_flags, status=0):
        command = self.command(flags_by_rank, *launcher_flags)
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, timeout=200)
        assert done.returncode == status, done.stderr
        return done

    def eager(self, first, steps, ranks):
        """The last step's loss."""
        for start in range(first, first + steps * ranks, ranks):
            parts = [self.batches[index % BATCHES] for index in range(start, start + ranks)]
            loss = self.pair.eager(*map(torch.cat, zip(*parts, strict=True)))
        return float(loss)

    def assert_matches(self, checkpoint):
        self.pair.step.load_checkpoint(self.folder / checkpoint)
        self.pair.train(0)

    def position(self, checkpoint):
        with safetensors.safe_open(self.folder / checkpoint, "pt") as file:
            return [int(file.metadata()[f"greenroom.{key}"]) for key in ("step", "batches")]


@pytest.mark.parametrize(("ranks", "transport"), [(2, "sm"), (4, "tcp")])
def test_ranks_have_the_same_bits_and_match_one_process(mpirun, tmp_path, ranks, transport):
    job = Job(mpirun, tmp_path, clip_grad_norm=0.5)
    flags = ["step.onnx", *DATA, "--bucket-size=64", "--json", "--trace=trace.json"]
    each = [[*flags, f"--checkpoint={rank}.safetensors"] for rank in range(ranks)]
    report = json.loads(job.run(each, "--mca", "btl", f"self,{transport}").stdout)

    assert (report["ranks"], report["steps"]) == (ranks, BATCHES // ranks)
    assert report["loss"] == pytest.approx(job.eager(0, BATCHES // ranks, ranks), rel=1e-4)
    assert len({(tmp_path / f"{rank}.safetensors").read_bytes() for rank in range(ranks)}) == 1
    job.assert_matches("0.safetensors")
    assert "AllReduce" in (tmp_path / "trace.rank1.json").read_text()


def test_a_sharded_checkpoint_resumes_at_other_rank_counts(mpirun, tmp_path):
    job = Job(mpirun, tmp_path)
    flags = ["step.onnx", *DATA, "--checkpoint=state.safetensors", "--resume"]
    job.run([[*flags, "--shard-optimizer", "--steps=3"]] * 2)
    job.run([[*flags, "--shard-weights", "--steps=7", "--checkpoint-every=2"]] * 3)
    job.run([[*flags, "--shard-weights", "--bucket-size=32", "--steps=9"]] * 4)
    subprocess.run([RUNNER, "run", *flags, "--steps=11"], cwd=tmp_path, check=True)
    for first, steps, ranks in ((0, 3, 2), (6, 4, 3), (18, 2, 4), (26, 2, 1)):
        job.eager(first, steps, ranks)
    assert job.position("state.safetensors") == [11, 28]
    job.assert_matches("state.safetensors")


def test_sharded_weights_accumulate_and_clip_and_are_planned_alone(mpirun, tmp_path):
    job = Job(mpirun, tmp_path, accumulate=2, clip_grad_norm=0.5)
    job.run([["step.onnx", *DATA, "--checkpoint=state.safetensors", "--shard-weights"]] * 3)
    job.eager(0, BATCHES // 3, 3)
    job.assert_matches("state.safetensors")
    command = [RUNNER, "inspect", tmp_path / "step.onnx", "--ranks=64", "--shard-weights"]
    plan = subprocess.check_output(command, text=True)
    assert re.search(r"shard the weights .* 16 variables", plan)
    assert "among 64 ranks; a rank sends" in plan


@pytest.mark.parametrize("sharding", ["", "--shard-optimizer", "--shard-weights"])
def test_train_accumulates_resumes_evaluates_and_exports(mpirun, tmp_path, sharding):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(5, 8), torch.nn.Tanh(), torch.nn.Linear(8, 4))
    x, y = torch.randn(36, 5), torch.randint(4, (36,))
    options = {"dynamo": False, "input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}}
    with pytest.warns(DeprecationWarning):
        torch.onnx.export(model, (x,), tmp_path / "model.onnx", **options)
    for name, data in {"x": x, "y": y, "ex": x[:7], "ey": y[:7]}.items():
        np.save(tmp_path / f"{name}.npy", data.numpy())
    flags = f"""train model.onnx --input x.npy --labels y.npy --batch-size 3
        --lr 0.05 --accumulate 3 --clip-norm 0.1 --eval-input ex.npy --eval-labels ey.npy
        --eval-every 2 --checkpoint state.safetensors --resume --output out.onnx --threads 1
        --data-parallel --verbose {sharding}"""
    shown = ""
    for steps in (5, 6):  # The first run ends in the middle of an accumulation.
        command = [*mpirun, "-n", "2", RUNNER, *flags.split(), f"--steps={steps}"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=200)
        assert done.returncode == 0, done.stderr
        shown += done.stdout

    optimizer, losses = torch.optim.Adam(model.parameters(), 0.05), {}
    for step, (rows, labels) in enumerate(zip(x.split(6), y.split(6), strict=True), 1):
        (torch.nn.functional.cross_entropy(model(rows), labels) / 3).backward()
        if step % 3 == 0:
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            optimizer.step()
            optimizer.zero_grad()
        losses[step] = torch.nn.functional.cross_entropy(model(x[:7]), y[:7]).item()
    found = re.findall(r"evaluation  step (\d)  rows 7  loss (\S+)", shown)
    assert [int(step) for step, _ in found] == [2, 4, 5, 6]
    for step, loss in found:
        assert float(loss) == pytest.approx(losses[int(step)], rel=1e-4)
    weights = {w.name: w for w in onnx.load(tmp_path / "out.onnx").graph.initializer}
    for name, weight in model.named_parameters():
        np.testing.assert_allclose(
            onnx.numpy_helper.to_array(weights[name]), weight.detach(), atol=1e-5
        )
    # The steps between two updates exchange the loss alone.
    assert ("1 tensors in 1 buckets" in done.stderr) == (sharding != "--shard-weights")


def test_a_step_that_has_no_collectives_gets_them(mpirun, tmp_path):
    """This file's batches have 4 rows, and its gradient is a sum over them."""
    job = Job(mpirun, tmp_path)
    x, y = torch.randn(8, 3), torch.randn(8, 2)
    np.save(tmp_path / "x.npy", x.numpy())
    np.save(tmp_path / "y.npy", y.numpy())
    job.run([[ROOT / "tests/files/step_v1.onnx", *DATA, "--checkpoint=state.safetensors"]] * 2)
    w = torch.tensor([[1, -1], [2, 0], [3, 1.0]])
    stored = safetensors.torch.load_file(tmp_path / "state.safetensors")
    torch.testing.assert_close(stored["w"], w - 0.125 * 0.125 * x.T @ (x @ w - y))


def test_each_collective_on_each_type(mpirun, tmp_path):
    job = Job(mpirun, tmp_path)
    given = np.random.default_rng(0).integers(0, 20, (3, 6)).astype(np.float32)
    g = _core.GraphBuilder()
    x, expected = g.input("x", "float32", [6]), []
    for to in (1, 2, 3, 6, 7, 10, 11, 16):
        (cast,) = g.op("Cast", [x], {"to": to})
        for op, attributes, wanted in (
            ("AllReduce", {}, [given.sum(0)] * 3),
            ("AllReduce", {"reduction": "max"}, [given.max(0)] * 3),
            ("ReduceScatter", {"reduction": "min"}, given.min(0).reshape(3, 2)),
            ("AllGather", {}, [given.ravel()] * 3),
            ("Broadcast", {"root": 2}, [given[2]] * 3),
        ):
            result = g.op(f"ai.greenroom.{op}", [cast], attributes)
            g.output(f"y{len(expected)}", g.op("Cast", result, {"to": 1})[0])
            expected.append(wanted)
    _core.save_model(tmp_path / "ops.onnx", g.build())
    for rank in range(3):
        np.save(tmp_path / f"{rank}.npy", given[rank])
    job.run([["ops.onnx", f"--input={rank}.npy", f"--output-dir={rank}"] for rank in range(3)])
    for rank in range(3):
        for index, wanted in enumerate(expected):
            actual = np.load(tmp_path / f"{rank}/output_{index}.npy")
            np.testing.assert_array_equal(actual, wanted[rank])


def test_ranks_whose_graphs_differ_are_refused(mpirun, tmp_path):
    job = Job(mpirun, tmp_path)
    other = Pair(loss_fn=torch.nn.functional.l1_loss)
    other.step.compile(*job.batches[0])
    other.step.save(tmp_path / "other.onnx")
    each = [
        [model, *DATA, "--checkpoint=state.safetensors"] for model in ("step.onnx", "other.onnx")
    ]
    assert "graphs differ" in job.run(each, status=2).stderr
    assert not (tmp_path / "state.safetensors").exists()


def process_of_rank(launcher, rank):
    for children in Path(f"/proc/{launcher.pid}/task").glob("*/children"):
        for child in children.read_text().split():
            if f"OMPI_COMM_WORLD_RANK={rank}\0" in Path(f"/proc/{child}/environ").read_text():
                return int(child)
    raise LookupError(f"mpirun has no rank {rank}")


@pytest.mark.parametrize(("how", "ranks"), [(signal.SIGKILL, 4), (signal.SIGSTOP, 2)])
def test_a_lost_rank_gives_the_others_an_error_and_the_checkpoint_stays_whole(
    mpirun, tmp_path, how, ranks
):
    job = Job(mpirun, tmp_path)
    flags = ["step.onnx", *DATA, "--shard-optimizer", "--checkpoint=state.safetensors"]
    endless = [*flags, "--steps=1000000000", "--checkpoint-every=3", "--collective-timeout=5"]
    # By default mpirun itself ends the others when a rank dies. Even in a recoverable job, it ends
    # the last survivor if the others' exit statuses count as errors.
    recover = ["--runtime-options", "recoverable,error-nonzero-status=false"]
    survive = recover if how == signal.SIGKILL else []
    command = job.command([endless] * ranks, *survive)
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as launcher:
        try:
            while not (tmp_path / "state.safetensors").exists():
                assert launcher.poll() is None, launcher.stderr.read()
                time.sleep(0.01)
            os.kill(process_of_rank(launcher, 1), how)
            errors = launcher.communicate(timeout=30)[1]
        finally:
            launcher.terminate()
    survivors = {0} | set(range(2, ranks))
    named = re.findall(r"greenroom: rank (\d): .*\((?:AllReduce|AllGather|Broadcast)\)", errors)
    assert survivors <= set(map(int, named)), errors

    steps, _ = job.position("state.safetensors")
    job.run([["step.onnx", *DATA, f"--steps={steps}", "--checkpoint=again.safetensors"]] * ranks)
    files = [tmp_path / f"{name}.safetensors" for name in ("state", "again")]
    assert_same_bits(*map(safetensors.torch.load_file, files))


def test_the_example_ends_at_one_loss_under_torchrun_and_mpirun(mpirun, tmp_path, monkeypatch):
    def last_loss(command):
        done = subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True)
        return float(re.findall(r"step 100  loss (\S+)", done.stdout)[-1])

    monkeypatch.setattr(sys, "argv", [str(EXAMPLE), "save", "--folder", str(tmp_path)])
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    loss = last_loss([*mpirun, "-n", "2", RUNNER, "run", "step.onnx", *DATA, "--data-parallel"])
    assert loss < 0.2

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    assert last_loss([*torchrun, EXAMPLE, "step"]) == pytest.approx(loss, abs=1e-4)


WATCHES_FINALIZE = """
#include <stdio.h>
int MPI_Is_thread_main(int*), PMPI_Finalize(void);
int MPI_Finalize(void) {
  int is_main = 0;
  MPI_Is_thread_main(&is_main);
  printf("on the main thread: %d\\n", is_main);
  return PMPI_Finalize();
}
"""


def test_mpi_ends_on_the_thread_that_started_it(mpirun, tmp_path):
    prefix, library = mpirun[0].parents[1], tmp_path / "watched.so"
    compiler = prefix.parent / "build/bin/x86_64-conda-linux-gnu-gcc"
    flags = [f"-L{prefix}/lib", f"-Wl,--no-as-needed,-rpath,{prefix}/lib", "-lmpi", "-o", library]
    command = [compiler, "-shared", "-fPIC", "-xc", "-", *flags]
    subprocess.run(command, input=WATCHES_FINALIZE, text=True, check=True)
    flags = [["step.onnx", *DATA]] * 2
    done = Job(mpirun, tmp_path).run(flags, "-x", f"GREENROOM_MPI_LIBRARY={library}")
    assert re.findall(r"on the main thread: (\d)", done.stdout)[0] == "1"


def test_ranks_train_an_inference_file_as_one_process_does_on_the_joined_batch(mpirun, tmp_path):
    random = np.random.default_rng(0)
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 21]> graph (float[n, 4] x) => (float[n, 3] y)'
        "{ y = MatMul(x, w) }"
    )
    first = random.standard_normal((4, 3), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(first, "w"))
    onnx.save(model, tmp_path / "model.onnx")
    np.save(tmp_path / "x.npy", random.standard_normal((24, 4), np.float32))
    np.save(tmp_path / "y.npy", random.integers(3, size=24))
    flags = "model.onnx --input x.npy --labels y.npy --epochs 2 --clip-norm 0.3 --accumulate 2"
    flags += " --lr 0.1 --output out.onnx --eval-input x.npy --eval-labels y.npy"

    def trained(*command):
        subprocess.run([*command, *flags.split()], cwd=tmp_path, check=True, timeout=200)
        return onnx.numpy_helper.to_array(onnx.load(tmp_path / "out.onnx").graph.initializer[0])

    alone = trained(RUNNER, "train", "--batch-size=6")
    shared = trained(*mpirun, "-n", "2", RUNNER, "train", "--batch-size=3", "--data-parallel")
    np.testing.assert_allclose(shared, alone, atol=1e-5)
    assert np.abs(alone - first).max() > 0.1
