"""greenroom._core, as the PyTorch layer uses it."""

import gc
import sys
import weakref

import greenroom
import numpy as np
import pytest
from greenroom import _core
from numpy.testing import assert_array_equal

X = np.arange(4, dtype=np.float32)


def with_kernel(kernel):
    builder = _core.GraphBuilder()
    x = builder.input("x", "float32", [4])
    builder.output("y", builder.custom("Mine", kernel, [x], [("float32", [4])], name="mine")[0])
    return _core.Engine(threads=2).compile(builder.build())


def accumulator(size):
    """Adds the sum of x to the variable."""
    builder = _core.GraphBuilder()
    total = builder.variable("total", np.zeros(1, np.float32))
    (part,) = builder.op("ReduceSum", [builder.input("x", "float32", [size])])
    builder.output("y", builder.assign(total, builder.op("Add", [total, part])[0]))
    return builder.build()


def test_attributes_left_out_inputs_and_several_outputs():
    builder = _core.GraphBuilder()
    x = builder.input("x", "float32", [4])
    (low,) = builder.op("Clip", [x, None, builder.constant(np.float32(2))])
    (leaky,) = builder.op("LeakyRelu", builder.op("Neg", [low]), {"alpha": 0.5})
    left, right = builder.op("Split", [leaky], {"num_outputs": 2}, outputs=2)
    (two,) = builder.op("Constant", [], {"value_ints": [2]})
    (sevens,) = builder.op("ConstantOfShape", [two], {"value": np.array([7], np.float32)})
    builder.output("left", left)
    builder.output("right", builder.op("Add", [right, sevens])[0])
    session = _core.Engine().compile(builder.build(), granularity="kernel", fusion=False)
    assert [t.numpy().tolist() for t in session.run([X])] == [[0, -0.5], [6, 6]]
    with pytest.raises(greenroom.InvalidArgumentError, match='attribute "axis"'):
        builder.op("Softmax", [x], {"axis": 1 << 70})


def test_a_kernel_sees_the_callers_own_memory():
    seen = []

    def kernel(inputs, outputs, stream):
        seen.append((inputs[0].address, outputs[0].address, stream))
        np.square(np.from_dlpack(inputs[0]), out=outputs[0].numpy())

    session = with_kernel(kernel)
    (result,) = session.run([X])
    assert seen.pop() == (X.ctypes.data, result.numpy().ctypes.data, 0)
    assert np.from_dlpack(result).ctypes.data == result.address

    mine = np.zeros_like(X)
    assert session.run_raw([X.ctypes.data], [mine.ctypes.data]) == []
    assert seen.pop() == (X.ctypes.data, mine.ctypes.data, 0)
    assert_array_equal(mine, X * X)
    with pytest.raises(greenroom.InvalidArgumentError, match="null"):
        session.run_raw([0])


def test_a_capsule_is_used_once_and_every_reference_comes_back():
    array = X.copy()
    references = sys.getrefcount(array)
    session = _core.Engine().compile(accumulator(4))
    capsule = array.__dlpack__()
    session.run([capsule])
    with pytest.raises(greenroom.InvalidArgumentError, match="unused"):
        session.run([capsule])
    session.run([_core.Tensor(array).capsule()])
    _core.Tensor(array).capsule()
    assert sys.getrefcount(array) == references


def test_a_kernels_exception_is_the_cause():
    raised = [KeyboardInterrupt(), KeyError("lost\udc80")]

    def kernel(inputs, outputs, stream):
        if raised:
            raise raised.pop()
        outputs[0].numpy()[:] = 5

    session = with_kernel(kernel)
    with pytest.raises(greenroom.RunError, match=r"mine.*KeyError.*lost") as caught:
        session.run([X])
    assert isinstance(caught.value.__cause__, KeyError)
    with pytest.raises(KeyboardInterrupt):
        session.run([X])
    assert session.run([X])[0].numpy().tolist() == [5] * 4


