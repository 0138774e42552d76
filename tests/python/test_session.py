import gc
import json
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import greenroom
import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import numpy_helper
from small_models import EXPORTED, affine, long_chain, parse

X = np.arange(6, dtype=np.float32).reshape(2, 3)


class Producer:
    """Offers nothing but DLPack."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class OldProducer(Producer):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


@pytest.mark.parametrize("path", sorted(EXPORTED.glob("*/model.onnx")), ids=lambda p: p.parent.name)
def test_exported_models_agree_with_onnx_runtime(path):
    session = greenroom.Session(path, threads=2, memory_budget="1GiB")
    inputs = {
        spec.name: numpy_helper.to_array(
            onnx.load_tensor(path.parent / f"test_data_set_0/input_{i}.pb")
        )
        for i, spec in enumerate(session.inputs)
    }
    expected = onnxruntime.InferenceSession(path).run(None, inputs)
    for ours, theirs in zip(session.run(inputs), expected, strict=True):
        assert theirs.std() > 1e-3
        assert_allclose(ours, theirs, atol=1e-4 * np.abs(theirs).max(), strict=True)
    assert 0 < session.stats().transient_bytes <= session.stats().peak_bytes


@pytest.mark.parametrize("rows", ["2", "batch"])
@pytest.mark.parametrize(
    "given",
    [
        np.asfortranarray(X),
        X[::-1, ::-1],
        np.broadcast_to(X[0], (2, 3)),
        np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(2, 3),
    ],
    ids=["transposed", "reversed", "read-only broadcast", "unaligned"],
)
def test_any_view_is_an_input(rows, given):
    session = greenroom.Session(affine(rows))
    for form in (given, Producer(given), OldProducer(given.copy()), given.tolist()):
        assert_array_equal(session.run({"x": form})[0], 2 * given + 1, strict=True)


@pytest.mark.parametrize(
    "dtype",
    [
        bool,
        "f2",
        "f4",
        "f8",
        "i1",
        "i2",
        "i4",
        "i8",
        "q",
        "u1",
        "u2",
        "u4",
        "u8",
        ml_dtypes.bfloat16,
    ],
)
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
def test_every_type_goes_in_and_comes_out(dtype, shape):
    array = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
    code = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    model = parse("(float x) => (float y) { y = Transpose(x) }")
    model.graph.input[0].CopyFrom(onnx.helper.make_tensor_value_info("x", code, shape))
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", code, shape[::-1]))
    (result,) = greenroom.Session(model, threads=1).run([array])
    assert_array_equal(result, array.T, strict=True)


def test_inputs_and_outputs_are_not_copied():
    big = np.ones(1 << 22, np.float32)
    reader = greenroom.Session(
        parse(f"(float[{big.size}] x) => (float[1] y) {{ y = ReduceMax(x) }}"), memory_budget="2MiB"
    )
    assert reader.run([big]) == [1]

    negate = parse(f"(float[{big.size}] x) => (float[{big.size}] y) {{ y = Neg(x) }}")
    session = greenroom.Session(negate, memory_budget=big.nbytes * 3 // 2)
    (held,) = session.run([big])
    # The array is the pool's memory, so a second one does not fit until it goes.
    with pytest.raises(greenroom.OutOfMemoryError):
        session.run([big])
    mine = np.zeros_like(big)
    assert session.run([big], outputs={"y": mine})[0] is mine
    assert_array_equal(mine, held)
    del held
    assert session.run([big])[0][-1] == -1


def test_an_output_buffer_may_be_strided_or_an_input():
    session = greenroom.Session(affine())
    wide = np.zeros((2, 6), np.float32)
    session.run([X], outputs=[wide[:, ::2]])
    assert_array_equal(wide[:, ::2], 2 * X + 1)
    assert not wide[:, 1::2].any()
    both = X.copy()
    session.run([both], outputs=[both])
    assert_array_equal(both, 2 * X + 1)


def test_outputs_are_writable_and_outlive_later_runs_and_the_session():
    threads = len(os.listdir("/proc/self/task"))
    with greenroom.Session(affine().SerializeToString()) as session:
        (first,) = session.run([X])
        session.run([X + 1])
    gc.collect()
    assert len(os.listdir("/proc/self/task")) <= threads + 1
    first += 1
    assert_array_equal(first, 2 * X + 2)
    with pytest.raises(greenroom.UnavailableError, match="closed"):
        session.run([X])


def test_open_shapes_share_one_copy_of_the_weights():
    weights = np.random.default_rng(0).standard_normal((1024, 1024), np.float32)
    model = parse("(int64[n] x) => (float[n, 1024] y) { y = Gather(w, x) }", w=weights)
    session = greenroom.Session(model, cached_shapes=4)
    assert session.inputs[0].shape == ("n",)
    for count in [*range(1, 12), 0, 3, 11]:
        assert_array_equal(session.run([np.arange(count)])[0], weights[:count])
    assert session.stats().peak_bytes < 1.5 * weights.nbytes


def test_shapes_that_fit_one_at_a_time_run_under_a_budget():
    model = parse("(float[n] x) => (float[1] y) { t = Softmax(x) y = ReduceSum(t) }")
    session = greenroom.Session(model, memory_budget="8MiB")
    for extra in range(5):
        assert_allclose(session.run([np.zeros((1 << 20) + extra, np.float32)])[0], 1, rtol=1e-2)
    with pytest.raises(greenroom.OutOfMemoryError, match="budget"):
        session.run([np.zeros(1 << 23, np.float32)])
    assert session.run([[3.0]]) == [1]


def test_an_input_may_decide_shapes():
    session = greenroom.Session(
        parse("(float[2, 3] x, int64[2] shape) => (float[a, b] y) { y = Reshape(x, shape) }")
    )
    shape = np.array([3, 2])
    assert session.run([X, shape])[0].shape == (3, 2)
    shape[:] = 1, 6
    assert session.run([X, shape])[0].shape == (1, 6)


@pytest.mark.parametrize("rows", ["2", "batch"])
def test_threads_share_a_session(rows):
    session = greenroom.Session(affine(rows), threads=2, cached_shapes=2)

    def work(seed):
        for step in range(50):
            x = np.full((2 if rows == "2" else 1 + (seed + step) % 5, 3), seed + step, np.float32)
            assert_array_equal(session.run([x])[0], 2 * x + 1)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


@pytest.mark.parametrize("rows", ["2", "batch"])
@pytest.mark.parametrize(
    ("inputs", "outputs", "error", "words"),
    [
        ({}, None, greenroom.InvalidArgumentError, "'x' is missing"),
        ({"x": X, "z": X}, None, greenroom.InvalidArgumentError, "'z' is not one"),
        ([X, X], None, greenroom.InvalidArgumentError, "2 were given"),
        (X, None, TypeError, "dict or a list"),
        ([None], None, greenroom.InvalidArgumentError, 'input "x".*NoneType'),
        ([[["a"]]], None, greenroom.InvalidArgumentError, "cannot become float32"),
        ([X.T], None, greenroom.InvalidArgumentError, r"\[3, 2\]"),
        ([X.astype("f8")], None, greenroom.InvalidArgumentError, "float64"),
        ([X.astype(">f4")], None, greenroom.UnsupportedError, "big-endian"),
        ([X.astype("c8")], None, greenroom.UnsupportedError, "element type"),
        ([X.astype(object)], None, greenroom.UnsupportedError, "element type"),
        ([X], [np.broadcast_to(X, X.shape)], greenroom.InvalidArgumentError, "read-only"),
        ([X], [np.zeros(6, "f4")], greenroom.InvalidArgumentError, r'output "y".*\[6\]'),
    ],
)
def test_a_bad_argument_is_named_and_the_next_run_works(rows, inputs, outputs, error, words):
    session = greenroom.Session(affine(rows), threads=1)
    with pytest.raises(error, match=words):
        session.run(inputs, outputs=outputs)
    assert_array_equal(session.run([X])[0], 2 * X + 1)


@pytest.mark.parametrize("rows", ["2", "batch"])
@pytest.mark.parametrize(
    "options",
    [
        {"device": "abacus"},
        {"threads": -1},
        {"memory_budget": "lots"},
        {"memory_budget": -1},
        {"granularity": "fine"},
        {"cached_shapes": 0},
    ],
    ids=str,
)
def test_a_bad_option_is_refused_at_once(rows, options):
    with pytest.raises(greenroom.Error):
        greenroom.Session(affine(rows), **options)


def test_errors_have_types(tmp_path):
    with pytest.raises(ValueError, match=r"absent\.onnx") as caught:
        greenroom.Session(tmp_path / "absent.onnx")
    assert type(pickle.loads(pickle.dumps(caught.value))) is greenroom.InvalidArgumentError
    with pytest.raises(greenroom.InvalidArgumentError):
        greenroom.Session(b"\xff" * 9)
    with pytest.raises(greenroom.UnsupportedError, match="ImageDecoder"):
        greenroom.Session(parse("(uint8[9] x) => (uint8[h, w, 3] y) { y = ImageDecoder(x) }"))
    with pytest.raises(MemoryError, match="budget"):
        greenroom.Session(long_chain(2, 512), memory_budget="1MiB")
    with pytest.raises(TimeoutError):
        greenroom.Session(long_chain(200, 512)).run([np.ones((512, 512), "f4")], timeout=0)
    lookup = parse("(float[2, 3] x, int64 i) => (float[3] y) { y = Gather(x, i) }")
    with pytest.raises(greenroom.RunError, match="Gather"):
        greenroom.Session(lookup).run([X, 7])


def test_a_session_describes_and_traces_itself():
    session = greenroom.Session(affine("batch"), dims={"batch": 2}, record_trace=True)
    assert session.stats().kernels > 0
    session.run([X])
    assert session.output_names == ["y"]
    assert "kernel" in session.describe()
    assert json.loads(session.trace_json())["traceEvents"]


def test_resident_memory_is_flat_over_10000_runs():
    def resident():
        with open("/proc/self/statm") as numbers:
            return int(numbers.read().split()[1]) * os.sysconf("SC_PAGESIZE")

    fixed = greenroom.Session(affine())
    changing = greenroom.Session(affine("batch"), cached_shapes=2)

    def run(count):
        for step in range(count):
            fixed.run([Producer(X.copy())])
            changing.run([np.ones((1 + step // 20 % 50, 3), np.float32)])

    run(2_000)
    before = resident()
    run(10_000)
    assert resident() - before < 512 << 10


def test_a_swap_directory_lets_larger_weights_fit(tmp_path):
    weights = {f"w{i}": np.full(1 << 18, i, np.float32) for i in range(16)}
    nodes = " ".join(f"s{i} = Softmax(v{i}) v{i + 1} = Add(s{i}, w{i})" for i in range(16))
    model = parse(f"(float[262144] v0) => (float[262144] v16) {{ {nodes} }}", **weights)
    with pytest.raises(greenroom.OutOfMemoryError):
        greenroom.Session(model, memory_budget="10MiB")
    session = greenroom.Session(model, memory_budget="10MiB", swap_directory=tmp_path)
    assert_array_equal(session.run([weights["w1"]]), greenroom.Session(model).run([weights["w1"]]))
    assert session.stats().planned_slowdown > 1
    assert session.stats().peak_bytes <= 10 << 20
