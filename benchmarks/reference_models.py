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


def vision(model: torch.nn.Module, size: int = 224, batch: int = 1) -> Workload:
    """Brings a classifier's output to life; torchvision's initialisation gives about zero."""
    for module in model.modules():
        if isinstance(module, torch.nn.Linear):
            module.reset_parameters()
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        model.train()(torch.randn(4, 3, size, size))
    return Workload(model.eval(), {"image": torch.randn(batch, 3, size, size)})


def text(model: torch.nn.Module, tokens: int = 128, batch: int = 1) -> Workload:
    mask = torch.ones(batch, tokens, dtype=torch.int64)
    mask[:, -2:] = 0
    ids = torch.randint(model.config.vocab_size, (batch, tokens))
    return Workload(TextModel(model).eval(), {"input_ids": ids, "attention_mask": mask})


def small_llama() -> torch.nn.Module:
    """Rotary positions, grouped queries, RMS normalisation and a gated feed-forward layer."""
    config = transformers.LlamaConfig(
        vocab_size=8192,
        hidden_size=512,
        intermediate_size=1408,
        num_hidden_layers=6,
        num_attention_heads=8,
        num_key_value_heads=2,
        use_cache=False,
    )
    model: torch.nn.Module = transformers.LlamaForCausalLM(config)
    return model


TEXT_MODELS: dict[str, Callable[[], torch.nn.Module]] = {
    "bert": lambda: transformers.BertModel(transformers.BertConfig()),
    "gpt2": lambda: transformers.GPT2LMHeadModel(transformers.GPT2Config(use_cache=False)),
    "distilbert": lambda: transformers.DistilBertModel(transformers.DistilBertConfig()),
    # The default exporter fails on T5's other attention.
    "t5_encoder": lambda: transformers.T5EncoderModel(
        transformers.T5Config(attn_implementation="eager")
    ),
    "small_llama": small_llama,
}


def build(name: str, batch: int = 1) -> Workload:
    """`name` is one of TEXT_MODELS, or any of torchvision's classifiers."""
    torch.manual_seed(0)
    if name in TEXT_MODELS:
        return text(TEXT_MODELS[name](), batch=batch)
    return vision(torchvision.models.get_model(name, weights=None), batch=batch)


def export(workload: Workload, exporter: str, folder: Path) -> None:
    """Writes `model.onnx` and one `<input>.npy` per input into `folder`."""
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
