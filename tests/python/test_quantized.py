"""Models from ONNX Runtime's quantiser, and arrays of the storage types."""

import greenroom
import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from greenroom import _core
from numpy.testing import assert_array_equal
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from small_models import parse

RNG = np.random.default_rng(0)
IMAGES = RNG.standard_normal((16, 3, 10, 10), dtype=np.float32)
NETWORK = parse(
    """(float[16, 3, 10, 10] x) => (float[16, 40] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, first, bias)
        b = Relu(a)
        c = Conv<strides = [2, 2], group = 2>(b, second)
        d = Flatten(c)
        y = MatMul(d, last)
    }""",
    **{
        name: RNG.standard_normal(shape, dtype=np.float32)
        for name, shape in {
            "first": (8, 3, 3, 3),
            "bias": 8,
            "second": (32, 4, 3, 3),
            "last": (512, 40),
        }.items()
    },
)


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.batches = iter([{"x": IMAGES}])

    def get_next(self):
        return next(self.batches, None)


def static(**options):
    return lambda source, to: quantization.quantize_static(source, to, Calibration(), **options)


# Without VNNI, ONNX Runtime's products of uint8 and full-range int8 saturate.
QUANTIZERS = {
    "qdq": (static(per_channel=True), "DequantizeLinear"),
    "qdq_int4": (
        static(activation_type=QuantType.QUInt8, weight_type=QuantType.QInt4),
        "DequantizeLinear",
    ),
    "operators": (
        static(
            quant_format=QuantFormat.QOperator,
            activation_type=QuantType.QUInt8,
            per_channel=True,
            reduce_range=True,
        ),
        "QLinearConv",
    ),
    "dynamic": (
        lambda source, to: quantization.quantize_dynamic(source, to, weight_type=QuantType.QUInt8),
        "ConvInteger",
    ),
}


@pytest.mark.parametrize("kind", QUANTIZERS)
def test_quantised_models_agree_with_onnx_runtime(kind, tmp_path):
    quantize, op = QUANTIZERS[kind]
    source, path = tmp_path / "float.onnx", tmp_path / "quantised.onnx"
    onnx.save(NETWORK, source)
    quantize(source, path)
    assert op in {node.op_type for node in onnx.load(path).graph.node}
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    (expected,) = onnxruntime.InferenceSession(path, options).run(None, {"x": IMAGES})
    (actual,) = greenroom.Session(path).run([IMAGES])
    levels = np.unique(expected)
    assert len(levels) > 50
    if kind.startswith("qdq"):
        # Float sums in another order can tip a value that lies between two levels.
        assert np.abs(actual - expected).max() <= np.diff(levels).min() * 1.001
        assert np.mean(actual != expected) < 0.02
    else:
        assert_array_equal(actual, expected)


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2", "float4_e2m1fn", "int4", "uint2"])
def test_arrays_of_ml_dtypes_go_in_and_come_out(name):
    x = np.array([[0, 1, 2], [3, 2, 1]]).astype(getattr(ml_dtypes, name))
    model = parse("(float[3, 2] x) => (y, z) { y = Transpose(x) z = Cast<to = 1>(x) }")
    model.graph.input[0].type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
    y, z = greenroom.Session(model).run([x.T])
    assert_array_equal(y, x, strict=True)
    assert_array_equal(z, x.T.astype(np.float32), strict=True)


def test_dlpack_carries_float8_and_refuses_what_it_would_pack():
    tensor = _core.Tensor(np.ones(3, ml_dtypes.float8_e5m2))
    assert _core.Tensor(tensor.__dlpack__()).dtype == "float8_e5m2"
    with pytest.raises(BufferError, match="int4"):
        _core.Tensor(np.ones(3, ml_dtypes.int4)).__dlpack__()
