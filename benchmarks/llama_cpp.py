"""Times a Llama of transformers' in llama.cpp's Q4_0."""

import json
import subprocess
from pathlib import Path

from programs import ROOT


def _run(program: str, *arguments: str | Path) -> str:
    script = 'source "$0" && install_conda llama && exec "$deps/llama/bin/$1" "${@:2}"'
    command = ["bash", "-c", script, ROOT / "tools/env/install.sh", program, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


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
    _run("llama-quantize", "--pure", halves, path.with_suffix(".partial"), "Q4_0")
    path.with_suffix(".partial").rename(path)
    halves.unlink()


def seconds(path: Path, threads: int, prompt: int, tokens: int) -> tuple[float, float]:
    """For reading the prompt, and for each token after it."""

    def one(*work: str) -> float:
        report = _run("llama-bench", "-m", path, "-t", str(threads), "-r", "1", "-o", "json", *work)
        return float(json.loads(report)[0]["avg_ns"]) / 1e9

    reading = one("-p", str(prompt), "-n", "0")
    return reading, one("-p", "0", "-n", str(tokens), "-d", str(prompt)) / tokens
