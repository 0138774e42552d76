// What validation refuses, and what each pass leaves for the kernels to do.

#include <cmath>

#include "base/text.h"
#include "session/engine.h"
#include "tests/support/graphs.h"

namespace greenroom::test {
namespace {

using Ref = GraphBuilder::Ref;
constexpr DType kFloat = DType::kFloat32;

Result<Session> Compile(const GraphBuilder& g, const CompileOptions& options = {}) {
  GR_ASSIGN(const Model model, g.Build());
  return Ok(Engine::Create({.threads = 2})).Compile(model, options);
}

Ref Ints(GraphBuilder& g, const Dims& values) {
  return g.Constant(Tensor::From({std::ssize(values)}, values));
}

Tensor Wave(const Dims& dims, float phase) {
  std::vector<float> values(ElementCount(dims));
  for (float& value : values) value = std::sin(phase += 0.7F);
  return Floats(dims, values);
}

TEST_CASE("the builder's mistakes are named") {
  GraphBuilder g;
  const Ref x = g.Input("x", kFloat, {2, 3});
  const auto refused = [&](Ref y, std::initializer_list<std::string_view> parts,
                           StatusCode code = StatusCode::kInvalidArgument) {
    g.Output("y", y);
    Fails(Compile(g), code, parts);
  };
  SECTION("unknown ops") {
    refused(g.Op("Frob", {g.Op("Nicate", {x})}), {"Frob, Nicate"}, StatusCode::kUnsupported);
  }
  SECTION("attribute") {
    refused(g.Op("Softmax", {x}, {{"axes", 1}}), {"\"axes\""}, StatusCode::kUnsupported);
  }
  SECTION("attribute type") {
    refused(g.Op("Softmax", {x}, {{"axis", 1.0F}}), {"\"axis\"", "type"});
  }
  SECTION("arity") {
    refused(g.Op("Add", {x}, {}, "lonely"), {"\"lonely\" (Add)", "input 1 is missing"});
  }
  SECTION("shapes") { refused(g.Op("MatMul", {x, x}), {"float32[2, 3] cannot be multiplied"}); }
  SECTION("types") { refused(g.Op("Add", {x, Ints(g, {1})}), {"float32", "int64"}); }
  SECTION("index") { refused(g.Op("Gather", {x, Ints(g, {0, 2})}), {"index 2", "size 2"}); }
  SECTION("overflow") { refused(g.Op("Expand", {x, Ints(g, {1LL << 62, 2, 3})}), {"overflows"}); }
  SECTION("names") { refused(g.Input("x", kFloat, {1}), {"two inputs", "\"x\""}); }
  SECTION("open shape") { refused(g.Input("z", kFloat, {InputSpec::kUnknown}), {"\"z\"", "[?]"}); }
  SECTION("not a variable") { refused(g.Assign(x, x), {"neither a variable"}); }
  SECTION("another builder") {
    GraphBuilder other;
    refused(other.Input("z", kFloat, {1}), {"another GraphBuilder"});
  }
  SECTION("two updates of one value") {
    const Ref v = g.Variable("v", Filled({2, 3}, 0));
    g.Assign(v, x);
    refused(g.Assign(v, x), {"already assigned"});
  }
  SECTION("cycle") {
    const Ref first = g.Op("Neg", {x}, {}, "first");
    const Ref second = g.Op("Neg", {first}, {}, "second");
    g.RunAfter(first, second);
    refused(second, {"cycle", "\"first\"", "\"second\""});
  }
}

TEST_CASE("constants fold, repeats merge, dead code goes and views cost no kernel") {
  GraphBuilder g;
  const Ref x = g.Input("x", kFloat, {2, 3});
  const auto scaled = [&] {
    return g.Op("Mul", {x, g.Op("Sqrt", {g.Constant(Tensor::Scalar(4))})});
  };
  g.Op("Exp", {x});
  const Ref shape =
      g.Op("Concat", {g.Op("Shape", {x}, {{"start", 1}}), Ints(g, {-1})}, {{"axis", 0}});
  g.Output("y", g.Op("Add", {g.Op("Reshape", {scaled(), shape}), g.Op("Transpose", {scaled()})}));
  Session session = Ok(Compile(g, {.fusion = false}));
  CHECK(session.stats().kernels == 2);
  CHECK(Ok(session.Run({Floats({2, 3}, {1, 2, 3, 4, 5, 6})}))[0].ToDoubles() ==
        Numbers{4, 12, 10, 18, 16, 24});
}

TEST_CASE("a residual block fuses into its convolutions, and keeps its layout and its result") {
  GraphBuilder g;
  const Ref x = g.Op("Neg", {g.Input("x", kFloat, {2, 5, 6, 7})});
  const auto layer = [&](Ref input, float seed) {
    const auto vector = [&](float phase) { return g.Constant(Wave({5}, seed + phase)); };
    const Ref conv =
        g.Op("Conv", {input, g.Constant(Wave({5, 5, 3, 3}, seed))}, {{"pads", Dims{1, 1, 1, 1}}});
    return g.Op("BatchNormalization",
                {conv, vector(1), vector(2), vector(3), g.Op("Exp", {vector(4)})});
  };
  const Ref first = g.Op("Relu", {layer(x, 0)});
  const Ref sum = g.Op("Relu", {g.Op("Add", {layer(g.Op("Tanh", {layer(first, 1)}), 2), first})});
  g.Output("y", g.Op("GlobalAveragePool", {sum}));

  Session fused = Ok(Compile(g));
  Session plain = Ok(Compile(g, {.fusion = false}));
  INFO(fused.Describe());
  CHECK(fused.stats().kernels == 6);  // Neg, one copy, three convolutions and the mean.
  CHECK(plain.stats().kernels == 16);
  CHECK(fused.Describe().find("Conv+Add+Relu") != std::string::npos);
  const Tensor input = Wave({2, 5, 6, 7}, 9);
  const Numbers expected = Ok(plain.Run({input}))[0].ToDoubles();
  const Numbers actual = Ok(fused.Run({input}))[0].ToDoubles();
  CHECK(expected[0] != expected[1]);
  for (size_t i = 0; i < expected.size(); ++i) CHECK(std::abs(actual[i] - expected[i]) < 1e-5);
}

TEST_CASE("a fused chain gives the bits of its separate kernels") {
  GraphBuilder g;
  const Ref x = g.Input("x", kFloat, {37, 129});
  const Ref gate =
      g.Op("Sigmoid", {g.Op("Add", {g.Op("Mul", {x, x}), g.Constant(Wave({129}, 1))})});
  g.Output("y", g.Op("Where", {g.Op("Less", {x, gate}), g.Op("Erf", {gate}), g.Op("Exp", {x})}));
  Session fused = Ok(Compile(g));
  CHECK(fused.stats().kernels <= 2);
  const Tensor input = Wave({37, 129}, 0);
  CHECK(Ok(fused.Run({input}))[0].ToDoubles() ==
        Ok(Ok(Compile(g, {.fusion = false})).Run({input}))[0].ToDoubles());
}

TEST_CASE("vector functions match the C library, special values included") {
  std::vector<float> values = {0,      NAN, INFINITY, -INFINITY, 1e-40F, 1e-20F,
                               -1e-5F, 88,  89,       -110,      3e38F,  -3e38F};
  for (int i = -1200; i < 1200; ++i) values.push_back(static_cast<float>(i) * 0.0137F);
  const std::pair<const char*, double (*)(double)> functions[] = {
      {"Exp", [](double x) { return std::exp(x); }},
      {"Log", [](double x) { return std::log(x); }},
      {"Erf", [](double x) { return std::erf(x); }},
      {"Tanh", [](double x) { return std::tanh(x); }},
      {"Sigmoid", [](double x) { return 1 / (1 + std::exp(-x)); }},
      {"Softplus", [](double x) { return x > 40 ? x : std::log1p(std::exp(x)); }},
      {"Relu", [](double x) { return x < 0 ? 0 : x; }},
  };
  for (const auto& [op, function] : functions) {
    GraphBuilder g;
    g.Output("y", g.Op(op, {g.Input("x", kFloat, {std::ssize(values)})}));
    const Numbers actual =
        Ok(Ok(Compile(g)).Run({Floats({std::ssize(values)}, values)}))[0].ToDoubles();
    for (size_t i = 0; i < values.size(); ++i) {
      const double expected = static_cast<float>(function(values[i]));
      const bool close =
          std::isfinite(expected)
              ? std::abs(actual[i] - expected) <= 1e-6 * std::abs(expected) + 1e-38
              : actual[i] == expected || (std::isnan(expected) && std::isnan(actual[i]));
      if (!close) FAIL(Format("{}({}) is {}, not {}", op, values[i], actual[i], expected));
    }
  }
}

TEST_CASE("integer arithmetic never traps") {
  constexpr std::int64_t kLowest = std::numeric_limits<std::int64_t>::min();
  GraphBuilder g;
  const Ref a = g.Input("a", DType::kInt64, {3});
  const Ref b = g.Input("b", DType::kInt64, {3});
  g.Output("quotient", g.Op("Div", {a, b}));
  g.Output("remainder", g.Op("Mod", {a, b}));
  Session session = Ok(Compile(g));
  const Tensor dividends = Ok(Tensor::From({3}, Dims{5, kLowest, -7}));
  Fails(session.Run({dividends, Ok(Tensor::From({3}, Dims{0, -1, 2}))}), StatusCode::kFailed,
        {"integer division by zero"});
  const auto outputs = Ok(session.Run({dividends, Ok(Tensor::From({3}, Dims{3, -1, 2}))}));
  CHECK(outputs[0].ToIntegers() == Dims{1, kLowest, -3});
  CHECK(outputs[1].ToIntegers() == Dims{2, 0, 1});
}

TEST_CASE("a type with no kernel of its own runs in a wider one") {
  GraphBuilder g;
  const Ref half =
      g.Op("Cast", {g.Input("x", kFloat, {2, 2})}, {{"to", static_cast<int>(DType::kFloat16)}});
  g.Output("y", g.Op("MatMul", {half, half}));
  const Tensor y = Ok(Ok(Compile(g)).Run({Floats({2, 2}, {1, 2, 3, 4})}))[0];
  CHECK(y.dtype() == DType::kFloat16);
  CHECK(y.ToDoubles() == Numbers{7, 10, 15, 22});
}

TEST_CASE("a 16-bit op of several steps rounds once, at its end") {
  GraphBuilder g;
  const auto half = [&](const Dims& dims, const std::vector<float>& values) {
    return g.Op("Cast", {g.Constant(Floats(dims, values))},
                {{"to", static_cast<int>(DType::kFloat16)}});
  };
  const Ref large = half({1, 2}, {60'000, -60'000});
  g.Output("mean", g.Op("Mean", {large, large}));
  const Ref row = half({1, 2}, {256, 256});
  g.Output("gemm", g.Op("Gemm", {row, row}, {{"transB", 1}, {"alpha", 0.25F}}));
  g.Output("resize",
           g.Op("Resize", {large, {}, g.Constant(Floats({2}, {1, 2}))}, {{"mode", "linear"}}));
  g.Output("norm", g.Op("BatchNormalization",
                        {half({1, 1}, {1001}), half({1}, {3}), half({1}, {0.125F}),
                         half({1}, {1000}), half({1}, {1})},
                        {{"epsilon", 0.0F}}));
  const auto outputs = Ok(Ok(Compile(g)).Run({}));
  CHECK(outputs[0].ToDoubles() == Numbers{60'000, -60'000});
  CHECK(outputs[1].ToDoubles() == Numbers{32'768});
  CHECK(outputs[2].ToDoubles() == Numbers{60'000, 30'000, -30'000, -60'000});
  CHECK(outputs[3].ToDoubles() == Numbers{3.125});
}

TEST_CASE("a scale is not folded into weights that it would overflow") {
  GraphBuilder g;
  const Ref large = g.Constant(Filled({1, 1, 1}, 0x1p70F));
  g.Output("y", g.Op("Mul", {g.Op("Conv", {g.Input("x", kFloat, {1, 1, 1}), large}), large}));
  CHECK(AllAre(Ok(Ok(Compile(g)).Run({Filled({1, 1, 1}, 0x1p-100F)})), 0x1p40));
}

TEST_CASE("what is too large to fold is left to the step, and so to the budget") {
  GraphBuilder g;
  g.Output("y", g.Op("ReduceSum", {g.Op("ConstantOfShape", {Ints(g, {1 << 27})})}));
  const Engine engine = Ok(Engine::Create({.memory_budget = Bytes::MiB(1)}));
  Fails(engine.Compile(Ok(g.Build())), StatusCode::kOutOfMemory, {"512 MiB"});
}

TEST_CASE("a window's extremes are run or refused at once") {
  GraphBuilder g;
  const Ref x = g.Input("x", kFloat, {1, 1, 4});
  const Ref weights = g.Constant(Filled({1, 1, 2}, 1));
  const Attributes long_stride = {{"strides", Dims{(1 << 30) - 1}}};
  SECTION("stride") {
    g.Output("y", g.Op("Conv", {x, weights}, long_stride));
    CHECK(AllAre(Ok(Ok(Compile(g)).Run({Floats({1, 1, 4}, {1, 2, 4, 8})})), 3));
  }
  SECTION("transposed stride") {
    g.Output("y", g.Op("ConvTranspose", {x, weights}, long_stride));
    Fails(Compile(g), StatusCode::kInvalidArgument, {"1024 for a stride"});
  }
  SECTION("padding") {
    g.Output("y",
             g.Op("MaxPool", {x}, {{"kernel_shape", Dims{1 << 29}}, {"pads", Dims(2, 1 << 28)}}));
    Fails(Compile(g), StatusCode::kInvalidArgument, {"limit of 16384"});
  }
}

TEST_CASE("a graph with nothing to compute runs") {
  GraphBuilder g;
  g.Output("y", g.Op("Relu", {g.Input("x", kFloat, {0, 3})}));
  CHECK(Ok(Ok(Compile(g)).Run({Floats({0, 3}, {})}))[0].dims() == Dims{0, 3});
}

TEST_CASE("a deep graph needs no deep stack") {
  constexpr int kDepth = 20'000;
  const Model model = Chain(kDepth, 1);
  const Engine engine = Ok(Engine::Create({.threads = 2}));
  struct Job {
    const Model& model;
    const Engine& engine;
    bool right = false;
  } job{model, engine};
  const auto work = [](void* argument) -> void* {
    Job& given = *static_cast<Job*>(argument);
    Result<Session> session =
        given.engine.Compile(given.model, {.granularity = Granularity::kKernel, .fusion = false});
    const auto outputs = session.ok() ? session->Run({Tensor::Scalar(1).View(Layout::Dense({1}))})
                                      : session.status();
    given.right = outputs.ok() && AllAre(*outputs, kDepth + 1);
    return nullptr;
  };
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, size_t{256} << 10);
  pthread_t thread{};
  REQUIRE(pthread_create(&thread, &attributes, work, &job) == 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
  CHECK(job.right);
}

}  // namespace
}  // namespace greenroom::test
