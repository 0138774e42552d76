"""Data-parallel training on real processes, against eager PyTorch on the joined batch.

Nothing is computed in the test's own process, so that it has no threads when it forks.
"""

import copy
import json
import signal
import time
from datetime import timedelta

import greenroom
import numpy as np
import pytest
import torch
import torch._dynamo
import torch.distributed as dist
import training_workloads
from forked_ranks import run_ranks
from greenroom import _core
from greenroom.torch import TrainStep, distributed
from torch import nn
from torch.nn.functional import cross_entropy, mse_loss
from torch.nn.parallel import DistributedDataParallel
from train_pair import Pair, adamw, assert_same_bits, batch, momentum, small_net, snapshot

ROWS = 3  # Of each rank.


def assert_alike(value):
    """Every rank has the same bits."""
    everyone = [None] * dist.get_world_size()
    dist.all_gather_object(everyone, copy.deepcopy(value))
    for other in everyone:
        assert_same_bits(other, value)


def own(joined):
    return [tensor.chunk(dist.get_world_size())[dist.get_rank()] for tensor in joined]


def joined_batch(index):
    return batch(index, ROWS * dist.get_world_size())


def together(model=None, make_optimizer=adamw, loss_fn=mse_loss, **options):
    return Pair(model, make_optimizer, loss_fn, process_group=dist.group.WORLD, **options)


def whole_state(model):
    state = model.state_dict()
    return {k: v.full_tensor() if hasattr(v, "full_tensor") else v for k, v in state.items()}


def train_and_compare(pair, draw=joined_batch, steps=4, atol=1e-6):
    for _ in range(steps):
        joined = draw(pair.calls)
        loss = pair.step(*own(joined))
        dist.all_reduce(loss)
        torch.testing.assert_close(loss / dist.get_world_size(), pair.eager(*joined))
    ours = whole_state(pair.model), pair.step.optimizer_state_dict()["state"]
    assert_alike(ours)
    torch.testing.assert_close(ours, snapshot(pair.twin, pair.twin_optimizer), rtol=1e-4, atol=atol)


def state_bytes(optimizer):
    states = optimizer.state.values()
    return sum(t.untyped_storage().nbytes() for state in states for t in state.values() if t.dim())


def check_optimizers_and_clipping():
    train_and_compare(together(bucket_size=64))
    train_and_compare(together(None, momentum, accumulate=2, clip_grad_norm=0.3))


def check_sharding_and_resuming(folder):
    sharded, whole = (together(shard_optimizer=shard, bucket_size=128) for shard in (True, False))
    train_and_compare(sharded)
    for index in range(4):
        whole.step(*own(joined_batch(index)))
    assert_same_bits(sharded.model.state_dict(), whole.model.state_dict())
    assert state_bytes(sharded.optimizer) < state_bytes(whole.optimizer) * 0.6

    saved = copy.deepcopy(sharded.step.optimizer_state_dict())
    sharded.step.save(folder / "sharded.onnx")
    if dist.get_rank() == 0:
        whole.step.save(folder / "whole.onnx")
        assert (folder / "sharded.onnx").read_bytes() == (folder / "whole.onnx").read_bytes()
    parts = [None] * dist.get_world_size()
    dist.all_gather_object(parts, copy.deepcopy(sharded.optimizer.state_dict()))
    sharded.optimizer.load_state_dict(parts[dist.get_rank() - 1])
    with pytest.raises(ValueError, match="optimizer_state_dict"):
        sharded.step(*own(joined_batch(0)))
    sharded.optimizer.load_state_dict(saved)
    train_and_compare(sharded, steps=2)
    for model in (
        sharded.model,
        sharded.twin,
    ):  # Its state stays a shard, with no update to cut it.
        model[0].weight.requires_grad_(False)
    train_and_compare(sharded, steps=1)


def check_collective_ops(folder):
    rank, ranks = dist.get_rank(), dist.get_world_size()
    g = _core.GraphBuilder()
    x = g.input("x", "float32", [2 * ranks])
    for op, attributes in (
        ("AllReduce", {"reduction": "max"}),
        ("AllGather", {}),
        ("ReduceScatter", {}),
        ("Broadcast", {"root": 1}),
    ):
        g.output(op, g.op(f"ai.greenroom.{op}", [x], attributes)[0])
    _core.save_model(folder / f"ops{rank}.onnx", g.build())
    session = greenroom.Session(folder / f"ops{rank}.onnx", process_group=dist.group.WORLD)
    given = np.random.default_rng(0).integers(-9, 9, (ranks, 2 * ranks)).astype(np.float32)
    expected = given.max(0), given.ravel(), given.sum(0).reshape(ranks, 2)[rank], given[1]
    for actual, wanted in zip(session.run([given[rank]]), expected, strict=True):
        np.testing.assert_array_equal(actual, wanted)


