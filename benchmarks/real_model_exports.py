"""Exports real architectures to ONNX with dynamic axes, each with inputs of several shapes."""

import logging
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
import torchvision
import transformers
from reference_models import TextModel, vision
from torchvision.models import detection

Feed = dict[str, torch.Tensor]
IMAGE_AXES = {0: "batch", 2: "height", 3: "width"}
TOKEN_AXES = {0: "batch", 1: "tokens"}


@dataclass(frozen=True)
class DynamicWorkload:
    """The model is traced on the first feed. `axes` names the symbolic axes of each input."""

    model: torch.nn.Module
    feeds: list[Feed]
    axes: dict[str, dict[int, str]]
    outputs: tuple[str, ...] = ("output",)


class Adapter(torch.nn.Module):
    """Gives `model` the flat tensor inputs and outputs of `call(model, *inputs)`."""

    def __init__(self, model: torch.nn.Module, call: Callable[..., Any]) -> None:
        super().__init__()
        self.model = model
        self.call = call

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.call(self.model, *inputs)


def cached_decoder() -> DynamicWorkload:
    """distilgpt2 with its key-value cache as inputs and outputs.

    input_ids is [batch, tokens], attention_mask is [batch, past + tokens], and past_key_<layer> and
    past_value_<layer> are [batch, 12, past, 64]. The first step feeds the prompt and caches with
    past = 0. Each later step feeds one token, a mask that is one longer, and outputs 1 to 12 of the
    step before as inputs 2 to 13. Output 0 is the logits, [batch, tokens, vocabulary].
    """
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    config = model.config
    names = [f"{kind}_{layer}" for layer in range(config.n_layer) for kind in ("key", "value")]

    def step(model: Any, ids: torch.Tensor, mask: torch.Tensor, *past: torch.Tensor) -> Any:
        cache = transformers.DynamicCache(config=config)
        for layer, key, value in zip(cache.layers, past[::2], past[1::2], strict=True):
            layer.lazy_initialization(key, value)
            layer.keys, layer.values = key, value
        logits = model(ids, attention_mask=mask, past_key_values=cache, use_cache=True).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))

    def feed(batch: int, tokens: int, past: int) -> Feed:
        shape = (batch, config.n_head, past, config.n_embd // config.n_head)
        return {
            "input_ids": torch.randint(config.vocab_size, (batch, tokens)),
            "attention_mask": torch.ones(batch, past + tokens, dtype=torch.int64),
        } | {f"past_{name}": torch.randn(shape) for name in names}

    axes = {"input_ids": TOKEN_AXES, "attention_mask": {0: "batch", 1: "total"}}
    return DynamicWorkload(
        Adapter(model, step),
        [feed(2, 3, 5), feed(1, 7, 0), feed(1, 1, 9)],
        axes | {f"past_{name}": {0: "batch", 2: "past"} for name in names},
        ("logits", *(f"present_{name}" for name in names)),
    )


def token_feed(batch: int, tokens: int) -> Feed:
    mask = torch.ones(batch, tokens, dtype=torch.int64)
    mask[-1, tokens - tokens // 4 :] = 0
    return {"input_ids": torch.randint(1000, 20000, (batch, tokens)), "attention_mask": mask}


def sentence_encoder(name: str) -> DynamicWorkload:
    model = transformers.AutoModel.from_pretrained(name)
    feeds = [token_feed(2, 12), token_feed(1, 1), token_feed(3, 37)]
    return DynamicWorkload(TextModel(model), feeds, dict.fromkeys(feeds[0], TOKEN_AXES))


def whisper() -> Any:
    return transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")


def speech_encoder() -> DynamicWorkload:
    model = Adapter(whisper().model.encoder, lambda model, features: model(features)[0])
    feeds = [{"features": torch.randn(batch, 80, 3000) / 2} for batch in (2, 1)]
    return DynamicWorkload(model, feeds, {"features": {0: "batch"}})


def speech_decoder() -> DynamicWorkload:
    def decode(model: Any, ids: torch.Tensor, audio: torch.Tensor) -> Any:
        mask = torch.ones_like(ids)
        states = model.model.decoder(ids, mask, encoder_hidden_states=audio, use_cache=False)[0]
        return model.proj_out(states)

    feeds = [
        {
            "input_ids": torch.randint(50000, (batch, tokens)),
            "audio": torch.randn(batch, frames, 384),
        }
        for batch, tokens, frames in ((2, 5, 40), (1, 1, 1500), (3, 11, 100))
    ]
    axes = {"input_ids": TOKEN_AXES, "audio": {0: "batch", 1: "frames"}}
    return DynamicWorkload(Adapter(whisper(), decode), feeds, axes)


def on_images(model: torch.nn.Module, fixed_size: int = 0) -> DynamicWorkload:
    sizes = [(fixed_size, fixed_size)] * 3 if fixed_size else [(96, 128), (128, 96), (75, 101)]
    feeds = [
        {"image": torch.randn(batch, 3, *size)}
        for batch, size in zip((2, 1, 3), sizes, strict=True)
    ]
    return DynamicWorkload(model, feeds, {"image": {0: "batch"} if fixed_size else IMAGE_AXES})


def trained_classifier() -> DynamicWorkload:
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    return on_images(Adapter(model, lambda model, image: model(image).logits))


def classifier(name: str, fixed_size: int = 0, **options: Any) -> DynamicWorkload:
    model = torchvision.models.get_model(name, weights=None, **options)
    return on_images(vision(model, 96).model, fixed_size)


def segmenter(name: str) -> DynamicWorkload:
    model = torchvision.models.get_model(name, weights=None, weights_backbone=None, num_classes=5)
    return on_images(Adapter(vision(model, 96).model, lambda model, image: model(image)["out"]))


def optical_flow() -> DynamicWorkload:
    model = torchvision.models.get_model("raft_small", weights=None)
    flow = Adapter(model, lambda model, before, after: model(before, after, num_flow_updates=2)[-1])
    feeds = [
        {name: torch.randn(batch, 3, 128, 160) for name in ("before", "after")} for batch in (2, 1)
    ]
    return DynamicWorkload(flow, feeds, {name: {0: "batch"} for name in feeds[0]})


def branchless_nms(
    boxes: torch.Tensor, scores: torch.Tensor, groups: torch.Tensor, threshold: float
) -> Any:
    """torchvision's batched_nms asks how many boxes there are, which torch.export cannot follow."""
    return torchvision.ops.nms(boxes + groups[:, None] * (boxes.max() + 1), scores, threshold)


def detector(name: str) -> DynamicWorkload:
    """Four classes and small images. The scores spread out, so that few of them tie."""
    small = {"num_classes": 4, "min_size": 128, "max_size": 192}
    few = {"rpn_post_nms_top_n_test": 30, "box_detections_per_img": 10}
    untrained = {"weights": None, "weights_backbone": None}
    if name == "ssdlite":
        model = detection.ssdlite320_mobilenet_v3_large(
            **untrained, num_classes=4, topk_candidates=50, detections_per_img=20
        )
    elif name == "fasterrcnn":
        model = detection.fasterrcnn_mobilenet_v3_large_320_fpn(**untrained, **small, **few)
    else:
        backbone = detection.backbone_utils.resnet_fpn_backbone(
            backbone_name="resnet18", weights=None, norm_layer=torch.nn.BatchNorm2d
        )
        if name == "maskrcnn":
            model = detection.MaskRCNN(backbone, **small, **few)
        else:
            model = detection.RetinaNet(
                backbone, **small, topk_candidates=50, detections_per_img=20
            )
            for layer in model.head.classification_head.modules():
                if isinstance(layer, torch.nn.Conv2d):
                    layer.reset_parameters()

    model.eval()
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.train().momentum = 1.0
    with torch.no_grad():
        model(list(torch.rand(4, 3, 128, 160)))
    outputs = ("boxes", "scores", "labels", *(["masks"] if name == "maskrcnn" else []))

    def detect(model: Any, image: torch.Tensor) -> Any:
        nms = branchless_nms if torch.compiler.is_exporting() else torchvision.ops.batched_nms
        with mock.patch("torchvision.ops.boxes.batched_nms", nms):
            found = model([image])[0]
        return tuple(found[output] for output in outputs)

    feeds = [{"image": torch.rand(3, *size)} for size in ((120, 150), (160, 128), (97, 113))]
    return DynamicWorkload(
        Adapter(model, detect), feeds, {"image": {1: "height", 2: "width"}}, outputs
    )


WORKLOADS: dict[str, Callable[[], DynamicWorkload]] = {
    "distilgpt2-cache": cached_decoder,
    "all-MiniLM-L6-v2": partial(sentence_encoder, "sentence-transformers/all-MiniLM-L6-v2"),
    "bert-base": partial(sentence_encoder, "google-bert/bert-base-uncased"),
    "resnet-50": trained_classifier,
    "whisper-tiny-encoder": speech_encoder,
    "whisper-tiny-decoder": speech_decoder,
    **{
        name: partial(detector, name) for name in ("fasterrcnn", "ssdlite", "retinanet", "maskrcnn")
    },
    "lraspp": partial(segmenter, "lraspp_mobilenet_v3_large"),
    "raft_small": optical_flow,
    **{
        name: partial(classifier, name)
        for name in (
            "squeezenet1_1",
            "resnet18",
            "resnext50_32x4d",
            "shufflenet_v2_x0_5",
            "mnasnet0_5",
            "mobilenet_v2",
            "mobilenet_v3_small",
            "efficientnet_b0",
            "regnet_y_400mf",
            "convnext_tiny",
        )
    },
    "googlenet": partial(classifier, "googlenet", aux_logits=False, init_weights=False),
    "alexnet": partial(classifier, "alexnet", fixed_size=224),
    "deeplabv3": partial(segmenter, "deeplabv3_mobilenet_v3_large"),
    "swin_t": partial(classifier, "swin_t", fixed_size=96),
    "densenet121": partial(classifier, "densenet121"),
}


def write_model(workload: DynamicWorkload, exporter: str, path: Path) -> None:
    traced = workload.feeds[0]
    options: dict[str, Any] = {"dynamic_axes": workload.axes, "opset_version": 17}
    if exporter == "dynamo":
        shapes = tuple(
            dict.fromkeys(workload.axes[name], torch.export.Dim.DYNAMIC) for name in traced
        )
        options = {"dynamic_shapes": (shapes,) if isinstance(workload.model, Adapter) else shapes}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            workload.model.eval(),
            tuple(traced.values()),
            path,
            input_names=list(traced),
            output_names=list(workload.outputs),
            dynamo=exporter == "dynamo",
            verbose=False,
            **options,
        )


def export(name: str, exporter: str, folder: Path) -> None:
    """Writes `model.onnx` and then `feed_<i>.npz`, or the exporter's reason in `refused.txt`."""
    torch.manual_seed(0)
    workload = WORKLOADS[name]()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        write_model(workload, exporter, folder / "model.onnx")
    except Exception as error:  # The exporters raise many kinds.
        cause = error.__cause__ or error
        (folder / "refused.txt").write_text(f"{type(cause).__name__}: {cause}")
        return
    for i, feed in reversed(list(enumerate(workload.feeds))):
        arrays: dict[str, Any] = {key: value.numpy() for key, value in feed.items()}
        np.savez(folder / f"feed_{i}.npz", **arrays)
