"""Trains the example model, and writes it with ten held-out digits and PyTorch's answers for them.

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits" (E. Alpaydin and
C. Kaynak, UCI Machine Learning Repository, CC BY 4.0). Run it with the benchmarks' packages:

    tools/python examples/digits/train.py
"""

from pathlib import Path

import onnx
import torch
from sklearn.datasets import load_digits
from torch import nn

HERE = Path(__file__).parent
HELD_OUT = 360


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(1, 16, 3, padding=1),
            nn.BatchNorm2d(16),
            nn.ReLU(),
            nn.Conv2d(16, 32, 3, padding=1),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Flatten(),
            nn.Linear(32 * 4 * 4, 10),
        )

    def forward(self, image: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        logits = self.layers(image)
        return logits.argmax(1), logits.softmax(1).amax(1)


def train(model: Classifier, images: torch.Tensor, labels: torch.Tensor) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    for _ in range(20):
        for batch in torch.randperm(len(images)).split(64):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model.layers(images[batch]), labels[batch]).backward()
            optimizer.step()
    model.eval()


def export(model: Classifier, samples: torch.Tensor) -> None:
    outputs = ["digit", "confidence"]
    torch.onnx.export(
        model,
        (samples,),
        HERE / "model.onnx",
        input_names=["image"],
        output_names=outputs,
        dynamic_axes={name: {0: "batch"} for name in ["image", *outputs]},
        dynamo=False,
    )
    folder = HERE / "test_data_set_0"
    folder.mkdir(exist_ok=True)
    tensors = {"input_0": samples} | {f"output_{i}": y for i, y in enumerate(model(samples))}
    for name, tensor in tensors.items():
        proto = onnx.numpy_helper.from_array(tensor.detach().numpy())
        onnx.save_tensor(proto, folder / f"{name}.pb")


def main() -> None:
    torch.manual_seed(0)
    digits = load_digits()
    order = torch.randperm(len(digits.target))
    images = torch.tensor(digits.images, dtype=torch.float32)[order, None] / 16
    labels = torch.tensor(digits.target)[order]
    model = Classifier()
    train(model, images[HELD_OUT:], labels[HELD_OUT:])
    images, labels = images[:HELD_OUT], labels[:HELD_OUT]
    print(f"held-out accuracy {(model(images)[0] == labels).float().mean():.1%}")
    export(model, torch.stack([images[labels == digit][0] for digit in range(10)]))


if __name__ == "__main__":
    main()
