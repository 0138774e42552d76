"""ai.greenroom.Gradient, op by op, against central differences in float64."""

import re

import greenroom
import numpy as np
import onnx
import pytest
from greenroom import _core
from small_models import parse

UNARY = """Neg Abs Relu Reciprocal Exp Erf Tanh Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Atanh
Sigmoid HardSigmoid HardSwish LeakyRelu Softplus Softsign Gelu Elu Selu Celu Mish ThresholdedRelu
Shrink Sign Floor Softmax LogSoftmax LpNormalization Identity ReduceSum ReduceMean ReduceMax
ReduceMin ReduceProd ReduceL1 ReduceL2 ReduceLogSumExp ReduceSumSquare Transpose Flatten Trilu"""
BINARY = "Add Sub Mul Div Max Min Mean Sum PRelu"
ACTIVATIONS = """Relu Affine LeakyRelu ThresholdedRelu ScaledTanh HardSigmoid Elu Softsign
Softplus"""
# For each of n rows, a length from 0 to m.
LENGTHS = """s = Shape<end = 1>(a) z = Shape<start = 1, end = 2>(a) r = Range({1}, {99}, {1})
q = Slice(r, {0}, z) t = Add(s, {1}) u = Mod(q, t) l = Cast<to = 6>(u)"""


def recurrent(op, gates, attributes="", directions=1, lengths=False, batch="n"):
    """A case in which every input is given, and every output counts."""
    hidden = 3
    width, state = gates * hidden, f"[{directions},{batch},{hidden}]"
    shapes = f"a[m,{batch},2] b[{directions},{width},2] c[{directions},{width},{hidden}]"
    shapes += f" d[{directions},{2 * width}] e{state}"
    inputs, outputs = f"a, b, c, d, {'l' if lengths else ''}, e", "o, h"
    if op == "LSTM":
        shapes += f" f{state} g[{directions},{3 * hidden}]"
        inputs, outputs = inputs + ", f, g", outputs + ", v"
    attributes += ', direction = "bidirectional"' if directions == 2 else ""
    node = f"{outputs} = {op}<hidden_size = {hidden}{attributes}>({inputs}) y = Sum({outputs})"
    return shapes, f"{LENGTHS if lengths else ''} {node}"


CELLS = [
    ("RNN", 1, ""),
    ("GRU", 3, ""),
    ("GRU", 3, ", linear_before_reset = 1"),
    ("LSTM", 4, ""),
    ("LSTM", 4, ", input_forget = 1"),
]
BRANCHES = """then_branch = yes () => (double[] p) { p = Sin(a) },
else_branch = no () => (double[] q) { q = Mul(a, b) }"""

