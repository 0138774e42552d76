"""Dynamic shapes, control flow, sequences and optionals, against ONNX Runtime."""

import itertools

import greenroom
import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto, helper
from small_models import parse, run_script


def peer(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def assert_same(actual, expected):
    if isinstance(expected, list):
        assert len(actual) == len(expected)
        for ours, theirs in zip(actual, expected, strict=True):
            assert_same(ours, theirs)
    elif expected is None:
        assert actual is None
    else:
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


class Program:
    """Writes random nested code on float vectors, whose lengths depend on data."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.names = (f"v{i}" for i in itertools.count())

    def block(self, visible, depth):
        """The code, and the name of its result."""
        visible, lines = list(visible), []
        for _ in range(self.rng.integers(1, 5)):
            kinds = [self.arithmetic, self.select, self.prefix, self.sequence]
            kinds += [self.branch, self.loop, self.scan] * (depth > 0)
            a, b = self.rng.choice(visible[-3:]), self.rng.choice(visible)
            y = next(self.names)
            lines.append(kinds[self.rng.integers(len(kinds))](y, a, b, visible, depth - 1))
            visible.append(y)
        return "\n".join(lines), visible[-1]

    def arithmetic(self, y, a, b, *_):
        return f"{y}s = ReduceMean({b}) {y}t = Add({a}, {y}s) {y} = Sin({y}t)"

    def select(self, y, a, b, *_):
        return (
            f"{y}m = Greater({a}, level) {y}i = NonZero({y}m) {y}r = Reshape({y}i, flat)"
            f" {y}g = Gather({a}, {y}r) {y} = Concat<axis=0>({y}g, {b})"
        )

    def prefix(self, y, a, b, *_):
        return (
            f"{y}m = Less({b}, level) {y}c = Cast<to=7>({y}m) {y}n = ReduceSum({y}c)"
            f" {y}e = Add({y}n, one) {y} = Slice({a}, zero, {y}e)"
        )

    def sequence(self, y, a, b, *_):
        return (
            f"{y}p = SplitToSequence({a}, two) {y}q = SequenceInsert({y}p, {b}, first)"
            f" {y}r = Identity({y}q) {y}e = SequenceErase({y}r) {y}l = SequenceAt({y}q, first)"
            f" {y}s = SequenceInsert({y}e, {y}l) {y} = ConcatFromSequence<axis=0>({y}s)"
        )

    def branch(self, y, a, _, visible, depth):
        (one, p), (other, q) = self.block(visible, depth), self.block(visible, depth)
        return (
            f"{y}s = ReduceSum<keepdims=0>({a}) {y}c = Greater({y}s, level)"
            f" {y} = If({y}c) <then_branch = t () => (float[?] {p}) {{ {one} }},"
            f" else_branch = e () => (float[?] {q}) {{ {other} }}>"
        )

    def loop(self, y, a, _, visible, depth):
        body, result = self.block([*visible, f"{y}x"], depth)
        return (
            f"{y}f, {y}k = Loop(trips, , {a}) <body = b (int64 {y}i, bool {y}c, float[?] {y}x)"
            f" => (bool {y}d, float[?] {y}n, float {y}s) {{ {body}"
            f" {y}n = Slice({result}, zero, most) {y}d = Less({y}i, two)"
            f" {y}s = ReduceMax<keepdims=0>({y}n) }}> {y} = Concat<axis=0>({y}f, {y}k)"
        )

    def scan(self, y, a, b, visible, depth):
        body, result = self.block([*visible, f"{y}u"], depth)
        back, out = self.rng.integers(0, 2, 2)
        return (
            f"{y}h = Slice({a}, zero, few) {y}z = ReduceMax({b})"
            f" {y}f, {y}k = Scan({y}z, {y}h) <num_scan_inputs=1, scan_input_directions=[{back}],"
            f" scan_output_directions=[{out}], scan_output_axes=[{back}],"
            f" body = b (float[1] {y}x, float {y}e) => (float[1] {y}n, float[1] {y}o) {{"
            f" {y}u = Add({y}x, {y}e) {body} {y}n = ReduceMax({result}) {y}o = Neg({y}u) }}>"
            f" {y}r = Reshape({y}k, flat) {y} = Concat<axis=0>({y}f, {y}r)"
        )

    def model(self):
        code, result = self.block(["x"], depth=2)
        lists = {"flat": -1, "zero": 0, "one": 1, "few": 3, "most": 9}
        return parse(
            f"(float[n] x, int64 trips) => (float[?] {result}) {{ {code} }}",
            level=np.float32(0.25),
            first=np.int64(0),
            two=np.int64(2),
            **{name: np.array([value]) for name, value in lists.items()},
        )


@pytest.mark.parametrize("seed", range(60))
def test_random_nested_control_flow(seed):
    model = Program(seed).model()
    options = [{}, {"granularity": "kernel"}, {"cached_shapes": 1, "memory_budget": "4MiB"}]
    ours, theirs = greenroom.Session(model, threads=2, **options[seed % 3]), peer(model)
    rng = np.random.default_rng(seed)
    for size, trips in ((5, 2), (1, 9), (8, 1), (5, 2)):
        feed = {"x": rng.standard_normal(size, np.float32), "trips": np.array(trips)}
        assert_same(ours.run(feed), theirs.run(None, feed))


def decoder(layers):
    """One head of attention over a cache in each layer, with an exporter's shape arithmetic."""
    rng = np.random.default_rng(0)
    weights, code = {"axis": np.array([1]), "open": np.array([-1])}, ""
    for i in range(layers):
        for name in "qko":
            weights[f"w{name}{i}"] = rng.standard_normal((256, 256), np.float32) / 64
        code += f"""
            q{i} = MatMul(x{i}, wq{i}) k{i} = MatMul(x{i}, wk{i})
            c{i} = Concat<axis=0>(p{i}, k{i}) t{i} = Transpose(c{i}) s{i} = MatMul(q{i}, t{i})
            n{i} = Shape<end=1>(c{i}) d{i} = Concat<axis=0>(open, n{i}) r{i} = Reshape(s{i}, d{i})
            a{i} = Softmax(r{i}) v{i} = MatMul(a{i}, c{i}) o{i} = MatMul(v{i}, wo{i})
            u{i} = Add(o{i}, x{i}) m{i} = ReduceMean(u{i}, axis) e{i} = Sub(u{i}, m{i})
            x{i + 1} = Tanh(e{i})"""
    past = "".join(f", float[past, 256] p{i}" for i in range(layers))
    present = "".join(f", float[?, 256] c{i}" for i in range(layers))
    return parse(
        f"(float[n, 256] x0{past}) => (float[n, 256] x{layers}{present}) {{ {code} }}", **weights
    )


def test_a_growing_cache_compiles_once():
    layers = 8
    model = decoder(layers)
    ours, theirs = greenroom.Session(model), peer(model)
    rng = np.random.default_rng(1)
    for prompt in (3, 7):
        cache = [np.zeros((0, 256), np.float32)] * layers
        for tokens in (prompt, *[1] * 20):
            inputs = [rng.standard_normal((tokens, 256), np.float32), *cache]
            results = ours.run(inputs)
            names = [spec.name for spec in ours.inputs]
            assert_same(results, theirs.run(None, dict(zip(names, inputs, strict=True))))
            cache = results[1:]
    assert ours.stats().peak_bytes < 1.25 * layers * 3 * 256 * 256 * 4
    assert ours.stats().compilations == 1


def test_sequences_and_optionals_go_in_and_out():
    model = parse(
        """(seq(float[?]) xs, optional(float[2]) extra) => (seq(float[?]) ys, int64 n,
                                                             optional(float[2]) same) {
            given = OptionalHasElement(extra)
            all = If(given) <
                then_branch = t () => (seq(float[?]) a) {
                    e = OptionalGetElement(extra) a = SequenceInsert(xs, e) },
                else_branch = e () => (seq(float[?]) b) { b = Identity(xs) }>
            ys = SequenceMap(all) <body = m (float[?] x) => (float[?] y) { y = Add(x, x) }>
            n = SequenceLength(ys)
            same = Identity(extra)
        }"""
    )
    session = greenroom.Session(model)
    assert [(i.is_sequence, i.is_optional) for i in session.inputs] == [
        (True, False),
        (False, True),
    ]
    xs = [np.ones(3, np.float32), np.zeros(0, np.float32)]
    assert_same(session.run({"xs": xs}), [[2 * x for x in xs], np.array(2), None])
    extra = np.array([1, 2], np.float32)
    assert_same(session.run([[], extra]), [[2 * extra], np.array(1), extra])
    with pytest.raises(greenroom.InvalidArgumentError, match='"xs" must be a sequence'):
        session.run([extra, extra])
    with pytest.raises(greenroom.InvalidArgumentError, match="float64"):
        session.run([[extra.astype("f8")], None])


def test_scan_of_opset_8_pads_short_entries():
    model = parse(
        """(int64[2] n, float[2, 1] s, float[2, 3, 1] x) => (float[2, 1] f, float[2, 3, 1] y) {
            f, y = Scan(n, s, x) <num_scan_inputs=1, directions=[1], body =
                b (float[1] a, float[1] e) => (float[1] c, float[1] o) {
                    c = Add(a, e) o = Identity(c) }> }"""
    )
    model.opset_import[0].version = 8
    x = np.arange(6, dtype=np.float32).reshape(2, 3, 1)
    feed = {"n": np.array([2, 3]), "s": np.ones((2, 1), np.float32), "x": x}
    assert_same(greenroom.Session(model).run(feed), peer(model).run(None, feed))


def test_a_function_may_hold_a_loop_and_a_size_that_depends_on_data():
    model = parse(
        """(float[n] x) => (float[?] y) { t = local.Thin<times=2>(x) y = local.Thin<times=1>(t) }
        <domain: "local", opset_import: ["": 21]>
        Thin <times> (a) => (b) {
            n = Constant<value_int: int = @times>()
            b = Loop(n, , a) <body = l (int64 i, bool c, float[?] v) => (bool d, float[?] w) {
                m = ReduceMin(v) k = Greater(v, m) w = Compress(v, k) d = Identity(c) }>
        }"""
    )
    model.opset_import.append(helper.make_opsetid("local", 1))
    assert_array_equal(greenroom.Session(model).run([[5, 1, 4, 2, 3]])[0], [5, 4])


ENDLESS = """(float[1] x) => (float[1] y) {
    y = Loop("", "", x) <body = b (int64 i, bool c, float[1] v) => (bool d, float[1] w) {
        d = Identity(c) w = Neg(v) }> }"""


def test_an_endless_loop_obeys_a_timeout_and_ctrl_c(tmp_path):
    with pytest.raises(TimeoutError, match="iteration"):
        greenroom.Session(parse(ENDLESS)).run([[1.0]], timeout=0.05)
    (tmp_path / "model.onnx").write_bytes(parse(ENDLESS).SerializeToString())
    script = """
        import greenroom, signal, sys
        session = greenroom.Session(sys.argv[1])
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        try:
            session.run([[1.0]])
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert run_script(script, tmp_path / "model.onnx") == "interrupted"


def nested_ifs(depth):
    def port(name):
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, [1])

    model = parse("(bool c, float[1] x) => (float[1] y0) { y0 = Neg(x) }")
    graph = model.graph
    for level in range(1, depth + 1):
        other = helper.make_graph([helper.make_node("Abs", ["x"], ["z"])], "e", [], [port("z")])
        node = graph.node[0]
        node.CopyFrom(helper.make_node("If", ["c"], [f"y{level - 1}"], else_branch=other))
        graph = node.attribute.add(name="then_branch", type=node.attribute[0].type).g
        graph.node.add().CopyFrom(helper.make_node("Neg", ["x"], [f"y{level}"]))
        graph.output.append(port(f"y{level}"))
    return model


def test_nesting_has_a_limit():
    assert greenroom.Session(nested_ifs(64)).run([True, [3.0]]) == [-3]
    for depth in (65, 300):
        with pytest.raises(greenroom.InvalidArgumentError, match="deeper than the limit of 64"):
            greenroom.Session(nested_ifs(depth))


BODY = "b (int64 i, bool c, float[?] v) => (bool d, float[?] w, float[?] s)"


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("s = SequenceEmpty() y = SequenceAt(s, n)", "position 2 is out of range"),
        ("s = SequenceConstruct(x, n) y = SequenceAt(s, n)", "cannot hold int64"),
        ("s = SequenceConstruct(x) y = Neg(s)", "a sequence, and a tensor is needed"),
        ("y = SequenceAt(x, n)", "a sequence is needed"),
        ("s = SequenceEmpty() y = ConcatFromSequence<axis=0>(s)", "empty"),
        ("o = Optional() y = OptionalGetElement(o)", "optional is empty"),
        (
            "y = If(x) <then_branch = t () => (float a) { a = Neg(x) },"
            " else_branch = e () => (float b) { b = Abs(x) }>",
            "one bool is needed",
        ),
        (
            "y = If(n) <then_branch = t () => (float a) { a = Neg(nowhere) },"
            " else_branch = e () => (float b) { b = Abs(x) }>",
            '"nowhere"',
        ),
        (
            f"y = Loop(n, , x, x) <body = {BODY} {{ d = Identity(c) w = Neg(v) s = Neg(v) }}>",
            "has 3 inputs, and needs 4",
        ),
        (
            f"z, y = Loop(n, , x) <body = {BODY} {{"
            " d = Identity(c) w = Concat<axis=0>(v, v) s = Neg(v) }>",
            r"iteration 1: scan output 0: it is float32\[6\], and was float32\[3\]",
        ),
        (
            f"z, y = Loop(n, , x) <body = {BODY} {{ d = Identity(c) w = Neg(y) s = Neg(v) }}>",
            "cycle",
        ),
    ],
)
def test_bad_control_flow_is_refused_with_its_cause(code, words):
    model = parse(f"(float[3] x, int64 n) => (float[?] y) {{ {code} }}")
    with pytest.raises(greenroom.InvalidArgumentError, match=words):
        greenroom.Session(model).run([[1, 2, 3], 2])


def test_outputs_of_stages_go_into_the_callers_buffers():
    session = greenroom.Session(parse("(float[n] x) => (int64[1, ?] y) { y = NonZero(x) }"))
    buffer = np.zeros((1, 4), np.int64)[:, ::2]
    assert session.run([[0, 1, 0, 2]], outputs=[buffer])[0] is buffer
    assert_array_equal(buffer, [[1, 3]])
    with pytest.raises(greenroom.InvalidArgumentError, match=r"int64\[1, 1\], and its buffer"):
        session.run([[0, 1]], outputs=[buffer])


def test_a_seeded_random_node_draws_anew_for_each_shape():
    model = parse("(float[n] x) => (float[n] y) { y = RandomUniformLike<seed=1.0>(x) }")
    sessions = [greenroom.Session(model, cached_shapes=1) for _ in range(2)]
    one, other = ([s.run([[0] * n])[0][0] for n in (1, 2, 3, 1)] for s in sessions)
    assert one == other
    assert len(set(one)) == 4


def test_functions_cannot_multiply_graphs_or_attributes_past_the_limits():
    def calling(*functions, **attributes):
        model = parse("(bool c) => (float y) { y = local.F0(c) }")
        model.graph.node[0].attribute.extend(helper.make_attribute(*a) for a in attributes.items())
        model.opset_import.append(helper.make_opsetid("local", 1))
        model.functions.extend(functions)
        return model

    def function(name, nodes, **more):
        return helper.make_function("local", name, ["c"], ["y"], nodes, [], **more)

    def referring(op, output, kind, *names, domain=""):
        node = helper.make_node(op, [] if op == "Constant" else ["c"], [output], domain=domain)
        for name in names:
            node.attribute.add(name=name, ref_attr_name="a", type=kind)
        return node

    again = helper.make_attribute("a", calling().graph)
    branch = referring("If", "y", again.type, "then_branch", "else_branch")
    with pytest.raises(greenroom.UnsupportedError, match="graph as an attribute"):
        greenroom.Session(calling(function("F0", [branch], attribute_protos=[again])))

    large = helper.make_tensor("a", TensorProto.UINT8, [1 << 20], bytes(1 << 20), raw=True)
    kind = helper.make_attribute("a", large).type
    levels = [
        function(f"F{i}", [referring(f"F{i + 1}", y, kind, "a", domain="local") for y in "xy"])
        for i in range(16)
    ]
    last = function("F16", [referring("Constant", "y", kind, "value")])
    with pytest.raises(greenroom.InvalidArgumentError, match="inline to more than"):
        greenroom.Session(calling(*levels, last, a=large))


def test_16_bit_draws_stay_below_one():
    code = "t = RandomUniformLike<dtype=16, seed=1.0>(x) y = Cast<to=1>(t)"
    session = greenroom.Session(parse(f"(float[n] x) => (float[n] y) {{ {code} }}"))
    draws = session.run([np.zeros(20_000, np.float32)])[0]
    assert (draws.min(), draws.max()) == (0, 255 / 256)
