"""Fine-tunes SmolLM2-135M with LoRA on the lines of a text file."""

import argparse
from pathlib import Path

import greenroom.torch
import peft
import torch
import transformers

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("output", help="a folder for the adapter")
    parser.add_argument("--memory-budget", default="2GiB")
    options = parser.parse_args()

    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    lines = [line for line in options.text.read_text("utf-8-sig").splitlines() if line.strip()]
    rows = tokenizer(lines, truncation=True, max_length=256)["input_ids"]
    trainer = transformers.Trainer(
        peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM")),
        transformers.TrainingArguments(options.output, per_device_train_batch_size=4),
        transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False),
        [{"input_ids": ids} for ids in rows],
    )
    greenroom.torch.attach(trainer, memory_budget=options.memory_budget)  # The one added line.
    trainer.train()
    trainer.save_model()


if __name__ == "__main__":
    main()
