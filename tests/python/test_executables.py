"""Models that are saved with their options and their packed weights."""

import re
import subprocess
import sys
from pathlib import Path

import greenroom
import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from onnx import numpy_helper
from op_pairs import Draw
from small_models import parse
from test_state import CACHES, decoder, feed

TESTS = Path(__file__).parents[1]


def adopted_weights(description):
    found = re.search(r"find packed weights .* ms +([\d.]+)", description)
    return found is not None and float(found[1]) > 0


def layers(width=128):
    model = parse(
        f"""(float[rows, {width}] x) => (float[rows, {width}] y) {{
            a = MatMul(x, first)
            b = Relu(a)
            y = MatMul(b, second)
        }}"""
    )
    for seed, name in enumerate(("first", "second")):
        weights = (np.arange(width * width, dtype="f4") * (seed + 3) % 7 - 3).reshape(width, width)
        model.graph.initializer.append(numpy_helper.from_array(weights, name))
    return model


def expected(model, x):
    first, second = map(numpy_helper.to_array, model.graph.initializer)
    return np.maximum(x @ first, 0) @ second


@pytest.mark.parametrize("mapped", [False, True])
def test_it_keeps_its_ranges_and_maps_its_packed_weights(tmp_path, mapped):
    path, x = tmp_path / "saved.onnx", np.ones((5, 128), "f4")
    greenroom.save_executable(path, layers(), dims={"rows": (1, 9)})
    session = greenroom.Session(path, map_weights=mapped)
    assert session.stats().compilations == 1
    assert adopted_weights(session.describe()) == mapped
    assert_array_equal(session.run([x])[0], expected(layers(), x))
    with pytest.raises(greenroom.Error, match="rows"):
        session.run([np.ones((10, 128), "f4")])


def test_weights_that_another_processor_packed_are_packed_again(tmp_path):
    path, x = tmp_path / "saved.onnx", np.ones((5, 128), "f4")
    greenroom.save_executable(path, layers(), [x])
    model = onnx.load(path)
    for packed in (each for each in model.graph.initializer if each.data_type == each.UINT8):
        packed.raw_data = packed.raw_data[4:] + packed.raw_data[:4]
    onnx.save(model, path, save_as_external_data=True, location="other.data")
    session = greenroom.Session(path, map_weights=True)
    assert_array_equal(session.run([x])[0], expected(layers(), x))
    assert not adopted_weights(session.describe())


def test_the_sample_of_version_1_keeps_its_meaning():
    x = np.ones((3, 16), "f4")
    session = greenroom.Session(TESTS / "files/executable_v1.onnx", map_weights=True)
    assert session.stats().compilations == 1
    assert_array_equal(session.run([x])[0], expected(layers(16), x))


def test_state_and_precision_are_saved(tmp_path):
    path, ids = tmp_path / "saved.onnx", Draw(1).rng.integers(50, size=(1, 4))
    greenroom.save_executable(path, decoder(), feed(ids, 0), state=CACHES)
    saved, direct = greenroom.Session(path), greenroom.Session(decoder(), state=CACHES)
    for past in (0, 4):
        assert_array_equal(saved.run(feed(ids, past))[0], direct.run(feed(ids, past))[0])
    x = Draw(2).floats(3, 128)
    greenroom.save_executable(path, layers(), [x], bfloat16=True)
    rounded = greenroom.Session(layers(), bfloat16=True).run([x])[0]
    assert_array_equal(greenroom.Session(path).run([x])[0], rounded)


def test_open_sizes_need_ranges_or_an_example(tmp_path):
    with pytest.raises(greenroom.Error, match="nothing is compiled yet"):
        greenroom.save_executable(tmp_path / "saved.onnx", layers())
    assert not list(tmp_path.iterdir())


def test_the_runner_saves_one(tmp_path):
    onnx.save(layers(), tmp_path / "model.onnx")
    runner = [sys.executable, "-m", "greenroom"]
    command = ["compile", "model.onnx", "--dim", "rows=1:4", "--output", "saved.onnx"]
    subprocess.run([*runner, *command], cwd=tmp_path, check=True)
    command = ["inspect", "saved.onnx", "--map-weights"]
    assert adopted_weights(subprocess.check_output([*runner, *command], cwd=tmp_path, text=True))


def test_every_node_case_of_onnx_survives_saving(tmp_path):
    cases = TESTS.parent / ".deps/build/lib/python3.12/site-packages/onnx/backend/test/data/node"
    wrong = []
    for name in (TESTS / "runner/passing_cases.txt").read_text().split():
        folder = cases / f"test_{name}"
        model = onnx.load(folder / "model.onnx")
        if not all(each.type.HasField("tensor_type") for each in model.graph.input):
            continue
        files = sorted(folder.glob("test_data_set_0/input_*.pb"), key=lambda p: int(p.stem[6:]))
        inputs = [numpy_helper.to_array(onnx.load_tensor(path)) for path in files]
        saved = tmp_path / "saved.onnx"
        try:
            greenroom._core.save_model(saved, greenroom._core.load_model(folder / "model.onnx"))
            if repr(greenroom.Session(saved).run(inputs)) != repr(
                greenroom.Session(folder / "model.onnx").run(inputs)
            ):
                wrong.append(name)
        except greenroom.Error as error:
            wrong.append(f"{name}: {error}")
    assert not wrong, "\n".join(wrong)