def check_waits_for_a_late_rank_end(folder):
    """By the timeout and by a signal. Each leaves its group out of step, so it has its own."""
    g = _core.GraphBuilder()
    g.output("y", g.op("ai.greenroom.ReduceScatter", [g.input("x", "float32", [2])], {})[0])
    path, x = folder / f"late{dist.get_rank()}.onnx", np.ones(2, np.float32)
    _core.save_model(path, g.build())
    start = distributed._GroupTransport.start

    def start_unless_scatter(transport, kind, *arguments):
        if kind == "reduce_scatter":
            raise RuntimeError("unplugged")
        start(transport, kind, *arguments)

    dist.barrier()
    groups = [dist.new_group(timeout=timedelta(seconds=seconds)) for seconds in (3, 15)]
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    for group, alarm, error in (
        (groups[0], 0, greenroom.DeadlineExceededError),
        (groups[1], 0.3, KeyboardInterrupt),
    ):
        session = greenroom.Session(path, process_group=group)
        for _ in range(3):
            dist.barrier()
            session.run([x])
        if dist.get_rank() == 0:
            begun = time.monotonic()
            signal.setitimer(signal.ITIMER_REAL, alarm)
            with pytest.raises(error):
                session.run([x])
            assert time.monotonic() - begun < 10
        else:
            distributed._GroupTransport.start = start_unless_scatter
            with pytest.raises(greenroom.Error):
                session.run([x])
            distributed._GroupTransport.start = start
        dist.barrier()


def check_gpt2_and_its_trace():
    workload = training_workloads.build("gpt2", reduced=True)
    pair = together(
        workload.model, momentum, workload.loss_fn, bucket_size="16KiB", record_trace=True
    )
    train_and_compare(pair, workload.batch, steps=2)
    launches = [e for e in json.loads(pair.step.trace_json())["traceEvents"] if e.get("dur")]
    sums = [e for e in launches if e["args"]["op"] == "AllReduce"]
    products = [e for e in launches if e["args"]["op"].startswith("MatMul")]
    assert len(sums) > 8
    assert {e["tid"] for e in sums}.isdisjoint(e["tid"] for e in products)
    # The first bucket's segment comes before most of the backward pass.
    later = [e for e in products if e["args"]["segment"] > sums[0]["args"]["segment"]]
    assert len(later) > len(products) / 2


def check_buffers_dropout_and_uneven_batches():
    """PyTorch's DDP is the reference, since a batch norm sees only its own rank's rows."""
    rank = dist.get_rank()
    torch.manual_seed(rank)  # The ranks begin with different weights.
    layers = nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.Tanh(), nn.Flatten(), nn.Linear(16, 3)
    model = nn.Sequential(*layers).to(memory_format=torch.channels_last)
    pair = together(model, momentum, cross_entropy, shard_optimizer=True)
    twin, pair.twin = pair.twin, DistributedDataParallel(pair.twin)
    for rows in (4, 4, 4 - rank, 4 - 3 * rank, 4):
        x, y = torch.randn(rows, 2, 4, 4), torch.randint(3, (rows,))
        torch.testing.assert_close(pair.step(x, y), pair.eager(x, y))
    with pytest.raises(greenroom.Error, match="updated no variable"):
        pair.step(x, y + 3)
    pair.step(x, y), pair.eager(x, y)
    assert_alike(pair.model.state_dict())
    if rank == 0:
        torch.testing.assert_close(pair.model.state_dict(), twin.state_dict())

    torch.manual_seed(0)
    noisy = together(nn.Sequential(small_net(), nn.Dropout()))
    losses = [None, None]
    dist.all_gather_object(losses, float(noisy.step(*batch(0))))
    assert losses[0] != losses[1]
    assert_alike(noisy.model.state_dict())


def check_refusals():
    rank = dist.get_rank()
    with pytest.raises(ValueError, match="graphs differ"):
        together(nn.Linear(5, 3 + rank))
    with pytest.raises(ValueError, match="optimizers differ"):
        together(None, lambda model: torch.optim.SGD(model.parameters(), lr=0.1 + rank))
    pair = together(nn.Sequential(small_net(), nn.ReLU() if rank else nn.Sigmoid()))
    before = copy.deepcopy(pair.model.state_dict())
    with pytest.raises(ValueError, match="graphs differ"):
        pair.step(*batch(0))
    assert_same_bits(pair.model.state_dict(), before)
    assert all(state["step"] == 0 for state in pair.optimizer.state.values())


