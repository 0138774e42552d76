"""Weights that are read, which is the default, and weights that are mapped."""

import json
import os
import re
import subprocess
import sys
from itertools import pairwise
from pathlib import Path
from typing import Any

import greenroom
import numpy as np
import onnx
import pytest
from greenroom import _core
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto, helper, numpy_helper

MIB = 1 << 20
IDS = np.array([0, 7, 4999, 7, 2500, -1])
Weights = dict[str, np.ndarray]


def language_model(
    rows: int = 5000, length: int | str = len(IDS), tied: bool = False
) -> tuple[Any, Weights]:
    """Looks rows up in a table, and multiplies them by a matrix, or by the table's transpose."""
    random = np.random.default_rng(0)
    weights = {
        "table": random.random((rows, 256), np.float32),
        "matrix": random.random((256, 1001), np.float32),
    }
    stored = [numpy_helper.from_array(value, name) for name, value in weights.items()]
    if tied:
        weights["matrix"] = weights["table"].T
    graph = helper.make_graph(
        [
            *[helper.make_node("Transpose", ["table"], ["matrix"])] * tied,
            helper.make_node("Gather", ["table", "ids"], ["rows"]),
            helper.make_node("MatMul", ["rows", "matrix"], ["y"]),
        ],
        "test",
        [helper.make_tensor_value_info("ids", TensorProto.INT64, [length])],
        [helper.make_empty_tensor_value_info(name) for name in ("rows", "y")],
        stored[:1] if tied else stored,
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)]), weights


def save(model: Any, folder: Path, skipped: int = 0) -> Path:
    """The weights go into the file "data", after `skipped` bytes."""
    with open(folder / "data", "wb") as data:
        data.write(bytes(skipped))
        for tensor in model.graph.initializer:
            onnx.external_data_helper.set_external_data(tensor, "data", data.tell())
            data.write(tensor.raw_data)
            tensor.ClearField("raw_data")
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def check(session: greenroom.Session, weights: Weights, ids: np.ndarray = IDS) -> np.ndarray:
    rows, y = session.run([ids])
    assert_array_equal(rows, weights["table"][ids])
    assert_allclose(y, rows.astype(np.float64) @ weights["matrix"], rtol=1e-5)
    return y


def mappings(folder: Path) -> list[str]:
    """The permissions of this process's mappings of files in `folder`."""
    lines = Path("/proc/self/maps").read_text().splitlines()
    return [line.split()[1] for line in lines if str(folder) in line]


@pytest.mark.parametrize("length", [len(IDS), "length"])
@pytest.mark.parametrize("threads", [1, 3])
def test_the_file_may_be_emptied_once_its_weights_are_read(
    tmp_path: Path, threads: int, length: int | str
) -> None:
    model, weights = language_model(rows=30_000, length=length)
    session = greenroom.Session(save(model, tmp_path, skipped=3), threads=threads)
    assert not mappings(tmp_path)
    (tmp_path / "data").write_bytes(b"")
    check(session, weights)
    if length == "length":
        check(session, weights, np.arange(30_000)[::7])


@pytest.mark.parametrize(("skipped", "in_place"), [(0, True), (4160, True), (4, False), (1, False)])
def test_only_an_aligned_table_stays_mapped(tmp_path: Path, skipped: int, in_place: bool) -> None:
    model, weights = language_model()
    path = save(model, tmp_path, skipped)
    read = greenroom.Session(path)
    with greenroom.Session(path, map_weights=True) as mapped:
        assert_array_equal(check(mapped, weights), check(read, weights))
        assert mappings(tmp_path) == ["r--p"] * in_place
        saved = weights["table"].nbytes * in_place
        assert mapped.stats().planned_bytes == read.stats().planned_bytes - saved
        assert (mapped.stats().peak_bytes < weights["table"].nbytes) == in_place
    assert not mappings(tmp_path)


def test_weights_inside_the_model_are_mapped_where_they_are_aligned(tmp_path: Path) -> None:
    model, weights = language_model()
    for padding in range(64):
        model.producer_name = "x" * padding
        contents = model.SerializeToString()
        if contents.find(weights["table"][0].tobytes()) % 64 == 0:
            break
    (tmp_path / "model.onnx").write_bytes(contents)
    session = greenroom.Session(tmp_path / "model.onnx", map_weights=True)
    assert mappings(tmp_path) == ["r--p"]
    check(session, weights)


def test_a_dynamic_session_compiles_from_the_mapping(tmp_path: Path) -> None:
    model, weights = language_model(length="length")
    path = save(model, tmp_path)
    read = greenroom.Session(path)
    mapped = greenroom.Session(path, map_weights=True, cached_shapes=1)
    (tmp_path / "data").unlink()
    for length in (1, 50, 3, 50):
        ids = np.arange(length) * 97
        assert_array_equal(check(mapped, weights, ids), check(read, weights, ids))
    assert mapped.stats().peak_bytes < weights["table"].nbytes


