"""A step follows whatever Python value its code reads, or refuses the code by name."""

import copy
import functools
import os
import signal
import subprocess
import sys
import types
import venv
import warnings

import numpy as np
import pytest
import torch
from greenroom.torch import TrainStep, UnsupportedStepError
from torch import nn
from train_pair import Pair, adamw, assert_same_bits, batch, momentum, small_net

mse = nn.functional.mse_loss


def followed(loss_fn, change):
    pair = Pair(None, momentum, loss_fn)
    pair.train(2)
    compilations = pair.step.stats().compilations
    change()
    pair.train(2)
    assert compilations == 1


def holder(value):
    return types.SimpleNamespace(inner=types.SimpleNamespace(value=value))


def with_class_attribute():
    class Schedule:
        gain = 1.0

        @property
        def now(self):
            return self.gain

    return Schedule()


# What holds the value, how the code reads it, and how it changes.
VALUES = {
    "array": (lambda: np.ones(3, "f"), lambda a: torch.from_numpy(a), lambda a: a.fill(3)),
    "array element": (lambda: np.ones(3), lambda a: float(a[1]), lambda a: a.fill(3)),
    "long list": (lambda: [1.0] * 5000, lambda x: x[4000], lambda x: x.__setitem__(4000, 3.0)),
    "large dict": (
        lambda: dict.fromkeys(range(2000), 1),
        lambda d: d[7],
        lambda d: d.update({7: 3}),
    ),
    "computed name": (
        lambda: holder(1.0),
        lambda h: getattr(h.inner, "VALUE".lower()),
        lambda h: setattr(h.inner, "value", 3.0),
    ),
    "class attribute": (
        with_class_attribute,
        lambda s: s.now,
        lambda s: setattr(type(s), "gain", 3.0),
    ),
    "partial": (
        lambda: functools.partial(lambda k: k, k=1.0),
        lambda f: f(),
        lambda f: f.keywords.update(k=3.0),
    ),
    "default": (
        lambda: lambda k=1.0: k,
        lambda f: f(),
        lambda f: setattr(f, "__defaults__", (3.0,)),
    ),
    "marked function": (
        lambda: (gain := [1.0], torch.compiler.assume_constant_result(lambda: gain[0])),
        lambda pair: pair[1](),
        lambda pair: pair[0].__setitem__(0, 3.0),
    ),
    "other tensor": (
        lambda: holder(torch.ones(())),
        lambda h: h.inner.value,
        lambda h: setattr(h.inner, "value", torch.full((), 3.0)),
    ),
}


