"""Builds the reference models with seeded weights and exports them to ONNX."""

import logging
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torchvision
import transformers

EXPORTERS = ("dynamo", "torchscript")
TOKENS = 128


@dataclass(frozen=True)
class Workload:
    """A model in evaluation mode and one set of inputs for it."""

    model: torch.nn.Module
    inputs: dict[str, torch.Tensor]


class TextModel(torch.nn.Module):
    """Gives a transformers model positional inputs and its first output alone."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        output: torch.Tensor = self.model(input_ids=input_ids, attention_mask=attention_mask)[0]
        return output


def vision(name: str, size: int = 224) -> Workload:
    """A torchvision model whose output is alive; the default initialisation gives about zero."""
    model = torchvision.models.get_model(name, weights=None)
    for module in model.modules():
        if isinstance(module, torch.nn.Linear):
            module.reset_parameters()
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        model.train()(torch.randn(4, 3, size, size))
    return Workload(model.eval(), {"image": torch.randn(1, 3, size, size)})


def text(model: torch.nn.Module, vocabulary: int) -> Workload:
    mask = torch.ones(1, TOKENS, dtype=torch.int64)
    mask[:, -8:] = 0
    inputs = {"input_ids": torch.randint(vocabulary, (1, TOKENS)), "attention_mask": mask}
    return Workload(TextModel(model).eval(), inputs)


def bert() -> Workload:
    config = transformers.BertConfig()
    return text(transformers.BertModel(config), config.vocab_size)


def gpt2() -> Workload:
    config = transformers.GPT2Config(use_cache=False)
    return text(transformers.GPT2LMHeadModel(config), config.vocab_size)


REFERENCE_MODELS: dict[str, Callable[[], Workload]] = {
    "resnet50": lambda: vision("resnet50"),
    "mobilenet_v2": lambda: vision("mobilenet_v2"),
    "bert": bert,
    "gpt2": gpt2,
    "vit_b_16": lambda: vision("vit_b_16"),
}


def export(name: str, exporter: str, folder: Path) -> None:
    """Writes `model.onnx` and one `<input>.npy` per input into `folder`.

    `name` is a reference model or any torchvision classifier.
    """
    torch.manual_seed(0)
    workload = REFERENCE_MODELS[name]() if name in REFERENCE_MODELS else vision(name)
    folder.mkdir(parents=True, exist_ok=True)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            workload.model,
            tuple(workload.inputs.values()),
            folder / "model.onnx",
            input_names=list(workload.inputs),
            dynamo=exporter == "dynamo",
            verbose=False,
        )
    for input_name, value in workload.inputs.items():
        np.save(folder / f"{input_name}.npy", value.numpy())