# The inputs' shapes, and nodes that give y. A list in braces is a constant of integers.
CASES = [
    *(("a[n,3]", f"y = {op}(a)") for op in UNARY.split()),
    *(("a[n,2,3] b[2,1]", f"y = {op}(a, b)") for op in BINARY.split()),
    *(("a[n,3]", f"e = Exp(a) y = {op}(e)") for op in ("Log", "Sqrt", "ReduceLogSum")),
    ("a[n,3]", "e = Cosh(a) f = Add(e, e) y = Acosh(f)"),
    ("a[n,3]", 'y = Gelu<approximate = "tanh">(a)'),
    ("a[n,3] b[3]", "e = Exp(a) y = Pow(e, b)"),
    ("a[n,3] b[3]", "y = Mod<fmod = 1>(a, b)"),
    ("a[n,3] b[] c[]", "y = Clip(a, b, c)"),
    ("a[n,1] b[m]", "c = Less(a, b) y = Where(c, a, b)"),
    ("a[n,3] b[m,1,3]", "y = Mul(a, b)"),
    ("a[n,3]", "b = Mul(a, a) c = Add(b, a) y = Mul(c, b)"),
    ("a[n,3] b[2]", "y = Neg(a)"),
    ("a[n,1]", "y = Expand(a, {2,1,3})"),
    ("a[n,3]", "y = Tile(a, {2,3})"),
    ("a[n,4,3]", "y = Transpose<perm = [1,2,0]>(a)"),
    ("a[n,4,3]", "y = ReduceMean<keepdims = 0>(a, {0,2})"),
    ("a[n,3]", "r = Relu(a) y = ReduceProd(r, {1})"),
    ("a[n,4]", "y = CumSum<exclusive = 1>(a, {1})"),
    ("a[n,4]", "y = CumSum<reverse = 1>(a, {0})"),
    ("a[n,9]", "y = Slice(a, {1}, {8}, {1}, {3})"),
    ("a[n,9]", "y = Slice(a, {-1,7}, {-99,0}, {0,1}, {-1,-2})"),
    ("a[n,2]", "y = Slice(a, {0}, {99}, {0}, {2})"),
    ("a[n,6]", "p, q, r = Split<axis = 1, num_outputs = 3>(a) y = Mul(r, p)"),
    ("a[n,6]", "p = Slice(a, {0}, {4}, {1}) q = Slice(a, {2}, {6}, {1}) y = Mul(p, q)"),
    ("a[n,2] b[m,2]", "y = Concat<axis = 0>(a, b, a)"),
    *(
        ("a[n,4]", f'y = Pad<mode = "{mode}">(a, {{0,2,0,1}})')
        for mode in ("constant", "reflect", "edge", "wrap")
    ),
    ("a[n,4,2]", "y = Gather<axis = 1>(a, {3,-1,0})"),
    ("a[n,2]", "y = Gather(a, {0,-1,0})"),
    (
        "a[n,4]",
        "i = ArgMax<axis = 1>(a) j = Concat<axis = 1>(i, i) y = GatherElements<axis = 1>(a, j)",
    ),
    ("a[n,4]", "i = ArgMax<axis = 1>(a) y = GatherND<batch_dims = 1>(a, i)"),
    ("a[3,4,n]", "i = Reshape({0,1,-1,2,0,1}, {3,2}) y = GatherND(a, i)"),
    ("a[n,4] b[n,1]", "i = ArgMax<axis = 1>(a) y = ScatterElements<axis = 1>(a, i, b)"),
    ("a[3,n] b[2,n]", "i = Reshape({2,0}, {2,1}) y = ScatterND(a, i, b)"),
    ("a[3,n] b[2,n]", 'i = Reshape({1,1}, {2,1}) y = ScatterND<reduction = "add">(a, i, b)'),
    ("a[n,5]", "y, i = TopK(a, {2})"),
    ("a[2,n,3] b[3,4]", "y = MatMul(a, b)"),
    ("a[2,1,n,3] b[3,3,m]", "y = MatMul(a, b)"),
    ("a[n] b[2,n,3]", "y = MatMul(a, b)"),
    ("a[n,3] b[4,3] c[4]", "y = Gemm<transB = 1, alpha = 0.5>(a, b, c)"),
    ("a[n,2,3] b[n,3,4]", 'y = Einsum<equation = "bij,bjk->ik">(a, b)'),
    (
        "a[n,4,5,6] b[6,2,3,2] c[6]",
        "y = Conv<group = 2, strides = [2,1], pads = [1,0,1,2]>(a, b, c)",
    ),
    ("a[2,2,n] b[3,2,2]", "y = Conv<dilations = [2], pads = [2,1]>(a, b)"),
    ("a[1,2,n,m] b[2,2,3,3]", 'y = Conv<auto_pad = "SAME_UPPER", strides = [2,2]>(a, b)'),
    (
        "a[n,4,3,2] b[4,3,3,2] c[6]",
        "y = ConvTranspose<group = 2, strides = [2,3], pads = [1,0,1,0],"
        " output_padding = [1,2]>(a, b, c)",
    ),
    ("a[n,2,5,6]", "y = MaxPool<kernel_shape = [3,2], strides = [2,2], pads = [1,0,1,0]>(a)"),
    (
        "a[n,2,5,6]",
        "y = AveragePool<kernel_shape = [3,3], strides = [2,2], pads = [1,1,1,1], ceil_mode = 1,"
        " count_include_pad = 1>(a)",
    ),
    ("a[2,3,n,m]", "y = GlobalAveragePool(a)"),
    ("a[n,4,2,2]", "y = DepthToSpace<blocksize = 2>(a)"),
    *(
        ("a[1,2,3,4]", f'y = Resize<mode = "{mode}">(a, , , {{1,2,5,7}})')
        for mode in ("nearest", "linear", "cubic")
    ),
    ("a[n,2,5] b[5] c[5]", "y = LayerNormalization(a, b, c)"),
    ("a[n,4,3] b[4] c[4]", "y = GroupNormalization<num_groups = 2>(a, b, c)"),
    ("a[n,2,5] b[2] c[2]", "y = InstanceNormalization(a, b, c)"),
    ("a[n,5] b[5]", "y = RMSNormalization<stash_type = 11>(a, b)"),
    ("a[n,2,3] b[2] c[2] d[2]", "v = Exp(d) y = BatchNormalization(a, b, c, d, v)"),
    ("a[n,2,3] b[2] c[2]", "y, u, v = BatchNormalization<training_mode = 1>(a, b, c, b, c)"),
    ("a[n,5] b[n,5]", "t = ArgMax<axis = 1, keepdims = 0>(b) y = SoftmaxCrossEntropyLoss(a, t)"),
    ("a[1,4,n,3] b[1,2,n,3] c[1,2,n,3]", "y = Attention<is_causal = 1>(a, b, c)"),
    ("a[1,2,n,3] b[1,2,m,3] c[1,2,m,3]", "y = ai.greenroom.Attention(a, b, c)"),
    ("a[n,5] b[n,5]", "t = ArgMax<axis = 1, keepdims = 0>(b) y = ai.greenroom.CrossEntropy(a, t)"),
    ("a[n,5] b[5] c[5]", "y = ai.greenroom.LayerNormTraining(a, b, c)"),
    ("a[n,5]", "y = ai.greenroom.Dropout(a, {7,1})"),
    (
        "a[n,5] b[5]",
        "c = ai.greenroom.Atan2(a, b) d = ai.greenroom.Expm1(c) y = ai.greenroom.Erfc(d)",
    ),
    ("a[n,5]", "y = ai.greenroom.Log1p(a)"),
    ("a[n,2,5]", "t = ArgMin<axis = 2>(a) y = ai.greenroom.CrossEntropyLoss(a, t)"),
    ("a[n,1] b[n]", "y = ai.greenroom.SquaredErrorLoss(a, b)"),
    ("a[n,2] b[n,2]", "y = ai.greenroom.BinaryCrossEntropyLoss(a, b)"),
    *(recurrent(*cell) for cell in CELLS),
    *(recurrent(*cell, directions=2, lengths=True) for cell in CELLS),
    *(recurrent(*cell, lengths=True, batch=9) for cell in CELLS),  # Two threads share those rows.
    *(
        recurrent(op, gates, more + ', clip = 0.5, direction = "reverse"')
        for op, gates, more in CELLS
    ),
    *(
        recurrent(
            "RNN",
            1,
            f', activations = ["{name}"], activation_alpha = [0.3], activation_beta = [0.6]',
        )
        for name in ACTIVATIONS.split()
    ),
    ("a[n,m,2] b[1,12,2] c[1,12,3]", "o, y = LSTM<hidden_size = 3, layout = 1>(a, b, c)"),
    ("a[m,n,2] b[1,9,2] c[1,9,3]", "y = GRU<hidden_size = 3, linear_before_reset = 1>(a, b, c)"),
    *(
        (
            "a[n,2,3,4] b[n,2,m,2]",
            f'g = Add(b, b) y = GridSample<mode = "{mode}", padding_mode = "{border}",'
            f" align_corners = {aligns}>(a, g)",
        )
        for mode in ("nearest", "linear", "cubic")
        for border in ("zeros", "border", "reflection")
        for aligns in (0, 1)
    ),
    ("a[n,9,2,3,4] b[n,2,1,2,3]", "y = GridSample(a, b)"),
    ("a[2,1,3,4] b[2,2,3]", "g = AffineGrid(b, {2,1,3,3}) y = GridSample(a, g)"),
    ("a[n,2,3,4] b[3,2,2,2] c[n,8,2,3] d[3] e[n,4,2,3]", "y = DeformConv(a, b, c, d, e)"),
    *(
        (
            "a[2,n,5,6]",
            "i = Reshape({0,1,9,7,-2,3,5,12,2,2,6,5}, {3,4}) r = Cast<to = 11>(i) y = RoiAlign"
            f'<mode = "{mode}", spatial_scale = 0.55, output_height = 2, output_width = 3>'
            "(a, r, {1,0,1})",
        )
        for mode in ("avg", "max")
    ),
    (
        "a[2,n,5,6]",
        "i = Reshape({1,0,1,4,4,0,2,0,9,3,1,1,1,3,2}, {3,5}) r = Cast<to = 11>(i)"
        " y = MaxRoiPool<pooled_shape = [2,3]>(a, r)",
    ),
    ("a[n,m,m]", "y = Det(a)"),
    ("a[3,3]", "t = Trilu(a, {1}) y = Det(t)"),
    ("a[2,3] b[3]", "r = Unsqueeze(b, {0}) s = Concat<axis = 0>(a, r) y = Det(s)"),
    *(
        ("a[n,5]", f"{x} y = CumProd<exclusive = {exclusive}, reverse = {exclusive}>(x, {{1}})")
        for x in ("x = Exp(a)", "x = Relu(a)")
        for exclusive in (0, 1)
    ),
    *(
        (f"a[n,5,{parts}]", f"y = DFT<inverse = {inverse}, onesided = {onesided}>(a{length})")
        for parts, inverse, onesided in ((1, 0, 0), (1, 0, 1), (2, 0, 0), (2, 1, 0), (2, 1, 1))
        for length in ("", ", {4}", ", {11}")
    ),
    ("a[n,11,1] b[4]", "y = STFT(a, {3}, b)"),
    ("a[n,9,2]", "y = STFT<onesided = 0>(a, {2}, , {5})"),
    *(
        (
            "a[3,n] b[3,n]",
            f"i = Reshape({{1,2,1}}, {{3,1}}) r = Relu(b)"
            f' y = ScatterND<reduction = "{how}">(a, i, r)',
        )
        for how in ("mul", "max", "min")
    ),
    (
        "a[n,4] b[n,2]",
        "i = ArgMax<axis = 1>(a) j = Concat<axis = 1>(i, i)"
        ' y = ScatterElements<axis = 1, reduction = "mul">(a, j, b)',
    ),
    ("a[2,2,n,3] b[2,2,m,3] c[2,2,m,3] d[2,n,m]", "y = ai.greenroom.Attention(a, b, c, d)"),
    (
        "a[1,2,n,3] b[1,2,m,3] c[1,2,m,3] d[m]",
        "y = ai.greenroom.Attention<causal = 1, ratio = 0.3>(a, b, c, d, {7,1})",
    ),
    (
        "a[n,3]",
        "s = SplitToSequence<axis = 1, keepdims = 0>(a) p = SequenceAt(s, {-1})"
        " q = SequenceAt(s, {0}) y = Mul(p, q)",
    ),
    (
        "a[n,2] b[1,2]",
        "k = Squeeze({2}) s = SplitToSequence(a, k) t = SequenceInsert(s, b, {0}) u = Identity(t)"
        " y = ConcatFromSequence<axis = 0>(u)",
    ),
    (
        "a[n,3] b[n,2]",
        "s = SplitToSequence<axis = 1>(a, {1,2}) t = SequenceErase(s, {0}) u = SequenceInsert(t, b)"
        " v = SequenceMap<body = each (double[] x) => (double[] z) { z = Exp(x) }>(u)"
        " y = ConcatFromSequence<axis = -1, new_axis = 1>(v)",
    ),
    ("a[n,3] b[3]", f"s = Shape<end = 1>(a) c = Greater(s, {{3}}) y = If<{BRANCHES}>(c)"),
    ("a[n,3] b[3]", f"o = Optional(a) c = OptionalHasElement(o) y = If<{BRANCHES}>(c)"),
    (
        "a[n,3] b[3]",
        "s = Shape<end = 1>(a) l, z = Loop<body = step (int64 i, bool c, double[] h) =>"
        " (bool d, double[] g, double[] o) { d = Identity(c) x = Gather(a, i) p = Mul(h, x)"
        " g = Cos(p) o = Neg(h) }>(s, , b) y = Add(l, z)",
    ),
    (
        "a[3,n] b[3]",
        "l, y = Scan<num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],"
        " scan_output_axes = [-1], body = step (double[] h, double[] x) => (double[] g, double[] o)"
        " { p = Mul(h, x) g = Cos(p) o = Add(g, h) }>(b, a)",
    ),
]


