"""Strings, maps and the ops of ai.onnx.ml, against ONNX Runtime."""

import itertools

import greenroom
import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((200, 4)).astype(np.float32)
WORDS = np.array([["Élan", "a b", ""], ["the", "THE", " x  y "]], dtype=object)
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]


def floats(*shape):
    return RANDOM.standard_normal(shape).ravel().tolist()


def port(name, value):
    if not isinstance(value, dict):
        return helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(value.dtype), [None] * value.ndim
        )
    key = onnx.TensorProto.STRING if isinstance(next(iter(value)), str) else onnx.TensorProto.INT64
    item = helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, [])
    return helper.make_value_info(name, helper.make_map_type_proto(key, item))


def model_of(op, inputs, outputs=1, version=3, **attributes):
    domain = "" if onnx.defs.has(op) else "ai.onnx.ml"
    feed = {f"x{i}": x for i, x in enumerate(inputs)}
    results = [f"y{i}" for i in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op, feed, results, domain=domain, **attributes)],
        op,
        [port(*each) for each in feed.items()],
        list(map(helper.make_empty_tensor_value_info, results)),
    )
    imports = [helper.make_opsetid("", 21), helper.make_opsetid("ai.onnx.ml", version)]
    return helper.make_model(graph, opset_imports=imports, ir_version=10), feed


def check(*arguments, **attributes):
    model, feed = model_of(*arguments, **attributes)
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
    for ours, theirs in zip(greenroom.Session(model).run(feed), expected, strict=True):
        if theirs.dtype.kind == "f":
            assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5, strict=True)
        else:
            assert_array_equal(ours, theirs, strict=True)


def test_strings_are_moved_compared_and_made():
    check("Transpose", [WORDS])
    check("Concat", [WORDS, WORDS[:1]], axis=0)
    check("Gather", [WORDS, np.array([2, 0, 0])], axis=1)
    check("Equal", [WORDS, WORDS[1]])
    check("Where", [np.array([True, False, True]), WORDS, WORDS[1:, :1]])
    check("StringConcat", [WORDS, WORDS[0]])
    check("RegexFullMatch", [WORDS], pattern=r"\pL+")
    for delimiter, most in itertools.product(["", " ", "h"], [{}, {"maxsplit": 1}]):
        check("StringSplit", [WORDS], 2, delimiter=delimiter, **most)
    check("Cast", [np.array(["1.5", "-3e2", "INF"], dtype=object)], to=onnx.TensorProto.FLOAT)
    check("Cast", [np.array([1.5, 1e-9, np.nan], np.float32)], to=onnx.TensorProto.STRING)
    check("Cast", [np.array([3, -(2**40)])], to=onnx.TensorProto.STRING)
    for action in ("LOWER", "UPPER"):
        options = {"case_change_action": action, "stopwords": ["The"], "locale": "C.UTF-8"}
        check("StringNormalizer", [WORDS.ravel()], **options)
    grams = {"min_gram_length": 1, "max_gram_length": 2, "max_skip_count": 0, "mode": "TF"}
    pool = {"pool_strings": ["the", "a b", "the", "THE"], "ngram_counts": [0, 2]}
    check("TfIdfVectorizer", [WORDS], ngram_indexes=[2, 1, 0], **grams, **pool)


def test_no_number_becomes_a_string_by_its_bits_and_no_string_a_number():
    for op, x, attributes in [("Add", [WORDS, WORDS], {}), ("Not", [WORDS], {}),
                              ("ReduceMax", [WORDS], {}),
                              ("Cast", [WORDS], {"to": 1})]:  # fmt: skip
        model, feed = model_of(op, x, **attributes)
        with pytest.raises(greenroom.Error):
            greenroom.Session(model).run(feed)
    model, feed = model_of("Identity", [WORDS])
    with pytest.raises(greenroom.InvalidArgumentError, match="must hold strings"):
        greenroom.Session(model).run([np.ones((1, 1))])


def test_features():
    holes = np.where(X > 1, np.float32("nan"), X)
    codes = RANDOM.integers(0, 5, (9, 2))
    check("ArrayFeatureExtractor", [X, np.array([3, 0])])
    check("ArrayFeatureExtractor", [WORDS[0], codes % 3])
    check("Binarizer", [X], threshold=0.3)
    check("Scaler", [X], offset=floats(4), scale=floats(4))
    check("Imputer", [holes], imputed_value_floats=floats(4), replaced_value_float=np.nan)
    check("Imputer", [codes], imputed_value_int64s=[7], replaced_value_int64=2)
    for norm in ("MAX", "L1", "L2"):
        check("Normalizer", [X * (X[:, :1] > 0)], norm=norm)
    check("FeatureVectorizer", [X, X], inputdimensions=[2, 6])
    check("OneHotEncoder", [codes], cats_int64s=[4, 0, 2])
    check("OneHotEncoder", [WORDS], cats_strings=["the", ""])
    check("CategoryMapper", [codes], cats_int64s=[1, 0], cats_strings=["a,b", "c"])
    check("LabelEncoder", [WORDS], keys_strings=["the", ""], values_floats=[1.0, 2.0])
    check("LabelEncoder", [holes], version=4, keys_floats=[np.nan], values_strings=["none"])
    model, feed = model_of("OneHotEncoder", [codes], cats_int64s=[0], zeros=0)
    with pytest.raises(greenroom.Error, match="no category"):
        greenroom.Session(model).run(feed)


