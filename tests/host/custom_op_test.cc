// What the engine lends to a custom op: its threads, and the values of constants.

#include <algorithm>
#include <atomic>
#include <catch2/generators/catch_generators.hpp>
#include <latch>
#include <stdexcept>

#include "base/errors.h"
#include "session/greenroom.h"
#include "tests/support/expect.h"

namespace greenroom::test {
namespace {

using enum StatusCode;

// Repeats its first input, a single float, as often as its second says.
CustomOp Repeat() {
  const auto prepare = [](const CustomInputs& inputs, const Attributes&) -> Result<CustomKernel> {
    if (inputs.constant(1) == nullptr) return InvalidArgument("the count must be a constant");
    const std::int64_t count = inputs.constant(1)->ToIntegers()[0];
    const auto launch = [count](const CustomLaunch& call) {
      return call.ParallelFor(count, [&](std::int64_t i) {
        static_cast<float*>(call.outputs[0])[i] = *static_cast<const float*>(call.inputs[0]);
      });
    };
    return CustomKernel{.outputs = {{DType::kFloat32, {count}}}, .launch = launch};
  };
  return {.name = "com.example.Repeat", .prepare = prepare};
}

CustomOp Launching(const std::function<Status(const CustomLaunch&)>& launch) {
  return {.name = "com.example.Work",
          .prepare = [=](const CustomInputs& inputs, const Attributes&) {
            return CustomKernel{.outputs = inputs, .launch = launch};
          }};
}

Tensor Count(std::int64_t count) {
  return Tensor::Scalar(static_cast<double>(count), DType::kInt64);
}

Status RunAlone(const CustomOp& op, int threads) {
  const Engine engine = Ok(Engine::Create({.threads = threads, .custom_ops = {op}}));
  return engine.RunOp(op.name, {Filled({1}, 0)}, {}, {.wait = true}).status();
}

TEST_CASE("a custom op's shape follows a constant, in the builder and in a saved model") {
  GraphBuilder g;
  const auto x = g.Input("x", DType::kFloat32, {});
  Fails(g.TryCustom(Repeat(), {x, x}), kInvalidArgument, {"Repeat", "must be a constant"});
  const auto count = g.Op("Add", {g.Constant(Count(2)), g.Constant(Count(3))});
  const auto y = Ok(g.TryCustom(Repeat(), {x, count}))[0];
  CHECK(Ok(g.TypeOf(y)).dims == Dims{5});
  g.Output("y", y);
  const std::string path = ScratchFolder() + "/repeat.onnx";
  Ok(SaveModel(path, Ok(g.Build())));
  Session session = Ok(Ok(Engine::Create()).Compile(Ok(LoadModel(path, {Repeat()}))));
  CHECK(Ok(session.Run({Tensor::Scalar(7)}))[0].ToDoubles() == Numbers(5, 7));
}

TEST_CASE("a saved training step takes a custom op's gradient from the op that loads it") {
  // x -> x^3, and (x, y, dy) -> dx, on two floats.
  const auto prepare = [](const CustomInputs& inputs, const Attributes&) {
    const auto launch = [](const CustomLaunch& call) {
      for (int i = 0; i < 2; ++i) {
        const auto in = [&](size_t input) { return static_cast<float*>(call.inputs[input])[i]; };
        static_cast<float*>(call.outputs[0])[i] =
            in(0) * in(0) * (call.inputs.size() == 1 ? in(0) : 3 * in(2));
      }
      return Status();
    };
    return CustomKernel{.outputs = {inputs[0]}, .launch = launch};
  };
  const CustomOp without_gradient{.name = "com.example.Cube", .prepare = prepare};
  CustomOp cube = without_gradient;
  cube.gradient = std::make_shared<CustomOp>(CustomOp{.name = "CubeGrad", .prepare = prepare});

  GraphBuilder g;
  const auto w = g.Variable("w", Floats({2}, {1, 2}));
  const auto loss = g.Op("ReduceSum", {g.Custom(cube, {w})[0]}, {{"keepdims", 0}});
  g.Output("loss", loss);
  Ok(g.Minimize(loss, {w}, g.Constant(Tensor::Scalar(0.125)), {.kind = Optimizer::Kind::kSgd}));
  const std::string path = ScratchFolder() + "/cube_step.onnx";
  Ok(SaveModel(path, Ok(g.Build())));

  const Engine engine = Ok(Engine::Create());
  Session session = Ok(engine.Compile(Ok(LoadModel(path, {cube}))));
  // Each step takes 3 w^2 / 8 from w, which is exact in float32.
  CHECK(Ok(session.Run({}))[0].ToDoubles() == Numbers{9});
  CHECK(Ok(session.ReadVariable("w")).ToDoubles() == Numbers{0.625, 0.5});
  Ok(session.Run({}));
  CHECK(Ok(session.ReadVariable("w")).ToDoubles() == Numbers{0.478515625, 0.40625});

  Fails(engine.Compile(Ok(LoadModel(path, {without_gradient}))), kUnsupported,
        {"brings no gradient"});
}

TEST_CASE("a static input gives a custom op its value in each run, and as a single op") {
  CustomOp repeat = Repeat();
  repeat.first_static_input = 1;
  GraphBuilder g;
  const auto x = g.Input("x", DType::kFloat32, {});
  g.Output("y", Ok(g.TryCustom(repeat, {x, g.Input("count", DType::kInt64, {})}))[0]);
  const Engine engine = Ok(Engine::Create({.custom_ops = {repeat}}));
  Session session = Ok(engine.Compile(Ok(g.Build()), {.dynamic_shapes = true}));
  for (const std::int64_t count : {3, 100, 3}) {
    CHECK(Ok(session.Run({Tensor::Scalar(7), Count(count)}))[0].ToDoubles() == Numbers(count, 7));
    const auto alone = Ok(engine.RunOp(repeat.name, {Tensor::Scalar(8), Count(count)}));
    CHECK(Ok(alone[0].Read()).ToDoubles() == Numbers(count, 8));
  }
  CHECK(engine.op_stats().misses == 2);

  Fails(Ok(Engine::Create()).RunOp(repeat.name, {Count(1)}), kUnsupported, {repeat.name});
  Fails(Engine::Create({.custom_ops = {repeat, repeat}}), kInvalidArgument, {"another op"});
  Fails(Engine::Create({.custom_ops = {{.name = "Add"}}}), kInvalidArgument, {"another op"});
}

TEST_CASE("a custom op's parallel-for gives each index once, also when it is nested") {
  const int threads = GENERATE(1, 3);
  const std::int64_t count = GENERATE(0, 1, 23, 1001);
  std::vector<std::atomic<int>> calls(2 * count);
  int told = 0;
  Ok(RunAlone(Launching([&](const CustomLaunch& launch) {
                told = launch.threads();
                return launch.ParallelFor(count, [&](std::int64_t i) {
                  std::ignore = launch.ParallelFor(2, [&](std::int64_t j) { ++calls[2 * i + j]; });
                });
              }),
              threads));
  CHECK(told == threads);
  CHECK(std::ranges::all_of(calls, [](const std::atomic<int>& n) { return n == 1; }));
}

TEST_CASE("an idle engine's other thread joins a parallel-for, and its exception fails the op") {
  std::latch both(2);
  const auto work = [&](const CustomLaunch& launch) {
    return launch.ParallelFor(2, [&](std::int64_t i) {
      both.arrive_and_wait();
      if (i == 1) throw std::runtime_error("the second half broke");
    });
  };
  GraphBuilder g;
  g.Output("y", g.Custom(Launching(work), {g.Input("x", DType::kFloat32, {1})})[0]);
  Session session = Ok(Ok(Engine::Create({.threads = 2})).Compile(Ok(g.Build())));
  Fails(session.Run({Filled({1}, 0)}), kFailed, {"Work", "the second half broke"});
}

}  // namespace
}  // namespace greenroom::test
