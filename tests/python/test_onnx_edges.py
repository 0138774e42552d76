"""Valid ONNX at the edges of the specification, and files as other tools lay them out."""

import greenroom
import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors.numpy
from greenroom import _core
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from small_models import affine, parse


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def one_op(op, inputs, opset=21, outputs=1, **attributes):
    """A session for a node whose float inputs are fed, and whose others are constants."""
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    given = {name: np.asarray(x) for name, x in zip(names, inputs, strict=True) if name}
    feed = {name: x for name, x in given.items() if x.ndim > 1}
    results = [f"y{i}" for i in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op, names, results, **attributes)],
        op,
        [
            helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for n, x in feed.items()
        ],
        list(map(helper.make_empty_tensor_value_info, results)),
        [numpy_helper.from_array(x, name) for name, x in given.items() if name not in feed],
    )
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10
    ), feed


def ours(model, feed, **options):
    return greenroom.Session(model, **options).run(feed)[0]


def theirs(model, feed):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)[0]


@pytest.mark.parametrize("softcap", [0.0, 1.5])
@pytest.mark.parametrize("lengths", [None, [4, 7], [1, 2]])
@pytest.mark.parametrize("causal", [0, 1])
def test_attention_caps_before_it_masks_and_gives_zeros_where_it_sees_nothing(
    softcap, lengths, causal
):
    q, k, v = noise(2, 4, 3, 8), noise(2, 2, 7, 8), noise(2, 2, 7, 5)
    mask = noise(3, 7) > -0.7
    mask[1] = False
    inputs = [q, k, v, mask, *([None, None, lengths] if lengths else [])]
    actual = ours(*one_op("Attention", inputs, 24, softcap=softcap, is_causal=causal))

    scores = q.astype(float) @ k.repeat(2, 1).mT / 8**0.5
    scores = softcap * np.tanh(scores / softcap) if softcap else scores
    filled, keys = np.reshape(lengths or [7, 7], (2, 1, 1, 1)), np.arange(7)
    latest = np.arange(3)[:, None] + (filled - 3 if lengths else 0)
    weights = np.exp(scores) * (mask & (keys < filled) & ((keys <= latest) | (not causal)))
    weights /= np.maximum(weights.sum(-1, keepdims=True), 1e-300)
    assert_allclose(actual, weights @ v.repeat(2, 1), atol=1e-5)


@pytest.mark.parametrize(
    "case",
    [
        one_op("GroupNormalization", [noise(2, 6, 5), noise(3), noise(3)], 18, num_groups=3),
        one_op("Resize", [noise(1, 2, 9, 5), None, np.float32([1, 1, 0.5, 1.5])], mode="linear",
               coordinate_transformation_mode="align_corners"),
        one_op("MaxUnpool", [noise(1, 1, 2, 2), np.array([[[[0, 3], [9, 14]]]]), [1, 1, 5, 5]],
               kernel_shape=[2, 2], strides=[2, 2]),
    ],
)  # fmt: skip
def test_what_onnx_runtime_runs_gives_its_result(case):
    assert_allclose(ours(*case), theirs(*case), atol=1e-5)


