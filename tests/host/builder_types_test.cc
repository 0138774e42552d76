// The types of a builder's values, and mistakes that are reported at their calls.

#include <catch2/generators/catch_generators.hpp>
#include <cmath>

#include "session/greenroom.h"
#include "tests/support/expect.h"

namespace greenroom::test {
namespace {

using Ref = GraphBuilder::Ref;
using enum StatusCode;
using enum DType;

std::string Shown(const InputSpec& spec) {
  return (spec.has_dtype ? std::string(NameOf(spec.dtype)) : "?") + spec.ShapeToString();
}
std::string TypeOf(const GraphBuilder& g, Ref value) { return Shown(Ok(g.TypeOf(value))); }
Ref List(GraphBuilder& g, const Dims& values) {
  return g.Constant(Tensor::From({std::ssize(values)}, values));
}

TEST_CASE("a builder knows its values' types, and follows arithmetic on open sizes") {
  GraphBuilder g;
  const Ref x = g.Input("x", kFloat32, {-1, -1, 6}, {"batch", "length", ""});
  const Ref y = g.Op("MatMul", {x, g.Variable("w", Filled({6, 8}, 1))});
  CHECK(TypeOf(g, y) == "float32[batch, length, 8]");
  CHECK(TypeOf(g, g.Op("ArgMax", {y}, {{"axis", 1}, {"keepdims", 0}})) == "int64[batch, 8]");
  CHECK(TypeOf(g, g.Op("Flatten", {y}, {{"axis", 2}})) == "float32[?, 8]");

  const Ref leading = g.Op("Slice", {g.Op("Shape", {y}), List(g, {0}), List(g, {2})});
  const Ref heads = g.Op("Div", {List(g, {8, 8}), List(g, {4, 2})});
  const Ref shape = g.Op("Concat", {leading, heads}, {{"axis", 0}});
  CHECK(TypeOf(g, g.Op("Reshape", {y, shape})) == "float32[batch, length, 2, 4]");

  const Ref found = g.Op("NonZero", {x});
  CHECK(TypeOf(g, Ok(g.TryOp("Neg", {found}))[0]) == "?[...]");
  Fails(g.TypeOf(Ref()), kInvalidArgument, {"no value of this builder"});
}

TEST_CASE("a mistake fails its own call, and leaves the builder as it was") {
  const std::int64_t rows = GENERATE(2, InputSpec::kUnknown);
  GraphBuilder g;
  const Ref x = g.Input("x", kFloat32, {rows, 3});
  Fails(g.TryOp("MatMul", {x, g.Constant(Filled({4, 5}, 1))}, 1, {}, "head"), kInvalidArgument,
        {"head", "MatMul", "[4, 5]"});
  Fails(g.TryOp("Add", {x, List(g, {1})}), kInvalidArgument, {"float32", "int64"});
  Fails(g.TryOp("Softmax", {x}, 1, {{"axis", 2}}), kInvalidArgument, {"axis 2"});
  Fails(g.TryOp("Softmax", {x}, 1, {{"axis", 0.5F}}), kInvalidArgument, {"wrong type"});
  Fails(g.TryOp("Relu", {x}, 1, {{"slope", 1}}), kUnsupported, {"slope"});
  Fails(g.TryOp("Add", {x}), kInvalidArgument, {"input 1 is missing"});
  Fails(g.TryOp("Rellu", {x}), kUnsupported, {"Rellu"});
  const Ref constant = g.Constant(Filled({3}, 1));
  Fails(g.TryOp("ai.greenroom.Assign", {constant, constant}), kInvalidArgument, {"variable"});
  Fails(g.TryOp("Neg", {GraphBuilder().Input("z", kFloat32, {})}), kInvalidArgument, {"another"});
  Fails(g.TryOp("Neg", {x}, 0), kInvalidArgument, {"at least one output"});

  g.Output("y", Ok(g.TryOp("Neg", {x}))[0]);
  Session session = Ok(Ok(Engine::Create()).Compile(Ok(g.Build()), {.dynamic_shapes = true}));
  CHECK(Ok(session.Run({Filled({2, 3}, 1)}))[0].ToDoubles() == Numbers(6, -1));
}

TEST_CASE("TypeOf names the earlier node that an unchecked call got wrong") {
  GraphBuilder g;
  const Ref x = g.Input("x", kFloat32, {2, 3});
  const Ref wrong = g.Op("MatMul", {x, x}, {}, "square");
  Fails(g.TypeOf(g.Op("Relu", {wrong})), kInvalidArgument, {"square"});
  CHECK(TypeOf(g, g.Op("Relu", {x})) == "float32[2, 3]");
}

TEST_CASE("what other sizes or values would mend is no mistake") {
  GraphBuilder g;
  const Ref x = g.Input("x", kFloat32, {-1, -1});
  const Ref product = Ok(g.TryOp("MatMul", {x, g.Constant(Filled({13, 2}, 1))}))[0];
  const Ref shape = g.Input("shape", kInt64, {1});
  const Ref flat = Ok(g.TryOp("Reshape", {product, shape}))[0];
  // Only compilation takes the root.
  const Ref root = g.Op("Cast", {g.Op("Sqrt", {g.Constant(Filled({2}, 4))})}, {{"to", 7}});
  const Ref square = Ok(g.TryOp("Reshape", {g.Constant(Filled({4}, 1)), root}))[0];
  g.Output("y", Ok(g.TryOp("Add", {flat, square}))[0]);
  Session session = Ok(Ok(Engine::Create()).Compile(Ok(g.Build()), {.dynamic_shapes = true}));
  CHECK(Ok(session.Run({Filled({1, 13}, 1), Ok(Tensor::From({1}, Dims{2}))}))[0].ToDoubles() ==
        Numbers(4, 14));
}

TEST_CASE("types follow a replaced value, and a cycle is left to Build") {
  GraphBuilder first;
  const Ref w = first.Variable("w", Filled({3, 4}, 1));
  first.Output("y", first.Op("MatMul", {first.Input("x", kFloat32, {2, 3}), w}));
  GraphBuilder g = Ok(GraphBuilder::Import(Ok(first.Build())));
  const Ref y = Ok(g.Find("y"));
  CHECK(TypeOf(g, y) == "float32[2, 4]");
  g.Replace(Ok(g.Find("w")), g.Variable("wider", Filled({3, 9}, 1)));
  CHECK(TypeOf(g, y) == "float32[2, 9]");
  g.Replace(Ok(g.Find("w")), g.Op("Transpose", {y}));
  CHECK(TypeOf(g, y) == "?[...]");
  Fails(g.Build(), kInvalidArgument, {"cycle"});
}

TEST_CASE("the inferred types of exported models are those that their runs give") {
  const std::string name = GENERATE("bert", "gpt2", "mobilenet", "resnet", "vit");
  const std::string folder = "tests/models/" + name + GENERATE("-dynamo", "-torchscript");
  CAPTURE(folder);
  const Model model = Ok(LoadModel(folder + "/model.onnx"));
  const GraphBuilder g = Ok(GraphBuilder::Import(model));
  const InputSpec inferred = Ok(g.TypeOf(Ok(g.Find(model.output_names()[0]))));
  const Tensor output = Ok(LoadTensor(folder + "/test_data_set_0/output_0.pb"));
  CAPTURE(Shown(inferred), output.type().ToString());
  REQUIRE(inferred.has_rank);
  CHECK(inferred.dtype == output.dtype());
  REQUIRE(inferred.dims.size() == output.dims().size());
  CHECK(inferred.dims.back() == output.dims().back());
  for (size_t axis = 0; axis < inferred.dims.size(); ++axis)
    CHECK(
        (inferred.dims[axis] == InputSpec::kUnknown || inferred.dims[axis] == output.dims()[axis]));
}

TEST_CASE("ops that only ONNX's function bodies define are built, saved and run alone") {
  GraphBuilder g;
  const Ref x = g.Input("x", kFloat32, {2});
  Fails(g.TryOp("Selu", {x}, 1, {{"beta", 1.0F}}), kInvalidArgument, {"Selu", "beta"});
  const Ref y = Ok(g.TryOp("Selu", {x}, 1, {{"alpha", 2.0F}, {"gamma", 3.0F}}))[0];
  CHECK(TypeOf(g, y) == "float32[2]");
  g.Output("y", g.Op("PRelu", {y, g.Constant(Filled({1}, 0.5))}));
  const std::string path = ScratchFolder() + "/functions.onnx";
  Ok(SaveModel(path, Ok(g.Build())));
  const Engine engine = Ok(Engine::Create());
  for (const Model& model : {Ok(g.Build()), Ok(LoadModel(path))}) {
    const Numbers result = Ok(Ok(engine.Compile(model)).Run({Floats({2}, {4, -1})}))[0].ToDoubles();
    CHECK(result[0] == 12);
    CHECK(std::abs(result[1] - 3 * std::expm1(-1)) < 1e-5);
  }
  const auto alone = Ok(engine.RunOp("PRelu", {Floats({2}, {4, -4}), Filled({1}, 0.5)}));
  CHECK(Ok(alone[0].Read()).ToDoubles() == Numbers{4, -2});
}

}  // namespace
}  // namespace greenroom::test
