"""Transformers from ONNX Runtime's optimiser and quantisers, and onnxruntime-genai's builder."""

import json
import subprocess
import sys
from pathlib import Path

import greenroom
import numpy as np
import onnx
import onnxruntime
import pytest
import tokenizers
import torch
import transformers
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers import float16, optimizer
from op_pairs import Draw, assert_close, peer

SIZES = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4}
SIZES |= {"num_hidden_layers": 2, "vocab_size": 96}


def feed(batch, tokens, past=0):
    ids = Draw(past).indices(96, batch, tokens, dtype="i8")
    return {"input_ids": ids, "attention_mask": np.ones((batch, past + tokens), "i8")}


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    class Encoder(transformers.BertModel):
        def forward(self, input_ids, attention_mask):
            return super().forward(input_ids, attention_mask)[0]

    torch.manual_seed(0)
    model = Encoder(
        transformers.BertConfig(**SIZES, attn_implementation="eager", initializer_range=0.2)
    ).eval()
    path, example = tmp_path_factory.mktemp("bert") / "model.onnx", feed(2, 5)
    torch.onnx.export(
        model,
        tuple(map(torch.tensor, example.values())),
        path,
        input_names=list(example),
        dynamic_axes={name: {0: "batch", 1: "tokens"} for name in example},
        dynamo=False,
    )
    return path


def fused(source, to):
    optimizer.optimize_model(str(source), "bert", 4, 64, opt_level=1).save_model_to_file(str(to))


def dynamic(source, to):
    quantization.quantize_dynamic(
        source, to, per_channel=True, reduce_range=True, extra_options={"DefaultTensorType": 1}
    )


def halved(source, to):
    onnx.save(float16.convert_float_to_float16(onnx.load(source), keep_io_types=True), to)


def offline(source, to):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(to)
    onnxruntime.InferenceSession(source, options)


def in_blocks(**options):
    def quantize(source, to):
        quantizer = MatMulNBitsQuantizer(str(source), block_size=32, **options)
        quantizer.process()
        quantizer.model.save_model_to_file(str(to))

    return quantize


# A rounding that tips in one layer moves all that follows, so dynamic int8 has a wide tolerance.
@pytest.mark.parametrize(
    ("steps", "op", "tolerance"),
    [
        ([fused], "SkipLayerNormalization", 2e-5),
        ([halved], "Cast", 5e-3),
        ([in_blocks(), halved], "MatMulNBits", 1e-2),
        ([dynamic], "MatMulInteger", 0.05),
        ([fused, dynamic, offline], "DynamicQuantizeMatMul", 0.05),
        ([in_blocks(op_types_to_quantize=("MatMul", "Gather"))], "GatherBlockQuantized", 2e-5),
        ([in_blocks(quant_format=quantization.QuantFormat.QDQ)], "DequantizeLinear", 2e-5),
    ],
)
def test_an_encoder(bert, steps, op, tolerance, tmp_path):
    for index, step in enumerate(steps):
        step(bert, bert := tmp_path / f"{index}.onnx")
    model = onnx.load(bert)
    assert op in {node.op_type for node in model.graph.node}
    ours, theirs = greenroom.Session(bert), peer(model)
    for given in (feed(1, 7), feed(3, 20), feed(1, 1)):
        given["attention_mask"][-1, 5:] = 0
        assert_close(ours.run(given), theirs.run(None, given), tolerance)


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        **SIZES, num_key_value_heads=2, tie_word_embeddings=True, initializer_range=0.2
    )
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    words = ["?", "<|im_start|>", "<|im_end|>", *(f"w{i}" for i in range(93))]
    core = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({w: i for i, w in enumerate(words)}, "?")
    )
    transformers.PreTrainedTokenizerFast(tokenizer_object=core).save_pretrained(folder)
    builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-p", "int4", "-e", "cpu"]
    places = ["-i", folder, "-o", folder / "built", "-c", folder / "parts"]
    subprocess.run([*builder, *places], check=True, capture_output=True)
    return folder / "built"


def test_a_decoder_with_its_cache_as_state(llama):
    theirs = peer(onnx.load(llama / "model.onnx"))
    names = [each.name for each in theirs.get_outputs()[1:]]
    state = {name: name.replace("present", "past_key_values") for name in names}
    session = greenroom.Session(llama / "model.onnx", state=state)
    caches = [np.zeros((1, 2, 0, 16), "f4")] * len(state)
    for tokens in (9, 1, 1, 4, 1):
        given = feed(1, tokens, caches[0].shape[2])
        logits, *caches = theirs.run(None, given | dict(zip(state.values(), caches, strict=True)))
        assert_close(session.run(given), [logits], 0.05)  # Both round the activations.
    assert "BlockMatMul" in session.describe()


def test_the_chat_example_answers_each_line(llama):
    settings = json.loads((llama / "genai_config.json").read_text())
    settings["model"]["context_length"] = 20  # So each line starts the conversation again.
    (llama / "genai_config.json").write_text(json.dumps(settings))
    script = Path(__file__).parents[2] / "examples/chat/chat.py"
    command = [sys.executable, script, llama, "--most-tokens=8"]
    first, second = subprocess.check_output(command, input="w1\nw1\n", text=True).splitlines()
    assert first == second
    assert first.startswith("w")
