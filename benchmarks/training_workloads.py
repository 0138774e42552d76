"""The three training workloads, seeded, at full size for benchmarks and reduced for tests."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

TRAINING_WORKLOADS = ("mlp", "resnet18", "gpt2")

Batch = tuple[torch.Tensor, torch.Tensor]


@dataclass(frozen=True)
class TrainingWorkload:
    """A model in training mode; a step minimises `loss_fn(model(x), y)`."""

    model: torch.nn.Module
    loss_fn: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
    draw: Callable[[torch.Generator], Batch]

    def batch(self, index: int = 0) -> Batch:
        """The same `(x, y)` for the same index. It leaves PyTorch's generator alone."""
        return self.draw(torch.Generator().manual_seed(index))

    def optimizer(self, fused: bool = False) -> torch.optim.AdamW:
        return torch.optim.AdamW(self.model.parameters(), lr=1e-3, fused=fused)


class Logits(torch.nn.Module):
    """Gives a transformers language model a tensor as its output."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.model(input_ids=input_ids).logits
        return logits


def token_loss(logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


def deep_mlp(reduced: bool, dropout: float) -> TrainingWorkload:
    layers, width, rows = (4, 16, 8) if reduced else (32, 64, 32)
    model = torch.nn.Sequential()
    for _ in range(layers):
        linear = torch.nn.Linear(width, width)
        # The default initialisation would leave the first layers with no gradient to compare.
        torch.nn.init.kaiming_normal_(linear.weight, nonlinearity="relu")
        model.extend([linear, torch.nn.ReLU()])
        if dropout:
            model.append(torch.nn.Dropout(dropout))

    def draw(generator: torch.Generator) -> Batch:
        x = torch.randn(rows, width, generator=generator)
        return x, x.roll(1, dims=1).abs()

    return TrainingWorkload(model, torch.nn.functional.mse_loss, draw)


def resnet18(reduced: bool, dropout: float) -> TrainingWorkload:
    import torchvision

    pixels, images, classes = (40, 4, 10) if reduced else (112, 16, 1000)
    model = torchvision.models.resnet18(num_classes=classes)
    if reduced:
        # The last two stages hold 94% of the weights and repeat the second one's structure.
        model.layer3 = model.layer4 = torch.nn.Identity()
        model.fc = torch.nn.Linear(128, classes)
    if dropout:
        model.fc = torch.nn.Sequential(torch.nn.Dropout(dropout), model.fc)

    def draw(generator: torch.Generator) -> Batch:
        labels = torch.randint(10, (images,), generator=generator)
        noise = torch.randn(images, 3, pixels, pixels, generator=generator)
        return noise + labels.view(-1, 1, 1, 1) / 5, labels

    return TrainingWorkload(model, torch.nn.functional.cross_entropy, draw)


def small_gpt2(reduced: bool, dropout: float) -> TrainingWorkload:
    import transformers

    layers, width, heads, vocabulary = (2, 32, 2, 96) if reduced else (6, 384, 6, 4096)
    rows, tokens = (2, 16) if reduced else (8, 256)
    config = transformers.GPT2Config(
        n_layer=layers,
        n_embd=width,
        n_head=heads,
        vocab_size=vocabulary,
        n_positions=tokens,
        attn_pdrop=dropout,
        embd_pdrop=dropout,
        resid_pdrop=dropout,
        bos_token_id=0,
        eos_token_id=0,
        use_cache=False,
    )

    def draw(generator: torch.Generator) -> Batch:
        ids = torch.randint(vocabulary, (rows, tokens), generator=generator)
        return ids, (ids + 1) % vocabulary

    return TrainingWorkload(Logits(transformers.GPT2LMHeadModel(config)), token_loss, draw)


def build(name: str, reduced: bool = False, dropout: float = 0.0) -> TrainingWorkload:
    """`name` is one of TRAINING_WORKLOADS. Seeds PyTorch's generator, so every call is alike."""
    torch.manual_seed(0)
    builders = {"mlp": deep_mlp, "resnet18": resnet18, "gpt2": small_gpt2}
    workload = builders[name](reduced, dropout)
    workload.model.train()
    return workload
