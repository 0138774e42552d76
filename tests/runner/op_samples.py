"""Uses of ONNX's ops, each written once for every version and element type of its schema."""

import math
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Data:
    """A tensor of the element type under test, with values from `low` to `high` that it holds."""

    shape: tuple
    low: float = -4
    high: float = 4
    sprinkle: tuple = ()  # Values that a floating-point tensor has among the others.


@dataclass(frozen=True)
class Number:
    """A scalar of the type under test, where it is not an attribute."""

    value: float


@dataclass(frozen=True)
class Sample:
    op: str
    inputs: tuple
    named: dict  # Inputs or attributes, as each version has them. One that lacks any is left out.
    outputs: int
    opsets: range
    kinds: str  # NumPy's kinds of the types that it suits.
    expect: object  # Takes `inputs`. Without it, the reference evaluator gives the result.


SAMPLES = []
OLD, NEW = range(7, 13), range(13, 27)
SPECIAL = (np.nan, np.inf, -np.inf, 0.0)
UNARY = """Abs Neg Sign Relu Exp Tanh Sin Cos Tan Atan Sinh Cosh Asinh Floor Ceil Round Sigmoid
    HardSwish HardSigmoid Softplus Elu Selu Celu LeakyRelu ThresholdedRelu Mish Swish Gelu Shrink
    IsNaN IsInf Not BitwiseNot Identity Dropout Size Shape"""
BINARY = """Add Sub Mul Equal Less Greater LessOrEqual GreaterOrEqual And Or Xor BitwiseAnd
    BitwiseOr BitwiseXor"""
VARIADIC = "Max Min Sum Mean"
REDUCTIONS = "Sum Mean Prod Max Min SumSquare L1 L2 LogSum LogSumExp"


def use(op, *inputs, outputs=1, opsets=range(7, 27), kinds="fiub", expect=None, **named):
    SAMPLES.append(Sample(op, inputs, named, outputs, opsets, kinds, expect))


def t(*shape, **values):
    return Data(shape, **values)


def positive(*shape):
    return Data(shape, 1, 4)


def ints(values, dtype="i8"):
    return np.array(values, dtype)


def zeros(*shape):
    return lambda x, *others: np.zeros(shape, x.dtype)


def same(x, *others):
    return x


def softmax(x, axis):
    shifted = np.exp(x - x.max(axis, keepdims=True))
    return shifted / shifted.sum(axis, keepdims=True)


def elementwise():
    for shape in [(3, 5), (), (2, 0)]:
        for op in UNARY.split():
            use(op, t(*shape), expect=same if 0 in shape and op == "Sigmoid" else None)
        use("Erf", t(*shape, low=-8, high=8), expect=np.vectorize(math.erf, "d"))
        use("Softsign", t(*shape), expect=lambda x: x / (1 + abs(x)))
        for op in ("Sqrt", "Log", "Reciprocal", "Acosh"):
            use(op, positive(*shape))
        for op in ("Asin", "Acos", "Atanh"):
            use(op, t(*shape, low=-0.8, high=0.8))
        other = shape[:1] + (1,) * len(shape[1:])
        for op in BINARY.split() + VARIADIC.split():
            use(op, t(*shape), t(*other), opsets=range(8 if op in VARIADIC.split() else 7, 27))
        use("PRelu", t(*shape), t(*other), expect=lambda x, slope: np.where(x < 0, x * slope, x))
        use("Div", t(*shape), positive(*other), kinds="f")
        use("Div", t(*shape), positive(*other), kinds="iu", expect=lambda a, b: np.trunc(a / b))
        use("Pow", positive(*shape), t(*other, low=0, high=3))
        use("Mod", t(*shape), positive(*other), kinds="iu")
        use("Mod", t(*shape), positive(*other), fmod=1)
        use("Where", np.ones(other, bool), t(*shape), t())
        use("Clip", t(*shape), min=Number(1), max=Number(3))
        use("CastLike", np.ones(shape, "f4"), t(2), expect=same)
        for to in (1, 7, 9, 10, 11):
            use("Cast", t(*shape), to=to)
    for op in ("Relu", "Abs", "Sign", "Exp", "Log", "Sqrt", "Tanh", "Floor", "IsNaN", "IsInf"):
        use(op, t(20, sprinkle=SPECIAL), kinds="f")
    for op in VARIADIC.split():
        use(op, t(4))
        use(op, t(2, 3), t(2, 3), t(2, 3))
    use("Pow", positive(6), ints([0, 1, 2, 3, 2, 1]), opsets=range(12, 27))
    use("Pow", positive(6), np.array(2.0, "f4"), opsets=range(12, 27))
    use("Mod", t(9), t(9, low=-3, high=-1), kinds="i")
    use("Clip", t(9), min=Number(1))
    use("Clip", t(9), max=Number(1))
    use("Clip", t(9))
    use("Clip", t(9), min=Number(3), max=Number(1), expect=np.ones_like)
    use("Elu", t(9), alpha=0.5)
    use("Celu", t(9), alpha=2.0)
    use("Selu", t(9), alpha=0.5, gamma=2.0)
    use("Shrink", t(9), bias=1.0, lambd=2.0)
    use("LeakyRelu", t(9), alpha=0.25)
    use("HardSigmoid", t(9), alpha=0.25, beta=0.75)
    use("ThresholdedRelu", t(9), alpha=2.0)
    use("Swish", t(9), alpha=0.5)
    use("Gelu", t(9), approximate="tanh")
    use("IsInf", t(20, sprinkle=SPECIAL), detect_negative=0)
    wide = {"low": -(2**62), "high": 2**62}  # More digits than float64 has, wrapped if too many.
    for op in ("Add", "Mul", "Max", "Less", "BitwiseXor"):
        use(op, t(9, **wide), t(9, **wide), kinds="iu")
    use("Dropout", t(4), outputs=2, expect=lambda x: [x, np.ones(4)])
    use("Dropout", t(4), ratio=np.float32(0.5), expect=same)
    use("Dropout", t(4), ratio=np.float32(0), training_mode=np.array(True), outputs=2)


