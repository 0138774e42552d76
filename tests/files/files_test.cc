// Saved models and checkpoints.

#include <catch2/generators/catch_generators.hpp>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>
#include <thread>

#include "base/file.h"
#include "graph/ir/graph.h"
#include "session/greenroom.h"
#include "tests/support/expect.h"
#include "tests/support/graphs.h"
#include "tests/support/random_graph.h"

namespace greenroom::test {
namespace {

namespace fs = std::filesystem;
using Ref = GraphBuilder::Ref;
using enum StatusCode;

// An empty folder for one test.
class Folder {
 public:
  Folder() { REQUIRE(mkdtemp(path_.data()) != nullptr); }
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder() { fs::remove_all(path_); }

  std::string operator/(const std::string& name) const { return path_ + "/" + name; }
  std::set<std::string> Names() const {
    std::set<std::string> names;
    for (const auto& entry : fs::directory_iterator(path_)) names.insert(entry.path().filename());
    return names;
  }

 private:
  std::string path_ = fs::temp_directory_path() / "files_test.XXXXXX";
};

std::string Contents(const std::string& path) {
  return (std::ostringstream() << std::ifstream(path).rdbuf()).str();
}

Session Compiled(const Model& model) {
  return Ok(Ok(Engine::Create({.threads = 1})).Compile(model));
}

Model Reloaded(const Model& model) {
  const Folder folder;
  Ok(SaveModel(folder / "model.onnx", model));
  return Ok(LoadModel(folder / "model.onnx"));
}

const Value& Variable(const Model& model, const std::string& name) {
  const auto found = std::ranges::find_if(model.graph().values, [&](const Value& value) {
    return value.kind == ValueKind::kVariable && value.name == name;
  });
  REQUIRE(found != model.graph().values.end());
  return *found;
}

Model WithVariables(const std::map<std::string, Tensor>& variables) {
  GraphBuilder g;
  for (const auto& [name, value] : variables) g.Output(name, g.Variable(name, value));
  return Ok(g.Build());
}

// Least squares with momentum, as in step_v1.onnx.
Model TrainingStep() {
  GraphBuilder g;
  const auto number = [&](double value) { return g.Constant(Tensor::Scalar(value)); };
  const Ref x = g.Input("x", DType::kFloat32, {4, 3});
  const Ref y = g.Input("y", DType::kFloat32, {4, 2});
  const Tensor by_columns = Floats({2, 3}, {1, 2, 3, -1, 0, 1});
  const Ref w = g.Variable("w", by_columns.View(by_columns.layout().Transposed({1, 0})));
  const Ref velocity = g.Variable("optimizer.w.velocity", Filled({3, 2}, 0));
  const Ref count = g.Variable("optimizer.step", Tensor::Scalar(0, DType::kInt64));
  const Ref error = g.Op("Sub", {g.Op("MatMul", {x, w}), y});
  const Ref loss =
      g.Op("ReduceMean", {g.Op("Mul", {error, error})}, {{"axes", Dims{0, 1}}, {"keepdims", 0}});
  g.Output("loss", loss);
  const Ref gradient = g.Op("Gemm", {x, error}, {{"transA", 1}, {"alpha", 0.25F}});
  const Ref faster = g.Op("Add", {g.Op("Mul", {velocity, number(0.5)}), gradient});
  g.Assign(w, g.Op("Sub", {w, g.Op("Mul", {g.Assign(velocity, faster), number(0.125)})}));
  const Ref one = g.Constant(Tensor::Scalar(1, DType::kInt64));
  g.RunAfter(g.Assign(count, g.Op("Add", {count, one})), loss);
  return Ok(g.Build());
}

Numbers Train(Session& session, std::int64_t steps) {
  const std::vector<Tensor> batch = {Floats({4, 3}, {1, 0, 0, 0, 1, 0, 0, 0, 1, 1, 1, 1}),
                                     Filled({4, 2}, 1)};
  return Ok(session.Run(batch, {.steps = steps}))[0].ToDoubles();
}

TEST_CASE("saved random graphs give the serial interpreter's bits, step after step") {
  for (unsigned seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    RandomGraph graph(seed, /*large=*/false, /*with_variables=*/true);
    Session session = Compiled(Reloaded(Reloaded(graph.Build())));
    for (int step = 0; step < 3; ++step) {
      const std::vector<Tensor> inputs = graph.NewInputs();
      const std::vector<Tensor> outputs = Ok(session.Run(inputs));
      for (size_t i = 0; const RandomGraph::Array& expected : graph.Interpret(inputs))
        REQUIRE(outputs[i++].ToDoubles() ==
                Numbers(expected.values.begin(), expected.values.end()));
    }
  }
}

TEST_CASE("the samples of version 1 keep their meaning") {
  Session fresh = Compiled(TrainingStep());
  for (const Model& model : {Reloaded(TrainingStep()), Ok(LoadModel("tests/files/step_v1.onnx"))}) {
    CHECK(Variable(model, "w").data->layout().strides == Dims{1, 3});
    std::vector<std::string> awaited;
    for (const Node& node : model.graph().nodes) {
      for (const ValueId value : node.after) awaited.push_back(model.graph().values[value].name);
    }
    CHECK(awaited == std::vector<std::string>{"loss"});
  }
  Session session = Compiled(Ok(LoadModel("tests/files/step_v1.onnx")));
  CHECK(Train(session, 3) == Train(fresh, 3));
  Train(session, 2);
  CHECK(Ok(LoadCheckpoint("tests/files/checkpoint_v1.safetensors", session)) == 3);
  CHECK(Train(session, 2) == Train(fresh, 2));
}

TEST_CASE("names that ONNX would not allow, and older spellings of ops, survive saving") {
  GraphBuilder g;
  const Ref x = g.Input("x", DType::kInt32, {InputSpec::kUnknown});
  const Ref unnamed = g.Input("", DType::kInt32, {2});
  const Ref v = g.Variable("v", Tensor::From<std::int32_t>({2}, {5, 6}));
  g.Variable("unread", Filled({0, 3}, 0));
  g.Output("v", g.Assign(v, g.Op("Add", {v, unnamed}, {}, "x")));
  g.Output("x", x);
  g.Output("v", g.Op("Pad", {x}, {{"pads", Dims{1, 0}}, {"value", 7.0F}}, "x"));
  g.Output("", g.OpWithOutputs("Split", {x}, 2)[1]);
  g.Output("top", g.OpWithOutputs("TopK", {x}, 2, {{"k", 1}})[0]);
  g.Output("sum", g.Op("ReduceSum", {x}, {{"axes", Dims{}}}));
  const Model model = Reloaded(Ok(g.Build()));
  CHECK(model.output_names() == std::vector<std::string>{"v", "x", "v", "", "top", "sum"});
  CHECK(model.inputs()[1].name.empty());
  CHECK(Variable(model, "unread").type.dims == Dims{0, 3});

  Session session = Ok(Ok(Engine::Create()).Compile(model, {.input_shapes = {{"x", {2}}}}));
  const Tensor pair = Ok(Tensor::From<std::int32_t>({2}, {1, 2}));
  std::vector<Numbers> outputs;
  for (const Tensor& output : Ok(session.Run({pair, pair}))) outputs.push_back(output.ToDoubles());
  CHECK(outputs == std::vector<Numbers>{{6, 8}, {1, 2}, {7, 1, 2}, {2}, {2}, {3}});
}

TEST_CASE("a recurrence's list of activations survives saving") {
  GraphBuilder g;
  const Ref x = g.Input("x", DType::kFloat32, {2, 1, 1});
  const Ref weights = g.Constant(Filled({2, 1, 1}, 1));
  g.Output("y", g.Op("RNN", {x, weights, weights},
                     {{"direction", std::string("bidirectional")},
                      {"activations", std::string("Relu,Affine")}}));
  Session session = Ok(Ok(Engine::Create()).Compile(Reloaded(Ok(g.Build()))));
  CHECK(Ok(session.Run({Floats({2, 1, 1}, {2, -5})}))[0].ToDoubles() == Numbers{2, -3, 0, -5});
}

TEST_CASE("large weights go into a file beside the model, which a later save removes") {
  const Folder folder;
  const Tensor row = Floats({4}, {1, 2, 3, 4});
  const Tensor large = row.View(row.layout().BroadcastTo({(1 << 24) + 1, 4}));
  Ok(WriteFile(folder / "m.onnx.mine.data", "kept"));
  Ok(SaveModel(folder / "m.onnx", WithVariables({{"a", Filled({300}, 5)}, {"large", large}})));
  CHECK(folder.Names().size() == 3);
  CHECK(fs::file_size(folder / "m.onnx") < 4096);
  const Model model = Ok(LoadModel(folder / "m.onnx"));
  CHECK(Variable(model, "a").data->ToDoubles() == Numbers(300, 5));
  CHECK(Variable(model, "large").data->data<float>()[large.size() - 2] == 3);
  // A model that was renamed keeps its weights.
  fs::rename(folder / "m.onnx", folder / "best.onnx");
  Ok(SaveModel(folder / "m.onnx", TrainingStep()));
  CHECK(folder.Names().size() == 4);
  fs::rename(folder / "best.onnx", folder / "m.onnx");
  const Folder other;
  fs::create_symlink(folder / "m.onnx", other / "latest.onnx");
  Ok(LoadModel(other / "latest.onnx"));
  Ok(SaveModel(other / "latest.onnx", TrainingStep()));
  CHECK(folder.Names() == std::set<std::string>{"m.onnx", "m.onnx.mine.data"});
}

TEST_CASE("a custom op is saved by name, and resolved when loading") {
  CustomOp twice{.name = "my.domain.Twice"};
  twice.prepare = [](const std::vector<TensorType>& inputs, const Attributes&) {
    return CustomKernel{.outputs = inputs, .launch = [](const CustomLaunch& launch) {
                          *static_cast<float*>(launch.outputs[0]) =
                              2 * *static_cast<float*>(launch.inputs[0]);
                          return Status();
                        }};
  };
  const Folder folder;
  GraphBuilder g;
  g.Output("y", g.Custom(twice, {g.Input("x", DType::kFloat32, {1})})[0]);
  Ok(SaveModel(folder / "m.onnx", Ok(g.Build())));
  Session saved = Compiled(Ok(LoadModel(folder / "m.onnx", {twice})));
  CHECK(Ok(saved.Run({Filled({1}, 4)}))[0].ToDoubles() == Numbers{8});

  Fails(LoadModel("tests/files/custom_op.onnx"), kUnsupported, {"my.domain.Twice"});
  for (const char* name : {"my.domain.Twice", "Twice"}) {
    twice.name = name;
    Session session = Compiled(Ok(LoadModel("tests/files/custom_op.onnx", {twice})));
    CHECK(Ok(session.Run({Filled({1}, 21)}))[0].ToDoubles() == Numbers{42});
  }
}

TEST_CASE("constants of the storage types survive saving, packed or not") {
  for (const DType dtype :
       {DType::kInt4, DType::kUint2, DType::kFloat4E2M1, DType::kFloat8E4M3Fn}) {
    CAPTURE(NameOf(dtype));
    const Tensor codes = Ok(Tensor::From<std::uint8_t>({7}, {3, 0, 1, 2, 2, 1, 3}));
    const Tensor value(dtype, codes.layout(), codes.storage());
    GraphBuilder g;
    g.Output("y", g.Constant(value));
    const Tensor loaded = Ok(Compiled(Reloaded(Ok(g.Build()))).Run({}))[0];
    CHECK(loaded.type() == value.type());
    CHECK(loaded.ToDoubles() == value.ToDoubles());
  }
}

TEST_CASE("a checkpoint holds every ordinary type, and any name that is text") {
  std::map<std::string, Tensor> variables = {{"", Filled({0, 2}, 0)},
                                             {"\"\\\n</é>", Filled({3}, 2)}};
  for (int number = 1; number <= static_cast<int>(DType::kBFloat16); ++number) {
    if (const auto dtype = DTypeFromOnnx(number))
      variables[std::string(NameOf(*dtype))] = Tensor::Scalar(number, *dtype);
  }
  const Folder folder;
  Session session = Compiled(WithVariables(variables));
  Ok(SaveCheckpoint(folder / "c", session, std::int64_t{1} << 60));
  const Checkpoint checkpoint = Ok(ReadCheckpoint(folder / "c"));
  CHECK(checkpoint.step == std::int64_t{1} << 60);
  CHECK(checkpoint.variables.size() == variables.size());
  for (const auto& [name, value] : variables) {
    CHECK(checkpoint.variables.at(name).type() == value.type());
    CHECK(checkpoint.variables.at(name).ToDoubles() == value.ToDoubles());
  }
  Session odd = Compiled(WithVariables({{"\xff", Filled({1}, 0)}}));
  Fails(SaveCheckpoint(folder / "c", odd), kInvalidArgument, {"\\xff"});
  Fails(SaveCheckpoint(folder / "missing/c", session), kFailed, {"missing/c"});
  Fails(SaveCheckpoint(folder / ".", session), kInvalidArgument, {"not a regular file"});
  CHECK(folder.Names() == std::set<std::string>{"c"});
}

TEST_CASE("any flipped bit, lost end or other model is refused, and changes no variable") {
  const Folder folder;
  Session session = Compiled(TrainingStep());
  const Numbers before = Ok(session.ReadVariable("w")).ToDoubles();
  const std::string good = Contents("tests/files/checkpoint_v1.safetensors");
  const auto refused = [&](const std::string& contents) {
    std::ofstream(folder / "c") << contents;
    const Status status = LoadCheckpoint(folder / "c", session).status();
    fs::remove(folder / "c");
    return status.message().find("damaged") != std::string_view::npos;
  };
  REQUIRE(refused(good + '\0'));
  for (size_t bit = 0; bit < 8 * good.size(); ++bit) {
    CAPTURE(bit);
    std::string flipped = good;
    flipped[bit / 8] ^= static_cast<char>(1 << bit % 8);
    REQUIRE(refused(flipped));
    if (bit % 8 == 0) REQUIRE(refused(good.substr(0, bit / 8)));
  }
  std::map<std::string, Tensor> other = {{"w", Filled({3, 2}, 9)}};
  for (const char* cause : {"lacks the variable", "and the model's is", "has no variable"}) {
    Session saved = Compiled(WithVariables(other));
    Ok(SaveCheckpoint(folder / "c", saved));
    Fails(LoadCheckpoint(folder / "c", session), kInvalidArgument, {"another model", cause});
    other["optimizer.step"] = Tensor::Scalar(0, other.size() == 1 ? DType::kInt32 : DType::kInt64);
    other["optimizer.w.velocity"] = other["extra"] = other["w"];
  }
  CHECK(Ok(session.ReadVariable("w")).ToDoubles() == before);
}

TEST_CASE("writers of one checkpoint take turns, and a reader always finds a whole file") {
  const Folder folder;
  Session session = Compiled(TrainingStep());
  Status outcomes[3];
  {
    std::vector<std::jthread> threads;
    for (Status& outcome : outcomes) {
      threads.emplace_back([&] {
        for (int step = 0; step < 15; ++step) {
          outcome.Update(SaveCheckpoint(folder / "c", session, step));
          outcome.Update(ReadCheckpoint(folder / "c").status());
        }
      });
    }
  }
  for (const Status& outcome : outcomes) Ok(outcome);
  CHECK(folder.Names() == std::set<std::string>{"c"});
}

TEST_CASE("a checkpoint holds the variables of every graph of the session") {
  const Folder folder;
  const CompileOptions options{.dynamic_shapes = GENERATE(false, true)};
  const auto optimizer = [](float first) {
    return WithVariables({{"momentum", Filled({2}, first)}});
  };
  Session saved = Compiled(WithVariables({{"w", Filled({3}, 1)}}));
  const Session added = Ok(saved.AddGraph(optimizer(7), options));
  Ok(SaveCheckpoint(folder / "c", saved));

  Session resumed = Compiled(WithVariables({{"w", Filled({3}, 0)}}));
  Fails(LoadCheckpoint(folder / "c", resumed), kInvalidArgument, {"no variable \"momentum\""});
  Ok(SaveCheckpoint(folder / "without", resumed));
  Session second = Ok(resumed.AddGraph(optimizer(0), options));
  Fails(LoadCheckpoint(folder / "without", resumed), kInvalidArgument, {"lacks", "momentum"});
  Ok(LoadCheckpoint(folder / "c", resumed));
  CHECK(Ok(second.ReadVariable("momentum")).ToDoubles() == Numbers{7, 7});
  CHECK(Ok(second.ReadVariable("w")).ToDoubles() == Numbers{1, 1, 1});
}

TEST_CASE("a checkpoint that is saved beside a run holds one whole step") {
  const Folder folder;
  Session session = Ok(Ok(Engine::Create({.threads = 2})).Compile(ThreeCounters()));
  const RunHandle run = session.RunAsync({Integer(0), Integer(1)}, {.steps = 1LL << 60});
  while (Counts(session)[0] == 0) std::this_thread::yield();
  for (int round = 0; round < 30; ++round) {
    Ok(SaveCheckpoint(folder / "c", session));
    const Checkpoint checkpoint = Ok(ReadCheckpoint(folder / "c"));
    for (const char* name : {"b", "c"})
      CHECK(checkpoint.variables.at(name).ToDoubles() == checkpoint.variables.at("a").ToDoubles());
  }
  run.Cancel();
  Fails(run.Wait(), kCancelled);
}

TEST_CASE("weights load by name and in part, converted, or not at all") {
  const Folder folder;
  const Engine engine = Ok(Engine::Create());
  const auto holding = [&](const std::map<std::string, Tensor>& variables) {
    GraphBuilder g;
    for (const auto& [name, value] : variables)
      g.Output(name + " out", g.Op("Neg", {g.Variable(name, value)}));
    return Ok(engine.Compile(Ok(g.Build())));
  };
  Session source = holding({{"a", Tensor::Scalar(1.5, DType::kBFloat16)},
                            {"b", Tensor::Scalar(2)},
                            {"state", Tensor::Scalar(3)}});
  Ok(SaveCheckpoint(folder / "c", source));

  Session target =
      holding({{"a", Tensor::Scalar(0)}, {"b", Tensor::Scalar(0)}, {"head", Tensor::Scalar(7)}});
  const LoadedWeights loaded = Ok(LoadWeights(folder / "c", target));
  CHECK(loaded.missing == std::vector<std::string>{"head"});
  CHECK(loaded.unused == std::vector<std::string>{"state"});
  for (const auto& [name, value] :
       {std::pair("a", 1.5), std::pair("b", 2.0), std::pair("head", 7.0)})
    CHECK(Ok(target.ReadVariable(name)).ToDoubles()[0] == value);

  Session other = holding({{"a", Tensor::Scalar(0)}, {"b", Ok(Tensor::From<float>({1}, {0}))}});
  Fails(LoadWeights(folder / "c", other), kInvalidArgument, {"\"b\" is float32[]"});
  CHECK(Ok(other.ReadVariable("a")).ToDoubles()[0] == 0);
}

}  // namespace
}  // namespace greenroom::test
