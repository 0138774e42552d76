"""ONNX Runtime's own ops on quantised tensors, with generated attributes and shapes.

Signed weights have 7 bits, since without VNNI its products with unsigned bytes saturate.
"""

import greenroom
import ml_dtypes
import numpy as np
import pytest
from op_pairs import Draw, Weight, agree, assert_close, model_of, peer, run


@pytest.fixture(params=range(12))
def draw(request):
    return Draw(request.param)


def quantized(draw, dtype, *shape):
    """A tensor, its scale and its zero point."""
    return [draw.codes(dtype, *shape), Weight(draw.scales()), Weight(draw.codes(dtype, bits=7))]


def result(draw, dtype, scale=0.03):
    return [Weight(np.float32(scale)), Weight(draw.codes(dtype, bits=6))]


def test_qlinear_elementwise_ops(draw):
    dtype, shape = draw.one_of("i1", "u1"), (draw.size(), draw.size(2, 9), 30)
    a, b = quantized(draw, dtype, *shape), quantized(draw, dtype, *shape[draw.size(0, 2) :])
    agree("QLinearAdd", a + b + result(draw, dtype))
    agree("QLinearMul", a + b + result(draw, dtype))
    agree("QLinearSigmoid", a + result(draw, dtype, 1 / 256))
    agree("QLinearLeakyRelu", a + result(draw, dtype), alpha=0.2)
    agree("QLinearWhere", [draw.floats(*shape) > 0, *a, *b, *result(draw, dtype)])
    agree(
        "QLinearConcat",
        result(draw, dtype) + a + quantized(draw, dtype, *shape),
        axis=draw.size(0, 2),
    )
    lowest = Weight(np.iinfo(dtype).min * np.ones((), dtype))
    agree(
        "QLinearSoftmax",
        [*a, Weight(np.float32(1 / 256)), lowest],
        axis=draw.size(1, 2),
        opset=draw.one_of(12, 13),
    )


def test_qlinear_pools(draw):
    dtype, last = draw.one_of("i1", "u1"), draw.flag()
    inputs = quantized(draw, dtype, 6, draw.size(5, 9), 8, 9) + result(draw, dtype, 0.011)
    agree("QLinearGlobalAveragePool", inputs, channels_last=last)
    window = {"kernel_shape": [3, 2], "strides": [draw.size(1, 2), 1], "pads": [draw.flag()] * 4}
    agree("QLinearAveragePool", inputs, channels_last=last, count_include_pad=draw.flag(), **window)
    agree("NhwcMaxPool", inputs[:1], **window)


def weights_of(draw, depth, columns):
    """Weights, their scales and their zero points."""
    dtype, shape = draw.one_of("i1", "u1"), draw.one_of((), (columns,))
    parts = (
        draw.codes(dtype, depth, columns, bits=7),
        draw.scales(*shape),
        draw.codes(dtype, *shape, bits=4),
    )
    return list(map(Weight, parts))


def test_integer_matmuls(draw):
    rows, depth, columns = draw.size(1, 70), draw.size(1, 200), draw.size(2, 150)
    a, (b, scales, zeros) = quantized(draw, "u1", rows, depth), weights_of(draw, depth, columns)
    bias = draw.maybe(Weight(draw.floats(columns)))
    agree("MatMulIntegerToFloat", [a[0], b, a[1], scales, a[2], zeros, bias])
    agree("DynamicQuantizeMatMul", [draw.floats(2, rows, depth), b, scales, zeros, bias])
    turned = draw.flag()
    matrix = Weight(np.ascontiguousarray(b.value.T)) if turned else b
    offsets = draw.maybe(Weight(draw.indices(5000, columns)))
    inputs = [*a, matrix, scales, zeros, offsets, *draw.one_of([], result(draw, "u1", 0.3))]
    agree("QGemm", inputs, transB=turned, alpha=draw.one_of(1.0, 0.5))


