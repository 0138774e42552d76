"""Runs one check of the Python package against eager PyTorch, and prints its figure."""

import argparse
import copy
import functools
import re
import tempfile
from collections.abc import Callable
from typing import Any

import greenroom
import torch
import training_workloads
from greenroom.torch import TrainStep
from kit_process import KIT
from torch import nn

STEPS = 4


def within(limit: float, actual: list[torch.Tensor], expected: list[torch.Tensor]) -> str:
    ours, theirs = (
        torch.cat([t.detach().cpu().double().flatten() for t in side])
        for side in (actual, expected)
    )
    error = float((ours - theirs).norm() / theirs.norm())
    figure = f"relative error {error:.1e} (limit {limit:.0e})"
    if not error <= limit:
        raise SystemExit(figure)
    return figure


def session(device: str, cuda_graphs: bool = False) -> str:
    """From arrays on the host, and then between tensors on a stream of PyTorch's."""
    model, plain = (
        greenroom.Session(KIT / "digits.onnx", device=d, dims={"batch": 9}, cuda_graphs=cuda_graphs)
        for d in (device, "cpu")
    )
    x = torch.rand(9, *(model.inputs[0].shape or ())[1:])
    expected = list(map(torch.from_numpy, plain.run([x])))
    actual = list(map(torch.from_numpy, model.run([x.numpy()])))
    with torch.Stream(device):
        for _ in range(STEPS):
            outputs = [torch.empty_like(each, device=device) for each in expected]
            actual += model.run([x.to(device) * 1], outputs=outputs)
        return within(1e-5, actual, expected * (1 + STEPS))


def host_ops(device: str) -> str:
    def function(x: torch.Tensor) -> list[torch.Tensor]:
        whole = (x * 9).long()
        return [x.topk(3).values, whole.double() @ whole.double().T, torch.ones(4, device=x.device)]

    x = torch.randn(5, 40, device=device)
    return within(0, torch.compile(function, backend="greenroom")(x), function(x))


def workload_on(name: str, device: str, dropout: float = 0.0) -> tuple[Any, list[Any]]:
    workload = training_workloads.build(name, reduced=True, dropout=dropout)
    workload.model.to(device)
    return workload, [[t.to(device) for t in workload.batch(index)] for index in range(STEPS)]


def gradients(
    name: str, device: str, fused: bool, bfloat16: bool = False, mode: str | None = None
) -> str:
    """Of the last of a few batches, from a TrainStep or from torch.compile."""
    workload, batches = workload_on(name, device)
    model, twin = workload.model, copy.deepcopy(workload.model)
    # With no rate and next to no momentum, the velocities are the last gradients.
    optimizer = torch.optim.SGD(model.parameters(), lr=0, momentum=1e-30)
    step, compiled = (
        TrainStep(model, workload.loss_fn, optimizer),
        torch.compile(model, backend="greenroom", mode=mode),
    )
    for x, y in batches:
        with torch.autocast(device, torch.bfloat16, enabled=bfloat16):
            loss = step(x, y) if fused else workload.loss_fn(compiled(x), y)
        if not fused:
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    expected = torch.autograd.grad(workload.loss_fn(twin(x), y), list(twin.parameters()))
    actual = [optimizer.state[weight]["momentum_buffer"] for weight in model.parameters()]
    # One ReLU that rounds to the other side of zero moves a ResNet's gradients by a percent.
    return within(2e-2 if bfloat16 or name == "resnet18" else 1e-4, actual, list(expected))


def updates(device: str) -> str:
    workload, batches = workload_on("gpt2", device)
    twin = copy.deepcopy(workload.model)
    step = TrainStep(
        workload.model, workload.loss_fn, torch.optim.AdamW(workload.model.parameters())
    )
    optimizer, expected = torch.optim.AdamW(twin.parameters()), []
    for x, y in batches * 3:
        expected.append(workload.loss_fn(twin(x), y))
        optimizer.zero_grad()
        expected[-1].backward()
        optimizer.step()
    return within(1e-4, [step(x, y) for x, y in batches * 3], expected)


def bad_label(device: str) -> str:
    model = nn.Sequential(nn.BatchNorm1d(5), nn.Linear(5, 3)).to(device)
    step = TrainStep(model, nn.functional.cross_entropy, torch.optim.AdamW(model.parameters()))
    x, y = torch.randn(3, 5, device=device), torch.arange(3, device=device)
    step(x, y)
    before = copy.deepcopy(model.state_dict())
    try:
        step(x, y + 1)
    except greenroom.Error:
        return within(0, list(model.state_dict().values()), list(before.values()))
    raise SystemExit("a label out of range gave no error")


def swaps(device: str) -> str:
    """The smallest budget is less than the weights and their state, and gives the same bits."""

    def train(**options: Any) -> tuple[list[torch.Tensor], int]:
        torch.manual_seed(0)
        blocks = ([nn.Linear(1024, 1024), nn.GELU(), nn.Dropout(0.1)] for _ in range(12))
        model = nn.Sequential(*(layer for block in blocks for layer in block)).to(device)
        step = TrainStep(
            model, nn.functional.mse_loss, torch.optim.AdamW(model.parameters()), **options
        )
        x = torch.randn(256, 1024, device=device)
        return [*(step(x, x) for _ in range(STEPS)), *model.parameters()], step.stats().peak_bytes

    expected, unlimited = train()
    with tempfile.TemporaryDirectory() as folder:
        try:
            train(memory_budget=1, swap_directory=folder)
            raise SystemExit("a budget of one byte was accepted")
        except greenroom.OutOfMemoryError as refusal:
            floor = re.findall(r"fits is ([\d.]+ \w+)", str(refusal))[0]
        actual, peak = train(memory_budget=floor, swap_directory=folder)
        if peak >= unlimited:
            raise SystemExit(f"the budget of {floor} saved nothing")
        return f"{within(0, actual, expected)}, in {peak >> 20} MiB for {unlimited >> 20}"


CHECKS: dict[str, Callable[[str], str]] = {
    "session": session,
    "session-graphs": functools.partial(session, cuda_graphs=True),
    "compile-host-ops": host_ops,
    "compile-graphs": functools.partial(gradients, "mlp", fused=False, mode="reduce-overhead"),
    "compile-bfloat16": functools.partial(gradients, "gpt2", fused=False, bfloat16=True),
    "step-bfloat16": functools.partial(gradients, "gpt2", fused=True, bfloat16=True),
    "step-adamw": updates,
    "step-bad-label": bad_label,
    "step-swaps": swaps,
    **{
        f"{way}-{name}": functools.partial(gradients, name, fused=way == "step")
        for way in ("compile", "step")
        for name in training_workloads.TRAINING_WORKLOADS
    },
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=CHECKS)
    parser.add_argument("--device", default="cuda")
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.backends.cuda.matmul.fp32_precision = torch.backends.cudnn.conv.fp32_precision = "ieee"
    print(CHECKS[options.check](options.device))


if __name__ == "__main__":
    main()
