"""Part of ONNX's own back end suite. tests/runner runs all of its operator cases."""

import re
import warnings

import greenroom
import numpy as np
import onnx.backend.test
from small_models import affine, parse

# Among them: several outputs, inputs that decide shapes, scalars, empty tensors and booleans.
CHOSEN = re.compile(
    r"test_(add|and|clip|concat|conv|expand|gather|layer_normalization_2d|matmul|reduce_sum"
    r"|relu|reshape|slice|softmax|split_equal_parts|transpose|where|Conv2d|Linear)(_\w+)?_cpu"
)

with warnings.catch_warnings(action="ignore"):
    suites = onnx.backend.test.BackendTest(greenroom.backend, __name__).test_cases
for suite in suites.values():
    for name in [name for name in vars(suite) if name.startswith("test_")]:
        if not CHOSEN.fullmatch(name):
            delattr(suite, name)
globals().update(suites)
del suite


def test_the_choice_is_not_empty():
    assert sum(name.startswith("test_") for each in suites.values() for name in vars(each)) > 100


def test_a_node_and_a_model_run_directly():
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    node = onnx.helper.make_node("Clip", ["x", "", "most"], ["y"])
    assert greenroom.backend.run_node(node, [x, np.float32(2)])["y"].max() == 2
    assert greenroom.backend.run_model(affine(), x)[0].sum() == 36


def test_it_says_what_it_supports():
    assert greenroom.backend.supports_device("CPU")
    assert not greenroom.backend.supports_device("CUDA:99")
    assert greenroom.backend.is_compatible(affine())
    assert not greenroom.backend.is_compatible(parse("(float[2, 2] x) => (float y) { y = Det(x) }"))
