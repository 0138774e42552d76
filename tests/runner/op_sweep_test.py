"""Every version of each op's schema and every element type that it allows, against a reference.

With --test_arg=--all, every sample takes every type, which is over five times the work.
"""

import collections
import functools
import sys
import unittest
import warnings

import numpy as np
import onnx
from harness import RunnerTest, make_model
from onnx import helper
from onnx.reference import ReferenceEvaluator
from op_samples import SAMPLES, Data, Number

NAMES = "float double float16 bfloat16 int8 int16 int32 int64 uint8 uint16 uint32 uint64 bool"
TYPES = {
    f"tensor({name})": helper.tensor_dtype_to_np_dtype(
        onnx.TensorProto.DataType.Value(name.upper())
    )
    for name in NAMES.split()
}
# Function bodies round after each step, and keep their constants in float32.
TOLERANCES = {"float16": 1e-2, "bfloat16": 8e-2, "float64": 1e-6, "other": 2e-5}
OLDER_NAMES = {"constant_value": "value", "k": "K"}


def kind(dtype):
    return "f" if "float" in dtype.name else dtype.kind


@functools.cache
def schemas(op):
    """The first opset of each version of `op`, with its schema, newest first."""
    found = {}
    for opset in range(26, 6, -1):
        if onnx.defs.has(op, opset) and not (schema := onnx.defs.get_schema(op, opset)).deprecated:
            found[schema.since_version] = opset, schema
    return list(found.values())


def realize(given, dtype, rng):
    if isinstance(given, Number):
        return np.array(given.value, dtype)
    if not isinstance(given, Data):
        return given
    if kind(dtype) == "b":
        return np.asarray(rng.random(given.shape) < 0.5)
    steps = 8 if kind(dtype) == "f" else 1
    low = max(given.low, 0) if kind(dtype) == "u" else given.low
    values = rng.integers(int(low * steps), int(given.high * steps) + 1, given.shape)
    values = values / steps if steps > 1 else values
    if given.sprinkle and kind(dtype) == "f":
        values.flat[rng.permutation(values.size)[: len(given.sprinkle)]] = given.sprinkle
    return np.asarray(values).astype(dtype)


def spell(sample, schema):
    """The sample's inputs by position and its attributes, or None if `schema` cannot say it."""
    inputs, attributes = dict(enumerate(sample.inputs)), {}
    positions = {formal.name: i for i, formal in enumerate(schema.inputs)}
    for name, value in sample.named.items():
        known = positions.keys() | schema.attributes.keys()
        name = name if name in known else OLDER_NAMES.get(name)
        if name in positions:
            inputs[positions[name]] = value if isinstance(value, Data | Number) else np.array(value)
        elif name in known:
            value = float(value.value) if isinstance(value, Number) else np.array(value).tolist()
            is_one = schema.attributes[name].type == onnx.defs.OpSchema.AttrType.INT
            attributes[name] = np.array(value).item() if is_one else value
        else:
            return None
    fits = len(sample.inputs) <= schema.max_input and sample.outputs <= schema.max_output
    return (inputs, attributes) if fits else None


def type_parameter(schema, inputs):
    first = min(i for i, given in inputs.items() if isinstance(given, Data | Number))
    return schema.inputs[min(first, len(schema.inputs) - 1)].type_str


def allowed(schema, parameter):
    for constraint in schema.type_constraints:
        if constraint.type_param_str == parameter:
            return [dtype for name, dtype in TYPES.items() if name in constraint.allowed_type_strs]
    return [TYPES[parameter]]


def build(sample, opset, schema, dtype, computed_in=None, fed=99):
    """A model, and its first `fed` inputs; the rest are constants. All versions get the same."""
    inputs, attributes = spell(sample, schema)
    rng = np.random.default_rng(len(sample.op))
    feed = {}
    for i, given in sorted(inputs.items()):
        feed[f"x{i}"] = np.asarray(realize(given, dtype, rng))
        if computed_in and isinstance(given, Data | Number):
            feed[f"x{i}"] = feed[f"x{i}"].astype(computed_in)
    names = [f"x{i}" if i in inputs else "" for i in range(max(inputs) + 1)]
    outputs = [f"y{i}" for i in range(sample.outputs)]
    node = helper.make_node(sample.op, names, outputs, **attributes)
    constants = {name: feed.pop(name) for name in list(feed)[fed:]}
    return make_model([node], feed, outputs, constants, opset), feed


def reference(sample, opset, schema, dtype):
    """In float64 for floating-point types and for functions that have no integer form."""
    floats = kind(dtype) == "f" or sample.op in ("ReduceLogSum", "ReduceLogSumExp", "Erf")
    model, feed = build(sample, opset, schema, dtype, "f8" if floats else None)
    with warnings.catch_warnings(action="ignore"):
        if sample.expect is None:
            return ReferenceEvaluator(model).run(None, feed)
        results = sample.expect(*list(feed.values())[: len(sample.inputs)])
    return results if isinstance(results, list) else [results]


def typed(results, model, dtype):
    """As ONNX's inference types them, where it does."""
    arrays = []
    outputs = onnx.shape_inference.infer_shapes(model).graph.output
    for result, output in zip(map(np.asarray, results), outputs, strict=True):
        if number := output.type.tensor_type.elem_type:
            arrays.append(result.astype(helper.tensor_dtype_to_np_dtype(number)))
        else:
            arrays.append(result.astype(dtype) if result.dtype == np.float64 else result)
    return arrays


def cases(exhaustive=False):
    """An op's first sample takes every type in its newest version; the others take turns."""
    turns = collections.Counter()
    for index, sample in enumerate(SAMPLES):
        versions = [
            (max(opset, sample.opsets.start), schema)
            for opset, schema in schemas(sample.op)
            if spell(sample, schema)
        ]
        versions = [
            (opset, schema)
            for opset, schema in versions
            if opset in sample.opsets
            and onnx.defs.get_schema(sample.op, opset).since_version == schema.since_version
        ]
        assert versions, sample
        results = {}
        for opset, schema in versions:
            types = allowed(schema, type_parameter(schema, spell(sample, schema)[0]))
            types = [dtype for dtype in types if kind(dtype) in sample.kinds]
            if types and turns[sample.op] > 0 and not exhaustive:
                types = [types[(turns[sample.op] + index) % len(types)]]
            turns[sample.op] += 1
            for dtype in types:
                if dtype not in results:
                    results[dtype] = reference(sample, *versions[0], dtype)
                fed = (99, 99, 1, 0)[turns["constants"] % 4]
                turns["constants"] += 1
                model, feed = build(sample, opset, schema, dtype, fed=fed)
                name = f"{sample.op}-{opset}-{dtype.name}-sample{index}"
                yield name, dtype, model, feed, typed(results[dtype], model, dtype)


class OpSweep(RunnerTest):
    def test_every_version_and_type_matches_the_reference(self):
        counts = collections.Counter()
        for name, dtype, model, feed, expected in cases(exhaustive="--all" in sys.argv):
            group = dtype.name if dtype.name in TOLERANCES else "other"
            self.save_case(f"{group}/{name}", model, feed.values(), expected)
            counts[group] += 1
        for group, tolerance in TOLERANCES.items():
            limits = f"--rtol={tolerance}", f"--atol={tolerance}"
            report = self.greenroom("check", group, *limits, status=[0, 1, 2])
            faults = [line for line in report.splitlines() if not line.startswith("PASS")]
            with self.subTest(group):
                self.assertEqual("\n".join(faults), f"{counts[group]} passed, 0 failed")


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