def movement():
    for shape in [(2, 3, 4), (2, 0, 4)]:
        x = t(*shape)
        use("Reshape", x, shape=[-1, 4], expect=lambda x: x.reshape(-1, 4))
        use("Reshape", x, shape=[0, 0, 2, 2])
        use("Transpose", x)
        use("Transpose", x, perm=[1, 0, 2])
        for axis in (0, 2, 3):
            rows = np.prod(shape[:axis], dtype=int)
            columns = np.prod(shape[axis:], dtype=int)
            use("Flatten", x, axis=axis, expect=lambda x, s=(rows, columns): x.reshape(s))
        use("Unsqueeze", x, axes=[0, 4])
        use("Expand", x, shape=[3, 1, 1, 1])
        use("Tile", x, repeats=[2, 1, 3])
        use("Slice", x, starts=[1, -3], ends=[9, -1], axes=[0, 2])
        use("Slice", x, starts=[-1, 9], ends=[-(2**63), 0], axes=[1, -1], steps=[-1, -2])
        use("Slice", x, starts=[2], ends=[1])
        use("Split", x, split=[1, 0, 3], axis=2, outputs=3)
        use("Split", x, num_outputs=2, axis=-1, outputs=2)
        use("Split", x, outputs=2, opsets=range(7, 18), expect=lambda x: np.split(x, 2))
        use("Concat", x, t(2, 1, 4), x, axis=1)
        use("Concat", x, x, axis=-1)
        for indices in (ints([[3, 0], [-1, 1]], "i4"), ints(2), ints([])):
            use("Gather", x, indices, axis=2, expect=lambda x, i: x.take(i, 2))
        use("GatherND", x, ints([[1], [0], [-1]]), expect=lambda x, i: x[i[:, 0]])
        use("Pad", x, pads=[1, 1, 0, 0, 2, 1])
        use("Pad", x, pads=[0, 1, 2, 1], axes=[-1, 0], constant_value=Number(1))
        use("Pad", x, pads=[0, 0, -1, -1, 0, 0], expect=lambda x: x[:1, :, 1:])
        for mode in ("edge", "reflect"):
            use("Pad", x, pads=[1, 0, 2, 0, 0, 3], mode=mode)
        use("Trilu", x, k=ints(1), upper=0)
        use("Trilu", x)
        use("Shape", x, start=-2, end=9)
    use("Pad", t(3), pads=[1, 2], constant_value=Number(3))
    use("Pad", t(3), pads=[4, 5], mode="wrap", opsets=range(19, 27))
    use("Pad", t(), pads=ints([]), opsets=range(11, 27), expect=same)
    use("Split", t(7), num_outputs=3, outputs=3)
    use("Reshape", t(), shape=[1, 1])
    use("Reshape", t(1), shape=ints([]))
    use("Reshape", t(2, 0), shape=[0, 5], allowzero=1)
    use("Reshape", t(0, 3, 4), shape=[0, -1], expect=zeros(0, 12))
    use("Flatten", t(), axis=0)
    use("Transpose", t())
    use("Expand", t(), shape=[2, 0])
    use("Expand", t(), shape=ints([]))
    use("Tile", t(2), repeats=[0])
    use("Tile", t(), repeats=ints([]))
    use("Squeeze", t(1, 0, 1))
    use("Squeeze", t())
    use("Squeeze", t(1, 2, 1), axes=[2])
    use("Squeeze", t(1), axes=[-1])
    use("Unsqueeze", t(), axes=[0])
    use("Unsqueeze", t(2), axes=[-1, 0])
    use("DepthToSpace", t(2, 8, 2, 3), blocksize=2)
    use("DepthToSpace", t(2, 8, 2, 3), blocksize=2, mode="CRD")
    use("DepthToSpace", t(1, 0, 2, 3), blocksize=2, expect=zeros(1, 0, 4, 6))
    use("SpaceToDepth", t(2, 3, 4, 6), blocksize=2)
    use("SpaceToDepth", t(1, 3, 0, 6), blocksize=2, expect=zeros(1, 12, 0, 3))
    for limits in [(1, 9, 2), (9, 2, -3), (4, 4, 1)]:
        use("Range", *map(Number, limits), expect=lambda *ends: np.arange(*ends))


