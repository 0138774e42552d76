"""Counts the arithmetic that an ONNX file asks for, however an engine then saves on it."""

import json
import math
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime


def product_flops(folder: Path) -> int:
    """Twice the multiply-adds of the products and convolutions, by the shapes in one plain run."""
    path = folder / "model.onnx"
    turned = {
        node.name
        for node in onnx.load(path, load_external_data=False).graph.node
        if any(a.name == "transA" and a.i for a in node.attribute)
    }
    with tempfile.TemporaryDirectory() as scratch:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry("session.disable_prepacking", "1")
        options.log_severity_level = 3
        options.enable_profiling = True
        options.profile_file_prefix = f"{scratch}/profile"
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        session.run(None, {i.name: np.load(folder / f"{i.name}.npy") for i in session.get_inputs()})
        events = json.loads(Path(session.end_profiling()).read_text())

    total = 0
    for event in events:
        op = event.get("args", {}).get("op_name")
        if op not in ("Conv", "Gemm", "MatMul") or "input_type_shape" not in event["args"]:
            continue
        (a, b, *_), (result,) = (
            [shape for typed in event["args"][f"{side}_type_shape"] for shape in typed.values()]
            for side in ("input", "output")
        )
        if op == "Conv":
            depth = math.prod(b[1:])
        else:
            depth = a[0 if event["name"].removesuffix("_kernel_time") in turned else -1]
        total += 2 * depth * math.prod(result)
    return total
