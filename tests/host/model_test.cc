// What a model tells before it is compiled, and loading one from memory.

#include <fstream>
#include <sstream>

#include "session/greenroom.h"
#include "tests/support/expect.h"

namespace greenroom::test {
namespace {

using enum StatusCode;

std::string Contents(const std::string& path) {
  return (std::ostringstream() << std::ifstream(path).rdbuf()).str();
}
Result<Model> FromText(const std::string& bytes) {
  return LoadModelFromMemory(std::as_bytes(std::span(bytes)));
}

// Its weight is large enough to be read apart from the messages.
GraphBuilder Layer() {
  GraphBuilder g;
  const auto x = g.Input("x", DType::kFloat32, {-1, 256}, {"batch", ""});
  g.Output("y", g.Op("MatMul", {x, g.Variable("w", Filled({256, 128}, 2))}));
  return g;
}

TEST_CASE("a model lists its outputs as they are declared or inferred") {
  GraphBuilder g = Layer();
  g.Output("found", g.Op("NonZero", {g.Input("mask", DType::kBool, {4})}));
  const std::vector<InputSpec> outputs = Ok(g.Build()).outputs();
  REQUIRE(outputs.size() == 2);
  CHECK(outputs[0].name + outputs[0].ShapeToString() == "y[batch, 128]");
  CHECK((outputs[1].name == "found" && !outputs[1].has_dtype && !outputs[1].has_rank));

  const Model loaded = Ok(LoadModel("tests/models/resnet-torchscript/model.onnx"));
  const Tensor expected =
      Ok(LoadTensor("tests/models/resnet-torchscript/test_data_set_0/output_0.pb"));
  CHECK(loaded.outputs()[0].dims.back() == expected.dims().back());
  CHECK(loaded.metadata().producer_name == "pytorch");
}

TEST_CASE("metadata survives importing, saving and exporting, without the format's own keys") {
  GraphBuilder g = Layer();
  const ModelMetadata given{"trainer",  "1.2",   "com.example",          7,
                            "A layer.", "layer", {{"labels", "cat,dog"}}};
  g.metadata() = given;
  g.metadata().properties["ai.greenroom.executable"] = "99";
  const std::string path = ScratchFolder() + "/described.onnx";
  Ok(SaveModel(path, Ok(g.Build())));
  const Model model = Ok(LoadModel(path));
  CHECK(model.metadata() == given);
  CHECK(Ok(GraphBuilder::Import(model)).metadata() == given);

  Session session = Ok(Ok(Engine::Create()).Compile(model, {.dims = {{"batch", 1}}}));
  Ok(SaveExecutable(path, model, session));
  const Model executable = Ok(LoadModel(path));
  CHECK(executable.metadata() == given);
  Ok(ExportModel(path, executable, session));
  CHECK(Ok(LoadModel(path)).metadata() == given);
}

TEST_CASE("a model loads from memory, and does not need that memory afterwards") {
  const std::string path = ScratchFolder() + "/layer.onnx";
  Ok(SaveModel(path, Ok(Layer().Build())));
  std::string bytes = Contents(path);
  const Model model =
      Ok(LoadModelFromMemory(std::as_bytes(std::span(bytes)), {}, "", {.map_weights = true}));
  Fails(FromText(bytes.substr(0, bytes.size() / 2)), kInvalidArgument, {"in memory", "truncated"});
  std::ranges::fill(bytes, '\0');
  Session session = Ok(Ok(Engine::Create()).Compile(model, {.dims = {{"batch", 1}}}));
  CHECK(Ok(session.Run({Filled({1, 256}, 1)}))[0].ToDoubles() == Numbers(128, 512));

  Fails(LoadModelFromMemory({}), kInvalidArgument, {"empty"});
  Fails(FromText(Contents("tests/models/resnet-dynamo/model.onnx")), kInvalidArgument,
        {"external data", "load it from its file"});
}

}  // namespace
}  // namespace greenroom::test