def indexing():
    places = ints([[1, -1], [0, 2]])
    use("GatherElements", t(2, 3), places, axis=1)
    use("GatherElements", t(2, 3), ints([[], []], "i4"), axis=1, expect=zeros(2, 0))
    use("GatherND", t(2, 3, 4), places[..., None], batch_dims=1)
    use("GatherND", t(2, 3), ints([1, 2]))
    use("GatherND", t(2, 3), np.zeros((0, 1), "i8"), expect=zeros(0, 3))
    for op in ("Scatter", "ScatterElements"):
        use(op, t(2, 3), ints([[], []]), t(2, 0), axis=1, expect=same)
    use("ScatterElements", t(2, 3), places.astype("i4"), t(2, 2), axis=1)
    use("ScatterND", t(3, 3, 2), places, t(2, 2))
    use("ScatterND", t(3), ints([1]), t())
    use("ScatterND", t(3), np.zeros((0, 1), "i8"), t(0))
    rules = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
    for reduction, rule in rules.items():
        form = {"reduction": reduction, "opsets": range(18, 27)}
        meeting = ints([[1, 1], [0, 0]])
        use("ScatterElements", t(2, 3), meeting, t(2, 2), axis=1, expect=scattered(rule), **form)
        use("ScatterND", t(3, 2), ints([[1], [1], [0]]), t(3, 2), **form)
    use("EyeLike", t(3, 4), k=1)
    use("EyeLike", t(3, 2), k=-1, dtype=7)
    use("EyeLike", t(0, 2))
    use("OneHot", places, ints(4), t(2), axis=1, expect=lambda i, n, v: one_hot(i, n, v, 1))
    use("OneHot", np.float32(2.5), np.float32([3]), t(2), expect=one_hot)
    use("OneHot", ints([7, -7, 1], "i4"), ints(3), t(2), expect=one_hot)
    use("OneHot", ints([]), ints(3), t(2), expect=one_hot)
    use("ReverseSequence", t(4, 3, 2), ints([4, 1, 2]))
    use("ReverseSequence", t(2, 5), ints([3, 5]), batch_axis=0, time_axis=1)
    use("ReverseSequence", t(3, 1), ints([0]), expect=same)
    use("ReverseSequence", t(3, 0), ints([]), expect=same)
    use("TensorScatter", t(2, 2, 5, 3), t(2, 2, 2, 3), ints([3, 0]))
    use("TensorScatter", t(2, 5, 3), t(2, 3, 3), ints([4, 8]), mode="circular")
    use("TensorScatter", t(2, 3, 4), t(2, 3, 1), axis=2)
    use("TensorScatter", t(2, 5, 3), t(2, 0, 3), ints([1, 2]))


