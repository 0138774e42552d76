"""The back end interface, under ONNX's own test runner and by itself."""

import json
import subprocess
import sys
from pathlib import Path

import greenroom
import numpy as np
import onnx
import pytest
from small_models import affine, parse

ROOT = Path(__file__).resolve().parents[2]


def test_the_listed_node_cases_pass_under_onnxs_runner():
    command = [sys.executable, ROOT / "benchmarks/conformance.py", "--json"]
    outcomes = json.loads(subprocess.check_output(command))
    listed, differing = (
        set((ROOT / f"tests/runner/{kind}_cases.txt").read_text().split())
        for kind in ("passing", "differing")
    )
    assert listed <= outcomes.keys()
    del outcomes["loop16_seq_none"]  # The runner cannot compare a sequence that holds a scalar.
    for name, outcome in outcomes.items():
        expected = "passed" if name in listed else "refused"
        assert outcome in (("wrong", "passed") if name in differing else (expected,)), name


def test_a_node_and_a_model_run_directly():
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    node = onnx.helper.make_node("Clip", ["x", "", "most"], ["y"])
    assert greenroom.backend.run_node(node, [x, np.float32(2)])["y"].max() == 2
    assert greenroom.backend.run_model(affine(), x)[0].sum() == 36
    node = onnx.helper.make_node("ConcatFromSequence", ["parts"], ["y"], axis=0)
    joined = greenroom.backend.run_node(node, [[x, x[:1]]])["y"]
    np.testing.assert_array_equal(joined, np.concatenate([x, x[:1]]))


def test_options_take_effect_or_are_named():
    with pytest.warns(RuntimeWarning, match=r"\['memory_budjet'\]"):
        prepared = greenroom.backend.prepare(affine(), memory_budjet=1, rtol=1e-3)
    with pytest.raises(greenroom.DeadlineExceededError):
        prepared.run(np.ones((2, 3), np.float32), timeout=0)


def test_it_says_what_it_supports():
    assert greenroom.backend.supports_device("CPU")
    assert not greenroom.backend.supports_device("CUDA:99")
    assert greenroom.backend.is_compatible(affine())
    decoder = parse("(uint8[9] x) => (uint8[h, w, 3] y) { y = ImageDecoder(x) }")
    assert not greenroom.backend.is_compatible(decoder)
