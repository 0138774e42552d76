"""Chats with SmolLM2-135M in 4 bits. Each line of standard input is a message.

onnxruntime-genai's builder writes the model's folder:

    python -m onnxruntime_genai.models.builder -m HuggingFaceTB/SmolLM2-135M-Instruct \\
        -p int4 -e cpu -o smollm
    python examples/chat/chat.py smollm
"""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path

import greenroom
import numpy as np
import tokenizers


class Chat:
    def __init__(self, folder: Path, memory_budget: str | None) -> None:
        settings = json.loads((folder / "genai_config.json").read_text())["model"]
        layers = range(settings["decoder"]["num_hidden_layers"])
        caches = [f"{layer}.{kind}" for layer in layers for kind in ("key", "value")]
        self._session = greenroom.Session(
            folder / "model.onnx",
            memory_budget=memory_budget,
            state={f"present.{name}": f"past_key_values.{name}" for name in caches},
        )
        self._tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._context = settings["context_length"]
        self._start, self._end = map(self._tokenizer.token_to_id, ("<|im_start|>", "<|im_end|>"))
        self._tokenizer.encode_special_tokens = True  # A message that spells one is only text.
        self._length = 0  # Of the cache.
        self._unread: list[int] = []

    def _next(self) -> int:
        """Gives the model the tokens that it has not read, and returns the likeliest next one."""
        total = self._length + len(self._unread)
        feed = {"input_ids": [self._unread], "attention_mask": np.ones((1, total), np.int64)}
        (logits,) = self._session.run(feed)
        self._length, self._unread = total, []
        return int(logits[0, -1].argmax())

    def _opening(self, role: str, text: str = "") -> list[int]:
        return [self._start, *self._tokenizer.encode(f"{role}\n{text}").ids]

    def answer(self, message: str, most_tokens: int) -> Iterator[str]:
        closing = [self._end, *self._tokenizer.encode("\n").ids]
        prompt = [*self._opening("user", message), *closing, *self._opening("assistant")]
        if self._length + len(self._unread) + len(prompt) + most_tokens > self._context:
            self._session.reset_state()  # The conversation starts again.
            self._length, self._unread = 0, []
        self._unread += prompt
        stream = tokenizers.decoders.DecodeStream(skip_special_tokens=True)
        for _ in range(most_tokens):
            if (token := self._next()) == self._end:
                break
            self._unread = [token]
            yield stream.step(self._tokenizer, token) or ""
        self._unread += closing


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--memory-budget")
    parser.add_argument("--most-tokens", type=int, default=256, help="in one answer")
    options = parser.parse_args()
    chat = Chat(options.folder, options.memory_budget)
    for line in sys.stdin:
        for piece in chat.answer(line.strip(), options.most_tokens):
            print(piece, end="", flush=True)
        print()


if __name__ == "__main__":
    main()