def scattered(rule):
    def expect(x, columns, updates):
        rule.at(x, (np.arange(len(x))[:, None], columns), updates)
        return x

    return expect


def one_hot(indices, depth, values, axis=-1):
    indices, depth = np.asarray(indices).astype(int)[..., None], int(depth.item())
    hot = (indices == np.arange(depth)) | (indices == np.arange(-depth, 0))
    return np.moveaxis(np.where(hot, values[1], values[0]), -1, axis)


def reductions():
    for name in REDUCTIONS.split():
        op = "Reduce" + name
        x = positive(2, 3, 2) if name in ("LogSum", "Prod") else t(2, 3, 2)
        use(op, x, axes=[1])
        use(op, x, axes=[2, 0], keepdims=0)
        use(op, x, keepdims=0, kinds="f")
        use(op, positive(), expect={"SumSquare": np.square, "LogSum": np.log}.get(name, same))
        use(op, x, axes=ints([]), noop_with_empty_axes=1)
        use(op, t(0, 3), axes=[-1], expect=zeros(0, 1))
        if name not in ("Mean", "LogSumExp"):
            use(op, t(2, 0), axes=[1], kinds="f" if name == "LogSum" else "fiu")
    for op in ("ReduceMax", "ReduceMin"):
        use(op, t(9, 3, sprinkle=SPECIAL), axes=[1], kinds="f")
    for op in ("ArgMax", "ArgMin"):
        use(op, t(3, 9))
        use(op, t(3, 9), axis=-1, keepdims=0, select_last_index=1)
        use(op, t(7), keepdims=0)
        use(op, t(0, 3), axis=1)
        use(op, t(9, 4, sprinkle=(np.nan,) * 12), axis=1, kinds="f")
        use(op, t(9, 4, sprinkle=(np.nan,) * 12), axis=1, select_last_index=1, kinds="f")
    for op in ("CumSum", "CumProd"):
        use(op, t(3, 4), ints(-1))
        use(op, t(3, 4), ints(0, "i4"), exclusive=1, reverse=1)
        use(op, t(0, 4), ints(0), reverse=1, expect=same)

    def top(k, axis, sign):
        def expect(x):
            order = np.argsort(sign * x.astype("f8"), axis, kind="stable").take(range(k), axis)
            return [np.take_along_axis(x, order, axis), order]

        return expect

    use("TopK", t(3, 9), k=[4], outputs=2, expect=top(4, -1, -1))
    use("TopK", t(5, 2), k=[2], axis=0, largest=0, outputs=2, expect=top(2, 0, 1))
    use("TopK", t(3, 9), k=[0], outputs=2, expect=top(0, -1, -1))
    use("TopK", t(0, 9), k=[2], outputs=2, expect=top(2, -1, -1))


def products():
    for a, b in [((2, 3), (3, 4)), ((3,), (3,)), ((2, 1, 2, 3), (3, 3, 2)), ((3,), (2, 3, 4))]:
        use("MatMul", t(*a), t(*b))
    use("MatMul", t(2, 0), t(0, 3))
    use("MatMul", t(0, 2, 3), t(3))
    use("Gemm", t(3, 2), t(4, 3), t(4), transA=1, transB=1, alpha=2.0, beta=3.0)
    use("Gemm", t(2, 3), t(3, 4), t())
    use("Gemm", t(2, 3), t(3, 4), opsets=range(11, 27))
    use("Gemm", t(2, 0), t(0, 4), t(2, 1))
    use("Gemm", t(0, 3), t(3, 4), t(4))
    use("Einsum", t(2, 3, 4), t(4, 2), equation="bij,jb->ib")
    use("Einsum", t(3, 3), equation="ii")
    use("Einsum", t(), t(0), equation=",i->")
    for shape in [(3, 3), (2, 1, 4, 4), (0, 2, 2), (2, 0, 0)]:
        use("Det", t(*shape))
    x = t(2, 4, 5, 6)
    use("Conv", x, t(6, 2, 2, 3), t(6), group=2, pads=[1, 0, 0, 2], strides=[2, 1])
    use("Conv", t(1, 2, 7), t(3, 2, 2), auto_pad="SAME_LOWER", dilations=[3])
    use("Conv", t(0, 2, 7), t(3, 2, 2), expect=zeros(0, 3, 6))
    use("ConvTranspose", x, t(4, 3, 2, 2), t(3), strides=[2, 2], output_padding=[1, 0])
    use("ConvTranspose", t(0, 2, 3), t(2, 3, 2), expect=zeros(0, 3, 4))
    for op in ("MaxPool", "AveragePool"):
        use(op, x, kernel_shape=[2, 3], strides=[2, 2], expect=pooled(op))
        use(op, x, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1, kinds="f")
        use(op, x, kernel_shape=[2, 2], dilations=[2, 1], kinds="f")
        use(op, t(0, 2, 5), kernel_shape=[2], expect=zeros(0, 2, 4))
    use("AveragePool", x, kernel_shape=[3, 3], pads=[1, 1, 1, 1], count_include_pad=1)
    use("GlobalAveragePool", x)
    use("GlobalMaxPool", x)
    for op in ("GlobalAveragePool", "GlobalMaxPool"):
        use(op, t(0, 2, 3), expect=zeros(0, 2, 1))


