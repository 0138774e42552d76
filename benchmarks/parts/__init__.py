"""The parts of benchmarks/run. Each is a function from the options to the tables that it fills."""

from typing import NamedTuple


class Part(NamedTuple):
    function: str  # By name, so that a part's process imports nothing of another's.
    summary: str
    default: bool = False


PARTS = {
    "models": Part("models.reference", "five models, beside ONNX Runtime and OpenVINO", True),
    "architectures": Part("models.architectures", "ten other architectures", True),
    "batch": Part("models.batched", "the reference models at batch 8", True),
    "loading": Part("loading.measure", "time and memory to the first result", True),
    "bfloat16": Part("bfloat16.measure", "the transformers in bfloat16", True),
    "bfloat16-convolutions": Part("bfloat16.convolutions", "classifiers, beside OpenVINO", True),
    "training": Part("training.measure", "TrainStep, beside eager PyTorch and Inductor", True),
    "threads": Part("threads.measure", "a wide graph, and two callers of one session", True),
    "overheads": Part("overheads.measure", "the cost of a node, a step and idling", True),
    "mindspore": Part("mindspore_race.measure", "the chain and the MLP, beside MindSpore", True),
    "dynamic-shapes": Part("dynamic_shapes.measure", "memory over many shapes, and compile time"),
    "new-shapes": Part("new_shapes.measure", "five public models on shapes that never repeat"),
    "natural-lengths": Part("natural_lengths.measure", "fine-tuning, with compilation included"),
    "quantized": Part("quantized.measure", "four models in int8, beside ONNX Runtime"),
    "decoders": Part("decoders.measure", "SmolLM2 in int4, beside onnxruntime-genai and llama.cpp"),
    "fine-tuning": Part("fine_tuning.measure", "whole trainer scripts: time and resident memory"),
    "native-training": Part(
        "native_training.measure", "training from ONNX files, beside TrainStep"
    ),
    "real-models": Part("real_models.measure", "errors of real models with dynamic axes"),
    "accuracy": Part("training_checks.accuracy", "gradients and loss curves at full size"),
    "soak": Part("training_checks.soak", "resident memory over 10,000 training steps"),
    "data-parallel": Part("data_parallel.measure", "TrainStep on several ranks, beside DDP"),
    "sharded": Part("sharded.measure", "SmolLM2-135M with sharded weights, beside FSDP2"),
    "sharded-plan": Part("sharded.plan", "one of 64 ranks for a Llama of 8 billion parameters"),
    "single-ops": Part("single_ops.measure", "a cached op from Python, beside PyTorch's"),
    "budgets": Part("budgets.training", "training in a share of the memory"),
    "streaming": Part("budgets.streaming", "GPT-2 in half the size of its weights"),
    "plans": Part("plans.measure", "the solver on public instances; needs --instances"),
    "pool": Part("pool.measure", "PyTorch's allocations, replayed through the pool"),
    "profile": Part("training_checks.profile", "prints where a TrainStep's time goes"),
    "export": Part("models.export", "only fills the cache of exports for the default parts"),
}