def test_qlinear_convolution(draw):
    channels = draw.size(1, 70)
    group, filters = draw.one_of((1, draw.size(1, 70)), (channels, channels))
    window = (draw.size(1, 3), draw.size(1, 3))
    weights = [draw.codes("i1", filters, channels // group, *window, bits=7), draw.scales(filters)]
    inputs = [*quantized(draw, "u1", 2, 9, 11, channels), *map(Weight, weights)]
    inputs += [Weight(np.zeros(filters, "i1")), *result(draw, "u1", 0.3)]
    inputs.append(Weight(draw.indices(5000, filters)))
    steps = {draw.one_of("strides", "dilations"): [draw.size(1, 2), draw.size(1, 3)]}
    agree("QLinearConv", inputs, channels_last=1, group=group, pads=[draw.flag()] * 4, **steps)


@pytest.mark.parametrize("depthwise", [False, True])
def test_integer_convolutions_of_any_window_are_exact(draw, depthwise):
    rank, channels = draw.size(1, 3), draw.one_of(3, 8, draw.size(1, 150))
    group, filters = (channels, channels) if depthwise else (1, draw.size(1, 70))
    sizes = [draw.size(9, 12) for _ in range(rank - 1)] + [draw.one_of(9, 57, 130)]
    window = [draw.size(1, 4) for _ in range(rank)]
    inputs = [draw.codes("u1", 2, channels, *sizes)]
    inputs += [Weight(draw.codes("u1", filters, channels // group, *window))]
    inputs += [Weight(draw.codes("u1")), Weight(draw.codes("u1"))]
    steps = {
        name: [draw.size(1, n) for _ in range(rank)]
        for name, n in (("strides", 4), ("dilations", 2))
    }
    pads = [draw.size(0, 3) for _ in range(2 * rank)]
    agree("ConvInteger", inputs, tolerance=0, domain="", group=group, pads=pads, **steps)
    signed = [x.value if isinstance(x, Weight) else x for x in inputs]
    signed = [np.asarray(x ^ np.uint8(128)).view("i1") for x in signed]
    results = (
        run("ConvInteger", each, domain="", group=group, pads=pads, **steps)
        for each in (inputs, [signed[0], *map(Weight, signed[1:])])
    )
    np.testing.assert_array_equal(*results)


def test_a_sum_of_bytes_is_one_kernel(draw):
    dtype, shape = draw.one_of("i1", "u1"), (draw.size(), draw.one_of(1, draw.size(2, 3000)), 63)
    inputs = quantized(draw, dtype, *shape) + quantized(draw, dtype, *shape) + result(draw, dtype)
    agree("QLinearAdd", inputs)
    assert "IntegerAdd" in greenroom.Session(model_of("QLinearAdd", inputs)[0]).describe()


def test_quantised_attention(draw):
    a, (b, scales, zeros) = quantized(draw, "u1", 2, draw.size(), 12), weights_of(draw, 12, 48)
    small = Weight(scales.value / 8)
    agree(
        "QAttention",
        [a[0], b, Weight(draw.floats(48)), a[1], small, None, a[2], zeros],
        num_heads=2,
    )


def test_a_dynamically_quantised_lstm_is_close(draw):
    """ONNX Runtime also rounds the input and the state to 8 bits."""
    sides, width, hidden = draw.size(1, 2), draw.size(2, 9), draw.size(2, 9)
    inputs = [draw.floats(4, 2, width)]
    inputs += [Weight(draw.codes("i1", sides, n, 4 * hidden, bits=7)) for n in (width, hidden)]
    inputs += [Weight(draw.floats(sides, 8 * hidden)), None, None, None, None]
    shape = draw.one_of((sides,), (sides, 4 * hidden))
    inputs += [Weight(draw.scales(*shape) / 2), Weight(np.zeros(shape, "i1"))] * 2
    direction = "bidirectional" if sides == 2 else "forward"
    agree("DynamicQuantizeLSTM", inputs, (0, 1, 2), 0.03, hidden_size=hidden, direction=direction)


def blocks_of(draw):
    bits, block = draw.one_of(4, 4, 8), draw.one_of(16, 32, 32, 128)
    depth, columns = draw.one_of(block * draw.size(), draw.size(1, 300)), draw.size(1, 100)
    blocks = -(-depth // block)
    zeros = draw.maybe(Weight(draw.codes("u1", columns, -(-blocks * bits // 8))))
    inputs = [draw.floats(draw.size(1, 2), draw.one_of(1, draw.size(2, 60)), depth)]
    inputs += [Weight(draw.codes("u1", columns, blocks, block * bits // 8))]
    scales = draw.scales(columns, blocks)
    exact = draw.one_of(0, 40, columns)  # In bfloat16, as which a whole strip of them is packed.
    scales[:exact] = scales[:exact].astype(ml_dtypes.bfloat16)
    inputs += [
        Weight(scales),
        zeros,
        None,
        draw.maybe(Weight(draw.floats(columns))),
    ]
    return inputs, {"K": depth, "N": columns, "bits": bits, "block_size": block}


@pytest.mark.parametrize("case", range(3))
def test_matmul_in_blocks(draw, case):
    inputs, sizes = [blocks_of(draw) for _ in range(case + 1)][-1]
    model, feed = model_of("MatMulNBits", inputs, **sizes)
    expected = peer(model).run(None, feed)
    assert_close(run("MatMulNBits", inputs, **sizes), expected)
    assert_close(run("MatMulNBits", inputs, accuracy_level=4, **sizes), expected, 0.02)
    given = [x.value if isinstance(x, Weight) else x for x in inputs]
    assert_close(run("MatMulNBits", given, **sizes), expected)


def test_rounding_the_left_side_never_saturates_and_keeps_nan():
    x = np.ones((9, 64), "f4") * np.array([[1], [-1], [np.nan]] * 3, "f4")
    for bits in (4, 8):
        codes, zeros = np.full((3, 2, 4 * bits), 255, "u1"), np.zeros((3, bits // 4), "u1")
        inputs = [x, Weight(codes), Weight(np.ones((3, 2), "f4")), Weight(zeros)]
        (y,) = run("MatMulNBits", inputs, K=64, N=3, bits=bits, block_size=32, accuracy_level=4)
        np.testing.assert_allclose(y, x[:, :3] * 64 * (2**bits - 1), rtol=1e-6)


def test_the_formats_of_bitsandbytes(draw):
    depth, columns = 16 * draw.size(), draw.size(1, 20)
    blocks = -(-depth * columns // 32)
    inputs = [
        draw.floats(3, depth),
        Weight(draw.codes("u1", depth * columns // 2)),
        Weight(draw.scales(blocks)),
    ]
    agree("MatMulBnb4", inputs, K=depth, N=columns, block_size=32, quant_type=draw.flag())


def test_gathering_from_blocks(draw):
    dtype, bits = draw.one_of(("u1", 4), ("u1", 8), (ml_dtypes.int4, 4), (ml_dtypes.uint4, 4))
    blocks, packed = draw.size(1, 3), dtype == "u1"

    def codes(count):
        if packed:
            return draw.codes("u1", 20, -(-count * bits // 8))
        return draw.codes("i1" if dtype is ml_dtypes.int4 else "u1", 20, count, bits=4).astype(
            dtype
        )

    inputs = [Weight(codes(16 * blocks)), draw.indices(20, 2, 3, dtype="i8") - 5]
    inputs += [Weight(draw.scales(20, blocks)), draw.maybe(Weight(codes(blocks)))]
    agree("GatherBlockQuantized", inputs, bits=bits, block_size=16)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"block_size": 24}, "block_size is 24"),
        ({"block_size": 16}, "scales is"),
        ({"bits": 3}, "bits is 3"),
        ({"K": 96}, "K is 96"),
        ({"N": 4}, "B is"),
    ],
)
def test_wrong_blocks_are_named(change, cause):
    inputs = [np.ones((1, 64), "f4"), Weight(np.ones((3, 2, 16), "u1")), Weight(np.ones(6, "f4"))]
    with pytest.raises(greenroom.InvalidArgumentError, match=cause):
        run("MatMulNBits", inputs, **{"K": 64, "N": 3, "bits": 4, "block_size": 32} | change)