def test_nearest_resizing_computes_its_indices_exactly():
    modes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    for before, after in [(28, 4), (49, 7), (14, 32), (22, 6), (97, 291), (35, 15)]:
        x = np.arange(before, dtype=np.float32)[None]
        y = ours(*one_op("Resize", [x, None, None, [1, after]], **modes))
        assert_array_equal(y[0], np.arange(after) * before // after)


def test_of_two_imports_of_one_domain_the_later_opset_counts():
    for versions in [(11, 13), (13, 11)]:
        model, feed = one_op("Softmax", [noise(2, 3, 4)], versions[0])
        model.opset_import.add(domain="ai.onnx", version=versions[1])
        assert_allclose(ours(model, feed).sum(-1), 1, rtol=1e-6)


def test_dropout_in_training_mode_draws_anew_in_each_run():
    x = np.full((100, 100), 2, np.float32)
    model, feed = one_op("Dropout", [x, np.float32(0.6), True], outputs=2)
    session = greenroom.Session(model)
    (y, kept), (_, again) = session.run(feed), session.run(feed)
    assert_allclose(y, 5 * kept, rtol=1e-6)
    assert kept.mean() == pytest.approx(0.4, abs=0.03)
    assert (kept & again).mean() == pytest.approx(0.16, abs=0.03)


def test_an_initializer_is_the_default_of_its_input():
    model = parse(
        "(float[2] x, float[2] w) => (float[2] y) { y = Mul(x, w) }", w=np.float32([2, 2])
    )
    session, x = greenroom.Session(model), np.float32([1, 3])
    for given, expected in [({}, [2, 6]), ({"w": x}, [1, 9]), ({}, [2, 6])]:
        assert_array_equal(session.run({"x": x, **given})[0], expected)


@pytest.mark.parametrize("op", ["Div", "Mod"])
@pytest.mark.parametrize("dtype", [np.int64, np.int32, np.uint8])
def test_an_integer_divided_by_zero_is_an_error(op, dtype):
    with pytest.raises(greenroom.Error, match="integer division by zero"):
        ours(*one_op(op, [np.ones((3, 70), dtype), 1 - np.eye(3, 70, 66, dtype)]))


def test_an_exported_atan2_is_zero_at_the_origin():
    model = parse(
        """(float[5] y, float[5] x) => (float[5] angle) {
            ratio = Div(y, x) plain = Atan(ratio) up = Greater(y, zero) left = Less(x, zero)
            more = Add(plain, pi) less = Sub(plain, pi) turned = Where(up, more, less)
            angle = Where(left, turned, plain) }""",
        zero=np.float32(0),
        pi=np.float32(np.pi),
    )
    y, x = np.float32([0, 1, -1, 2, np.nan]), np.float32([0, -1, -2, 0, 1])
    assert_allclose(ours(model, [y, x]), np.arctan2(y, x), rtol=1e-6)


def test_long_sums_keep_float32s_accuracy():
    x = noise(1, 1, 1 << 21) + 10
    exact, one = x.astype(float), np.float32([1])
    normal = (exact - exact.mean()) / exact.std()
    powers = np.exp(exact)
    for case, expected in [
        (one_op("CumSum", [x, 2]), exact.cumsum(2)),
        (one_op("ReduceSum", [x]), exact.sum()),
        (one_op("ReduceL2", [x]), np.linalg.norm(exact)),
        (one_op("GlobalAveragePool", [x]), exact.mean()),
        (one_op("AveragePool", [x], kernel_shape=[x.size]), exact.mean()),
        (one_op("Softmax", [x]), powers / powers.sum()),
        (one_op("LayerNormalization", [x, one], epsilon=0.0), normal),
        (one_op("InstanceNormalization", [x, one, one * 0], epsilon=0.0), normal),
        (one_op("GroupNormalization", [x, one, one * 0], num_groups=1, epsilon=0.0), normal),
    ]:
        error = np.abs(ours(*case) - expected).max() / np.abs(expected).max()
        assert error < 2e-6, case[0].graph.name


def test_a_model_loads_from_a_cache_whose_files_are_links_to_shared_blobs(tmp_path):
    weights = noise(2000)
    model = parse("() => (float[2000] y) { y = Neg(w) }", w=weights)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    repository = tmp_path / "hub/models--some--model"
    snapshot = repository / "snapshots/0123/onnx"
    for name, digest in [("m.onnx", "aa" * 32), ("m.data", "bb" * 32)]:
        blob = tmp_path / "hub/blobs" / digest[:2] / digest
        for folder in (blob.parent, repository / "blobs", snapshot):
            folder.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).rename(blob)
        (repository / "blobs" / digest).symlink_to(f"../../blobs/{digest[:2]}/{digest}")
        (snapshot / name).symlink_to(f"../../../blobs/{digest}")
    assert_array_equal(ours(snapshot / "m.onnx", []), -weights)

    blob.rename(tmp_path / "private")
    blob.symlink_to(tmp_path / "private")
    with pytest.raises(greenroom.InvalidArgumentError, match=r"m\.data"):
        greenroom.Session(snapshot / "m.onnx")


