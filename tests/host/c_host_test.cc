// A C host, through the header-only wrapper of the C interface.

#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <stdexcept>

#include "session/c/greenroom_cpp.h"
#include "tests/support/expect.h"

namespace greenroom::test {
namespace {

using Catch::Matchers::ContainsSubstring;
constexpr std::int64_t kMiB = 1 << 20;

gr::View<float> FloatsOf(Dims shape) { return {nullptr, std::move(shape)}; }

TEST_CASE("a C host learns types and mistakes from the builder, and ports from the model") {
  gr::Builder g;
  const GrValue x = g.Input("x", FloatsOf({-1, 3}));
  const GrValue w = g.Input("w", FloatsOf({3, 5}));
  CHECK_THROWS_WITH(g.Op("MatMul", {w, w}), ContainsSubstring("[3, 5]"));
  CHECK_THROWS_WITH(g.Op("Matmul", {x, w}), ContainsSubstring("Matmul"));
  const GrValue y = g.Op("Mish", {g.Op("MatMul", {x, w})});
  CHECK(g.TypeOf(y).shape == Dims{-1, 5});
  CHECK(g.TypeOf(y).dtype.code == kDLFloat);
  const gr::Type unknown = g.TypeOf(g.Op("NonZero", {y}));
  CHECK((!unknown.shape && unknown.dtype.bits == 0));
  g.Output("y", y);
  g.SetProperty("license", "MIT");
  CHECK(g.Build().Ports(GR_OUTPUTS).at(0).type.shape == Dims{-1, 5});

  const std::string path = ScratchFolder() + "/c_host.onnx";
  g.Build().Save(path);
  const std::string bytes = (std::ostringstream() << std::ifstream(path).rdbuf()).str();
  const gr::Model model = gr::Model::FromMemory(bytes.data(), bytes.size());
  CHECK(model.PortNames(GR_INPUTS) == std::vector<std::string>{"x", "w"});
  CHECK(model.Properties() == std::map<std::string, std::string>{{"license", "MIT"}});
  CHECK(std::string(model.Metadata().producer_name) == "greenroom");
  CHECK_THROWS_WITH(gr::Model::FromMemory(nullptr, 4), ContainsSubstring("data is null"));
  CHECK_THROWS_WITH(gr::Model::FromMemory("text", 4), ContainsSubstring("not an ONNX model"));
}

TEST_CASE("a C host learns the type of a float8 port, which DLPack can describe") {
  std::int64_t size = 3;
  const DLTensor type = {nullptr, {kDLCPU, 0}, 1, {kDLFloat8_e5m2, 8, 1}, &size, nullptr, 0};
  gr::Builder g;
  g.Output("y", g.Op("Identity", {g.Input("x", type)}));
  const gr::Type port = g.Build().Ports(GR_INPUTS).at(0).type;
  CHECK(port.dtype.code == static_cast<std::uint8_t>(kDLFloat8_e5m2));
  CHECK(port.shape == Dims{3});
}

TEST_CASE("a C host hears of a loss that is no single number when it asks to minimize it") {
  gr::Builder g;
  const std::vector<float> values = {1, 2};
  const GrValue w = g.Variable("w", gr::View(values.data(), {2}));
  const GrValue rate = g.Input("rate", FloatsOf({}));
  CHECK_NOTHROW(g.Minimize(g.Op("ReduceSum", {w}), {w}, rate));
  CHECK_THROWS_WITH(g.Minimize(g.Op("Neg", {w}), {w}, rate), ContainsSubstring("one number"));
}

// Gives start, start + 1, ... for as many elements as its second input says.
const GrCustomOp kIota = {
    .size = sizeof kIota,
    .name = "com.example.Iota",
    .build = [](void*, GrKernelRequest* request) -> const char* {
      if (request->constants[0] != nullptr) return "the start is not constant in these tests";
      request->outputs[0].dtype = request->inputs[0].dtype;
      request->outputs[0].ndim = 1;
      request->outputs[0].shape[0] = *static_cast<const std::int64_t*>(request->constants[1]->data);
      return nullptr;
    },
    .launch = [](void*, const GrLaunch* launch) -> const char* {
      const float start = *static_cast<const float*>(launch->inputs[0].data);
      gr::ParallelFor(*launch, launch->outputs[0].shape[0], [&](std::int64_t i) {
        if (start < 0) throw std::runtime_error("the start is negative");
        static_cast<float*>(launch->outputs[0].data)[i] = start + static_cast<float>(i);
      });
      return launch->threads == 2 ? nullptr : "the engine has two threads";
    },
    .has_static_inputs = 1,
    .first_static_input = 1};

TEST_CASE("a C custom op gets constants and threads, in a saved graph and as a single op") {
  const GrEngineOptions options = {.size = sizeof options, .threads = 2, .custom_ops = &kIota};
  const gr::Engine engine(&options);
  const std::int64_t count = 40;
  float start = 2;
  gr::Builder g;
  const GrValue y = g.Op({.size = sizeof(GrOp), .custom = &kIota},
                         {g.Input("start", FloatsOf({})), g.Constant(gr::View(&count, {}))}, 1)[0];
  CHECK(g.TypeOf(y).shape == Dims{count});
  g.Output("y", y);
  const std::string path = ScratchFolder() + "/iota.onnx";
  g.Build().Save(path);
  gr::Session session = engine.Compile(gr::Model::Load(path, {sizeof(GrLoadOptions), &kIota}));
  CHECK(session.Run({gr::View(&start, {})})[0].data<float>()[count - 1] == 41);

  const gr::OpTensor first(gr::View(&start, {}));
  const gr::OpTensor length(gr::View(&count, {}));
  const std::vector<gr::OpTensor> alone = engine.RunOp(kIota.name, {first, length});
  CHECK(alone[0].type().shape == Dims{count});
  CHECK(alone[0].Read().data<float>()[count - 1] == 41);

  start = -1;
  CHECK_THROWS_WITH(session.Run({gr::View(&start, {})}), ContainsSubstring("is negative"));
}

// A line of /proc/self/status, in bytes.
std::int64_t Resident(const std::string& key) {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != key) {
  }
  std::int64_t kibibytes = 0;
  status >> kibibytes;
  REQUIRE(status.good());
  return kibibytes * 1024;
}

// Adds its input to each of 16 variables, which start as 1 and take 64 MiB in all.
gr::Model Counters() {
  const float one = 1;
  const gr::View<float> view(&one, {kMiB});
  DLTensor ones = view;
  std::int64_t stride = 0;
  ones.strides = &stride;
  gr::Builder g;
  const GrValue x = g.Input("x", FloatsOf({}));
  GrValue last = 0;
  for (int i = 0; i < 16; ++i) {
    const GrValue v = g.Variable("v" + std::to_string(i), ones);
    last = g.Op("ai.greenroom.Assign", {v, g.Op("Add", {v, x})});
  }
  g.Output("least", g.Op("ReduceMin", {last}));
  return g.Build();
}

float Step(gr::Session& session) {
  const float x = 2;
  return *session.Run({gr::View(&x, {})})[0].data<float>();
}

TEST_CASE("under a budget a C host's weights are resident once, and its model compiles again") {
  const bool loads = GENERATE(false, true);
  const std::string path = ScratchFolder() + "/counters.onnx";
  if (loads) Counters().Save(path);
  const GrEngineOptions options = {.size = sizeof options, .memory_budget = 80 * kMiB};
  const gr::Engine engine(&options);
  REQUIRE((std::ofstream("/proc/self/clear_refs") << "5").flush());  // Resets the peak.
  [[maybe_unused]] const std::int64_t before = Resident("VmRSS:");
  const gr::Model model = loads ? gr::Model::Load(path) : Counters();
  for (int compilation = 0; compilation < 2; ++compilation) {
    gr::Session session = engine.Compile(model);
    CHECK(Step(session) == 3);
    CHECK(Step(session) == 5);
    CHECK(session.Stats().bytes_in_use / kMiB == 64);
    CHECK(engine.Memory().bytes_in_use / kMiB == 64);
  }
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)  // Their shadows count too.
  CHECK((Resident("VmHWM:") - before) / kMiB < 96);
#endif
  const std::uint64_t cached = engine.Memory().bytes_cached;
  CHECK(engine.Trim() == cached);
}

TEST_CASE("weights that no file can take stay in memory, with a warning") {
  std::string log;
  const GrEngineOptions options = {
      .size = sizeof options,
      .memory_budget = 80 * kMiB,
      .log = [](void* user, std::int32_t,
                const char* text) { *static_cast<std::string*>(user) += text; },
      .log_user = &log};
  const gr::Engine engine(&options);
  // NOLINTBEGIN(concurrency-mt-unsafe)
  const char* const former = std::getenv("TMPDIR");
  const std::string kept = former == nullptr ? "" : former;
  setenv("TMPDIR", (ScratchFolder() + "/absent").c_str(), 1);
  gr::Session session = engine.Compile(Counters());
  kept.empty() ? unsetenv("TMPDIR") : setenv("TMPDIR", kept.c_str(), 1);
  // NOLINTEND(concurrency-mt-unsafe)
  CHECK_THAT(log, ContainsSubstring("absent") && ContainsSubstring("TMPDIR"));
  CHECK(!std::filesystem::exists(ScratchFolder() + "/absent"));
  CHECK(Step(session) == 3);
}

}  // namespace
}  // namespace greenroom::test