def pooled(op):
    def expect(x):
        windows = np.lib.stride_tricks.sliding_window_view(x, (2, 3), (2, 3))[:, :, ::2, ::2]
        return (np.max if op == "MaxPool" else np.mean)(windows, (4, 5))

    return expect


def normalizations():
    x = t(2, 4, 3)
    rules = {
        "Softmax": softmax,
        "LogSoftmax": lambda x, axis: np.log(softmax(x, axis)),
        "Hardmax": lambda x, axis: np.eye(x.shape[axis])[x.argmax(axis)],
    }
    for op, rule in rules.items():
        use(op, x, opsets=NEW)
        use(op, x, axis=1, opsets=NEW)
        use(op, x, opsets=OLD, expect=lambda x, f=rule: f(x.reshape(2, 12), 1).reshape(x.shape))
        use(op, x, axis=0, opsets=OLD, expect=lambda x, f=rule: f(x.ravel(), 0).reshape(x.shape))
        use(op, t(2, 0), expect=same)
        use(op, t(0, 2), expect=same)

    def channels(*shape):
        return t(*shape), t(*shape), t(*shape), positive(*shape)

    def normalized(x, scale, bias, mean, variance):
        return (x - mean) / np.sqrt(variance + 1e-5) * scale + bias

    def standardized(x):
        return (x - x.mean((0, 2), keepdims=True)) / x.std((0, 2), keepdims=True)

    def by_batch(x, scale, bias, mean, variance):
        now = [x.mean(0), x.var(0)]
        running = [0.9 * mean + 0.1 * now[0], 0.9 * variance + 0.1 * now[1]]
        return [normalized(x, scale, bias, *now), *running, now[0], (now[1] + 1e-5) ** -0.5]

    use("BatchNormalization", x, *channels(4), epsilon=0.5)
    use("BatchNormalization", x, *channels(4), training_mode=1, momentum=0.75, outputs=3)
    use("BatchNormalization", x, *channels(4, 3), spatial=0, expect=normalized)
    use("BatchNormalization", t(5), *channels(1), expect=normalized)
    use("BatchNormalization", t(0, 4), *channels(4))
    use("BatchNormalization", t(6, 4), *channels(4), outputs=5, opsets=OLD, expect=by_batch)
    for shape in [(2, 4, 5), (0, 4, 5), (2, 4, 0)]:
        x, expect = t(*shape), same if 0 in shape else None
        use("InstanceNormalization", x, t(4), t(4), expect=expect)
        use("LayerNormalization", x, t(*shape[1:]), t(shape[2]), axis=1, expect=expect)
        use("RMSNormalization", x, t(shape[2]), expect=expect)
        use("GroupNormalization", x, t(4), t(4), num_groups=2, opsets=range(21, 27), expect=expect)
        use("MeanVarianceNormalization", x, axes=[0, 2], expect=expect or standardized)
        use("LpNormalization", x, axis=1, expect=expect)
    use("LayerNormalization", t(3, 6), t(6), outputs=3)
    use("LpNormalization", t(3, 4), p=1, expect=lambda x: x / abs(x).sum(1, keepdims=True))
    use("LpNormalization", t(3, 4, low=0, high=0), expect=same)
    labels = ints([[0, 2], [1, 2], [2, 2]])
    for op in ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"):
        use(op, t(3, 3, 2), labels)
        use(op, t(3, 3, 2), labels.astype("i4"), positive(3), ignore_index=1, reduction="sum")
        use(op, t(3, 3), labels[:, 0].copy(), positive(3), reduction="none")
        use(op, t(0, 3), ints([]), reduction="none", expect=zeros(0))