def load(tmp_path, inputs, nodes, dtype="double"):
    constants = []

    def name_constant(match):
        count = match[0].count(",") + 1
        constants.append(f"int64[{count}] k{len(constants)} = {match[0]}")
        return f"k{len(constants) - 1}"

    nodes = re.sub(r"\{[-\d,]*\}", name_constant, nodes)
    opset = 26 if "CumProd" in nodes else 23
    ports = ", ".join(f"{dtype}{shape} {name}".replace("[]", "") for name, shape in inputs.items())
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}, "ai.greenroom": 1]>'
        f"graph ({ports}) => ({dtype}[] y) <{', '.join(constants)}> {{ {nodes} }}"
    )
    onnx.save(model, tmp_path / "model.onnx")
    return _core.load_model(tmp_path / "model.onnx")


def with_gradients(model):
    """Gives the sum of sin(3 y), and its gradient for each input."""
    g = _core.GraphBuilder.of(model, [])
    y = g.find("y")
    (loss,) = g.op("ReduceSum", g.op("Sin", g.op("Sum", [y, y, y])), {"keepdims": 0})
    sources = [g.find(port.name) for port in model.inputs]
    gradients = g.op("ai.greenroom.Gradient", [loss, *sources], outputs=len(sources))
    for i, value in enumerate([loss, *gradients]):
        g.output(f"output{i}", value)
    session = _core.Engine(threads=2).compile(g.build(), dynamic_shapes=True)
    return lambda values: [result.numpy().copy() for result in session.run(values)]


