"""The trainers' adaptors with sharded weights, against the same trainers under DDP.

The test starts this file with torchrun.
"""

import os
import subprocess
import sys
from pathlib import Path

import datasets
import lightning
import peft
import torch
import transformers
import trl
from greenroom.torch import attach
from greenroom.torch.lightning import GreenroomStrategy
from test_parallel_shards import whole_state
from test_trainers import (
    Regression,
    assert_alike,
    language_model,
    outcome,
    plain_trainer,
    settings,
    texts,
    tokenizer,
)
from train_pair import batch

SMALL = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2, "num_train_epochs": 1}


def result(trainer, **options):
    log, steps, _ = outcome(trainer, **options)
    return log, steps, whole_state(trainer.model)


def check_trainer(folder):
    def make(name):
        saving = {"save_strategy": "steps", "save_steps": 2, "eval_strategy": "epoch"}
        return plain_trainer(folder / name, **SMALL, **saving)

    expected = result(make("plain"))
    trainer = attach(make("sharded"), shard_weights=True, bucket_size=4096)
    assert_alike(result(trainer), expected)
    trainer.save_model()
    torch.distributed.barrier()
    saved = transformers.AutoModelForCausalLM.from_pretrained(folder / "sharded")
    assert_alike(saved.state_dict(), expected[2])
    resumed = attach(make("resumed"), shard_weights=True, bucket_size=4096)
    resumed.train(resume_from_checkpoint=str(folder / "sharded/checkpoint-2"))
    assert_alike(whole_state(resumed.model), expected[2])


def check_lora(folder):
    def make():
        return trl.SFTTrainer(
            language_model(),
            trl.SFTConfig(**settings(folder / "lora", **SMALL), gradient_checkpointing=False),
            train_dataset=datasets.Dataset.from_dict({"text": texts()}),
            processing_class=tokenizer(),
            peft_config=peft.LoraConfig(r=4, target_modules="all-linear"),
        )

    expected, trainer = result(make()), attach(make(), shard_weights=True, memory_budget="64MiB")
    assert_alike(result(trainer), expected)
    trainer.save_model()
    torch.distributed.barrier()
    saved = peft.PeftModel.from_pretrained(language_model(), folder / "lora")
    assert_alike(saved.state_dict(), expected[2])


def check_lightning(folder):
    def fit(strategy, epochs, **options):
        module, rows = Regression(), torch.utils.data.TensorDataset(*batch(0, 24))
        quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
        limits = {"max_epochs": epochs, "accumulate_grad_batches": 2, "gradient_clip_val": 0.5}
        trainer = lightning.Trainer(
            accelerator="cpu", devices=2, strategy=strategy, **quiet, **limits
        )
        trainer.fit(module, *(torch.utils.data.DataLoader(rows, 3) for _ in range(2)), **options)
        return trainer, whole_state(module)

    first, _ = fit(GreenroomStrategy(shard_weights=True), 1)
    first.save_checkpoint(folder / "first.ckpt")
    resumed, weights = fit(
        GreenroomStrategy(shard_weights=True), 2, ckpt_path=folder / "first.ckpt"
    )
    plain, expected = fit("ddp", 2)
    assert_alike((weights, resumed.callback_metrics), (expected, plain.callback_metrics))


def test_they_train_save_and_resume_as_under_ddp(tmp_path):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [*launcher, "--local-addr=127.0.0.1", __file__, tmp_path]
    done = subprocess.run(command, env=os.environ | loopback, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-6000:]


if __name__ == "__main__":
    for check in (check_trainer, check_lora, check_lightning):
        check(Path(sys.argv[1]))
