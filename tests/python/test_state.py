"""Sessions that keep some outputs as the next run's inputs."""

import greenroom
import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from onnx import numpy_helper
from op_pairs import Draw, assert_close, peer
from small_models import parse

CACHES = {"keys": "past_keys", "values": "past_values"}


def decoder():
    """One layer, with the inputs that onnxruntime-genai's builder gives it."""
    model = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
        decoder (int64[batch, tokens] ids, int64[batch, total] mask,
                 float[batch, 2, past, 16] past_keys, float[batch, 2, past, 16] past_values)
            => (float[batch, tokens, 64] y, float[batch, 2, total, 16] keys,
                float[batch, 2, total, 16] values) {
            x = Gather(table, ids)
            one = Constant<value_ints = [1]>()
            seen = ReduceSum(mask, one)
            before = Sub(seen, one)
            last = Cast<to = 6>(before)
            shape = Shape(mask)
            second = Constant<value_int = 1>()
            length = Gather(shape, second)
            total = Cast<to = 6>(length)
            y, keys, values = com.microsoft.GroupQueryAttention
                <num_heads = 4, kv_num_heads = 2, do_rotary = 1>(
                x, , , past_keys, past_values, last, total, cosines, sines)
        }"""
    )
    draw = Draw(0)
    angles = draw.floats(400, 8)
    weights = {"table": draw.floats(50, 128), "cosines": np.cos(angles), "sines": np.sin(angles)}
    model.graph.initializer.extend(numpy_helper.from_array(w, name) for name, w in weights.items())
    return model


def feed(ids, past):
    return {"ids": ids, "mask": np.ones((len(ids), past + ids.shape[1]), "i8")}


@pytest.mark.parametrize("options", [{}, {"memory_budget": "1MiB"}, {"granularity": "kernel"}])
def test_a_cache_gives_what_feeding_it_by_hand_does(options):
    session, theirs, draw = (
        greenroom.Session(decoder(), state=CACHES, **options),
        peer(decoder()),
        Draw(1),
    )
    assert ([spec.name for spec in session.inputs], session.output_names) == (
        ["ids", "mask"],
        ["y"],
    )
    for batch, lengths in [(1, [5, *[1] * 150, 7, 1]), (3, [2, 1, 1]), (1, [1, 1])]:
        caches = [np.zeros((batch, 2, 0, 16), "f4")] * 2
        for tokens in lengths:
            given = feed(draw.indices(50, batch, tokens, dtype="i8"), caches[0].shape[2])
            y, *caches = theirs.run(None, given | dict(zip(CACHES.values(), caches, strict=True)))
            assert_close(session.run(given), [y])
        session.reset_state()
    assert session.stats().compilations <= 3


def test_a_sliding_cache_gives_what_a_window_on_a_whole_one_does():
    sessions = []
    for more in ({}, {"sliding_window_cache": 1}):
        model, attributes = decoder(), {"local_window_size": 3, **more}
        model.graph.node[-1].attribute.extend(
            map(onnx.helper.make_attribute, attributes, attributes.values())
        )
        sessions.append(greenroom.Session(model, state=CACHES))
    for past in range(0, 8, 2):
        assert_array_equal(*(each.run(feed(np.array([[past, 1]]), past)) for each in sessions))


def test_a_cache_takes_its_depth_from_what_is_added_to_it():
    model = parse(
        """(float[n, 2] x, float[past, depth] old) => (new, y) {
            new = Concat<axis = 0>(old, x)
            y = Neg(new)
        }"""
    )
    session = greenroom.Session(model, state={"new": "old"})
    session.run([[[1, 2]]])
    assert session.run([[[3, 4]]])[0].tolist() == [[-1, -2], [-3, -4]]


def test_a_failed_run_leaves_the_cache_as_it_was():
    ids = np.arange(9)[None]
    clean, tried = (greenroom.Session(decoder(), state=CACHES) for _ in range(2))
    for past in range(0, 9, 3):
        with pytest.raises(greenroom.Error, match="50"):
            tried.run(feed(np.array([[1, 50]]), past))
        with pytest.raises(greenroom.InvalidArgumentError, match="total_sequence_length"):
            tried.run(feed(ids[:, :1], past + 4))
        given = feed(ids[:, past : past + 3], past)
        assert_array_equal(tried.run(given), clean.run(given))


def test_a_cache_grows_until_the_budget_ends_it():
    model = parse(
        """(float[1, 4096] x, float[past, 4096] old) => (float[1, 4096] y, float[total, 4096] new) {
            new = Concat<axis = 0>(old, x)
            y = ReduceSum(new, first)
        }""",
        first=np.array([0]),
    )
    session = greenroom.Session(model, state={"new": "old"}, memory_budget="4MiB")
    x, rows = np.ones((1, 4096), "f4"), 0
    with pytest.raises(greenroom.OutOfMemoryError):
        while rows < 256:
            assert_array_equal(session.run([x])[0], x * (rows + 1))
            rows += 1
    assert rows > 100
    assert session.stats().peak_bytes <= 4 << 20
    session.reset_state()
    assert_array_equal(session.run([x])[0], x)


RECURRENT = parse(
    """(float[1, batch, 3] x, float[1, batch, 4] h)
        => (float[1, 1, batch, 4] y, float[1, batch, 4] next) {
        y, next = GRU<hidden_size = 4>(x, w, r, , , h)
    }""",
    w=Draw(0).floats(1, 12, 3),
    r=Draw(1).floats(1, 12, 4),
)


def test_recurrent_state_starts_as_zeros_of_the_batch():
    session, theirs = greenroom.Session(RECURRENT, state={"next": "h"}), peer(RECURRENT)
    for batch in (2, 5):
        h = np.zeros((1, batch, 4), "f4")
        for x in Draw(batch).floats(4, 1, batch, 3):
            y, h = theirs.run(None, {"x": x, "h": h})
            assert_close(session.run([x]), [y])
        with pytest.raises(greenroom.InvalidArgumentError, match=r"\[1, 3, 4\]"):
            session.run([np.zeros((1, 3, 3), "f4")])
        session.reset_state()


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        ({"h": "next"}, 'no output "h"'),
        ({"next": "g"}, 'no input "g"'),
        ({"next": "h", "y": "h"}, "two outputs"),
    ],
)
def test_wrong_state_is_named(state, cause):
    with pytest.raises(greenroom.InvalidArgumentError, match=cause):
        greenroom.Session(RECURRENT, state=state)
