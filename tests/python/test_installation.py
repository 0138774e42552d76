"""The package beside other libraries, and alone."""

import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import greenroom
import pytest
from small_models import EXPORTED, run_script

RESNET = EXPORTED / "resnet-torchscript"
PACKAGE = Path(greenroom.__file__).parent
needs_wheel = pytest.mark.skipif(
    "GREENROOM_WHEEL" not in os.environ, reason="tools/test_python supplies the wheel"
)


@pytest.mark.parametrize(
    "order", ["greenroom onnx onnxruntime torch", "torch onnxruntime onnx greenroom"]
)
def test_peers_work_in_any_import_order(order):
    script = """
        import importlib, sys
        for name in sys.argv[2:]:
            importlib.import_module(name)
        import greenroom, numpy as np, onnx, onnxruntime, torch
        onnx.checker.check_model(sys.argv[1])
        session = greenroom.Session(sys.argv[1])
        (spec,) = session.inputs
        torch.manual_seed(0)
        x = torch.nn.Conv2d(3, spec.shape[1], 1)(torch.randn(1, 3, *spec.shape[2:]))
        x = x.expand(spec.shape).contiguous(memory_format=torch.channels_last)
        peer = onnxruntime.InferenceSession(sys.argv[1])
        (expected,) = peer.run(None, {spec.name: x.detach().numpy()})
        mine = torch.zeros(expected.shape)
        session.run([x], outputs=[mine])
        np.testing.assert_allclose(mine, expected, atol=1e-4 * abs(expected).max())

        negated = torch.complex(x, -x).conj().imag
        np.testing.assert_array_equal(session.run([negated])[0], mine)

        half = torch.arange(6, dtype=torch.bfloat16).view(2, 3).T
        back = torch.from_dlpack(greenroom._core.Tensor(half))
        print(back.data_ptr() == half.data_ptr(), torch.equal(back, half))
    """
    assert run_script(script, RESNET / "model.onnx", *order.split()) == "True True"


def test_no_symbol_is_taken_from_or_given_to_another_copy_of_a_library(tmp_path):
    """The originals of the bundled libraries are loaded first, and offered to everyone."""
    originals = Path(__file__).resolve().parents[2] / ".deps/build/lib"
    script = """
        import ctypes, os, sys
        sys.setdlopenflags(os.RTLD_GLOBAL | os.RTLD_NOW)
        for name in ("libstdc++.so.6", "libonnx.so", "libspdlog.so"):
            ctypes.CDLL(f"{sys.argv[1]}/{name}", os.RTLD_GLOBAL)
        import greenroom
        ctypes.CDLL(f"{sys.argv[1]}/libdnnl.so.3", os.RTLD_GLOBAL | os.RTLD_NOW)
        greenroom.Session(sys.argv[2])
    """
    debug = {"LD_DEBUG": "bindings", "LD_DEBUG_OUTPUT": str(tmp_path / "log")}
    run_script(script, originals, RESNET / "model.onnx", env=os.environ | debug)
    log = "".join(file.read_text() for file in tmp_path.iterdir())
    pairs = set(re.findall(r"binding file (\S+) \[0\] to (\S+) ", log))
    crossing = {pair for pair in pairs if sum(file.startswith(f"{PACKAGE}/") for file in pair) == 1}
    system = re.compile(r"ld-linux|lib(c|m|dl|rt|pthread|gcc_s)\.so|(lib)?python|_core\.")
    assert crossing
    assert [pair for pair in crossing if not system.match(Path(pair[1]).name)] == []


@needs_wheel
def test_the_wheel_has_types_and_licences_and_does_not_point_into_the_build():
    with zipfile.ZipFile(os.environ["GREENROOM_WHEEL"]) as wheel:
        names = wheel.namelist()
    assert {"greenroom/py.typed", "greenroom/_core.pyi"} <= set(names)
    licensed = {match[1] for name in names if (match := re.search("/bundled/(.+?)/", name))}
    assert {"caf", "libprotobuf", "libstdcxx", "nanobind", "onednn", "onnx"} <= licensed

    binaries = [*PACKAGE.glob("*.so"), *PACKAGE.glob("_bin/*")]
    listing = subprocess.check_output(["ldd", *binaries], text=True)
    places = re.findall(r"=> (.+?)(?: \(|$)", listing, re.MULTILINE)
    assert len(binaries) == 2
    assert [p for p in places if not p.startswith((f"{PACKAGE}/", "/lib", "/usr/lib"))] == []


@needs_wheel
def test_a_plain_environment_runs_a_model_and_the_command(tmp_path):
    plain = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    options = {"env": plain, "cwd": tmp_path}
    python = tmp_path / "plain env/bin/python"
    subprocess.run(
        [sys.executable, "-m", "venv", "--without-pip", "plain env"], check=True, **options
    )
    install = ["--python", python, "install", "--quiet", "--no-compile", plain["GREENROOM_WHEEL"]]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True, **options)

    script = """
        import sys, importlib.metadata, numpy as np, greenroom
        session = greenroom.Session(sys.argv[1])
        print(session.run([np.ones(session.inputs[0].shape, np.float32)])[0].std() > 0)
        print(*(entry.value for entry in importlib.metadata.entry_points(name="greenroom")
                if entry.group == "torch_dynamo_backends"))
        try:
            greenroom.torch.TrainStep
        except ImportError as error:
            print("torch" in str(error))
    """
    lines = run_script(script, RESNET / "model.onnx", python=python, **options).splitlines()
    assert lines == ["True", "greenroom.torch.backend:compile_graph", "True"]
    command = python.with_name("greenroom")
    assert subprocess.run([command, "check", RESNET], **options).returncode == 0
    assert subprocess.run([command, "run", "absent.onnx"], **options).returncode == 2


def test_importing_the_package_imports_no_peer():
    script = "import sys, greenroom; print({'onnx', 'torch'} & sys.modules.keys())"
    assert run_script(script) == "set()"
