"""The runner's commands, flags and files."""

import json
import os
import pty
import subprocess
import unittest
from pathlib import Path

import numpy as np
import onnx
from harness import DIGITS, FLOAT, RUNNER, RunnerTest, make_model
from onnx import helper, numpy_helper

MODEL = DIGITS / "model.onnx"


def identity(array):
    return make_model([helper.make_node("Identity", ["x"], ["y"])], {"x": array})


def trace_outline(trace):
    """What a reader of a trace may rely on: its version, and each kind of event with its fields."""
    events = trace["traceEvents"]
    kinds = {(e["cat"], e["ph"], *sorted(e), *sorted(e.get("args", []))) for e in events}
    return trace["otherData"], kinds


class Commands(RunnerTest):
    def test_the_readme_command_reads_ten_digits(self):
        self.assertIn("int64[10]  0 1 2 3 4 5 6 7 8 9", self.greenroom("run", MODEL))

    def test_the_version_is_that_of_the_python_package(self):
        name, version = self.greenroom("--version").split()
        self.assertEqual(name, "greenroom")
        package = Path("python/greenroom/__init__.py").read_text()
        self.assertIn(f'__version__ = "{version}"', package)

    def test_the_training_example_lowers_its_loss(self):
        output = subprocess.check_output("examples/train_spiral/train_spiral", text=True)
        losses = [float(line.split("loss ")[1][:6]) for line in output.splitlines()]
        self.assertLess(losses[-1], losses[0] / 10)

    def test_json_has_the_promised_fields(self):
        for command in ("run", "bench"):
            flags = ["--random-inputs", "--dim", "batch=3", "--steps", 4, "--threads", 3]
            report = json.loads(self.greenroom(command, *flags, MODEL, "--json"))
            for key in ("median_ms", "compile_ms", "kernels", "actors", "transient_bytes"):
                self.assertGreater(report[key], 0)
            self.assertGreater(report["peak_bytes"], report["transient_bytes"])
            self.assertEqual((report["steps"], report["threads"]), (4, 3))
            self.assertEqual(
                report["outputs"][0], {"name": "digit", "dtype": "int64", "shape": [3]}
            )

    def test_a_swap_folder_lets_weights_exceed_the_budget(self):
        generator = np.random.default_rng(0)
        weights = {f"w{i}": generator.normal(size=(512, 512)).astype("f") / 22 for i in range(8)}
        names = ["x", *(f"h{i}" for i in range(7)), "y"]
        nodes = [helper.make_node("MatMul", [names[i], f"w{i}"], [names[i + 1]]) for i in range(8)]
        path = self.save(make_model(nodes, {"x": (FLOAT, [4, 512])}, initializers=weights))
        run = ("run", path, "--random-inputs", "--threads", 1, "--json", "--output-dir")
        self.greenroom(*run, "free")
        self.greenroom(*run, "tight", "--memory-budget", "6MiB", status=3)
        report = json.loads(
            self.greenroom(*run, "tight", "--memory-budget", "6MiB", "--swap-dir", ".")
        )
        self.assertLessEqual(report["planned_bytes"], 6 << 20)
        self.assertGreater(report["planned_slowdown"], 1)
        np.testing.assert_array_equal(
            *(np.load(self.folder / name / "output_0.npy") for name in ("free", "tight"))
        )

    def test_arrays_survive_both_formats_in_any_order_and_endianness(self):
        values = np.arange(24).reshape(2, 3, 4) % 5
        arrays = [
            values.astype(code)
            for code in ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?"]
        ]
        for array in [*arrays, np.array(2.5, "f4"), np.zeros((0, 3), "f4")]:
            model = self.save(identity(array))
            np.save(self.folder / "x.npy", array.astype(array.dtype.newbyteorder(), order="F"))
            self.greenroom("run", model, "--input=x=x.npy", "--output-dir=a", "--output-format=pb")
            stored = numpy_helper.to_array(onnx.load_tensor(self.folder / "a/output_0.pb"))
            np.testing.assert_array_equal(stored, array, strict=True)
            self.greenroom("run", model, "--input", "a/output_0.pb", "--output-dir", "b/c")
            np.testing.assert_array_equal(
                np.load(self.folder / "b/c/output_0.npy"), array, strict=True
            )

    def test_the_trace_shows_request_callback_launch_and_free_in_that_order(self):
        for granularity in ("segment", "kernel"):
            flags = ["--steps", 2, "--granularity", granularity, "--trace", "trace.json", "--json"]
            report = json.loads(self.greenroom("run", MODEL, *flags))
            trace = json.loads((self.folder / "trace.json").read_text())
            segments = {}
            for event in trace["traceEvents"]:
                if "segment" in event.get("args", {}):
                    segments.setdefault(event["args"]["segment"], []).append(event)
            self.assertEqual(len(segments), report["kernels"] if granularity == "kernel" else 1)
            launches = ["launch"] * (report["kernels"] // len(segments))
            for events in segments.values():
                order = [event["cat"] for event in sorted(events, key=lambda event: event["ts"])]
                self.assertEqual(order, ["request", "callback", *launches, "free"] * 2)
            counter = [e["args"]["bytes"] for e in trace["traceEvents"] if e["ph"] == "C"]
            self.assertEqual(max(counter), report["peak_bytes"])
            fixture = json.loads(Path("tests/runner/trace_v1.json").read_text())
            self.assertEqual(trace_outline(trace), trace_outline(fixture))

    def test_names_stay_text(self):
        name = 'a"]; evil -> b [x="\\\n\x1b[2J&lt;=../名'
        nodes = [helper.make_node("Neg", [name], [name + "2"], name=name)]
        model = self.save(make_model(nodes, {name: (FLOAT, [1])}, [name + "2"]))
        np.save(self.folder / "x.npy", np.ones(1, "f4"))
        flags = [f"--input={name}=x.npy", "--trace=t.json", "--output-dir=out"]
        report = json.loads(self.greenroom("run", model, *flags, "--json"))
        self.assertEqual(report["outputs"][0]["name"], name + "2")
        self.assertEqual(os.listdir(self.folder / "out"), ["output_0.npy"])
        events = json.loads((self.folder / "t.json").read_text())["traceEvents"]
        self.assertTrue(any(event["name"].startswith('a"]; evil') for event in events))
        self.assertNotIn("\x1b", self.greenroom("inspect", model, "--dot", "g.dot"))
        dot = (self.folder / "g.dot").read_text()
        self.assertIn('a\\"]; evil -> b [x=\\"\\\\\\\\x0a\\\\x1b[2J&amp;lt;', dot)

    def test_inspect_shows_stages_kernels_actors_and_memory(self):
        text = self.greenroom("inspect", MODEL, "--dim", "batch=1", "--dot", "g.dot")
        for part in ("fuse epilogues", "Conv+Relu", "MemoryManagerActor", "smallest budget"):
            self.assertIn(part, text)
        self.assertIn("k0 -> k1;", (self.folder / "g.dot").read_text())
        self.assertNotIn("Conv+Relu", self.greenroom("inspect", MODEL, "--no-fusion"))

    def test_devices_and_ops(self):
        self.assertTrue(self.greenroom("devices").startswith("cpu:0"))
        ops = set(self.greenroom("ops").split())
        self.assertLessEqual({"Conv", "Gelu", "Mish", "RMSNormalization"}, ops)
        self.assertNotIn("ImageDecoder", ops)

    def test_a_budget_that_is_too_small_exits_3_and_names_one_that_works(self):
        result = subprocess.run([RUNNER, "run", MODEL, "--memory-budget=9KiB"], capture_output=True)
        self.assertEqual(result.returncode, 3)
        budget = result.stderr.decode().split("fits is ")[1].strip(".\n")
        self.greenroom("bench", MODEL, "--memory-budget", budget)

    def test_check_tells_right_from_wrong(self):
        x = np.array([1, np.nan, np.inf], "f4")
        self.save_case("cases/right", identity(x), [x], [x * np.float32(1.0001)])
        self.assertIn("1 passed, 0 failed", self.greenroom("check", "cases/right"))
        wrong = {
            "value": x * 1.01,
            "nan": np.nan_to_num(x),
            "type": x.astype("f8"),
            "shape": x[None],
        }
        for name, expected in wrong.items():
            self.save_case(f"cases/{name}", identity(x), [x], [expected])
        self.assertIn("1 passed, 4 failed", self.greenroom("check", "cases", status=1))
        self.greenroom("check", "nowhere", status=2, says=["nowhere"])

    def test_a_long_run_shows_progress_on_a_terminal_and_keeps_its_timeout(self):
        ours, theirs = pty.openpty()
        command = [RUNNER, "run", MODEL, "--steps", str(10**12)]
        with subprocess.Popen(command, stderr=theirs) as process:
            os.close(theirs)
            shown = b""
            while b"/1000000000000 steps" not in shown:
                shown += os.read(ours, 4096)
            process.kill()
        os.close(ours)
        self.greenroom(*command[1:], "--timeout", 0.05, status=1, says=["deadline"])


if __name__ == "__main__":
    unittest.main()