def test_a_budget_counts_mapped_weights(tmp_path: Path) -> None:
    model, weights = language_model()
    path = save(model, tmp_path)
    with pytest.raises(greenroom.OutOfMemoryError):
        greenroom.Session(path, map_weights=True, memory_budget="4MiB")
    session = greenroom.Session(path, map_weights=True, memory_budget="16MiB")
    assert not mappings(tmp_path)
    check(session, weights)


def test_a_mapped_variable_is_trained_apart_from_its_file(tmp_path: Path) -> None:
    builder = _core.GraphBuilder()
    total = builder.variable("total", np.ones(50_000, np.float32))
    builder.output("y", builder.assign(total, builder.op("Add", [total, total])[0]))
    _core.save_model(tmp_path / "whole.onnx", builder.build())
    path = save(onnx.load(tmp_path / "whole.onnx"), tmp_path)
    contents = (tmp_path / "data").read_bytes()
    session = greenroom.Session(path, map_weights=True)
    assert [session.run()[0][-1] for _ in range(3)] == [2, 4, 8]
    assert not mappings(tmp_path)
    assert (tmp_path / "data").read_bytes() == contents


@pytest.mark.parametrize("map_weights", [False, True])
def test_data_that_is_too_short_is_refused(tmp_path: Path, map_weights: bool) -> None:
    path = save(language_model()[0], tmp_path)
    (tmp_path / "data").write_bytes(bytes(MIB))
    with pytest.raises(greenroom.InvalidArgumentError, match=r"table.*too short"):
        greenroom.Session(path, map_weights=map_weights)


@pytest.mark.parametrize("map_weights", [False, True])
def test_each_of_many_weights_may_have_its_own_file(tmp_path: Path, map_weights: bool) -> None:
    parts = np.random.default_rng(0).integers(0, 1000, (40, 20_001)).astype(np.float32)
    names = [f"w{i}" for i in range(len(parts))]
    graph = helper.make_graph(
        [helper.make_node("Sum", ["x", *names], ["y"])],
        "test",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, parts[0].shape)],
        [helper.make_empty_tensor_value_info("y")],
        list(map(numpy_helper.from_array, parts, names)),
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)])
    path = tmp_path / "model.onnx"
    onnx.save(model, path, save_as_external_data=True, all_tensors_to_one_file=False)
    [y] = greenroom.Session(path, map_weights=map_weights).run([parts[0]])
    assert_array_equal(y, parts[0] + parts.sum(axis=0))


GROWTH = """
import json, re, sys, greenroom
def kibibytes(field):
    return int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
before = kibibytes("VmRSS")
greenroom.Session(sys.argv[1], threads=2, map_weights=json.loads(sys.argv[2])).run([[1] * 6])
print(1024 * (kibibytes("VmHWM") - before))
"""


def test_a_large_table_is_hardly_resident_unless_there_is_no_file_for_it(tmp_path: Path) -> None:
    model, weights = language_model(rows=100_000)
    path = save(model, tmp_path)

    def growth(flag, folder):
        command = [sys.executable, "-c", GROWTH, path, json.dumps(flag)]
        return int(subprocess.check_output(command, env=os.environ | {"TMPDIR": str(folder)}))

    size = weights["table"].nbytes
    assert growth(False, tmp_path) < 32 * MIB
    assert growth(True, "/proc") < 32 * MIB
    assert size < growth(False, "/proc") < size + 32 * MIB
    assert sorted(file.name for file in tmp_path.iterdir()) == ["data", "model.onnx"]


def test_a_large_table_outlasts_its_file_and_counts_against_a_budget(tmp_path: Path) -> None:
    model, weights = language_model(rows=20_000)
    path = save(model, tmp_path)
    free = greenroom.Session(path)
    [(count, unit)] = re.findall(r"smallest budget +(\S+) (\S+)", free.describe())
    limited = greenroom.Session(path, memory_budget=count + unit)
    assert limited.stats().planned_bytes > weights["table"].nbytes
    (tmp_path / "data").write_bytes(b"")
    assert_array_equal(check(free, weights), check(limited, weights))


@pytest.mark.parametrize("map_weights", [False, True])
def test_a_tied_table_is_resident_once(tmp_path: Path, map_weights: bool) -> None:
    model, weights = language_model(rows=100_003, tied=True)
    path = save(model, tmp_path)
    growth = subprocess.check_output([sys.executable, "-c", GROWTH, path, json.dumps(map_weights)])
    size = weights["table"].nbytes
    assert size < int(growth) < size + 32 * MIB
    session = greenroom.Session(path, map_weights=map_weights)
    with pytest.raises(greenroom.RunError, match="index 100003 is out of range"):
        session.run([IDS * 0 + 100_003])
    assert_array_equal(
        check(session, weights), check(greenroom.Session(path, fusion=False), weights)
    )


