"""Between TrainStep's steps, the model and the optimizer are ordinary PyTorch objects."""

import collections
import copy
import dataclasses
import gc
import io
import signal

import greenroom
import numpy as np
import pytest
import safetensors.torch
import torch
from greenroom.torch import TrainStep
from torch import nn
from torch.utils.checkpoint import checkpoint
from train_pair import Pair, adamw, assert_same_bits, batch, momentum, small_net, snapshot
from training_accuracy import eager_step

mse = nn.functional.mse_loss


def with_dropout():
    return nn.Sequential(*small_net()[:2], nn.Dropout(0.5), nn.Linear(7, 3))


def edit_in_place(model, optimizer):
    with torch.no_grad():
        model[0].weight.mul_(0.5)
    for state in optimizer.state.values():
        for value in state.values():
            value.mul_(2)


def assign_data(model, optimizer):
    model[0].weight.data = torch.full((7, 5), 0.1)


def swap_data(model, optimizer):
    a, b = model[0].bias, model[2].weight
    a.data, b.data = b.data[0], torch.stack([a.data] * 3)


def load_model(model, optimizer):
    model.load_state_dict(small_net().state_dict())


def load_optimizer(model, optimizer):
    state = copy.deepcopy(optimizer.state_dict())
    state["state"][0] = {key: value * 3 for key, value in state["state"][0].items()}
    state["param_groups"][0]["lr"] /= 2
    optimizer.load_state_dict(state)


def clear_optimizer(model, optimizer):
    optimizer.state.clear()


def step_eagerly(model, optimizer):
    eager_step(model, mse, optimizer)(*batch(99))


@pytest.mark.parametrize("make_optimizer", [adamw, momentum])
def test_changes_between_steps_are_honoured_with_no_compilation(make_optimizer):
    pair = Pair(None, make_optimizer)
    pair.train()
    for change in (
        edit_in_place,
        assign_data,
        swap_data,
        load_model,
        load_optimizer,
        clear_optimizer,
        step_eagerly,
    ):
        for side in pair.sides():
            change(*side)
        pair.train(2)
    assert pair.step.stats().compilations == 1


@pytest.mark.parametrize("make_optimizer", [adamw, momentum])
def test_it_takes_over_from_eager_and_the_model_outlives_it(make_optimizer):
    pair = Pair(None, make_optimizer)
    for side in pair.sides():
        step_eagerly(*side)
    pair.train()
    del pair.step
    gc.collect()
    pair.step = eager_step(pair.model, mse, pair.optimizer)
    pair.train()


def test_a_replaced_layer_keeps_its_weights():
    pair = Pair(None, lambda model: torch.optim.Adam(model[0].parameters()))
    pair.train()
    old, other = pair.model[2], nn.Linear(7, 3)
    kept = copy.deepcopy(old.state_dict())
    pair.model[2], pair.twin[2] = other, copy.deepcopy(other)
    pair.train()
    assert_same_bits(old.state_dict(), kept)


def test_an_alias_from_before_the_first_step_follows_the_weight():
    pair = Pair()
    aliases = [
        (model[0].weight.data, model[2].weight.detach().numpy()[1]) for model, _ in pair.sides()
    ]
    pair.train()
    torch.testing.assert_close(*aliases)


# From an array of 70 numbers, 35 of them as a tensor.
FROM_ARRAY = {
    "from_numpy": lambda a: torch.from_numpy(a)[:35],
    "a view that is dropped": lambda a: torch.as_tensor(a.reshape(35, 2).T[1]),
    "from_dlpack": lambda a: torch.from_dlpack(a[35:]),
    "frombuffer": lambda a: torch.frombuffer(a, dtype=torch.float32, count=35),
    "memoryview": lambda a: torch.frombuffer(memoryview(a), dtype=torch.float32, count=35),
}


def numbers():
    return np.random.default_rng(0).standard_normal(70, np.float32)


def pair_over(tensors):
    pair = Pair(None, lambda model: torch.optim.SGD(model.parameters(), lr=0.1))
    for (model, _), tensor in zip(pair.sides(), tensors, strict=True):
        model[0].weight.data = tensor.view(7, 5)
    return pair


@pytest.mark.parametrize("name", FROM_ARRAY)
def test_an_array_that_a_weight_was_made_from_is_its_alias_for_as_long_as_it_lives(name):
    arrays = [numbers(), numbers()]
    pair = pair_over(map(FROM_ARRAY[name], arrays))
    pair.train()
    torch.testing.assert_close(*arrays)
    arrays[0] *= 2
    arrays[1] *= 2
    pair.train()
    torch.testing.assert_close(*arrays)
    address = pair.model[0].weight.data_ptr()
    arrays.clear()
    pair.train()
    assert pair.model[0].weight.data_ptr() != address


def test_a_tensor_behind_the_array_that_a_weight_was_made_from_follows_it():
    tensors = [torch.tensor(numbers()[:35]) for _ in range(2)]
    pair_over(torch.from_numpy(tensor.numpy()) for tensor in tensors).train()
    torch.testing.assert_close(*tensors)


