"""ONNX Runtime's own ops on floats, with generated attributes and shapes."""

import greenroom
import numpy as np
import pytest
from op_pairs import Draw, Weight, agree, assert_close, model_of, peer, run


@pytest.fixture(params=range(12))
def draw(request):
    return Draw(request.param)


def test_gelus(draw):
    x = 3 * draw.floats(draw.size(), draw.size(), draw.size(1, 40))
    bias = draw.floats(x.shape[-1])
    agree("Gelu", [x])
    agree("BiasGelu", [x, bias])
    agree("FastGelu", draw.one_of([x], [x, bias]))
    agree("QuickGelu", [x], **draw.one_of({}, {"alpha": 1.0}))


def test_fused_matmuls_and_convolutions(draw):
    rows, depth, columns = draw.size(), draw.size(1, 20), draw.size(1, 20)
    flags = {name: draw.flag() for name in ("transA", "transB", "transBatchA", "transBatchB")}

    def operand(side, *matrix):
        x = draw.floats(2, 3, *(matrix[::-1] if flags[f"trans{side}"] else matrix))
        return np.ascontiguousarray(np.moveaxis(x, 2, 0)) if flags[f"transBatch{side}"] else x

    factors = [operand("A", rows, depth), operand("B", depth, columns)]
    agree("FusedMatMul", factors, alpha=draw.one_of(1.0, 0.3), **flags)
    gemm = [draw.floats(rows, depth), Weight(draw.floats(depth, columns)), draw.floats(columns)]
    agree("FusedGemm", gemm, activation="LeakyRelu", activation_alpha=0.2)

    name, parameters = draw.one_of(
        ("Relu", None),
        ("Tanh", None),
        ("LeakyRelu", [0.1]),
        ("Clip", [0.0, 2.0]),
        ("HardSigmoid", [0.3, 0.4]),
    )
    image, filters = draw.floats(2, 4, 7, 6), Weight(draw.floats(6, 2, 3, 3))
    inputs = [image, filters, Weight(draw.floats(6)), draw.maybe(draw.floats(2, 6, 7, 6))]
    agree("FusedConv", inputs, group=2, pads=[1] * 4, activation=name, activation_params=parameters)


def test_norms(draw):
    shape = (draw.size(), draw.size(), draw.size(2, 70))
    x, skip = draw.floats(*shape), draw.floats(*draw.one_of(shape, shape[1:], (1, *shape[1:])))
    gamma, beta, bias = (Weight(draw.floats(shape[-1])) for _ in range(3))
    outputs, options = draw.one_of((0,), (0, 3)), {"epsilon": draw.one_of(1e-5, 0.1)}
    inputs = [x, skip, gamma, draw.maybe(beta), draw.maybe(bias)]
    agree("SkipLayerNormalization", inputs, outputs, **options)
    agree("SkipSimplifiedLayerNormalization", inputs[:4], outputs, **options)
    agree("SimplifiedLayerNormalization", [x, gamma], domain="", **options)


def test_embeddings_with_their_norm(draw):
    ids, width = (draw.size(), draw.size(1, 8)), draw.size(2, 40)
    words, places, segments = (Weight(draw.floats(rows, width)) for rows in (30, 9, 2))
    types = draw.maybe(draw.indices(2, *ids))
    mask = (np.arange(ids[1]) <= draw.indices(ids[1], ids[0], 1)).astype("i4")
    inputs = [draw.indices(30, *ids), types, words, places, None if types is None else segments]
    inputs += [Weight(draw.floats(width)), Weight(draw.floats(width)), draw.maybe(mask)]
    agree("EmbedLayerNormalization", [*inputs, draw.maybe(draw.indices(9, *ids))], (0, 1, 2))


def padding(draw, batch, keys):
    """A mask in one of its forms, which leaves each sample its first key."""
    lengths = 1 + draw.indices(keys, batch)
    return draw.one_of(None, lengths, (np.arange(keys) < lengths[:, None]).astype("i4"))


def test_attention(draw):
    batch, tokens, heads, depth = draw.size(1, 3), draw.size(), draw.size(1, 3), 4 * draw.size()
    past, width = draw.one_of(0, 0, 3), heads * depth
    inputs = [draw.floats(batch, tokens, 12), Weight(draw.floats(12, 3 * width) / 3)]
    inputs += [Weight(draw.floats(3 * width)), padding(draw, batch, past + tokens)]
    if past:
        inputs.append(draw.floats(2, batch, heads, past, depth))
    else:
        inputs += [None, draw.maybe(draw.floats(draw.one_of(1, batch), heads, tokens, tokens))]
    options = {"unidirectional": draw.flag(), "scale": draw.maybe(0.2)}
    agree("Attention", inputs, (0, 1) if past else (0,), num_heads=heads, **options)


