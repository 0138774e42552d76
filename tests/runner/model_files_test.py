"""The less usual forms that an ONNX file comes in."""

import os
import unittest

import numpy as np
import onnx
from harness import FLOAT, RunnerTest, make_model
from onnx import helper, numpy_helper

node = helper.make_node
X = {"x": np.array([[[[1, 2], [3, 4]]]], "f4")}


def sparse(indices, dims=(2, 3)):
    values = numpy_helper.from_array(np.array([7, 8], "f4")[: len(indices)], "w")
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices, "i8")), dims)


class ModelFiles(RunnerTest):
    def run_model(self, model, **expectations):
        return self.greenroom("run", self.save(model), **expectations)

    def test_large_weights_come_from_the_open_file(self):
        ones = np.ones(1 << 15, "f4")
        model = make_model([node("ReduceMax", ["w"], ["y"])], {}, initializers={"w": ones * 7})
        # As onnx.load leaves it, after reading external data.
        model.graph.initializer[0].data_location = onnx.TensorProto.DEFAULT
        self.assertIn("float32[1]  7\n", self.run_model(model))
        with open(self.folder / "model.onnx", "rb") as file:
            os.remove(file.name)
            nameless = f"/proc/{os.getpid()}/fd/{file.fileno()}"
            self.assertIn("float32[1]  7\n", self.greenroom("run", nameless))

    def test_a_tall_narrow_weight_keeps_its_size(self):
        x = np.ones((1, 1 << 18), "f4")
        model = make_model([node("MatMul", ["x", "w"], ["y"])], {"x": x}, initializers={"w": x.T})
        case = self.save_case("case", model, [x], [x @ x.T])
        self.assertIn("1 passed", self.greenroom("check", case, "--memory-budget=8MiB"))

    def with_sparse(self, tensor):
        model = make_model([node("Identity", ["w"], ["y"])], {})
        model.graph.sparse_initializer.append(tensor)
        return model

    def test_sparse_tensors_become_dense(self):
        for indices, dense in [([1, 5], "0 7 0 0 0 8"), ([[0, 2], [1, 0]], "0 0 7 8 0 0")]:
            self.assertIn(dense, self.run_model(self.with_sparse(sparse(indices))))
            constant = node("Constant", [], ["y"], sparse_value=sparse(indices))
            self.assertIn(dense, self.run_model(make_model([constant], {})))
        self.assertIn("0 0 0 0 0 0", self.run_model(self.with_sparse(sparse([]))))
        for tensor, cause in [
            (sparse([1, 6]), "index 6"),
            (sparse([[0, 3], [1, 0]]), "index 3"),
            (sparse([[0], [1]]), "indices are int64[2, 1]"),
            (sparse([0, 1], [2**20, 2**20]), "limit of 1 GiB"),
        ]:
            self.run_model(self.with_sparse(tensor), status=2, says=['"w"', cause])

    def test_other_opsets_load_if_their_ops_mean_the_same(self):
        halves = {name: np.float16(n) for name, n in {"a": 0, "b": 2, "c": 0.5}.items()}
        for opset, op, text in [
            (6, node("Neg", ["x"], ["y"]), "-1 -2 -3 -4"),
            (1, node("Transpose", ["x"], ["y"]), "1 3 2 4"),
            (27, node("Range", ["a", "b", "c"], ["y"], stash_type=1), "0 0.5 1 1.5"),
            (28, node("SpaceToDepth", ["x"], ["y"], blocksize=2, mode="DCR"), "[1, 4, 1, 1]"),
            (29, node("Log1p", ["x"], ["y"]), "0.6931 1.099"),
        ]:
            model = make_model([op], {}, initializers=X | halves, opset=opset)
            self.assertIn(text, self.run_model(model))
        for opset, op in [
            (6, node("Add", ["x", "x"], ["y"], broadcast=1, axis=0)),
            (4, node("Reshape", ["x"], ["y"], shape=[4])),
            (28, node("SwiGLU", ["x", "x"], ["y"])),
            (29, node("HammingWindow", ["x"], ["y"])),
        ]:
            model = make_model([op], {}, initializers=X, opset=opset)
            self.run_model(model, status=2, says=[f"unsupported ops: {op.op_type}"])

    def test_a_hugging_face_cache_loads_and_leads_nowhere_else(self):
        model = make_model([node("Neg", ["w"], ["y"])], {})
        weights = model.graph.initializer.add(name="w", data_type=FLOAT, dims=[2])
        weights.data_location = onnx.TensorProto.EXTERNAL
        weights.external_data.add(key="location", value="model.onnx_data")
        self.save(model, "repo/blobs/11aa")
        for name in ("repo/blobs/22bb", "repo/private"):
            np.array([1, 2], "f4").tofile(self.folder / name)
        snapshot = self.folder / "repo/snapshots/main/onnx"
        snapshot.mkdir(parents=True)
        (snapshot / "model.onnx").symlink_to("../../../blobs/11aa")
        (snapshot / "model.onnx_data").symlink_to("../../../blobs/22bb")
        self.assertIn("-1 -2", self.greenroom("run", snapshot / "model.onnx"))
        os.remove(snapshot / "model.onnx_data")
        (snapshot / "model.onnx_data").symlink_to("../../../private")
        self.greenroom("run", snapshot / "model.onnx", status=2, says=["outside the model's"])

    def test_a_name_cannot_end_the_script_of_a_page(self):
        name = "</script><img src=x>\u2028"
        nodes = [node("Softmax", ["x"], [name], name), node("Softmax", [name], ["y"], axis=2)]
        self.greenroom("inspect", self.save(make_model(nodes, X)), "--html", "page.html")
        page = (self.folder / "page.html").read_text()
        self.assertIn("img src=x", page)
        self.assertNotIn("<img", page)


if __name__ == "__main__":
    unittest.main()
