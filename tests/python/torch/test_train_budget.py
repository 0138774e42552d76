"""TrainStep under budgets."""

import itertools
import re

import greenroom
import pytest
import torch
import training_workloads
from greenroom.torch import TrainStats, TrainStep
from train_pair import Pair, batch, momentum

UNITS = {"KiB": 1 << 10, "MiB": 1 << 20}


def train(name, **options):
    """Three losses, then the model's and the optimizer's tensors; and the step's statistics."""
    workload = training_workloads.build(name, reduced=True, dropout=0.1)
    optimizer = workload.optimizer()
    step = TrainStep(workload.model, workload.loss_fn, optimizer, **options)
    tensors = [step(*workload.batch(index)) for index in range(3)]
    tensors += workload.model.state_dict().values()
    tensors += [tensor for state in optimizer.state.values() for tensor in state.values()]
    return tensors, step.stats()


@pytest.mark.parametrize("name", ["resnet18", "gpt2"])
def test_every_budget_gives_the_bits_of_the_unlimited_run(name, tmp_path):
    expected, unlimited = train(name)
    for swap_directory in (None, tmp_path):
        with pytest.raises(greenroom.Error, match="floor is set by node") as refusal:
            train(name, memory_budget=1, swap_directory=swap_directory)
        number, unit = re.search(r"fits is ([\d.]+) (\w+)", str(refusal.value)).groups()
        floor = int(float(number) * UNITS[unit]) + 1
        assert floor < unlimited.peak_bytes
        for budget in (floor, (floor + unlimited.peak_bytes) // 2):
            actual, stats = train(name, memory_budget=budget, swap_directory=swap_directory)
            assert all(torch.equal(a, b) for a, b in zip(actual, expected, strict=True))
            assert stats.peak_bytes == stats.planned_bytes <= budget
            assert stats.planned_slowdown > 1


def test_a_large_step_computes_its_activations_again_with_no_budget():
    layers, rows, width = 6, 2048, 1536
    torch.manual_seed(0)
    blocks = [[torch.nn.Linear(width, width), torch.nn.GELU()] for _ in range(layers)]
    pair = Pair(torch.nn.Sequential(*itertools.chain(*blocks)), momentum)
    pair.train(1, lambda _: (torch.randn(rows, width), torch.randn(rows, width)))
    stats = pair.step.stats()
    # Keeping each activation's input and output would take twice the layers.
    assert stats.transient_bytes < 1.8 * layers * rows * width * 4
    assert stats.peak_bytes == stats.planned_bytes
    assert stats.planned_slowdown == 1


@pytest.mark.parametrize("swaps", [False, True])
def test_the_budget_of_a_batch_fits_every_smaller_one(swaps, tmp_path):
    def pair_with(budget):
        torch.manual_seed(0)
        layers = [torch.nn.Linear(5, 96), torch.nn.GELU(), torch.nn.Linear(96, 96), torch.nn.Tanh()]
        model = torch.nn.Sequential(*layers, torch.nn.Linear(96, 3))
        return Pair(
            model, momentum, memory_budget=budget, swap_directory=tmp_path if swaps else None
        )

    with pytest.raises(greenroom.OutOfMemoryError) as refusal:
        pair_with(1).step.compile(*batch(0, 200))
    pair = pair_with(re.search(r"fits is ([\d.]+ \w+)", str(refusal.value))[1])
    for rows in (200, 1, 199, 37, 200):
        pair.train(1, lambda index, rows=rows: batch(index, rows))


def test_statistics_print_sizes_in_units_and_never_too_low():
    assert str(TrainStats((3 << 30) + 1, 1000, ("aten.sort",), 12, 2, 512 << 20, 1.254)) == (
        "TrainStats(peak 3.1 GiB, transient 1000 B, planned 512 MiB, planned slowdown 1.25x, "
        "kernels 12, compilations 2, fallback ops: aten.sort)"
    )
    assert "peak 0 B, transient 1 KiB" in str(TrainStats(0, 1024, (), 0, 0, 0, 1.0))
