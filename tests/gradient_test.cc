// Gradients and optimizers through the C++ and C interfaces. tests/python/test_gradients.py checks
// each rule, and tests/python/torch/test_native_training.py whole models.

#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <cmath>
#include <random>

#include "graph/graph_builder.h"
#include "session/engine.h"
#include "tests/c_api_rigging.h"

namespace greenroom::test {
namespace {

using Ref = GraphBuilder::Ref;

// One random op, from [rows, 6] to [rows, 6].
Ref RandomLayer(GraphBuilder& g, Ref x, Ref other, std::mt19937& random) {
  const auto list = [&](const Dims& values) {
    return g.Constant(Tensor::From({std::ssize(values)}, values));
  };
  const auto columns = [&](Ref from, std::int64_t start, std::int64_t end, std::int64_t step) {
    return g.Op("Slice", {from, list({start}), list({end}), list({1}), list({step})});
  };
  switch (random() % 8) {
    case 0:
      return g.Op("Tanh", {g.Op("Add", {x, other})});
    case 1:
      return g.Op("Mul", {x, g.Op("Sigmoid", {other})});
    case 2:
      return g.Op("Softmax", {x}, {{"axis", static_cast<std::int64_t>(random() % 2)}});
    case 3:
      return g.Op("Concat", {columns(x, 5, -9, -2), columns(other, 1, 4, 1)}, {{"axis", 1}});
    case 4:
      return g.Op("Gather", {x, list({5, 0, 0, -2, 3, 1})}, {{"axis", 1}});
    case 5:
      return g.Op("Sub", {x, g.Op("ReduceMean", {other, list({0})})});
    case 6:
      return g.Op("Sin", {g.Op("MatMul", {x, g.Op("Gemm", {other, x}, {{"transA", 1}})})});
    default:
      return g.Op("Gelu", {x});
  }
}

TEST_CASE("the gradients of random graphs agree with differences, for any number of rows") {
  std::mt19937 random(GENERATE(range(0, 12)));
  GraphBuilder g;
  std::vector values = {g.Input("x", DType::kFloat64, {InputSpec::kUnknown, 6})};
  for (int i = 0; i < 8; ++i)
    values.push_back(RandomLayer(g, values.back(), values[random() % values.size()], random));
  const Ref loss = g.Op("ReduceSumSquare", {values.back()});
  g.Output("loss", loss);
  g.Output("dx", g.Gradients(loss, {values[0]})[0]);
  Session session = Ok(Ok(Engine::Create({})).Compile(Ok(g.Build()), {.dynamic_shapes = true}));
  for (const std::int64_t rows : {3, 1, 4}) {
    Numbers x(rows * 6);
    for (double& value : x) value = std::uniform_real_distribution<double>(-1, 1)(random);
    const size_t moved = random() % x.size();
    const auto run = [&](double step) {
      Numbers near = x;
      near[moved] += step;
      return Ok(session.Run({Ok(Tensor::From({rows, 6}, near))}));
    };
    const double slope = (run(1e-6)[0].ToDoubles()[0] - run(-1e-6)[0].ToDoubles()[0]) / 2e-6;
    CHECK(std::abs(run(0)[1].ToDoubles()[moved] - slope) <= 1e-6 * (1 + std::abs(slope)));
  }
}

TEST_CASE("mistakes in a training step are named") {
  GraphBuilder g;
  const Ref one = g.Constant(Tensor::Scalar(1));
  const Ref w = g.Variable("w", Tensor::From<float>({2}, {1, 2}));
  const Ref half = g.Variable("half", Tensor::Scalar(1, DType::kFloat16));
  const auto refused = [](const Status& status, std::string_view part) {
    Fails(status, StatusCode::kInvalidArgument, {part});
  };
  refused(g.Minimize(w, {}, one).status(), "no weights");
  refused(g.Minimize(w, {one}, one).status(), "is no variable");
  refused(g.Minimize(w, {half}, one).status(), "\"half\" is float16");
  refused(g.Minimize({}, {w}, one).status(), "values of this builder");
  refused(g.Minimize(w, {w}, one, {.beta2 = 1}).status(), "beta2 is 1");
  refused(g.Minimize(w, {w}, one, {.accumulation_steps = 0}).status(), "accumulation_steps");
  refused(g.Minimize(w, {w}, one, {.exchange = Optimizer::Exchange::kNothing}).status(),
          "without accumulation");
  g.Output("norm", Ok(g.Minimize(w, {w}, one)));
  const Model model = Ok(g.Build());
  refused(Ok(Engine::Create({})).Compile(model).status(), "must be one number");
  refused(GraphBuilder::Import(model, {.variables = {"v"}}).status(), "no initializer \"v\"");
  refused(Ok(GraphBuilder::Import(model)).Find("v").status(), "no value \"v\"");
}

// Outputs of the types `outputs`, whose elements `formula` computes one place at a time.
CustomOp Pointwise(std::string name, const std::vector<TensorType>& outputs,
                   void (*formula)(const CustomLaunch&, std::int64_t, double)) {
  const auto prepare = [=](const std::vector<TensorType>& inputs, const Attributes& attributes) {
    const std::int64_t count = ElementCount(inputs[0].dims);
    const double factor = std::get<float>(attributes.find("factor")->second);
    return CustomKernel{.outputs = outputs, .launch = [=](const CustomLaunch& launch) {
                          for (std::int64_t i = 0; i < count; ++i) formula(launch, i, factor);
                          return Status();
                        }};
  };
  return {.name = std::move(name), .prepare = prepare};
}

TEST_CASE("a custom op's own gradient agrees with differences, and its mistakes are named") {
  const TensorType real{DType::kFloat64, {3}};
  // (int64 n, x) -> factor * x^n, and 2 x, which nothing reads.
  CustomOp power =
      Pointwise("Power", {real, real}, [](const CustomLaunch& call, std::int64_t i, double factor) {
        const double x = static_cast<double*>(call.inputs[1])[i];
        static_cast<double*>(call.outputs[0])[i] =
            factor * std::pow(x, static_cast<std::int64_t*>(call.inputs[0])[i]);
        static_cast<double*>(call.outputs[1])[i] = 2 * x;
      });
  const auto slope = [](const CustomLaunch& call, std::int64_t i, double /*factor*/) {
    const auto in = [&](size_t input) { return static_cast<double*>(call.inputs[input])[i]; };
    const auto n = static_cast<double>(static_cast<std::int64_t*>(call.inputs[0])[i]);
    static_cast<double*>(call.outputs[0])[i] = in(4) * n * in(2) / in(1) + 2 * in(5);
  };
  const auto compile = [&](const std::vector<TensorType>& gradients) {
    if (!gradients.empty())
      power.gradient = std::make_shared<CustomOp>(Pointwise("Slope", gradients, slope));
    GraphBuilder g;
    const Ref x = g.Input("x", DType::kFloat64, {3});
    const Ref n = g.Constant(Tensor::From<std::int64_t>({3}, {1, 2, 3}));
    const Ref y = g.Custom(power, {n, g.Op("Exp", {x})}, 2, {{"factor", 0.5F}}, "mine")[0];
    const Ref loss = g.Op("ReduceSum", {g.Op("Sin", {y})});
    g.Output("loss", loss);
    g.Output("dx", g.Gradients(loss, {x})[0]);
    return Ok(Engine::Create({})).Compile(Ok(g.Build()));
  };
  Fails(compile({}).status(), StatusCode::kUnsupported, {"mine", "brings no gradient"});
  Fails(compile({real, real}).status(), StatusCode::kInvalidArgument,
        {"mine", "Slope", "2 outputs"});
  Fails(compile({{DType::kFloat64, {1}}}).status(), StatusCode::kInvalidArgument,
        {"mine", "gives float64[1] for input 1, which is float64[3]"});

  Session session = Ok(compile({real}));
  for (size_t moved = 0; moved < 3; ++moved) {
    const auto run = [&](double step) {
      Numbers x = {0.3, -0.2, 0.1};
      x[moved] += step;
      return Ok(session.Run({Ok(Tensor::From({3}, x))}));
    };
    const double difference = (run(1e-6)[0].ToDoubles()[0] - run(-1e-6)[0].ToDoubles()[0]) / 2e-6;
    CHECK(std::abs(run(0)[1].ToDoubles()[moved] - difference) <= 1e-8);
  }
}

TEST_CASE("a C custom op brings its gradient") {
  const auto build = [](void*, GrKernelRequest* request) -> const char* {
    request->outputs[0].dtype = request->inputs[0].dtype;
    request->outputs[0].ndim = 1;
    request->outputs[0].shape[0] = 2;
    return nullptr;
  };
  // x -> x^3, and (x, y, dy) -> dx.
  const auto launch = [](void*, const GrLaunch* call) -> const char* {
    for (int i = 0; i < 2; ++i) {
      const auto in = [&](size_t input) {
        return static_cast<float*>(call->inputs[input].data)[i];
      };
      static_cast<float*>(call->outputs[0].data)[i] =
          call->input_count == 1 ? in(0) * in(0) * in(0) : in(2) * 3 * in(1) / in(0);
    }
    return nullptr;
  };
  GrCustomOp slope = {.size = sizeof slope, .name = "Slope", .build = build};
  const GrCustomOp cube = {
      .size = sizeof cube, .name = "Cube", .build = build, .launch = launch, .gradient = &slope};
  const GrOp op = {.size = sizeof op, .custom = &cube};
  Rigging rig;
  GrValue refused = 0;
  Refused(GrBuilderOp(rig.builder, &op, &rig.x, 1, &refused, 1), "the gradient of \"Cube\"");
  slope.launch = launch;
  slope.gradient = &cube;
  const GrValue loss = rig.Op({sizeof(GrOp), "ReduceSumSquare"}, {rig.Op(op, {rig.x})});
  Must(rig.Compile(rig.Op({sizeof(GrOp), "ai.greenroom.Gradient"}, {loss, rig.x})));
  CHECK(rig.Run() == Numbers{6, 192});
}

TEST_CASE("a C host imports a model, changes it and trains it") {
  Rigging rig;
  Must(GrBuilderOutput(rig.builder, "product", rig.Op({sizeof(GrOp), "Mul"}, {rig.total, rig.x})));
  Owned<GrModel, GrModelFree> source;
  Must(GrBuilderBuild(rig.builder, &source.handle));
  std::vector<std::string> names;
  const auto note = [](void* user, const char* name) {
    static_cast<std::vector<std::string>*>(user)->emplace_back(name);
  };
  Must(GrModelVisitWeights(source, note, &names));
  REQUIRE(names == std::vector<std::string>{"total"});

  GrBuilderFree(rig.builder);
  const char* const weight = names[0].c_str();
  Must(GrBuilderImport(source, &weight, 1, /*training_mode=*/1, &rig.builder.handle));
  GrValue product = 0;
  Must(GrBuilderFind(rig.builder, "product", &product));
  Must(GrBuilderFind(rig.builder, "x", &rig.x));
  Must(GrBuilderFind(rig.builder, weight, &rig.total));
  Must(GrBuilderReplace(rig.builder, rig.x, rig.Op({sizeof(GrOp), "Neg"}, {rig.x})));
  FloatVector half{{0.5}};
  const DLTensor tensor = half.tensor();
  GrValue rate = 0;
  Must(GrBuilderConstant(rig.builder, &tensor, &rate));
  const GrValue loss = rig.Op({sizeof(GrOp), "ReduceSum"}, {product});
  GrOptimizer optimizer = {sizeof(GrOptimizer), "lion"};
  Refused(GrBuilderMinimize(rig.builder, loss, &rig.total, 1, rate, &optimizer, nullptr), "lion");
  optimizer.kind = "sgd";
  Must(GrBuilderMinimize(rig.builder, loss, &rig.total, 1, rate, &optimizer, nullptr));
  Must(rig.Compile(product));
  CHECK(rig.Run() == Numbers{-1, -4});
  CHECK(rig.Run() == Numbers{-1.5, -6});
}

}  // namespace
}  // namespace greenroom::test
