// Sessions whose sizes stay open: ranges, budgets, variables and donated inputs.

#include <atomic>
#include <thread>

#include "session/engine.h"
#include "tests/support/graphs.h"

namespace greenroom::test {
namespace {

constexpr std::int64_t kOpen = InputSpec::kUnknown;

// Keeps each layer's result for a second half, as a backward pass would. All ones give all ones.
Model Hourglass() {
  GraphBuilder g;
  auto x = g.Input("x", DType::kFloat32, {kOpen, 64}, {"rows", ""});
  const auto weights = g.Constant(Filled({64, 64}, 1.0F / 64));
  std::vector<GraphBuilder::Ref> kept;
  kept.reserve(8);
  for (int layer = 0; layer < 8; ++layer) kept.push_back(x = g.Op("MatMul", {x, weights}));
  for (; !kept.empty(); kept.pop_back())
    x = g.Op("MatMul", {g.Op("Mul", {x, kept.back()}), weights});
  g.Output("y", x);
  return Ok(g.Build());
}

TEST_CASE("a range is checked against the budget at once, and every size in it then fits") {
  const CompileOptions options = {.dim_ranges = {{"rows", {0, 1024}}}};
  const Bytes budget = Bytes::KiB(1500);  // The eight kept results alone take 2 MiB.
  Fails(Ok(Engine::Create({.threads = 2, .memory_budget = Bytes::KiB(400)}))
            .Compile(Hourglass(), options),
        StatusCode::kOutOfMemory, {"smallest budget"});
  const Engine engine = Ok(Engine::Create({.threads = 2, .memory_budget = budget}));
  Session session = Ok(engine.Compile(Hourglass(), options));
  CHECK(session.stats().planned_slowdown > 1);
  for (const std::int64_t rows : {3, 1024, 0, 1, 1023, 500}) {
    const std::vector<Tensor> outputs = Ok(session.Run({Filled({rows, 64}, 1)}));
    CHECK(outputs[0].dims() == Dims{rows, 64});
    CHECK(outputs[0].ToDoubles() == Numbers(rows * 64, 1));
  }
  Fails(session.Run({Filled({1025, 64}, 1)}), StatusCode::kInvalidArgument, {"rows", "1024"});
  CHECK(session.stats().compilations == 1);
  CHECK(session.stats().peak_bytes <= budget);
}

TEST_CASE("a range must name an open dimension, and go upward") {
  const Engine engine = Ok(Engine::Create());
  Fails(engine.Compile(Hourglass(), {.dim_ranges = {{"row", {1, 8}}}}),
        StatusCode::kInvalidArgument, {"row"});
  Fails(engine.Compile(Hourglass(), {.dim_ranges = {{"rows", {8, 1}}}}),
        StatusCode::kInvalidArgument, {"from 8 to 1"});
}

TEST_CASE("without a range, a size that does not fit spoils nothing for the others") {
  const Engine engine = Ok(Engine::Create({.threads = 2, .memory_budget = Bytes::KiB(1500)}));
  Session session = Ok(engine.Compile(Hourglass(), {.dynamic_shapes = true}));
  for (const std::int64_t rows : {2, 100'000, 1024, 100'000, 7}) {
    const auto outputs = session.Run({Filled({rows, 64}, 1)});
    CHECK((rows > 1024 ? outputs.status().code() == StatusCode::kOutOfMemory
                       : AllAre(Ok(outputs), 1)));
  }
  CHECK(session.stats().compilations == 1);
}

TEST_CASE("a donated input of open size is overwritten") {
  GraphBuilder g;
  g.Output("y", g.Op("Neg", {g.Input("x", DType::kFloat32, {kOpen})}));
  Session session =
      Ok(Ok(Engine::Create())
             .Compile(Ok(g.Build()), {.donated_inputs = {"x"}, .dynamic_shapes = true}));
  for (const std::int64_t count : {100, 7, 5000}) {
    const Tensor x = Filled({count}, 2);
    const std::vector<Tensor> outputs = Ok(session.Run({x}));
    CHECK(AllAre(outputs, -2));
    CHECK(outputs[0].data() == x.data());
  }
}

// Gives the sum of all the elements of a table of ones that it has been asked for.
Model Diary() {
  GraphBuilder g;
  const auto past = g.Input("past", DType::kFloat32, {kOpen}, {"days"});
  const auto entry = g.Op("Gather", {g.Constant(Filled({3}, 1)), g.Input("i", DType::kInt64, {1})});
  const auto present = g.Op("Concat", {past, entry}, {{"axis", 0}});
  g.Output("present", present);
  g.Output("sum", g.Op("ReduceSum", {present}));
  return Ok(g.Build());
}

TEST_CASE("runs with state take turns, and one that fails leaves it as it was") {
  const Engine engine = Ok(Engine::Create({.threads = 2}));
  Session session = Ok(engine.Compile(Diary(), {.state = {{"present", "past"}}}));
  CHECK(session.inputs().size() + session.outputs().size() == 2);
  std::atomic<int> failures = 0;
  std::vector<std::jthread> callers;
  callers.reserve(3);
  for (const Tensor& index : {Integer(0), Integer(2), Integer(3)}) {
    callers.emplace_back([&, index] {
      for (int i = 0; i < 100; ++i) failures += session.Run({index}).ok() ? 0 : 1;
    });
  }
  callers.clear();
  CHECK(failures == 100);
  CHECK(AllAre(Ok(session.Run({Integer(0)}, {.steps = 5})), 205));
  Ok(session.ResetState());
  CHECK(AllAre(Ok(session.Run({Integer(0)})), 1));
  // The session ends with runs that wait.
  for (int i = 0; i < 20; ++i) (void)session.RunAsync({Integer(0)}, {.steps = 1000});
}

}  // namespace
}  // namespace greenroom::test
