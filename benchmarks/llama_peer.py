"""Times a Llama of transformers' in llama.cpp's Q4_0."""

import ctypes
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import extra_packages
import numpy as np
from programs import ROOT


def library() -> Any:
    compiler = ROOT / ".deps/build/bin/x86_64-conda-linux-gnu"
    llama = extra_packages.imported(
        "llama",
        "llama_cpp",
        CC=f"{compiler}-gcc",
        CXX=f"{compiler}-g++",
        CMAKE_ARGS="-DGGML_NATIVE=ON -DLLAVA_BUILD=OFF -DLLAMA_BUILD_COMMON=OFF",
    )
    llama._logger.set_verbose(False)
    llama.llama_backend_init()
    return llama


def write(name: str, path: Path) -> None:
    """The file is for timing only: it has no tokenizer, and its rotary pairs are not reordered."""
    import gguf
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    config, halves = model.config, path.with_suffix(".float16")
    writer = gguf.GGUFWriter(halves, "llama")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for key, weight in model.named_parameters():
        values = weight.detach().to(torch.float16 if weight.dim() > 1 else torch.float32).numpy()
        writer.add_tensor(names.get_name(key, (".weight",)), values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    llama, partial = library(), path.with_suffix(".partial")
    settings = llama.llama_model_quantize_default_params()
    settings.ftype, settings.pure = llama.LLAMA_FTYPE_MOSTLY_Q4_0, True
    if llama.llama_model_quantize(bytes(halves), bytes(partial), ctypes.byref(settings)):
        raise RuntimeError(f"llama.cpp cannot quantise {halves}")
    partial.rename(path)
    halves.unlink()


def decoder(
    path: Path, threads: int, prompt: list[int], tokens: int
) -> Callable[[], Iterator[int]]:
    """Gives the likeliest token after the prompt, and then so many more."""
    llama = library()
    model = llama.llama_model_load_from_file(bytes(path), llama.llama_model_default_params())
    if not model:
        raise RuntimeError(f"llama.cpp cannot load {path}")
    settings = llama.llama_context_default_params()
    settings.n_threads = settings.n_threads_batch = threads
    context = llama.llama_init_from_model(model, settings)
    classes = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))

    def decode() -> Iterator[int]:
        llama.llama_memory_clear(llama.llama_get_memory(context), False)
        ids = prompt
        for _ in range(tokens + 1):
            batch = (llama.llama_token * len(ids))(*ids)
            if llama.llama_decode(context, llama.llama_batch_get_one(batch, len(ids))):
                raise RuntimeError("llama.cpp cannot decode")
            logits = np.ctypeslib.as_array(llama.llama_get_logits_ith(context, -1), (classes,))
            ids = [int(logits.argmax())]
            yield ids[0]

    return decode