def test_maps():
    check("DictVectorizer", [{"b": 2.0, "z": 1.0}], string_vocabulary=["a", "b"])
    check("CastMap", [{3: 2.5, 1: -1.0}], map_form="SPARSE", max_map=5)
    check("CastMap", [{3: 2.5, 1: -1.0}], cast_to="TO_INT64")
    model, feed = model_of("ZipMap", [X[:3, :2]], classlabels_strings=["no", "yes"])
    model.graph.output[0].type.sequence_type.elem_type.CopyFrom(port("", {"": 0}).type)
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
    assert greenroom.Session(model).run(feed) == expected


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_linear_models(transform):
    weights = {"coefficients": floats(3, 4), "intercepts": floats(3), "post_transform": transform}
    check("LinearRegressor", [X], targets=3, **weights)
    check("LinearClassifier", [X], 2, classlabels_strings=["a", "b", "c"], **weights)


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
def test_support_vector_machines(kernel):
    for classes, scaled in itertools.product((2, 4), (False, True)):
        pairs, vectors = classes * (classes - 1) // 2, 2 * classes
        machine = {"kernel_type": kernel, "kernel_params": [0.3, 0.5, 2.0]}
        machine["support_vectors"] = floats(vectors, 4)
        platt = {"prob_a": floats(pairs), "prob_b": floats(pairs)} if scaled else {}
        check("SVMClassifier", [X], 2, classlabels_ints=range(5, 5 + classes), rho=floats(pairs),
              coefficients=floats(classes - 1, vectors), vectors_per_class=[2] * classes,
              **machine, **platt)  # fmt: skip
    for one_class in (0, 1):
        check("SVMRegressor", [X], n_supports=vectors, coefficients=floats(vectors), rho=[0.1],
              one_class=one_class, **machine)  # fmt: skip


def forest(prefix, targets, weights=floats):
    """Five full trees of seven nodes."""
    tests = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_NEQ"]
    nodes = list(itertools.product(range(5), range(7)))
    votes = [(tree, node, target) for tree, node in nodes if node > 2 for target in targets]
    return {
        "nodes_treeids": [tree for tree, _ in nodes],
        "nodes_nodeids": [node for _, node in nodes],
        "nodes_modes": [tests[(tree + node) % 5] if node < 3 else "LEAF" for tree, node in nodes],
        "nodes_truenodeids": [2 * node + 1 if node < 3 else 0 for _, node in nodes],
        "nodes_falsenodeids": [2 * node + 2 if node < 3 else 0 for _, node in nodes],
        "nodes_featureids": RANDOM.integers(0, 4, 35).tolist(),
        "nodes_missing_value_tracks_true": RANDOM.integers(0, 2, 35).tolist(),
        "nodes_values": floats(35),
        f"{prefix}_weights": weights(len(votes)),
    } | {
        f"{prefix}_{name}": column
        for name, column in zip(("treeids", "nodeids", "ids"), np.array(votes).T, strict=True)
    }


def test_trees():
    x = np.where(X > 1.5, np.float32("nan"), X)
    for aggregate in ("SUM", "AVERAGE", "MIN", "MAX"):
        check("TreeEnsembleRegressor", [x], n_targets=3, aggregate_function=aggregate,
              base_values=floats(3), **forest("target", range(3)))  # fmt: skip
    for transform in TRANSFORMS:
        check("TreeEnsembleClassifier", [x], 2, classlabels_strings=["a", "b", "c"],
              post_transform=transform, **forest("class", range(3)))  # fmt: skip
    shares = forest("class", [0], lambda count: (RANDOM.random(count) / 5).tolist())
    check("TreeEnsembleRegressor", [x], n_targets=1, post_transform="PROBIT",
          **{name.replace("class", "target"): value for name, value in shares.items()})  # fmt: skip
    check("TreeEnsembleClassifier", [x], 2, classlabels_int64s=[0, 1], **shares)
    check("TreeEnsembleClassifier", [x], 2, classlabels_int64s=[0, 1], base_values=[0.2],
          post_transform="LOGISTIC", **forest("class", [0]))  # fmt: skip


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [("nodes_truenodeids", 0, "not trees"), ("nodes_falsenodeids", 9, "lacks a child"),
     ("nodes_featureids", 4, "reads feature 4"), ("target_ids", 1, "target 1 of 1")],
)  # fmt: skip
def test_a_damaged_tree_is_refused(name, value, cause):
    trees = forest("target", [0])
    trees[name][0] = value
    model, feed = model_of("TreeEnsembleRegressor", [X], n_targets=1, **trees)
    with pytest.raises(greenroom.InvalidArgumentError, match=cause):
        greenroom.Session(model).run(feed)
