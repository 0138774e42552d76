"""Writes small training steps with the layers of the benchmarks' own. To make them again:

tools/python tests/cuda/steps/make.py
"""

import sys
from pathlib import Path

import torch
import torchvision.models as tv
import transformers
from greenroom.torch import TrainStep
from torch import nn

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parents[2] / "benchmarks"))

import training_workloads as workloads  # noqa: E402


def mlp():
    workload = workloads.build("mlp", reduced=True)
    return workload.model, workload.loss_fn, workload.batch()


def resnet():
    shortcut = nn.Sequential(nn.Conv2d(4, 8, 1, 2, bias=False), nn.BatchNorm2d(8))
    stem = nn.Conv2d(3, 4, 7, 2, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    blocks = tv.resnet.BasicBlock(4, 4), tv.resnet.BasicBlock(4, 8, 2, shortcut)
    model = nn.Sequential(*stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 10))
    return model, nn.functional.cross_entropy, (torch.randn(4, 3, 24, 24), torch.arange(4))


def language(model):
    tokens = torch.randint(20, (2, 12))
    return workloads.Logits(model), workloads.token_loss, (tokens, tokens.clone())


def gpt2():
    sizes = {"vocab_size": 20, "n_embd": 16, "n_layer": 1, "n_head": 2, "n_positions": 12}
    return language(transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, use_cache=False)))


def llama():
    """Under autocast, with grouped heads."""
    sizes = {"vocab_size": 20, "hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1}
    config = transformers.LlamaConfig(**sizes, **heads, use_cache=False)
    return language(transformers.LlamaForCausalLM(config))


if __name__ == "__main__":
    for build in (mlp, resnet, gpt2, llama):
        torch.manual_seed(0)
        model, loss_fn, batch = build()
        step = TrainStep(model, loss_fn, torch.optim.AdamW(model.parameters()), clip_grad_norm=1.0)
        with torch.autocast("cpu", torch.bfloat16, enabled=build is llama):
            step(*batch)
            step.save(HERE / f"{build.__name__}.onnx")
