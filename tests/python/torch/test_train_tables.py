"""TrainStep on embedding tables: updates by rows, sparse gradients, bags and the cache."""

import copy
import os

import greenroom
import numpy as np
import pytest
import safetensors.torch
import torch
from greenroom.torch import TrainStep
from torch import nn
from train_pair import Pair, assert_same_bits

MIB = 1 << 20
ROWS = 80_000


def sgd(model):
    return torch.optim.SGD([p for p in model.parameters() if p.requires_grad], lr=0.1)


class Pairs(nn.Module):
    def __init__(self, rows, sparse):
        super().__init__()
        torch.manual_seed(0)
        self.table = nn.Embedding(rows, 64, padding_idx=3, sparse=sparse)

    def forward(self, ids):
        return (self.table(ids[:, :2]) * self.table(ids[:, 2:])).sum(2)


def ids_of(rows):
    def draw(index):
        generator = torch.Generator().manual_seed(index)
        ids = torch.randint(rows, (6 + index, 4), generator=generator)
        ids[:2] = torch.tensor([[3, 5, 5, rows - 1], [5, 0, 3, 5]])
        return ids, torch.randn(len(ids), 2, generator=generator)

    return draw


@pytest.mark.parametrize("sparse", [False, True])
def test_a_table_beyond_the_budget_is_updated_by_rows(sparse, tmp_path):
    pair = Pair(Pairs(ROWS, sparse), sgd, memory_budget=4 * MIB, swap_directory=tmp_path)
    pair.train(3, ids_of(ROWS))
    assert pair.step.stats().peak_bytes < MIB


def test_weight_decay_reaches_every_row_of_a_large_table():
    pair = Pair(Pairs(ROWS, sparse=False), sgd)
    pair.train(1, lambda _: ids_of(ROWS)(0))
    for _, optimizer in pair.sides():
        optimizer.param_groups[0]["weight_decay"] = 0.5
    pair.train(1, lambda _: ids_of(ROWS)(0))


@pytest.mark.filterwarnings("ignore:Sparse invariant")
@pytest.mark.parametrize("kind", [torch.optim.SparseAdam, torch.optim.Adagrad])
def test_an_optimizer_gets_the_sparse_gradients_that_it_would(kind):
    pair = Pair(Pairs(40, sparse=True), lambda model: kind(model.parameters(), 0.1), accumulate=2)
    pair.train(4, ids_of(40))


def cached_pair(model, folder, make_optimizer=sgd):
    return Pair(model, make_optimizer, memory_budget=4 * MIB, swap_directory=folder)


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_cached_table_follows_edits_between_steps(tmp_path):
    pair, draw = cached_pair(Pairs(ROWS, sparse=True), tmp_path), ids_of(ROWS)
    pair.train(2, draw)
    for model, _ in pair.sides():
        model.table.weight.data[5] = 1
    pair.train(1, draw)
    earlier = pair.model.table.weight.detach()
    expected = earlier.clone()
    for model, _ in pair.sides():
        model.table.weight.data = model.table.weight * 0.5
    pair.train(1, draw)
    assert_same_bits(earlier, expected)
    if (child := os.fork()) == 0:
        os._exit(0)
    os.waitpid(child, 0)
    pair.train(1, draw)


def test_an_alias_of_a_cached_table_sees_its_updates_and_only_delays_its_move(tmp_path):
    pair = cached_pair(Pairs(ROWS, sparse=False), tmp_path)
    alias = pair.model.table.weight.detach()
    pair.train(2, ids_of(ROWS))
    torch.testing.assert_close(alias, pair.twin.table.weight)
    address = alias.data_ptr()
    del alias
    pair.train(1, lambda _: ids_of(ROWS)(1))
    assert pair.model.table.weight.data_ptr() != address


def test_a_table_moves_out_of_a_private_mapping_that_nothing_else_has(tmp_path):
    pair, path = cached_pair(Pairs(ROWS, sparse=True), tmp_path), tmp_path / "table.npy"
    np.save(path, pair.model.table.weight.detach())
    saved = path.read_bytes()
    pair.model.table.weight.data = torch.from_numpy(np.load(path, mmap_mode="c"))
    address = pair.model.table.weight.data_ptr()
    pair.train(2, ids_of(ROWS))
    assert pair.model.table.weight.data_ptr() != address
    assert path.read_bytes() == saved