@pytest.mark.parametrize(("shapes", "nodes"), CASES, ids=[nodes for _, nodes in CASES])
def test_a_rule_agrees_with_differences_as_the_sizes_change(tmp_path, shapes, nodes):
    inputs = {port[0]: port[1:] for port in shapes.split()}
    run = with_gradients(load(tmp_path, inputs, nodes))
    random = np.random.default_rng(0)
    for sizes in ({"n": 3, "m": 3}, {"n": 5, "m": 2}, {"n": 1, "m": 4}, {"n": 4, "m": 1}):
        dims = [[int(sizes.get(d, d)) for d in re.findall(r"\w+", s)] for s in inputs.values()]
        values = [np.array(random.uniform(-0.9, 0.9, shape)) for shape in dims]
        for i, gradient in enumerate(run(values)[1:]):
            direction = random.standard_normal(dims[i])
            ends = [
                run([*values[:i], np.array(values[i] + step * direction), *values[i + 1 :]])[0]
                for step in (1e-7, -1e-7)
            ]
            assert gradient.shape == direction.shape
            slope = pytest.approx((ends[0] - ends[1]) / 2e-7, rel=1e-4, abs=1e-6)
            assert (gradient * direction).sum() == slope


def test_a_row_that_a_mask_hides_whole_has_a_gradient_of_zero(tmp_path):
    nodes = "p = Softmax(a) n = IsNaN(p) z = Sub(b, b) y = Where(n, z, p)"
    run = with_gradients(load(tmp_path, {"a": "[2,2]", "b": "[]"}, nodes))
    _, gradient, _ = run([np.array([[-np.inf, -np.inf], [0, 1]]), np.array(0.0)])
    assert gradient[0].tolist() == [0, 0]
    assert gradient[1, 0] == pytest.approx(-gradient[1, 1]) != 0


