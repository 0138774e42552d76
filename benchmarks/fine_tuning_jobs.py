"""Fine-tuning scripts as people write them. Each runs in a process of its own."""

import statistics
import time
from pathlib import Path
from typing import Any, NamedTuple

import datasets
import greenroom.torch
import numpy as np
import peft
import torch
import transformers
import trl
from report.machine import peak_resident_bytes, resident_bytes

_TABLE_ROWS = 1 << 23

Line = dict[str, Any] | None  # What `attach` takes. With None, the script runs without it.


class Outcome(NamedTuple):
    seconds: float  # From loading the model to saving it.
    step_seconds: float  # The median after the first two.
    growth: int  # Of the peak resident memory, over what the imports took.
    losses: list[float]


class _Clock(transformers.TrainerCallback):
    def __init__(self) -> None:
        self.start, self.before = time.perf_counter(), resident_bytes()
        self.ends: list[float] = []

    def on_step_end(self, *args: Any, **kwargs: Any) -> None:
        self.ends.append(time.perf_counter())

    def outcome(self, losses: list[float]) -> Outcome:
        seconds, growth = time.perf_counter() - self.start, peak_resident_bytes() - self.before
        return Outcome(seconds, statistics.median(np.diff(self.ends[1:])), growth, losses)


def _settings(folder: Path, **others: Any) -> dict[str, Any]:
    quiet = {"logging_steps": 1, "save_strategy": "no", "disable_tqdm": True, "use_cpu": True}
    return {"output_dir": str(folder), "num_train_epochs": 1, "bf16": False, **quiet, **others}


def _rows(lengths: Any) -> Any:
    rng = np.random.default_rng(0)
    return datasets.Dataset.from_dict({"input_ids": [rng.integers(100, 20000, n) for n in lengths]})


def _train(trainer: Any, line: Line, clock: _Clock) -> Outcome:
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.add_callback(clock)
    if line is not None:
        greenroom.torch.attach(trainer, **line)
    trainer.train()
    trainer.save_model()
    return clock.outcome([entry["loss"] for entry in trainer.state.log_history if "loss" in entry])


def supervised(source: str, folder: Path, line: Line) -> Outcome:
    """LoRA on 100 batches of 2 rows, of about 48 tokens each."""
    clock = _Clock()
    transformers.set_seed(0)
    trainer = trl.SFTTrainer(
        transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32),
        trl.SFTConfig(**_settings(folder, per_device_train_batch_size=2, learning_rate=2e-4)),
        train_dataset=_rows(np.random.default_rng(0).lognormal(np.log(48), 0.5, 200).astype(int)),
        peft_config=peft.LoraConfig(task_type="CAUSAL_LM"),
    )
    return _train(trainer, line, clock)


def plain(source: str, folder: Path, line: Line, lora: bool) -> Outcome:
    """Four steps on 256 tokens, in the type of the file. Without the line it checkpoints layers."""
    clock = _Clock()
    transformers.set_seed(0)
    model = transformers.AutoModelForCausalLM.from_pretrained(source, use_cache=False)
    settings = _settings(folder, per_device_train_batch_size=1, gradient_checkpointing=line is None)
    trainer = transformers.Trainer(
        peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM")) if lora else model,
        transformers.TrainingArguments(**settings),
        train_dataset=[row | {"labels": row["input_ids"]} for row in _rows([256] * 4)],
    )
    return _train(trainer, line, clock)


def in_float32(source: str, folder: Path) -> None:
    model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    model.save_pretrained(folder)


def write_table(path: Path) -> None:
    torch.manual_seed(0)
    block = torch.randn(1024, 128).numpy().tobytes()
    with path.open("wb") as file:
        file.writelines([block] * (_TABLE_ROWS // 1024))


def table(source: str, folder: Path, line: Line) -> Outcome:
    """Plain SGD on 1,024 random rows of 4 GiB in each step. Without the line it is in memory."""
    clock, rows = _Clock(), _TABLE_ROWS
    if line is None:
        weights = torch.from_numpy(np.fromfile(source, np.float32)).view(rows, 128)
    else:
        weights = torch.from_numpy(np.memmap(source, np.float32, "c", shape=(rows, 128)))
    model = torch.nn.Embedding.from_pretrained(weights, freeze=False, sparse=True)
    del weights
    optimizer, loss_fn = torch.optim.SGD(model.parameters(), 0.1), torch.nn.functional.mse_loss

    def eager(ids: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        loss = loss_fn(model(ids), target)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    step = eager if line is None else greenroom.torch.TrainStep(model, loss_fn, optimizer, **line)
    target, losses = torch.zeros(1024, 128), []
    for ids in torch.randint(rows, (200, 1024), generator=torch.Generator().manual_seed(0)):
        losses.append(float(step(ids, target)))
        clock.on_step_end()
    return clock.outcome(losses)
