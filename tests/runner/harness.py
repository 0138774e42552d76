"""Runs the graph runner as a user would, on models that the tests write."""

import os
import subprocess
import tempfile
import unittest
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

RUNNER = Path("examples/graph_runner/greenroom").absolute()
DIGITS = Path("examples/digits/model.onnx").resolve().parent
FLOAT = TensorProto.FLOAT


def make_model(nodes, inputs, outputs=("y",), initializers=None, opset=20, **extras):
    """`inputs` maps names to arrays, or to pairs of an element type and a shape."""

    def declared(name, given):
        if isinstance(given, np.ndarray):
            given = helper.np_dtype_to_tensor_dtype(given.dtype), given.shape
        return helper.make_tensor_value_info(name, *given)

    graph = helper.make_graph(
        nodes,
        "test",
        [declared(name, given) for name, given in inputs.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(value, name) for name, value in (initializers or {}).items()],
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("local", 1)]
    return helper.make_model(graph, opset_imports=opsets, **extras)


class RunnerTest(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory(dir=os.environ.get("TEST_TMPDIR"))
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)

    def greenroom(self, *arguments, status=0, says=()):
        command = [RUNNER, *map(str, arguments)]
        result = subprocess.run(command, cwd=self.folder, capture_output=True, timeout=120)
        stdout, stderr = result.stdout.decode(), result.stderr.decode()
        self.assertIn(result.returncode, np.atleast_1d(status), stdout[-2000:] + stderr)
        for part in says:
            self.assertIn(part, stderr)
        return stdout

    def save(self, model, name="model.onnx"):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(model.SerializeToString())
        return path

    def save_case(self, name, model, inputs, outputs):
        """Writes an ONNX test folder."""
        data = self.save(model, f"{name}/model.onnx").parent / "test_data_set_0"
        data.mkdir()
        for kind, arrays in (("input", inputs), ("output", outputs)):
            for i, array in enumerate(arrays):
                onnx.save_tensor(numpy_helper.from_array(array), data / f"{kind}_{i}.pb")
        return data.parent