@pytest.mark.filterwarnings("ignore:TrainStep traces")
@pytest.mark.parametrize("name", VALUES)
@pytest.mark.parametrize("in_backward", [False, True])
def test_a_value_is_followed(name, in_backward):
    make, read, change = VALUES[name]
    value = make()

    class Scaled(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return x.clone()

        @staticmethod
        def backward(context, gradient):
            return gradient * read(value)

    def loss_fn(output, y):
        return mse(Scaled.apply(output) if in_backward else output * read(value), y)

    followed(loss_fn, lambda: change(value))


@pytest.mark.filterwarnings("ignore:TrainStep traces")
def test_the_environment_is_followed(monkeypatch):
    monkeypatch.setenv("GAIN", "1")
    followed(
        lambda out, y: mse(out, y) * float(os.getenv("GAIN")),
        lambda: monkeypatch.setenv("GAIN", "3"),
    )


def test_code_that_dynamo_cannot_read_is_traced_on_each_step_with_a_warning(tmp_path):
    (tmp_path / "gain").write_text("1")
    with pytest.warns(RuntimeWarning, match="again on every step"):
        followed(
            lambda out, y: mse(out, y) * float((tmp_path / "gain").read_text()),
            lambda: (tmp_path / "gain").write_text("3"),
        )


def remembered(kind, read):
    """`read` behind a mark or a cache, and what makes that forget."""
    mark = torch.compiler.assume_constant_result
    wrap = mark if kind.startswith("marked") else functools.cache
    if kind.endswith("method"):

        class Schedule:
            now = wrap(lambda self: read())

        schedule = Schedule()
        return lambda: schedule.now(), getattr(Schedule.now, "cache_clear", list)
    function = wrap(lambda scale: read() * scale)
    return lambda: function(1), getattr(function, "cache_clear", list)


@pytest.mark.parametrize("kind", ["marked", "marked method", "cached", "cached method"])
@pytest.mark.parametrize("result", [float, torch.tensor])
def test_a_remembered_result_changes_when_it_does_in_eager_mode(kind, result):
    gain = [1.0]
    read, forget = remembered(kind, lambda: result(gain[0]))
    pair = Pair(None, momentum, lambda out, y: mse(out * read(), y))
    pair.train(2)
    gain[0] = 3.0
    pair.train(2)
    forget()
    pair.train(2)
    assert pair.step.stats().compilations == 2


@pytest.mark.parametrize("kind", ["marked", "cached"])
def test_a_remembered_function_that_dynamo_cannot_read_needs_no_trace_on_each_step(kind, tmp_path):
    (tmp_path / "gain").write_text("1")
    path = str(tmp_path / "gain")
    read, forget = remembered(kind, lambda: float(np.loadtxt(path)))
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        followed(
            lambda out, y: mse(out * read(), y),
            lambda: ((tmp_path / "gain").write_text("3"), forget()),
        )


def test_a_branch_on_a_cached_result_is_the_one_whose_values_are_followed():
    settings = types.SimpleNamespace(first=True, gains=[1.0, 2.0])
    is_first = functools.cache(lambda: settings.first)
    is_first()
    settings.first = False
    followed(
        lambda out, y: mse(out, y) * settings.gains[0 if is_first() else 1],
        lambda: settings.gains.__setitem__(0, 3.0),
    )


def test_a_cached_object_is_followed_and_so_is_another_cache():
    owner = types.SimpleNamespace(settings=functools.cache(lambda: {"gain": 1.0}))
    pair = Pair(None, momentum, lambda out, y: mse(out, y) * owner.settings()["gain"])
    pair.train(2)
    owner.settings()["gain"] = 3.0
    pair.train(2)
    owner.settings = functools.cache(owner.settings.__wrapped__)
    pair.train(2)


def test_a_cached_function_of_a_weight_passes_its_gradient():
    squared = functools.cache(lambda layer: layer.weight.square())

    class Squaring(nn.Linear):
        def forward(self, x):
            return x @ squared(self).T + self.bias

    pair = Pair(Squaring(5, 3), momentum)
    for _ in range(3):
        pair.train(1)
        squared.cache_clear()
    assert pair.step.stats().compilations == 1


def test_a_cache_by_buffer_and_a_marked_function_with_a_side_effect_are_refused():
    model, calls = small_net(), []
    model.register_buffer("gain", torch.ones(()))
    doubled = functools.cache(lambda gain: gain * 2)
    counted = torch.compiler.assume_constant_result(lambda: calls.append(1) or len(calls))
    for read, message in [(lambda: doubled(model.gain), "takes a buffer"), (counted, "sets calls")]:
        step = TrainStep(model, lambda out, y, read=read: mse(out, y) * read(), adamw(model))
        with pytest.raises(UnsupportedStepError, match=message):
            step(*batch(0))


class Interrupting(float):
    """A guard compares it in Python."""

    signals = ()
    __hash__ = float.__hash__

    def __eq__(self, other):
        signals, Interrupting.signals = Interrupting.signals, ()
        for number in signals:
            signal.raise_signal(number)
        return float(self) == other


def test_ctrl_c_inside_a_guard_comes_out():
    gains = {1.0: 2.0}
    pair = Pair(None, momentum, lambda out, y: mse(out, y) * gains[1.0])
    pair.train(1)
    gains.clear()
    gains[Interrupting(1)] = 2.0
    Interrupting.signals = (signal.SIGINT,)
    with pytest.raises(KeyboardInterrupt):
        pair.step(*batch(0))
    pair.train()


def with_setup_context(gain):
    class Scaled(torch.autograd.Function):
        forward = staticmethod(lambda x: x.clone())
        setup_context = staticmethod(lambda *_: None)
        backward = staticmethod(lambda context, gradient: gradient * gain[0])

    return lambda x: Scaled.apply(x)


def with_custom_op(gain):
    name, schema = f"guards::copy{id(gain)}", "(Tensor x) -> Tensor"
    op = torch.library.custom_op(name, lambda x: x.clone(), mutates_args=(), schema=schema)
    op.register_fake(lambda x: torch.empty_like(x))
    op.register_autograd(lambda context, gradient: gradient * gain[0])
    return op


@pytest.mark.filterwarnings("ignore::greenroom.torch.FallbackWarning")
@pytest.mark.parametrize("kind", [list, torch.tensor])
@pytest.mark.parametrize(
    "make",
    [
        with_setup_context,
        with_custom_op,
        lambda gain: torch.compiler.allow_in_graph(lambda x: x * gain[0]),
    ],
)
def test_what_a_function_reads_unseen_by_dynamo_is_followed(make, kind):
    gain = kind([1.0])
    function = make(gain)
    followed(lambda out, y: mse(function(out), y), lambda: gain.__setitem__(0, 3.0))


class Anchored(nn.Linear):
    def __init__(self):
        super().__init__(5, 3)
        self.anchors, self.bias.gain = {self.weight: torch.ones(3, 5)}, 2.0

    def forward(self, x):
        weights = [w for w in self.parameters() if isinstance(w, nn.Parameter)]
        pull = sum((w - self.anchors[w]).square().mean() for w in weights if w in self.anchors)
        return super().forward(x) * getattr(self.bias, "gain", 1.0) + pull


def test_parameters_keep_their_identity_type_and_attributes():
    pair = Pair(Anchored(), momentum)
    pair.twin.bias.gain = 2.0
    pair.train()


@pytest.mark.parametrize("size", [None, 8])
def test_a_cache_is_not_left_with_a_fake_tensor(size):
    ramp = functools.lru_cache(size)(lambda count: torch.arange(count) + 1.0)
    Pair(None, momentum, lambda out, y: mse(out * ramp(3), y)).train()


def test_side_effects_of_code_that_dynamo_cannot_read_are_refused_and_undone():
    draws, log = np.random.default_rng(0), holder([])
    for effect, message in [
        (lambda: draws.random(), "draws from draws"),
        (lambda: log.inner.value.append(1), "sets log.inner.value"),
    ]:

        def loss_fn(out, y, effect=effect):
            os.getpid(), effect()
            return mse(out, y)

        with pytest.raises(UnsupportedStepError, match=message):
            Pair(None, momentum, loss_fn).train()
    assert (draws.random(), log.inner.value) == (np.random.default_rng(0).random(), [])


def own_generator(output, y):
    return mse(output, y + torch.rand(3, generator=torch.Generator().manual_seed(1)))


def forked_generator(output, y):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(1)
        return mse(output, y + torch.rand(3))


@pytest.mark.parametrize("loss_fn", [own_generator, forked_generator])
def test_a_loss_that_seeds_its_draws_is_refused(loss_fn):
    model = small_net()
    with pytest.raises(UnsupportedStepError, match="generator"):
        TrainStep(model, loss_fn, adamw(model))(*batch(0))


@pytest.mark.filterwarnings("ignore::greenroom.torch.FallbackWarning")
def test_pytorchs_own_draws_resume_with_the_optimizers_state():
    model = small_net()
    optimizer = adamw(model)
    step = TrainStep(
        model, lambda out, y: (mse(out, y), torch.randperm(50), torch.randint(99, (9,))), optimizer
    )
    first = step(*batch(0))[1:]
    saved = copy.deepcopy(optimizer.state_dict())
    second = step(*batch(0))[1:]
    optimizer.load_state_dict(saved)
    assert_same_bits(step(*batch(0))[1:], second)
    assert not any(map(torch.equal, first, second))


@pytest.mark.filterwarnings("ignore::greenroom.torch.FallbackWarning")
@pytest.mark.parametrize(
    "function",
    [
        torch.linalg.inv,
        torch.linalg.cholesky,
        torch.vmap(torch.cos),
    ],
)
def test_ordinary_pytorch_trains(function):
    Pair(None, momentum, lambda out, y: function(out.T @ out + torch.eye(3)).mean()).train()


@pytest.mark.filterwarnings("ignore::greenroom.torch.FallbackWarning")
def test_a_singular_matrix_fails_the_step_as_it_does_eager_mode():
    pair = Pair(None, momentum, lambda out, y: (out[:3] * 0).inverse().sum())
    with pytest.raises(RuntimeError, match=r"singular.*updated no variable"):
        pair.step(*batch(0))


def test_a_part_that_is_itself_compiled_trains():
    pair = Pair()
    pair.model[0].compile(backend="eager")
    pair.model(batch(0)[0])
    pair.train()


def test_pytorch_may_be_installed_outside_the_environment(tmp_path):
    venv.create(tmp_path)
    script = "from train_pair import Pair; Pair().train(1)"
    paths = {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([tmp_path / "bin/python", "-c", script], env=os.environ | paths, check=True)


def test_a_gradient_passes_through_to_dense():
    Pair(None, momentum, lambda out, y: mse(out, y) + mse(out.to_dense(), y)).train(2)
