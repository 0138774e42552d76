"""Sharded weights on real processes, against eager PyTorch on the joined batch.

Nothing is computed in the test's own process, so that it has no threads when it forks.
"""

import copy
import os
import re
import signal
from pathlib import Path

import greenroom
import pytest
import safetensors.torch
import torch
import torch.distributed as dist
import transformers
from forked_ranks import run_ranks
from greenroom.torch import TrainStep, UnsupportedStepError
from test_parallel_gloo import joined_batch, own, together, train_and_compare, whole_state
from torch import nn
from torch.nn.functional import cross_entropy, mse_loss
from train_pair import Pair, adamw, assert_same_bits, batch, momentum, small_net
from training_workloads import Logits, token_loss

SAMPLE = Path(__file__).parents[2] / "files/distributed_checkpoint_v1"


def sharded(*args, **options):
    return together(*args, shard_weights=True, **options)


def sent(step):
    return greenroom._core.parse_size(re.search(r"a rank sends (.*)", step.describe())[1])


def deep_net(width=43):
    torch.manual_seed(0)
    layers = [nn.Linear(5, width), *(nn.Linear(width, width) for _ in range(8))]
    return nn.Sequential(*(each for x in layers for each in (x, nn.Tanh())), nn.Linear(width, 3))


def check_optimizers():
    def plain(model):
        return torch.optim.SGD(model.parameters(), 0.1, weight_decay=0.1)

    def amsgrad(model):
        return torch.optim.Adam(model.parameters(), 0.01, amsgrad=True)

    train_and_compare(sharded(bucket_size=64))
    train_and_compare(sharded(None, momentum, accumulate=2, clip_grad_norm=0.3, bucket_size=64))
    train_and_compare(sharded(None, plain, clip_grad_value=0.05))
    train_and_compare(
        sharded(None, amsgrad, accumulate=2, clip_grad_norm=0.3, memory_budget="8MiB")
    )
    with pytest.raises(UnsupportedStepError, match="can work on shards"):
        sharded(None, lambda model: torch.optim.Adafactor(model.parameters()))


def check_the_budget_decides_what_stays(folder):
    steps = [
        sharded(deep_net(), momentum, bucket_size=4096, **budget)
        for budget in ({}, {"memory_budget": "8MiB"})
    ]
    for pair in steps:
        train_and_compare(pair, steps=2)
    assert_same_bits(*(whole_state(pair.model) for pair in steps))
    assert sent(steps[1].step) < 0.85 * sent(steps[0].step)

    def wide(**options):
        return sharded(
            deep_net(400), momentum, bucket_size="512KiB", swap_directory=folder, **options
        )

    with pytest.raises(greenroom.OutOfMemoryError) as refusal:
        wide(memory_budget=1).step.compile(*own(joined_batch(0)))
    floor = re.search(r"fits is (.*)\.", str(refusal.value))[1]
    train_and_compare(tight := wide(memory_budget=floor), steps=2)
    assert tight.step.stats().peak_bytes <= greenroom._core.parse_size(floor) < 9 * 400 * 400 * 4


def check_a_language_model():
    """It has tied and frozen weights, and each rank has its own lengths."""
    sizes = {"hidden_size": 20, "intermediate_size": 29, "num_attention_heads": 2, "vocab_size": 53}
    config = transformers.LlamaConfig(
        **sizes, num_hidden_layers=3, tie_word_embeddings=True, use_cache=False
    )
    torch.manual_seed(0)
    model = Logits(transformers.LlamaForCausalLM(config))
    model.model.model.layers[1].mlp.requires_grad_(False)
    pair = sharded(model, momentum, token_loss, bucket_size=2048, clip_grad_norm=1.0)
    for index, rounds in enumerate((False, False, False, True)):
        generator = torch.Generator().manual_seed(index)
        shapes = [
            (1 + (rank + index) % 3, 4 + rank + index) for rank in range(dist.get_world_size())
        ]
        batches = [torch.randint(53, shape, generator=generator) for shape in shapes]
        with torch.autocast("cpu", torch.bfloat16, enabled=rounds):
            pair.step(batches[dist.get_rank()], batches[dist.get_rank()])
            loss = sum(token_loss(pair.twin(ids), ids) for ids in batches) / len(batches)
        loss.backward()
        nn.utils.clip_grad_norm_(pair.twin.parameters(), 1.0)
        pair.twin_optimizer.step()
        pair.twin_optimizer.zero_grad()
        expected = pair.twin.state_dict()
        torch.testing.assert_close(
            whole_state(model), expected, rtol=1e-4, atol=1e-3 if rounds else 1e-6
        )
    with torch.inference_mode():
        torch.testing.assert_close(model(batches[0]), pair.twin(batches[0]), rtol=0, atol=1e-2)


