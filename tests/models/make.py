"""Writes small versions of the five reference models, by both of PyTorch's exporters.

Each becomes an ONNX test folder whose expected output is ONNX Runtime's. To make them again:

    tools/python tests/models/make.py
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
import torchvision.models as tv
import transformers
from torch import nn

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent.parent / "benchmarks"))

import reference_models as reference  # noqa: E402


def classifier(channels, *layers):
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 10)]
    return reference.vision(nn.Sequential(*layers, *head), size=24)


def resnet():
    def stage(inputs, width, stride):
        shortcut = nn.Sequential(
            nn.Conv2d(inputs, 4 * width, 1, stride, bias=False), nn.BatchNorm2d(4 * width)
        )
        block = tv.resnet.Bottleneck
        return block(inputs, width, stride, shortcut), block(4 * width, width)

    stem = nn.Conv2d(3, 8, 7, 2, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    return classifier(32, *stem, *stage(8, 4, 1), *stage(16, 8, 2))


def mobilenet():
    stem = nn.Conv2d(3, 8, 3, 2, 1, bias=False), nn.BatchNorm2d(8), nn.ReLU6()
    blocks = [(8, 4, 1, 1), (4, 8, 2, 6), (8, 8, 1, 6), (8, 12, 2, 6)]
    return classifier(12, *stem, *(tv.mobilenetv2.InvertedResidual(*block) for block in blocks))


def bert():
    config = transformers.BertConfig(
        vocab_size=50,
        hidden_size=16,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=40,
        max_position_embeddings=16,
        initializer_range=0.3,
    )
    return reference.text(transformers.BertModel(config), tokens=12)


def gpt2():
    sizes = {"vocab_size": 50, "n_embd": 16, "n_layer": 2, "n_head": 2, "n_positions": 16}
    config = transformers.GPT2Config(**sizes, use_cache=False, initializer_range=0.3)
    return reference.text(transformers.GPT2LMHeadModel(config), tokens=12)


def vit():
    return reference.vision(tv.VisionTransformer(12, 4, 2, 2, 16, 40, num_classes=10), size=12)


def strip_provenance(path):
    """The exporters record stack traces, which are most of a small file."""
    model = onnx.load(path, load_external_data=False)
    graph = model.graph
    del graph.value_info[:]
    for part in [model, graph, *graph.node, *graph.input, *graph.output, *graph.initializer]:
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    path.write_bytes(model.SerializeToString())


def write_case(build, exporter):
    folder = HERE / f"{build.__name__}-{exporter}"
    shutil.rmtree(folder, ignore_errors=True)
    torch.manual_seed(0)
    workload = build()
    reference.export(workload, exporter, folder)
    strip_provenance(folder / "model.onnx")
    feed = {name: value.numpy() for name, value in workload.inputs.items()}
    outputs = onnxruntime.InferenceSession(folder / "model.onnx").run(None, feed)
    assert all(np.std(output) > 0.05 for output in outputs)
    data = folder / "test_data_set_0"
    data.mkdir()
    for kind, arrays in (("input", feed.values()), ("output", outputs)):
        for i, array in enumerate(arrays):
            onnx.save_tensor(onnx.numpy_helper.from_array(array), data / f"{kind}_{i}.pb")
    for path in folder.glob("*.npy"):
        path.unlink()


if __name__ == "__main__":
    for build in (resnet, mobilenet, bert, gpt2, vit):
        for exporter in reference.EXPORTERS:
            write_case(build, exporter)