def test_a_mapped_array_gives_its_file_the_updates(tmp_path):
    paths = [tmp_path / "ours.npy", tmp_path / "eager.npy"]
    for path in paths:
        np.save(path, numbers()[:35])
    pair_over(torch.from_numpy(np.load(path, mmap_mode="r+")) for path in paths).train()
    torch.testing.assert_close(*map(np.load, paths))


@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
def test_a_weight_from_a_read_only_file_trains_apart_from_it(tmp_path):
    np.save(tmp_path / "weight.npy", numbers()[:35])
    array = np.load(tmp_path / "weight.npy", mmap_mode="r")
    pair_over([torch.from_numpy(array), torch.tensor(array)]).train()
    assert np.array_equal(array, numbers()[:35])


def test_an_alias_of_the_optimizers_state_follows_it():
    pair = Pair()
    for side in pair.sides():
        step_eagerly(*side)
    aliases = [optimizer.state[model[0].weight]["exp_avg"][1] for model, optimizer in pair.sides()]
    pair.train()
    torch.testing.assert_close(*aliases)


def test_an_alias_that_is_set_aside_keeps_its_values():
    pair = Pair()
    pair.train()
    kept = []
    for model, _ in pair.sides():
        kept.append(model[0].weight.data)
        model[0].weight.data = torch.full((7, 5), 0.1)
    pair.train()
    torch.testing.assert_close(*kept)
    for model, _ in pair.sides():
        model[0].weight.data = kept.pop(0)
    pair.train()


def test_ctrl_c_at_any_moment_leaves_whole_steps():
    class Counters(nn.Module):
        def forward(self):
            return sum(weight.sum() for weight in self.weights)

    model = Counters()
    model.weights = nn.ParameterList(torch.zeros(20_000) for _ in range(30))
    step = TrainStep(model, torch.neg, torch.optim.SGD(model.parameters(), lr=1))
    step()
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for delay in range(1, 30):
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, delay * 1e-4)
                for _ in range(10_000):
                    step()
            assert torch.cat(list(model.weights)).unique().numel() == 1
    finally:
        signal.signal(signal.SIGALRM, previous)


def test_a_change_of_type_compiles_again():
    pair = Pair(None, lambda model: torch.optim.SGD(model.parameters(), lr=0.1))
    pair.train()
    for model, _ in pair.sides():
        model.double()
    pair.train(draw=lambda index: [tensor.double() for tensor in batch(index)])


def test_two_steps_can_take_turns_on_one_model():
    def run(make_step):
        model = small_net()
        steps = [make_step(model, mse, adamw(model)), make_step(model, mse, momentum(model))]
        return [steps[index % 2](*batch(index)) for index in range(6)], model.state_dict()

    torch.testing.assert_close(run(TrainStep), run(eager_step))


def test_batch_norm_follows_train_and_eval():
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(2, 4, 3, bias=False), nn.BatchNorm2d(4), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    )
    pair = Pair(model, momentum)
    for training in (True, False, True):
        for side, _ in pair.sides():
            side.train(training)
        pair.train(draw=lambda index: (torch.randn(3, 2, 6, 6), torch.randn(3, 4)))
    assert pair.step.stats().compilations == 2
    assert int(model[1].num_batches_tracked) == 6
    assert_same_bits(
        safetensors.torch.load(safetensors.torch.save(model.state_dict())), model.state_dict()
    )


def test_channels_last_weights_stay_so():
    model = nn.Conv2d(3, 4, 3).to(memory_format=torch.channels_last)
    Pair(model).train(draw=lambda index: (torch.randn(2, 3, 5, 5), torch.randn(2, 4, 3, 3)))
    assert model.weight.is_contiguous(memory_format=torch.channels_last)


def test_buffers_may_be_updated_in_place_or_assigned():
    class Averaging(nn.Linear):
        def __init__(self):
            super().__init__(5, 3)
            self.register_buffer("mean", torch.zeros(5))
            self.register_buffer("calls", torch.zeros((), dtype=torch.int64))

        def forward(self, x):
            self.calls += 1
            self.mean = 0.5 * self.mean + x.mean(0) / self.calls
            return super().forward(x - self.mean)

    Pair(Averaging()).train()


def test_python_values_that_the_code_reads_are_followed():
    weight, mask = 1.0, torch.ones(3)

    def loss_fn(output, y):
        return weight * ((output - y) * mask).square().mean()

    model = nn.Sequential(nn.Linear(5, 3), nn.LeakyReLU(0.1))
    pair = Pair(model, momentum, loss_fn)
    pair.train()
    mask[1] = 0
    model.epochs_seen = 1
    pair.train()
    assert pair.step.stats().compilations == 1
    weight = 3.0
    pair.train()
    mask = torch.tensor([0.0, 1, 2])
    pair.train()
    model[1].negative_slope = pair.twin[1].negative_slope = 0.5
    pair.train()