class Wide(nn.Module):
    def __init__(self):
        super().__init__()
        hidden = [layer for _ in range(3) for layer in (nn.Tanh(), nn.Linear(520, 520))]
        self.layers = nn.Sequential(nn.Linear(5, 520), *hidden, nn.Linear(520, 3))

    def forward(self, x):
        return self.layers(x)


def check_compiled_ddp():
    """The model has several buckets, at which Dynamo splits the graph."""
    torch.manual_seed(0)
    pair = Pair(Wide(), momentum)
    wrapped = DistributedDataParallel(pair.model, bucket_cap_mb=1)
    compiled = torch.compile(wrapped, backend="greenroom")
    for index in range(3):
        x, y = own(joined_batch(index))
        mse_loss(compiled(x), y).backward()
        pair.optimizer.step()
        pair.optimizer.zero_grad()
        pair.eager(*joined_batch(index))
    assert torch._dynamo.utils.counters["aot_autograd"]["ok"] > 1
    assert_alike(pair.model.state_dict())
    torch.testing.assert_close(pair.model.state_dict(), pair.twin.state_dict())


def lose_the_last_rank(signal_number, timeout):
    """It goes in the middle of a step, once the ranks have compared their graphs."""
    pair = together(bucket_size=64, collective_timeout=timeout)
    pair.step.compile(*own(joined_batch(0)))
    dist.barrier()
    pair.step(*own(joined_batch(0)))
    if dist.get_rank() == dist.get_world_size() - 1:
        start = distributed._GroupTransport.start

        def start_or_go(transport, kind, *arguments):
            if kind == "all_reduce":
                # To this thread: one sent to the process might let it finish the bucket first.
                signal.raise_signal(signal_number)
            start(transport, kind, *arguments)

        distributed._GroupTransport.start = start_or_go
    before, begun = copy.deepcopy(pair.model.state_dict()), time.monotonic()
    with pytest.raises(greenroom.Error, match=r'"bucket 1 of \d.*" \(AllReduce\)') as raised:
        pair.step(*own(joined_batch(1)))
    assert time.monotonic() - begun < timeout + 3
    assert_same_bits(pair.model.state_dict(), before)
    with pytest.raises(greenroom.Error, match="has left the others"):
        pair.step(*own(joined_batch(1)))
    return type(raised.value).__name__


def on_two(rank, ranks, folder):
    check_optimizers_and_clipping()
    check_sharding_and_resuming(folder)
    check_collective_ops(folder)
    check_gpt2_and_its_trace()
    check_buffers_dropout_and_uneven_batches()
    check_refusals()
    check_compiled_ddp()
    check_waits_for_a_late_rank_end(folder)
    return lose_the_last_rank(signal.SIGSTOP, 3)


def on_four(rank, ranks, folder):
    check_optimizers_and_clipping()
    check_sharding_and_resuming(folder)
    check_collective_ops(folder)
    return lose_the_last_rank(signal.SIGKILL, 5)


def test_two_ranks_train_as_one_process_and_notice_a_stalled_rank(tmp_path):
    assert run_ranks(on_two, 2, tmp_path, lost=[1]) == ["DeadlineExceededError"]


def test_four_ranks_train_as_one_process_and_notice_a_killed_rank(tmp_path):
    assert "RunError" in run_ranks(on_four, 4, tmp_path, lost=[3])


def with_rmsprop(rank, ranks, folder):
    train_and_compare(together(None, lambda model: torch.optim.RMSprop(model.parameters())))
    with pytest.raises(ValueError, match="optimizers differ"):
        together(None, lambda model: torch.optim.RMSprop(model.parameters(), alpha=0.5 + rank / 4))


def test_ranks_train_with_an_optimizer_that_runs_in_pytorch(tmp_path):
    run_ranks(with_rmsprop, 2, tmp_path)


def test_options_for_ranks_need_a_group():
    model = small_net()
    with pytest.raises(ValueError, match="need a process_group"):
        TrainStep(model, mse_loss, adamw(model), shard_optimizer=True)
    with pytest.raises(TypeError, match=r"group\.WORLD"):
        TrainStep(model, mse_loss, adamw(model), process_group=2)