def test_a_model_with_open_shapes_is_resident_once(tmp_path: Path) -> None:
    model, weights = language_model(rows=100_003, length="length", tied=True)
    command, size = (
        [sys.executable, "-c", GROWTH, save(model, tmp_path), "false"],
        weights["table"].nbytes,
    )
    (folder := tmp_path / "temporary").mkdir()
    assert (
        int(subprocess.check_output(command, env=os.environ | {"TMPDIR": str(folder)}))
        < size + 32 * MIB
    )
    assert not any(folder.iterdir())
    assert int(subprocess.check_output(command, env=os.environ | {"TMPDIR": "/proc"})) > 2 * size


def test_the_shapes_of_a_session_share_a_tied_table(tmp_path: Path) -> None:
    model, weights = language_model(rows=30_000, length="length", tied=True)
    session = greenroom.Session(save(model, tmp_path), memory_budget="48MiB")
    for length in (1, 50, 0, 3):
        check(session, weights, np.arange(length) * 599)


@pytest.mark.parametrize("bfloat16", [False, True])
@pytest.mark.parametrize("shape", [(4500, 1001), (1100, 450, 3, 3), (2100, 2010, 1, 1)])
def test_a_large_weight_is_packed_in_pieces(
    tmp_path: Path, shape: tuple[int, ...], bfloat16: bool
) -> None:
    random = np.random.default_rng(0)
    x, w = (random.integers(-4, 5, s).astype(np.float32) for s in [(2, *shape[1:]), shape])
    attributes = {"transB": 1} if len(shape) == 2 else {}
    graph = helper.make_graph(
        [helper.make_node("Gemm" if attributes else "Conv", ["x", "w"], ["y"], **attributes)],
        "test",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, x.shape)],
        [helper.make_empty_tensor_value_info("y")],
        [numpy_helper.from_array(w, "w")],
    )
    path = save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)]), tmp_path)
    [y] = greenroom.Session(path, bfloat16=bfloat16).run([x])
    assert_array_equal(y.reshape(2, -1), x.reshape(2, -1) @ w.reshape(len(w), -1).T)


@pytest.mark.parametrize("bfloat16", [False, True])
@pytest.mark.parametrize("shape", [(2200, 1001), (30_000, 70), (11, 200_000)])
def test_a_large_matrix_is_packed_a_few_columns_at_a_time(tmp_path, shape, bfloat16):
    random = np.random.default_rng(0)
    x, w = (random.integers(-4, 5, s).astype(np.float32) for s in [(2, shape[0]), shape])
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", "w"], ["y"])],
        "test",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, x.shape)],
        [helper.make_empty_tensor_value_info("y")],
        [numpy_helper.from_array(w, "w")],
    )
    path = save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)]), tmp_path)
    assert_array_equal(greenroom.Session(path, bfloat16=bfloat16).run([x])[0], x @ w)


KEPT = """
import re, sys, greenroom, numpy
def kibibytes():
    return int(re.search(r"RssAnon:\\s*(\\d+)", open("/proc/self/status").read())[1])
before = kibibytes()
model, folder = sys.argv[1:]
session = greenroom.Session(model, threads=2, memory_budget="24MiB", swap_directory=folder)
session.run([numpy.zeros((1, 1536), "f4")])
print(1024 * (kibibytes() - before))
"""


def test_weights_leave_nothing_behind_on_their_way_to_a_swap_file(tmp_path: Path) -> None:
    widths = [1536, 1536, 1024, 1536, 1280, 1536, 768, 1536] * 3
    weights = [np.full(shape, i, np.float32) for i, shape in enumerate(pairwise(widths))]
    graph = helper.make_graph(
        [
            helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"x{i + 1}"])
            for i in range(len(weights))
        ],
        "test",
        [helper.make_tensor_value_info("x0", TensorProto.FLOAT, [1, widths[0]])],
        [helper.make_empty_tensor_value_info(f"x{len(weights)}")],
        [numpy_helper.from_array(weight, f"w{i}") for i, weight in enumerate(weights)],
    )
    path = save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)]), tmp_path)
    assert int(subprocess.check_output([sys.executable, "-c", KEPT, path, tmp_path])) < 30 * MIB


def test_strings_with_a_memory_order_are_refused(tmp_path):
    words = onnx.helper.make_tensor("y", onnx.TensorProto.STRING, [2], [b"one", b"two"])
    words.metadata_props.add(key="ai.greenroom.memory_order", value="0")
    output = onnx.helper.make_tensor_value_info("y", onnx.TensorProto.STRING, [2])
    graph = onnx.helper.make_graph([], "graph", [], [output], [words])
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 23)])
    onnx.save(model, tmp_path / "words.onnx")
    with pytest.raises(greenroom.InvalidArgumentError, match="strings cannot have a memory order"):
        _core.load_model(tmp_path / "words.onnx")