@pytest.mark.parametrize(
    ("op", "scale"), [("Elu", 1), ("Celu", 1), ("Selu", 1.0507009873554805)], ids=str
)
def test_an_elu_has_its_slope_where_the_unused_exponential_overflows(tmp_path, op, scale):
    run = with_gradients(load(tmp_path, {"a": "[1]"}, f"y = {op}(a)"))
    loss, gradient = run([np.array([800.0])])
    assert abs(gradient[0]) == pytest.approx(3 * scale * np.sqrt(1 - loss**2))


@pytest.mark.parametrize(
    "nodes",
    [
        "y = ReduceL2(a, {2})",
        "y = LpNormalization(a)",
        "y = LpNormalization<p = 1>(a)",
        "y = LpPool<kernel_shape = [2]>(a)",
        "y = LpPool<kernel_shape = [2], p = 3>(a)",
        "y = ai.greenroom.Atan2(a, a)",
    ],
)
def test_a_norm_or_an_angle_of_zeros_has_a_gradient_of_zeros(tmp_path, nodes):
    run = with_gradients(load(tmp_path, {"a": "[1,2,2]"}, nodes))
    _, gradient = run([np.array([[[0.0, 0], [3, 4]]])])
    assert gradient[0, 0].tolist() == [0, 0]
    assert np.isfinite(gradient).all()