def test_structured_batches_and_outputs():
    Output = collections.namedtuple("Output", "sum product")

    class TwoInputs(nn.Linear):
        def forward(self, a, b, scale=1):
            return {"both": Output(super().forward(a + b), scale * super().forward(a * b))}

    def loss_fn(output, y):
        return mse(output["both"].sum, y["first"]) + mse(output["both"].product, y["second"][0])

    model = TwoInputs(5, 3)
    step = TrainStep(model, loss_fn, adamw(model))
    (a, first), (b, second) = batch(0), batch(1)
    a = a.t().contiguous().t()
    y = {"first": first, "second": [second]}
    for scale, call in [
        (1, lambda: step((a, b), y)),
        (2, lambda: step({"b": b, "a": a, "scale": 2}, y)),
        (3, lambda: step(a, b, y, scale=3)),
    ]:
        expected = loss_fn(model(a, b, scale), y).detach()
        torch.testing.assert_close(call(), expected)


def test_dropout_draws_anew_and_its_gradient_uses_the_same_mask():
    class Dropped(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.ones(4000))

        def forward(self):
            return nn.functional.dropout(self.weight, 0.25)

    def masks(seed):
        torch.manual_seed(seed)
        model = Dropped()
        optimizer = torch.optim.SGD(model.parameters(), lr=0, momentum=1e-30)
        step = TrainStep(model, lambda output: (output.sum(), output), optimizer)
        for _ in range(2):
            _, output = step()
            torch.testing.assert_close(optimizer.state[model.weight]["momentum_buffer"], output)
            yield output != 0

    first, second = masks(1)
    assert float(first.float().mean()) == pytest.approx(0.75, abs=0.03)
    assert float((first & second).float().mean()) == pytest.approx(0.75**2, abs=0.03)
    assert torch.equal(next(masks(1)), first)
    assert not torch.equal(next(masks(2)), first)


def test_an_ordinary_checkpoint_resumes_to_the_same_bits_with_dropout():
    def start():
        model = with_dropout()
        optimizer = adamw(model)
        return model, optimizer, TrainStep(model, mse, optimizer)

    model, optimizer, step = start()
    step(*batch(0))
    file = io.BytesIO()
    torch.save((model.state_dict(), optimizer.state_dict()), file)
    expected = [step(*batch(index)) for index in (1, 2)], snapshot(model, optimizer)

    for model, optimizer, step in (start(), (model, optimizer, step)):  # noqa: B020
        torch.manual_seed(5)
        weights, state = torch.load(io.BytesIO(file.getvalue()))
        model.load_state_dict(weights)
        optimizer.load_state_dict(state)
        assert_same_bits(([step(*batch(i)) for i in (1, 2)], snapshot(model, optimizer)), expected)


def test_autograd_notices_that_a_step_changed_the_weights():
    pair = Pair()
    pair.train(1)
    stale = pair.model(batch(0)[0]).sum()
    pair.train(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        stale.backward()


def test_each_gradient_is_freed_early_and_a_budget_holds():
    def build(budget):
        model = nn.Sequential(*(nn.Linear(256, 256) for _ in range(40)))
        return TrainStep(model, mse, adamw(model), budget)

    x, layer = torch.randn(2, 256), 256 * 257 * 4
    step = build("40MiB")
    losses = [step(x, x) for _ in range(3)]
    stats = step.stats()
    assert 0 < stats.transient_bytes < 3 * layer
    assert 3 * 40 * layer < stats.peak_bytes < 40 << 20
    assert len({float(loss) for loss in losses}) == 3

    with pytest.raises(greenroom.OutOfMemoryError):
        build("64KiB").compile(x, x)


@dataclasses.dataclass(slots=True)
class Settings:
    gain: float = 1.0


class Adjustable(nn.Module):
    def __init__(self):
        super().__init__()
        self.net, self.settings, self.flags = small_net(), Settings(), set()

    def forward(self, x):
        y = self.net(x) * self.settings.gain + getattr(self, "shift", 0.0)
        return -y if "negate" in self.flags else y


@pytest.mark.parametrize(
    "change",
    [
        lambda model: setattr(model, "shift", 3.0),
        lambda model: setattr(model.settings, "gain", 3.0),
        lambda model: model.flags.add("negate"),
    ],
)
def test_a_new_attribute_a_slot_and_a_set_are_watched(change):
    pair = Pair(Adjustable())
    pair.train()
    for model, _ in pair.sides():
        change(model)
    pair.train()
    assert pair.step.stats().compilations == 2


class Reentrant(nn.Sequential):
    def forward(self, x):
        x = x.clone().requires_grad_()
        return self[2](self[1](checkpoint(self[0], x, use_reentrant=True)))


def test_weights_inside_a_reentrant_checkpoint_train():
    Pair(Reentrant(*small_net())).train()


def test_saved_weights_may_have_any_type_that_the_engine_has(tmp_path):
    model = small_net()
    for dtype in (torch.uint16, torch.uint32, torch.uint64):
        model.register_buffer(f"counts{dtype.itemsize}", torch.tensor([1, 60_000], dtype=dtype))
    TrainStep(model, mse, adamw(model)).save_weights(tmp_path / "model.safetensors")
    saved = safetensors.torch.load_file(tmp_path / "model.safetensors")
    assert_same_bits(saved, dict(model.state_dict()))
