"""Bad input gets a message that names the cause, and the right exit status."""

import os
import random
import subprocess
import unittest

import numpy as np
import onnx
from harness import DIGITS, FLOAT, RUNNER, RunnerTest, make_model
from onnx import TensorProto, helper

MODEL = DIGITS / "model.onnx"
X = {"x": (FLOAT, [2])}
node = helper.make_node


class BadInput(RunnerTest):
    def refused(self, model, *says):
        self.greenroom("run", self.save(model), "--random-inputs", status=2, says=says)

    def test_no_flag_overwrites_the_model_or_an_input(self):
        model = self.save(make_model([node("Neg", ["x"], ["y"])], X))
        np.save(self.folder / "x.npy", np.ones(2, np.float32))
        (self.folder / "link").symlink_to(model)
        before = model.read_bytes()
        for command, flag in [
            ("run", "--checkpoint"),
            ("run", "--trace"),
            ("bench", "--allocation-trace"),
            ("inspect", "--dot"),
            ("inspect", "--html"),
            ("sweep", "--svg"),
            ("plan", "--output"),
        ]:
            for path, victim in [("link", "the model"), ("x.npy", "an input")]:
                says = [f"{flag} would overwrite {victim}"]
                self.greenroom(command, model, "--input=x=x.npy", flag, path, status=2, says=says)
        self.assertEqual(model.read_bytes(), before)
        renamed = model.rename(self.folder / "model.bin")
        says = ["--output would overwrite the model"]
        self.greenroom("plan", renamed, "--output", renamed, status=2, says=says)
        self.assertEqual(renamed.read_bytes(), before)

    def test_files_that_are_not_models(self):
        whole = MODEL.read_bytes()
        files = {
            "is empty": b"",
            "truncated": whole[: len(whole) // 2],
            "no opset": whole[:-4],
            "not an ONNX model": b"\x89PNG\r\n\x1a\n" + bytes(100),
            "Git LFS": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n",
        }
        for cause, contents in files.items():
            (self.folder / "m.onnx").write_bytes(contents)
            self.greenroom("run", "m.onnx", status=2, says=["m.onnx", cause])
        os.mkfifo(self.folder / "pipe")
        for path, cause in {"gone": "No such file", ".": "a folder", "pipe": "regular"}.items():
            self.greenroom("run", path, status=2, says=[cause])

    def test_broken_graphs(self):
        loop = [node("Add", ["x", "y"], ["t"], "there"), node("Neg", ["t"], ["y"], "back")]
        self.refused(make_model(loop, X), "cycle", '"there"', '"back"')
        self.refused(make_model([node("Neg", ["ghost"], ["y"])], X), '"ghost"')
        self.refused(make_model([], X), 'output "y"')
        self.refused(make_model([node("Neg", ["x"], ["y"])] * 2, X), "already has a source")
        self.refused(make_model([node("Neg", ["x"], ["y"], flavour=1)], X), "flavour")
        self.refused(make_model([node("Neg", ["x"], ["y"])], X, opset=99), "opset 99")

    def test_all_unsupported_ops_are_listed_at_once(self):
        nodes = [node(op, ["x"], [op]) for op in ("Frob", "Relu", "ImageDecoder")]
        nodes.append(node("Relu", ["x"], ["y"], domain="com.example"))
        self.refused(make_model(nodes, X), "unsupported ops: Frob, ImageDecoder, com.example.Relu")

    def test_sizes_that_overflow_or_cannot_be_had(self):
        negate = [node("Neg", ["x"], ["y"])]
        self.refused(make_model(negate, {"x": (FLOAT, [2**40, 2**40])}), '"x"', "overflows")
        self.refused(make_model(negate, {"x": (FLOAT, [-7])}), "negative")
        model = make_model(negate, {}, initializers={"x": np.ones(2, "f4")})
        model.graph.initializer[0].dims[0] = 2**40
        self.refused(model, 'initializer "x"', "8 were given")
        huge = {"shape": np.array([2**42, 2])}
        model = self.save(make_model([node("Expand", ["x", "shape"], ["y"])], X, initializers=huge))
        self.greenroom("run", model, "--random-inputs", status=3, says=["32 TiB"])

    def test_functions_that_recurse_or_explode(self):
        def function(name, callee):
            calls = [node(callee, [a], [b], domain="local") for a, b in ("xt", "ty")]
            return helper.make_function("local", name, ["x"], ["y"], calls, [])

        call = [node("f0", ["x"], ["y"], domain="local")]
        self.refused(make_model(call, X, functions=[function("f0", "f0")]), "call themselves")
        doubling = [function(f"f{i}", f"f{i + 1}") for i in range(50)]
        self.refused(make_model(call, X, functions=doubling), "limit of 5000000 nodes")

    def test_wrong_inputs(self):
        arrays = {
            "has shape [1, 8, 8], and the model expects [batch, 1, 8, 8]": np.zeros(
                (1, 8, 8), "f4"
            ),
            "is int32[1, 1, 8, 8], and the model expects float32": np.zeros((1, 1, 8, 8), "i4"),
            "element type": np.array(["text"]),
        }
        for cause, array in arrays.items():
            np.save(self.folder / "x.npy", array)
            self.greenroom("run", MODEL, "--input", "image=x.npy", status=2, says=[cause])
        np.save(self.folder / "x.npy", np.zeros((1, 1, 8, 8), "f4"))
        whole = (self.folder / "x.npy").read_bytes()
        for cut in (3, 9, 40, 200):
            (self.folder / "cut.npy").write_bytes(whole[:cut])
            self.greenroom("run", MODEL, "--input", "image=cut.npy", status=2, says=["cut.npy"])

    def test_wrong_flags(self):
        flags = {
            "--input=picture=x.npy": '"image"',
            "--dim=batch=2": "missing inputs",
            "--dim=batch=two": "NAME=N",
            "--random-inputs": "--dim batch=N",
            "--inputs=nowhere": "nowhere",
            "--threads=0": "--threads",
            "--steps=-1": "--steps",
            "--timeout=nan": "not a number",
            "--device=tpu": '"tpu"',
            "--memory-budget=lots": '"lots"',
            "--trace=nowhere/t.json": "nowhere/t.json",
            "--output-dir=/dev/null/out": "/dev/null/out",
            "--frobnicate": "--frobnicate",
        }
        for flag, cause in flags.items():
            self.assertEqual(self.greenroom("run", MODEL, flag, status=2, says=[cause]), "")
        self.greenroom("run", MODEL, "--dim=batch=1", "--dim=bach=1", status=2, says=['"bach"'])
        self.greenroom(status=2, says=["inspect"])

    def test_an_unknown_flag_names_the_program_once(self):
        result = subprocess.run([RUNNER, "--frobnicate"], capture_output=True, text=True)
        self.assertEqual(result.returncode, 2)
        self.assertIn("--frobnicate", result.stderr)
        self.assertEqual(result.stderr.count("greenroom: "), 1)

    def test_an_index_out_of_range_exits_2_if_constant_and_1_in_a_run(self):
        gather = [node("Gather", ["x", "i"], ["y"], "lookup")]
        indices = np.array([0, 2])
        self.refused(make_model(gather, X, initializers={"i": indices}), '"lookup"', "index 2")
        np.save(self.folder / "i.npy", indices)
        model = self.save(make_model(gather, X | {"i": indices}))
        flags = ["--input=i=i.npy", "--random-inputs", "--output-dir=out"]
        self.greenroom("run", model, *flags, status=1, says=['"lookup"', "index 2"])
        self.assertEqual(os.listdir(self.folder / "out"), [])

    def test_external_data(self):
        def model_at(location, **fields):
            model = make_model([node("Neg", ["w"], ["y"])], {})
            weights = model.graph.initializer.add(name="w", data_type=FLOAT, dims=[2])
            weights.data_location = TensorProto.EXTERNAL
            for key, value in {"location": location, **fields}.items():
                weights.external_data.add(key=key, value=str(value))
            return self.save(model, "model/model.onnx")

        (self.folder / "model/sub").mkdir(parents=True)
        for name in ("model/sub/w.bin", "outside.bin"):
            np.array([7, 1, 2], "f4").tofile(self.folder / name)
        (self.folder / "model/link.bin").symlink_to("../outside.bin")
        self.assertIn("-1 -2", self.greenroom("run", model_at("sub/w.bin", offset=4, length=8)))
        for location in (
            "../outside.bin",
            "sub/../../outside.bin",
            "link.bin",
            self.folder / "outside.bin",
        ):
            self.greenroom("run", model_at(location), status=2, says=["outside the model's folder"])
        # A download cache: a folder of links into a folder of contents.
        (self.folder / "cache").mkdir()
        (self.folder / "cache/m.onnx").symlink_to(model_at("w.bin", offset=4))
        (self.folder / "cache/w.bin").symlink_to("../model/sub/w.bin")
        self.assertIn("-1 -2", self.greenroom("run", "cache/m.onnx"))
        self.greenroom("run", model_at("gone.bin"), status=2, says=['"gone.bin" is missing'])
        for fields, cause in [
            ({"offset": 8}, "too short"),
            ({"offset": 2**64 - 1}, "too short"),
            ({"offset": -1}, "offset"),
            ({"length": 4}, "length 4"),
        ]:
            self.greenroom("run", model_at("sub/w.bin", **fields), status=2, says=['"w"', cause])

    def test_damaged_graphs_never_crash(self):
        pick = random.Random(0)
        extremes = [0, 1, -1, 2, 3, -5, 2**31, -(2**63), 2**63 - 1]
        for trial in range(150):
            source = pick.choice(["resnet-torchscript", "mobilenet-torchscript", "vit-torchscript"])
            model = onnx.load(f"tests/models/{source}/model.onnx")
            victim = pick.choice(model.graph.node)
            if trial % 3 == 0 and victim.input:
                victim.input[pick.randrange(len(victim.input))] = pick.choice(
                    model.graph.node
                ).output[0]
            for attribute in victim.attribute:
                if attribute.ints and pick.random() < 0.5:
                    attribute.ints[pick.randrange(len(attribute.ints))] = pick.choice(extremes)
                if attribute.HasField("i") and pick.random() < 0.5:
                    attribute.i = pick.choice(extremes)
                if attribute.t.data_type == TensorProto.INT64:
                    count = len(attribute.t.raw_data) // 8
                    attribute.t.raw_data = np.array(pick.choices(extremes, k=count)).tobytes()
            with self.subTest(trial=trial):
                flags = ["--random-inputs", "--memory-budget=64MiB"]
                self.greenroom("run", self.save(model), *flags, status=[0, 2, 3])


if __name__ == "__main__":
    unittest.main()