def test_a_singular_matrix_and_a_zero_factor_have_gradients(tmp_path):
    run = with_gradients(load(tmp_path, {"a": "[2,2]"}, "y = Det(a)"))
    assert run([np.array([[1.0, 2], [2, 4]])])[1].tolist() == [[12, -6], [-6, 3]]
    run = with_gradients(load(tmp_path, {"a": "[4]"}, "y = CumProd(a, {0})"))
    expected = [3 * np.cos(6), 3 * (2 + 2 * 5), 0, 0]
    assert run([np.array([2.0, 0, 5, 0])])[1] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("s = SplitToSequence(a) y = Neg(s)", "input 0 is no tensor"),
        ("s = SplitToSequence(a) y = SequenceAt(s, {2})", "out of range for a sequence of 2"),
        ("s = SplitToSequence(a, {1,2}) y = SequenceAt(s, {0})", "do not add up to 2"),
        ("y = SequenceAt(a, {0})", "a sequence is needed"),
    ],
)
def test_mistakes_with_sequences_are_named(tmp_path, nodes, message):
    with pytest.raises(greenroom.InvalidArgumentError, match=message):
        with_gradients(load(tmp_path, {"a": "[2,2]"}, nodes))


NO_RULE = "ai.greenroom.GeluGrad(a, a)"


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        (f"[mine] y = {NO_RULE}", 'node "mine" .* has no gradient'),
        (
            f"b = Neg(a) m = ReduceMax(a) c = Less(m, m) [mine] y = If<{BRANCHES}>(c)",
            'node "mine" .* its condition depends on data',
        ),
        (
            "s = SplitToSequence(a) m = ReduceMax(a) i = Cast<to = 7>(m)"
            " [mine] y = SequenceAt(s, i)",
            'node "mine" .* its position depends on data',
        ),
        (
            "[mine] y = Loop<body = step (int64 i, bool c, double[] h) => (bool d, double[] g)"
            " { d = Identity(c) g = Identity(h) }>(, , a)",
            'node "mine" .* the limit is 100000 iterations',
        ),
        ("c = Less(a, a) d = Flatten(c) i = NonZero(d) y = Gather(a, i)", "sizes depend on data"),
    ],
)
def test_what_has_no_gradient_is_refused_by_name(tmp_path, nodes, message):
    with pytest.raises(greenroom.UnsupportedError, match=message):
        with_gradients(load(tmp_path, {"a": "[2,2]"}, nodes))


def test_an_op_with_no_rule_may_stand_where_no_gradient_passes(tmp_path):
    g = _core.GraphBuilder.of(
        load(tmp_path, {"a": "[2,2]", "b": "[]"}, f"g = {NO_RULE} d = ReduceSum(g) y = Mul(d, b)"),
        [],
    )
    g.output("db", g.op("ai.greenroom.Gradient", [g.find("y"), g.find("b")])[0])
    (db,) = _core.Engine().compile(g.build()).run([np.diag([20.0, 30.0]), np.array(5.0)])
    assert db.numpy() == pytest.approx(50)


def test_masks_scales_and_scalars_are_no_weights(tmp_path):
    pair = np.ones(2, np.float32)
    nodes = (
        "q = DequantizeLinear<axis = 0>(k, scale) s = Add(q, mask) t = Add(s, bias) y = Mul(t, two)"
    )
    weights = {"scale": pair, "mask": pair * -np.inf, "bias": pair, "two": np.float32(2)}
    model = parse(f"() => (float[2] y) {{ {nodes} }}", k=pair.astype(np.int8), **weights)
    onnx.save(model, tmp_path / "model.onnx")
    assert _core.load_model(tmp_path / "model.onnx").weight_names == ["bias"]
