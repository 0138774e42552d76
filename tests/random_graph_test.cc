#include "tests/support/random_graph.h"

#include "tests/support/expect.h"
#include "tests/support/rigged_device.h"

namespace greenroom::test {
namespace {

constexpr int kSteps = 2;

struct Case {
  Case(unsigned seed, bool large) {
    RandomGraph graph(seed, large, /*with_variables=*/seed % 3 != 0);
    model = graph.Build();
    for (int step = 0; step < kSteps; ++step)
      expected.push_back(graph.Interpret(inputs.emplace_back(graph.NewInputs())));
  }

  // Returns whether the engine used several streams.
  bool Check(const Engine& engine, const CompileOptions& options) const {
    Session session = Ok(engine.Compile(*model, options));
    const std::string description = session.Describe();
    INFO(description);
    for (int step = 0; step < kSteps; ++step)
      REQUIRE(Same(Ok(session.Run(inputs[step])), expected[step]));
    return description.find("stream 1") != std::string::npos;
  }

  std::optional<Model> model;
  std::vector<std::vector<Tensor>> inputs;
  std::vector<std::vector<RandomGraph::Array>> expected;
};

TEST_CASE("random graphs give the serial interpreter's bits at every thread count") {
  Rig rig;
  std::vector<Engine> engines;
  for (const int threads : {1, 2, 8}) engines.push_back(RiggedEngine(rig, {.threads = threads}));
  int parallel = 0;
  for (unsigned seed = 0; seed < 120; ++seed) {
    const Case graph(seed, /*large=*/seed % 8 == 0);
    rig.cost_factor = seed % 4 == 0 ? 1 : 1000;
    for (const Engine& engine : engines) {
      for (const Granularity granularity : {Granularity::kSegment, Granularity::kKernel}) {
        for (const bool fusion : {true, false}) {
          CAPTURE(seed, engine.threads(), granularity, fusion);
          parallel +=
              static_cast<int>(graph.Check(engine, {.granularity = granularity, .fusion = fusion}));
        }
      }
      REQUIRE(StatsOf(engine).in_use.empty());
    }
  }
  CHECK(parallel > 200);
}

TEST_CASE("random graphs give those bits on an asynchronous device that leaves ops to the host") {
  Rig rig{.accelerator = true, .missing_ops = {"Reduce", "Concat"}};
  const Engine engine = RiggedEngine(rig, {.threads = 2, .log_level = LogLevel::kOff});
  for (unsigned seed = 200; seed < 260; ++seed) {
    rig.cost_factor = seed % 4 == 0 ? 1 : 1000;
    const Case graph(seed, /*large=*/seed % 8 == 0);
    rig.cost_factor = seed % 4 == 0 ? 1 : 1000;
    for (const Granularity granularity : {Granularity::kSegment, Granularity::kKernel}) {
      CAPTURE(seed, granularity);
      graph.Check(engine, {.device = "rigged", .granularity = granularity});
      REQUIRE((StatsOf(engine).in_use + StatsOf(engine, "rigged").in_use).empty());
    }
  }
}

}  // namespace
}  // namespace greenroom::test