@pytest.mark.parametrize("metadata", [None, {"format": "pt"}])
def test_the_safetensors_librarys_files_load(tmp_path, metadata):
    tensors = {
        "w": noise(3, 5),
        "half": noise(7).astype("f2"),
        "n": np.array(3),
        "none": noise(0, 2),
    }
    safetensors.numpy.save_file(tensors, tmp_path / "f", metadata)
    loaded = _core.read_checkpoint(tmp_path / "f")
    assert loaded.keys() == tensors.keys()
    for name, tensor in tensors.items():
        assert_array_equal(loaded[name].numpy(), tensor, strict=True)


def test_a_name_that_is_no_text_is_refused():
    for name in (b"rows", b"QQ"):
        model = affine("rows")
        model.graph.node[1].output[0] = model.graph.output[0].name = "QQ"
        with pytest.raises(greenroom.InvalidArgumentError, match="UTF-8"):
            greenroom.Session(model.SerializeToString().replace(name, b"\xff" + name[1:]))


@pytest.mark.parametrize(
    "case",
    [
        one_op("Mod", [noise(4, 5) * 5, noise(1, 5)], 28),
        one_op("SpaceToDepth", [noise(1, 3, 4, 6)], 28, blocksize=2, mode="CRD"),
        one_op("BitShift", [np.array([[-9], [9]]), [0, 1, 63, 64, 70]], 28, direction="RIGHT"),
        *(one_op("Pad", [noise(2, 3), pads], 25) for pads in ([0, -5, 0, 4], [0, 3, 0, -4])),
        one_op("CausalConvWithState", [noise(2, 4, 6), noise(4, 1, 3)], 27, 2, activation="silu"),
        one_op(
            "CausalConvWithState",
            [noise(2, 4, 1), noise(4, 1, 3), noise(4), noise(2, 4, 4)],
            29,
            2,
            dilation=2,
        ),
        *(
            one_op(
                "LinearAttention",
                [
                    noise(2, 5, 3 * q),
                    noise(2, 5, 6) / 3,
                    noise(2, 5, 4 * (v or 2)),
                    noise(2, v or 2, 3, 4),
                    -abs(noise(2, 5, (v or 2) * 3)) if "gated" in rule else None,
                    noise(2, 5, 1) if "delta" in rule else None,
                ],
                29,
                3,
                q_num_heads=q,
                kv_num_heads=2,
                v_num_heads=v,
                update_rule=rule,
            )
            for q, v in [(4, 0), (2, 6)]
            for rule in ("linear", "gated", "delta", "gated_delta")
        ),
    ],
    ids=lambda case: case[0].graph.name,
)
def test_newer_opsets_give_the_reference_evaluators_results(case):
    model, feed = case
    expected = ReferenceEvaluator(model).run(None, feed)
    for actual, wanted in zip(greenroom.Session(model).run(feed), expected, strict=True):
        assert_allclose(actual, wanted, rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.parametrize(("op", "exact"), [("Sin", np.sin), ("Cos", np.cos)])
def test_sines_keep_their_digits_at_any_angle(op, exact):
    rng = np.random.default_rng(0)
    scales = 10.0 ** rng.uniform(-30, 9, 100_000)
    parts = [rng.uniform(-300, 300, 100_000), scales, np.arange(-200, 200) * np.pi / 2]
    x = rng.permutation(np.concatenate([*parts, [np.inf, np.nan, -0.0]])).astype(np.float32)
    text = (
        f'<ir_version: 10, opset_import: ["": 21]> g (float[n] x) => (float[n] y) {{ y = {op}(x) }}'
    )
    (y,) = greenroom.Session(onnx.parser.parse_model(text)).run([x])
    with np.errstate(invalid="ignore"):
        expected = exact(x.astype(np.float64))
    np.testing.assert_allclose(y, expected, rtol=4e-7, atol=1e-12)
    assert np.array_equal(np.signbit(y[x == 0]), np.signbit(expected[x == 0]))
