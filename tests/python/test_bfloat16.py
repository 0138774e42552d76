"""Products that round to bfloat16, at the edges of every kind of tile."""

import subprocess
import sys

import greenroom
import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from onnx import TensorProto, helper, numpy_helper
from small_models import parse


def save_product(weights, folder):
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", "w"], ["y"])],
        "product",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["rows", len(weights)])],
        [helper.make_empty_tensor_value_info("y")],
        [numpy_helper.from_array(weights, "w")],
    )
    path = folder / "product.onnx"
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)]), path)
    return path


def whole_numbers(seed, *shape):
    """Their products and sums are exact."""
    return np.random.default_rng(seed).integers(-9, 10, shape).astype(np.float32)


@pytest.mark.parametrize("depth", [1, 31, 32, 33, 96, 1024, 1027, 2111])
@pytest.mark.parametrize("columns", [8, 16, 17, 33, 49, 64, 65, 600])
def test_whole_numbers_are_exact(tmp_path, depth, columns):
    weights = whole_numbers(0, depth, columns)
    session = greenroom.Session(save_product(weights, tmp_path), bfloat16=True)
    for rows in (1, 15, 16, 17, 32, 33, 48, 49, 300):
        x = whole_numbers(rows, rows, depth)
        assert_array_equal(session.run([x])[0], x @ weights)


@pytest.mark.parametrize(("channels", "window"), [(3, 3), (17, 1), (9, 3), (70, 2)])
def test_convolutions_round_both_sides(channels, window):
    weights, x = (
        whole_numbers(0, 75, channels, window, window),
        whole_numbers(1, 2, channels, 9, 11),
    )

    def convolve(factor, **options):
        graph = f"(float[2, {channels}, 9, 11] x) => (y) {{ y = Conv<strides = [1, 2]>(x, w) }}"
        return greenroom.Session(parse(graph, w=weights * factor), **options).run([x * factor])[0]

    assert_array_equal(convolve(np.float32(1.0001), bfloat16=True), convolve(1))


def test_a_row_has_the_same_bits_in_every_batch_and_at_every_thread_count(tmp_path):
    random = np.random.default_rng(0)
    path = save_product(random.standard_normal((1101, 150), np.float32), tmp_path)
    x = random.standard_normal((200, 1101), np.float32)
    x[1], x[20, -1], x[40, 0] = np.nan, np.inf, np.nan
    [whole] = greenroom.Session(path, bfloat16=True, threads=1).run([x])
    assert np.flatnonzero(~np.isfinite(whole).all(axis=1)).tolist() == [1, 20, 40]
    session = greenroom.Session(path, bfloat16=True, threads=2)
    for first, count in [(0, 1), (2, 17), (5, 40), (0, 200)]:
        rows = slice(first, first + count)
        assert_array_equal(session.run([x[rows]])[0], whole[rows])


WITH_A_SMALL_SIGNAL_STACK = """
import ctypes, sys
stack = ctypes.create_string_buffer(8192)
fields = (ctypes.c_size_t * 3)(ctypes.addressof(stack), 0, len(stack))
assert ctypes.CDLL(None).sigaltstack(fields, None) == 0
import greenroom, numpy
model, x, y = sys.argv[1:]
numpy.save(y, greenroom.Session(model, bfloat16=True).run([numpy.load(x)])[0])
"""


def test_a_process_that_may_not_use_amx_does_without(tmp_path):
    weights, x = whole_numbers(0, 130, 70), whole_numbers(1, 37, 130)
    files = [save_product(weights, tmp_path), tmp_path / "x.npy", tmp_path / "y.npy"]
    np.save(files[1], x)
    subprocess.run([sys.executable, "-c", WITH_A_SMALL_SIGNAL_STACK, *files], check=True)
    assert_array_equal(np.load(files[2]), x @ weights)