def test_multi_head_attention(draw):
    batch, tokens, heads, depth = draw.size(1, 3), draw.size(), draw.size(1, 3), 4 * draw.size()
    past, causal = draw.one_of(0, 4), draw.flag()
    keys = tokens if causal or past else draw.size(1, 9)
    inputs = [draw.floats(batch, length, heads * depth) for length in (tokens, keys, keys)]
    inputs += [
        draw.maybe(Weight(draw.floats(3 * heads * depth))),
        padding(draw, batch, past + keys),
    ]
    inputs.append(draw.maybe(draw.floats(batch, draw.one_of(1, heads), tokens, past + keys)))
    inputs += [draw.floats(batch, heads, past, depth) for _ in range(2 if past else 0)]
    outputs = (0, 1, 2) if past else (0,)
    agree("MultiHeadAttention", inputs, outputs, num_heads=heads, unidirectional=causal)


def rotations(draw, width):
    angles = draw.floats(40, width // 2)
    return [Weight(np.cos(angles)), Weight(np.sin(angles))]


def test_rotary_embedding(draw):
    batch, tokens, heads, depth = draw.size(1, 3), draw.size(), draw.size(1, 3), 8 * draw.size(1, 3)
    x = draw.floats(*draw.one_of((batch, tokens, heads * depth), (batch, heads, tokens, depth)))
    positions = draw.indices(30, *draw.one_of((1,), (batch, tokens)), dtype="i8")
    part = draw.one_of({}, {"rotary_embedding_dim": depth // 2, "num_heads": heads})
    tables = rotations(draw, depth // 2 if part else depth)
    agree("RotaryEmbedding", [x, positions, *tables], interleaved=draw.flag(), **part)


def grouped_inputs(draw, batch, tokens, past, heads, key_heads, depth):
    parts = [draw.floats(batch, tokens, count * depth) for count in (heads, key_heads, key_heads)]
    caches = [draw.floats(batch, key_heads, past, depth) for _ in range(2)]
    return [
        *draw.one_of(parts, [np.concatenate(parts, 2), None, None]),
        *caches,
        np.full(batch, past + tokens - 1, "i4"),
        np.array(past + tokens, "i4"),
    ]


@pytest.mark.parametrize(("batch", "tokens", "past"), [(2, 5, 0), (3, 1, 17), (1, 4, 6)])
def test_group_query_attention(draw, batch, tokens, past):
    key_heads, depth = draw.size(1, 2), 16 * draw.size(1, 2)
    heads = key_heads * draw.size(1, 3)
    inputs = grouped_inputs(draw, batch, tokens, past, heads, key_heads, depth)
    options = {"num_heads": heads, "kv_num_heads": key_heads, "scale": draw.maybe(0.3)}
    options |= {"softcap": draw.maybe(2.0), "local_window_size": draw.maybe(3)}
    if draw.flag():
        inputs += rotations(draw, draw.one_of(16, depth))
        options |= {"do_rotary": 1, "rotary_interleaved": draw.flag()}
    agree("GroupQueryAttention", inputs, (0, 1, 2), smooth_softmax=draw.flag(), **options)


def test_samples_of_a_cache_have_lengths_of_their_own(draw):
    inputs = grouped_inputs(draw, 3, 1, 9, 4, 2, 16) + rotations(draw, 16)
    inputs[5] = np.array([9, draw.size(), draw.size()], "i4")
    options = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1}
    model, feed = model_of("GroupQueryAttention", inputs, (0, 1, 2), **options)
    # What a cache holds beyond a sample's length is not defined.
    assert_close(run("GroupQueryAttention", inputs, **options), peer(model).run(["o0"], feed))


def test_wrong_cache_lengths_are_named():
    inputs, options = grouped_inputs(Draw(0), 1, 2, 3, 2, 1, 8), {"num_heads": 2, "kv_num_heads": 1}
    with pytest.raises(greenroom.InvalidArgumentError, match=r"total_sequence_length.* is 9"):
        run("GroupQueryAttention", [*inputs[:6], np.array(9, "i4")], **options)
    with pytest.raises(greenroom.Error, match=r"outside|out of range"):
        run("GroupQueryAttention", [*inputs[:5], np.array([40], "i4"), inputs[6]], **options)
    with pytest.raises(greenroom.InvalidArgumentError, match="cache"):
        run("GroupQueryAttention", [*inputs[:4], inputs[4][:, :, :2], *inputs[5:]], **options)