def test_a_cycle_through_a_kernel_is_collected():
    class Owner:
        def kernel(self, inputs, outputs, stream):
            outputs[0].numpy()[:] = 1

    owner = Owner()
    owner.session = with_kernel(owner.kernel)
    gc.collect()
    assert owner.session.run([X])[0].numpy().all()
    alive = weakref.ref(owner)
    del owner
    gc.collect()
    assert alive() is None


def test_a_kernel_may_close_its_own_session():
    def kernel(inputs, outputs, stream):
        session.close()
        outputs[0].numpy()[:] = 3

    session = with_kernel(kernel)
    assert session.run([X])[0].numpy().tolist() == [3] * 4
    with pytest.raises(greenroom.UnavailableError):
        session.run([X])


def test_graphs_share_a_variable_whose_view_outlives_them():
    first = _core.Engine().compile(accumulator(4))
    second = first.add_graph(accumulator(2))
    view = first.view_variable("total").numpy()
    first.run([X], steps=3)
    first.close()
    second.run([X[2:]])
    assert view == second.read_variable("total").numpy() == [23]
    second.write_variable("total", np.array([9], np.float32))
    del second
    assert view == [9]


def test_a_saved_model_and_a_checkpoint_come_back(tmp_path):
    _core.save_model(tmp_path / "step.onnx", accumulator(4))
    loaded = greenroom.Session(tmp_path / "step.onnx")
    assert loaded.variable_names == ["total"]
    loaded.write_variable("total", np.ones(1, np.float32))
    loaded.run([X])
    assert loaded.read_variable("total") == [7]

    session = _core.Engine().compile(accumulator(4))
    path = tmp_path / "state.safetensors"
    session.run([X])
    session.save_checkpoint(path, step=1)
    session.run([X])
    assert session.load_checkpoint(path) == 1
    assert session.read_variable("total").numpy() == [6]
    assert _core.read_checkpoint(path)["total"].numpy() == [6]
    path.write_bytes(path.read_bytes()[:-1] + b"\x01")
    with pytest.raises(greenroom.InvalidArgumentError):
        session.load_checkpoint(path)


def test_single_ops_are_cached_and_feed_each_other():
    engine = _core.Engine(threads=2)
    given = X.copy()
    (value,) = engine.run_op("Clip", [given, None, np.float32(2)])
    given[:] = -1
    for _ in range(10):
        (value,) = engine.run_op("Add", [value, value])
    assert engine.build_op("Split", [value], {"num_outputs": 2}, 2) == [("float32", (2,))] * 2
    left, right = engine.run_op("Split", [value], {"num_outputs": 2}, 2)
    stats = engine.op_stats()
    assert (stats["misses"], stats["hits"]) == (3, 10)
    with pytest.raises(greenroom.InvalidArgumentError, match="input 1"):
        engine.run_op("Add", [value, "one"])
    with pytest.raises(greenroom.RunError, match="Gather"):
        engine.run_op("Gather", [value, np.array([9])])
    del engine
    assert (left.dtype, left.shape, left.numpy().tolist()) == ("float32", (2,), [0, 1024])
    assert np.from_dlpack(right).tolist() == [2048, 2048]


@pytest.mark.parametrize(("start", "step"), [(600, 1), (0, 512)])
def test_an_output_is_open_even_if_small_inputs_all_give_it_one_size(tmp_path, start, step):
    g = _core.GraphBuilder()
    bounds = [g.constant(np.array([value])) for value in (start, 2**40, 0, step)]
    g.output("y", g.op("Slice", [g.input("x", "float32", ["n", 3]), *bounds])[0])
    model = g.build()
    assert _core.Engine().compile(model, dynamic_shapes=True).outputs[0].shape == (-1, 3)
    _core.save_model(tmp_path / "slice.onnx", model)
    saved = _core.Engine().compile(_core.load_model(tmp_path / "slice.onnx"), dynamic_shapes=True)
    assert saved.outputs[0].shape == (-1, 3)
