"""Greedy decoding with distilgpt2 and its key-value cache, on either engine."""

from collections.abc import Callable

import numpy as np
from contenders import Array, Feed

PROMPT = [464, 3139, 286, 4881, 318]  # "The capital of France is"
TOKENS = 50


def decode(run: Callable[[Feed], list[Array]], example: Feed, prompt: list[int]) -> list[int]:
    """`example` gives the inputs' names and the cache's shape."""
    tokens = list(prompt)
    cache = [value[:1, :, :0] for value in list(example.values())[2:]]
    for _ in range(TOKENS):
        ids = np.array([tokens[cache[0].shape[2] :]])
        mask = np.ones((1, len(tokens)), np.int64)
        logits, *cache = run(dict(zip(example, [ids, mask, *cache], strict=True)))
        tokens.append(int(logits[0, -1].argmax()))
    return tokens
