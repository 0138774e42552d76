"""Judges one random PyTorch program against eager mode in float64.

Each is a TrainStep, and runs again as a saved step under budgets. Every fourth also goes through
torch.compile. Half of them go on to inputs of other shapes, if they take any.
"""

import contextlib
import copy
import warnings

import numpy as np
import torch
from greenroom.torch import FallbackWarning, TrainStep
from greenroom.torch.backend import compile_graph
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch_programs import Author
from under_budgets import check_budgets

TOLERANCE = 1e-4  # Of a tensor's largest finite magnitude, plus one.
KINKED = ("relu", "relu_", "relu6", "hardswish", "hardtanh", "leaky_relu", "abs", "clamp",
          "clamp_max", "maximum", "amax", "max_pool2d")  # fmt: skip
OPTIMIZERS = (
    lambda weights: torch.optim.SGD(weights, lr=0.1, momentum=0.9),
    lambda weights: torch.optim.SGD(weights, lr=0.1, momentum=0.9, weight_decay=0.1, nesterov=True),
    lambda weights: torch.optim.AdamW(weights, lr=0.1, eps=1, weight_decay=0),
    lambda weights: torch.optim.Adam(weights, lr=0.1, eps=1, weight_decay=0.1, amsgrad=True),
)


class Shaken(torch.overrides.TorchFunctionMode):
    """Moves what reaches a kink by about float32's rounding, in one direction or the other."""

    def __init__(self, sign):
        super().__init__()
        self.sign, self.noise = sign, torch.Generator().manual_seed(0)

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name = getattr(func, "__name__", "")
        if name in KINKED:
            shake = self.sign * 2e-6 * torch.randn(args[0].shape, generator=self.noise)
            args = (args[0].add_(shake) if name == "relu_" else args[0] + shake, *args[1:])
        return func(*args, **(kwargs or {}))


def loss_and_results(results):
    """Each element has a weight of its own, and none of them is zero."""
    weights = (torch.arange(r.numel()).reshape(r.shape) % 7 - 2.5 for r in results)
    return sum((r * w).sum() for r, w in zip(results, weights, strict=True)) / 4, results


def eager_step(call, loss_fn, optimizer):
    def step(x):
        loss, results = loss_fn(call(x))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss, results

    return step


def compiled_step(model, loss_fn, optimizer):
    torch._dynamo.reset()
    return eager_step(
        torch.compile(model, backend=compile_graph, fullgraph=True), loss_fn, optimizer
    )


def other_inputs(author):
    """The first two that differ from the author's along an axis, and that the program takes."""
    x, found = author.x, []
    for axis in author.random.sample(range(x.dim()), x.dim()):
        for size in (x.size(axis) + 3, author.random.choice([1, x.size(axis) + 1])):
            other = author.draw([size if i == axis else n for i, n in enumerate(x.shape)])
            with contextlib.suppress(RuntimeError, ValueError, IndexError):
                if all(result.numel() for result in copy.deepcopy(author.program)(other)):
                    found.append(other)
    return found[:2]


def train(author, make_optimizer, make_step, dtype, inputs):
    """The last step's results and what it leaves, by name, and the step."""
    model = copy.deepcopy(author.program).to(dtype)
    optimizer = make_optimizer(model.parameters())
    step = make_step(model, loss_and_results, optimizer)
    results = [step(x.to(dtype))[1] for x in inputs][-1]
    found = dict(zip(model.results, results, strict=True)) | model.state_dict()
    for name, weight in model.named_parameters():
        found |= {f"{name}.{key}": value for key, value in optimizer.state.get(weight, {}).items()}
    return {name: tensor.detach().double().numpy().copy() for name, tensor in found.items()}, step


def differences(actual, exact, tolerance):
    """A NaN or an infinity must stand where the reference has one of the two."""
    assert actual.keys() == exact.keys()
    for name, expected in exact.items():
        finite = np.isfinite(expected)
        if not np.array_equal(np.isfinite(actual[name]), finite):
            yield f"{name} is finite in other places"
            continue
        error = np.abs(actual[name][finite] - expected[finite]).max(initial=0)
        if error > tolerance * (1 + np.abs(expected[finite]).max(initial=0)):
            yield f"{name} is off by {error:.1e}"


def check_program(seed, folder, run):
    """Returns False if eager mode's own result depends on rounding."""
    author = Author(seed)
    make_optimizer = author.random.choice(OPTIMIZERS)

    inputs = [author.x, *(other_inputs(author) if seed // 4 % 2 else ())]

    def eager(dtype):
        with sdpa_kernel(SDPBackend.MATH):  # The fused kernel loses large masks.
            return train(author, make_optimizer, eager_step, dtype, inputs)[0]

    exact, others = eager(torch.float64), [eager(torch.float32)]
    for sign in (-1, 1):
        with Shaken(sign):
            others.append(eager(torch.float64))
    if any(any(differences(other, exact, TOLERANCE / 4)) for other in others):
        return False

    for make_step in (compiled_step, TrainStep)[seed % 4 != 0 :]:
        with warnings.catch_warnings(action="error", category=RuntimeWarning):
            warnings.simplefilter("error", FallbackWarning)
            actual, step = train(author, make_optimizer, make_step, torch.float32, inputs)
        wrong = list(differences(actual, exact, TOLERANCE))
        assert not wrong, f"{make_step.__name__}: {'; '.join(wrong)}\n{author.program.source()}"
    step(author.x)  # The usual shape is the one that is saved.
    step.save(folder / "step.onnx")
    check_budgets(run, folder / "step.onnx", {"x": author.x.numpy()}, author.random, 2, 3)
    return True
