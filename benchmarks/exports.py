"""The cache of exported models. Another process exports, so that this one needs no PyTorch."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from options import Options
from programs import call_apart

TRANSFORMERS = ("bert", "gpt2", "vit_b_16")
REFERENCE_MODELS = ("resnet50", "mobilenet_v2", *TRANSFORMERS)
ARCHITECTURES = (
    "efficientnet_b0",
    "convnext_tiny",
    "densenet121",
    "regnet_y_800mf",
    "shufflenet_v2_x1_0",
    "mobilenet_v3_large",
    "swin_t",
    "distilbert",
    "t5_encoder",
    "small_llama",
)


class Export(NamedTuple):
    """`folder` holds model.onnx, and an `<input>.npy` for each input."""

    name: str
    exporter: str
    folder: Path

    @property
    def label(self) -> str:
        return row_label(self.name, self.exporter)


def row_label(name: str, exporter: str) -> str:
    return name if exporter == "dynamo" else f"{name}, {exporter}"


def _write(exports: list[Export], batch: int) -> None:
    import reference_models

    for name, exporter, folder in exports:
        print(f"Exporting {folder.name}", flush=True)
        reference_models.export(reference_models.build(name, batch), exporter, folder)


def exported(names: Sequence[str], options: Options, batch: int = 1) -> list[Export]:
    suffix = f"-batch{batch}" if batch > 1 else ""
    exports = [
        Export(name, exporter, options.cache / f"{name}-{exporter}{suffix}")
        for name in names
        for exporter in options.exporters
    ]
    if missing := [export for export in exports if not any(export.folder.glob("*.npy"))]:
        call_apart(_write, missing, batch)
    return exports


def _write_dynamic(name: str, exporter: str, folder: Path) -> None:
    import real_model_exports

    real_model_exports.export(name, exporter, folder)


def exported_with_dynamic_axes(name: str, exporter: str, options: Options) -> Path:
    """A folder as real_model_exports.export leaves it."""
    folder = options.cache / f"{name}-{exporter}-dynamic"
    if not any((folder / last).exists() for last in ("feed_0.npz", "refused.txt")):
        call_apart(_write_dynamic, name, exporter, folder)
    return folder