def attention():
    def q(length, heads=4):
        return t(2, heads, length, 4, low=-1, high=1)

    use("Attention", q(3), q(5, 2), q(5, 2), is_causal=1)
    use("Attention", q(3), q(5), q(5), softcap=2.0)  # The reference masks before it caps.
    use("Attention", q(1), q(1), q(1), past_key=q(3), past_value=q(3), outputs=3)
    use("Attention", q(1), q(1), q(1), past_key=q(0), past_value=q(0), outputs=3)
    use("Attention", q(3), q(5), q(5), t(2, 1, 3, 5), nonpad_kv_seqlen=ints([2, 5]))
    use("Attention", t(2, 3, 8), t(2, 5, 8), t(2, 5, 8), q_num_heads=2, kv_num_heads=2)
    use("Attention", q(3), q(5), q(5), t(3, 5), is_causal=1)
    use("Attention", q(3), q(5), q(5), np.tri(3, 5, dtype=bool))
    use("Attention", q(0), q(5), q(5), expect=same)
    use("RotaryEmbedding", q(3), t(9, 2), t(9, 2), ints([[0, 8, 3], [1, 1, 2]]))
    use("RotaryEmbedding", q(3), t(2, 3, 2), t(2, 3, 2), interleaved=1)
    use("RotaryEmbedding", q(0), t(2, 0, 2), t(2, 0, 2), expect=same)


def signals():
    use("DFT", t(2, 6, 3, 1), axis=ints(1), onesided=1)
    use("DFT", t(2, 3, 2), dft_length=ints(5), inverse=1)
    use("DFT", t(0, 4, 2), expect=same)
    use("STFT", t(2, 20, 1), ints(3), t(8))
    use("STFT", t(1, 9, 2), ints(2, "i4"), frame_length=ints(5, "i4"), onesided=0)
    use("STFT", t(0, 9, 1), ints(2), t(4), expect=zeros(0, 3, 3, 2))
    for op in ("HannWindow", "HammingWindow", "BlackmanWindow"):
        use(op, Number(9))
        use(op, Number(8), periodic=0, output_datatype=11)
        use(op, Number(0), expect=lambda size: np.zeros(0, "f4"))
    for bands, length, rate, edges in [(8, 16, 8192, (0, 4096)), (40, 400, 16000, (20, 7600))]:
        use("MelWeightMatrix", *map(Number, (bands, length, rate)), *map(np.float32, edges))


elementwise()
movement()
indexing()
reductions()
products()
normalizations()
attention()
signals()


# Image ops and selections; image_test.py varies their attributes.
use("Resize", t(1, 2, 3), scales=np.array([1, 2, 3], "f4"), opsets=NEW, kinds="fiu")
use("Resize", t(2, 4), sizes=[2, 3], mode="linear", opsets=NEW, kinds="f")
use("GridSample", t(1, 2, 3, 4), np.full((1, 1, 2, 2), 0.3, "f4"), mode="nearest", kinds="fiu")
use("RoiAlign", t(1, 2, 5, 5), t(2, 4, low=0), ints([0, 0]), sampling_ratio=2, opsets=range(16, 27))
use("DeformConv", t(1, 2, 3, 3), t(2, 2, 2, 2), t(1, 8, 2, 2, low=-1, high=1))
use("Col2Im", t(1, 4, 4), ints([3, 3]), ints([2, 2]))
use("MaxUnpool", t(1, 1, 2), ints([[[1, 2]]]), kernel_shape=[2], strides=[2])
use("LpPool", t(1, 2, 4), kernel_shape=[2])
use("CenterCropPad", t(2, 5), ints([3, 2]))
use("NonZero", t(3, 4, low=-1, high=1))
use("Compress", t(3, 2), np.array([True, False, True]), axis=0)
use("Unique", t(9, low=0, high=2), outputs=4)