def test_a_bad_id_changes_nothing_in_a_cached_table(tmp_path):
    pair, draw = cached_pair(Pairs(ROWS, sparse=False), tmp_path), ids_of(ROWS)
    pair.train(1, draw)
    before, (ids, y) = copy.deepcopy(pair.model.state_dict()), draw(0)
    for wrong in (ROWS, -1):
        with pytest.raises(greenroom.Error, match=f"id {wrong} is outside"):
            pair.step(ids.masked_fill(ids == 0, wrong), y)
    assert_same_bits(pair.model.state_dict(), before)
    pair.train(1, draw)


class Fields(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.table, self.head = nn.Embedding(ROWS, 64), nn.Linear(64, 2)
        self.register_buffer("offsets", torch.arange(4) * (ROWS // 4))

    def forward(self, ids):
        return self.head(self.table((ids + self.offsets).view(len(ids) * 4)).view(-1, 4, 64).sum(1))


def test_the_cache_grows_with_the_batch(tmp_path):
    pair = cached_pair(Fields(), tmp_path)
    for extra in (0, 1, 200, 2, 249):
        pair.train(1, lambda _, extra=extra: ids_of(ROWS // 4)(extra))
    assert pair.step.stats().compilations == 3


def test_the_ids_of_a_cached_table_may_be_computed(tmp_path):
    pair = cached_pair(Fields(), tmp_path)
    pair.train(4, lambda index: ids_of(ROWS // 4)(index % 3))
    pair.step.save(tmp_path / "step.onnx")
    ids, y = ids_of(ROWS // 4)(0)
    (loss,) = greenroom.Session(tmp_path / "step.onnx").run([ids.numpy(), y.numpy()])
    torch.testing.assert_close(torch.from_numpy(loss), pair.eager(ids, y))


def test_a_frozen_table_is_read_from_its_file(tmp_path):
    model, path = Fields(), tmp_path / "table.safetensors"
    model.table.requires_grad_(False)
    pair = cached_pair(model, None)
    safetensors.torch.save_file({"table": model.table.weight}, path)
    model.table.weight.data = safetensors.torch.load_file(path)["table"]
    pair.train(3, ids_of(ROWS // 4))


@pytest.mark.filterwarnings("ignore:Sparse invariant")
def test_a_cached_table_takes_any_sparse_optimizer(tmp_path):
    def sparse_adam(model):
        return torch.optim.SparseAdam(model.parameters(), 0.1)

    cached_pair(Pairs(ROWS, sparse=True), tmp_path, sparse_adam).train(2, ids_of(ROWS))


class Bags(nn.Module):
    def __init__(self, rows, **options):
        super().__init__()
        torch.manual_seed(0)
        self.bags = nn.EmbeddingBag(rows, 64, **options)

    def forward(self, ids):
        if not self.bags.include_last_offset:
            return self.bags(ids)[:, :2]
        flat, starts = ids.flatten(), torch.arange(len(ids) + 1) * 4
        offsets = starts.masked_fill(starts == 8, 4)  # The second bag is empty.
        factors = flat.cos() if self.bags.mode == "sum" else None
        return self.bags(flat, offsets, factors)[:, :2]


@pytest.mark.filterwarnings("ignore:Sparse invariant")
@pytest.mark.parametrize("mode", ["sum", "mean"])
@pytest.mark.parametrize("options", [{}, {"include_last_offset": True, "padding_idx": 5}])
def test_sparse_bags_train_as_in_eager_mode(mode, options):
    def adagrad(model):
        return torch.optim.Adagrad(model.parameters(), 0.1)

    pair = Pair(Bags(40, mode=mode, sparse=True, **options), adagrad)
    pair.train(2, ids_of(40))
    assert not pair.step.stats().fallback_ops


@pytest.mark.parametrize("sparse", [False, True])
def test_bags_of_a_table_beyond_the_budget(sparse, tmp_path):
    cached_pair(Bags(ROWS, sparse=sparse), tmp_path).train(2, ids_of(ROWS))


def test_bad_offsets_are_an_error():
    model = nn.EmbeddingBag(9, 2, sparse=True)
    step = TrainStep(model, lambda y, target: (y * target).sum(), sgd(model))
    for offsets in ([1, 2], [0, 5]):
        with pytest.raises(greenroom.Error):
            step(torch.arange(4), torch.tensor(offsets), torch.ones(2))