def check_parameters_behave_as_whole_ones():
    pair = sharded()
    train_and_compare(pair, steps=1)
    for model in (pair.model, pair.twin):
        with torch.no_grad():
            model.to("cpu")[0].weight.mul_(2)[1, 2].item()
            model[0].bias.data.add_(1)
            model[2].load_state_dict(small_net()[2].state_dict())
    torch.testing.assert_close(copy.deepcopy(pair.model).state_dict(), pair.twin.state_dict())
    train_and_compare(pair, steps=2)
    with pytest.raises(TypeError, match="keeps its type"):
        pair.model.double()
    with pytest.raises(ValueError, match="shard_weights=True"):
        TrainStep(pair.model, mse_loss, pair.optimizer)


def everything(rank, ranks, folder):
    check_optimizers()
    check_parameters_behave_as_whole_ones()
    check_the_budget_decides_what_stays(folder)
    if ranks == 3:
        check_a_language_model()


@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_they_match_one_process_on_the_joined_batch(ranks, tmp_path):
    run_ranks(everything, ranks, tmp_path)


def train_on_twelve_rows(rank, ranks, folder, checkpoint, steps):
    """It starts with no weights."""
    with torch.device("meta" if ranks > 1 else "cpu"):
        model = small_net()
    step = TrainStep(
        model, mse_loss, adamw(model), process_group=dist.group.WORLD, shard_weights=True
    )
    if ranks > 1:
        with pytest.raises(ValueError, match="load_weights"):
            step(*own(batch(0, 12)))
    if steps.start == 0:
        safetensors.torch.save_model(small_net(), folder / f"{rank}.safetensors")
        step.load_weights(folder / f"{rank}.safetensors")
    else:
        step.load_checkpoint(checkpoint)
    for index in steps:
        step(*own(batch(index, 12)))
    step.save_checkpoint(checkpoint)
    step.save_weights(folder / "model.safetensors")


def compare_with_eager(rank, ranks, folder, weights, steps):
    pair = Pair()
    for index in range(steps):
        pair.eager(*batch(index, 12))
    torch.testing.assert_close(safetensors.torch.load_file(weights), pair.twin.state_dict())


def in_folder(folder, function, ranks, *args):
    folder.mkdir()
    run_ranks(lambda *first: function(*first, *args), ranks, folder)


def test_a_checkpoint_resumes_at_any_rank_count_and_exports(tmp_path):
    checkpoint = tmp_path / "checkpoint"
    for start, ranks in zip((0, 2, 4, 6), (3, 4, 1, 2), strict=True):
        in_folder(
            tmp_path / str(ranks), train_on_twelve_rows, ranks, checkpoint, range(start, start + 2)
        )
        if ranks == 4:  # As a kill between the two renamings leaves it.
            checkpoint.rename(tmp_path / "checkpoint.previous")
    in_folder(tmp_path / "eager", compare_with_eager, 1, tmp_path / "2/model.safetensors", 8)
    assert [path.name for path in tmp_path.glob("checkpoint*")] == ["checkpoint"]


def resume_the_sample(rank, ranks, folder):
    pair = Pair()
    for index in range(2):
        pair.eager(*batch(index, 12))
    pair.step.load_checkpoint(SAMPLE)
    pair.train(2)
    (folder / "notes").mkdir()
    (folder / "notes/thesis.txt").write_text("mine")
    with pytest.raises(FileExistsError, match="other files"):
        pair.step.save_checkpoint(folder / "notes")
    other = nn.Linear(5, 3)
    with pytest.raises(ValueError, match="not a checkpoint of this step"):
        TrainStep(other, cross_entropy, adamw(other)).load_checkpoint(SAMPLE)


@pytest.mark.skipif(torch.__version__ < "2.16", reason="PyTorch 2.16 pickled its metadata")
def test_the_sample_of_version_1_keeps_its_meaning(tmp_path):
    run_ranks(resume_the_sample, 1, tmp_path)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
def test_a_lost_rank_ends_the_others(how, tmp_path):
    def lose_one(rank, ranks, folder):
        sharded().step.save_checkpoint(folder / "checkpoint")
        quick = sharded(collective_timeout=1.5)
        quick.step.compile(*own(joined_batch(0)))
        dist.barrier()
        if rank == 1:
            os.kill(os.getpid(), how)
        with pytest.raises(greenroom.Error, match=r"bucket|graphs"):
            quick.step(*own(joined_batch(0)))
        Pair().step.load_checkpoint(folder / "checkpoint")

    run_ranks(lose_one, 2, tmp_path, lost=[1])
