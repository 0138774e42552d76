"""ONNX models for the tests of the Python package, and a way to run code in a new interpreter."""

import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

EXPORTED = Path(__file__).resolve().parents[1] / "models"


def parse(graph, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> graph {graph}')
    model.graph.initializer.extend(numpy_helper.from_array(w, name) for name, w in weights.items())
    return model


def affine(rows="2"):
    """y = 2x + 1"""
    return parse(
        f"(float[{rows}, 3] x) => (float[{rows}, 3] y) {{ t = Mul(x, two) y = Add(t, one) }}",
        two=np.float32(2),
        one=np.float32(1),
    )


def long_chain(links, size):
    """Multiplies by the identity matrix `links` times."""
    nodes = " ".join(f"v{i + 1} = MatMul(v{i}, w)" for i in range(links))
    return parse(
        f"(float[{size}, {size}] v0) => (float[{size}, {size}] v{links}) {{ {nodes} }}",
        w=np.eye(size, dtype=np.float32),
    )


def run_script(source, *arguments, python=sys.executable, **options):
    """Returns the output of a script that must succeed and print no error."""
    command = [python, "-c", textwrap.dedent(source), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()
