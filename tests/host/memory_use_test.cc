// The bytes that an engine and its sessions say they hold.

#include "session/greenroom.h"
#include "tests/support/expect.h"

namespace greenroom::test {
namespace {

constexpr std::int64_t kMiB = 1 << 20;

// In whole mebibytes, since blocks are aligned.
std::uint64_t MiB(Bytes size) { return size.count() / kMiB; }

Model AddsVariable(std::int64_t mebibytes) {
  GraphBuilder g;
  const auto v = g.Variable("v", Filled({mebibytes * kMiB / 4}, 1));
  g.Output("y", g.Op("Add", {v, g.Input("x", DType::kFloat32, {-1, 1})}));
  return Ok(g.Build());
}

TEST_CASE("each session counts its own weights, and the engine counts all that is in use") {
  const Engine engine = Ok(Engine::Create());
  CHECK(Ok(engine.memory()).bytes_in_use.empty());
  const CompileOptions one_row{.input_shapes = {{"x", {1, 1}}}};
  Session small = Ok(engine.Compile(AddsVariable(2), one_row));
  {
    Session large = Ok(engine.Compile(AddsVariable(8), one_row));
    const Session added = Ok(large.AddGraph(AddsVariable(8), one_row));
    CHECK(MiB(small.stats().bytes_in_use) == 2);
    CHECK(MiB(large.stats().bytes_in_use) == 8);
    CHECK(MiB(added.stats().bytes_in_use) == 8);
    CHECK(MiB(Ok(engine.memory()).bytes_in_use) == 10);
    const std::vector<Tensor> held = Ok(large.Run({Filled({1, 1}, 1)}));
    CHECK(MiB(Ok(engine.memory()).bytes_in_use) == 18);
  }
  const EngineMemory before = Ok(engine.memory());
  CHECK(MiB(before.bytes_in_use) == 2);
  CHECK(MiB(before.peak_bytes_in_use) == 18);
  CHECK(MiB(before.bytes_cached) >= 8);
  const Bytes released = engine.Trim();
  CHECK(Ok(engine.memory()).bytes_cached == before.bytes_cached - released);

  Ok(engine.ReleaseDevice("cpu"));
  CHECK(small.stats().bytes_in_use.empty());
  CHECK(Ok(engine.memory()).bytes_in_use.empty());
  Fails(engine.memory("abacus"), StatusCode::kUnavailable, {"abacus"});
}

TEST_CASE("a dynamic session counts its variables before its first run") {
  Session session = Ok(Ok(Engine::Create()).Compile(AddsVariable(2), {.dynamic_shapes = true}));
  Ok(session.ReadVariable("v"));
  CHECK(MiB(session.stats().bytes_in_use) == 2);
}

TEST_CASE("the weights of a session's earlier compilations are cached until it is trimmed") {
  // A float that decides a shape is compiled in, so each of its values folds a table of its own.
  GraphBuilder g;
  const auto limit = g.Input("limit", DType::kFloat32, {});
  const auto one = g.Constant(Tensor::Scalar(1));
  g.Output("range", g.Op("Range", {one, limit, one}));
  const auto table = g.Op("Mul", {g.Constant(Filled({kMiB / 4}, 1)), limit});
  g.Output("y", g.Op("Add", {table, g.Input("x", DType::kFloat32, {})}));
  Session session = Ok(Ok(Engine::Create()).Compile(Ok(g.Build()), {.dynamic_shapes = true}));
  for (const double value : {2, 3, 4}) Ok(session.Run({Tensor::Scalar(value), Tensor::Scalar(0)}));
  CAPTURE(session.Describe());
  REQUIRE(session.stats().compilations == 3);
  CHECK(MiB(session.stats().bytes_in_use) == 1);
  CHECK(MiB(session.stats().bytes_cached) == 2);
  session.Trim();
  CHECK(MiB(session.stats().bytes_in_use) == 1);
  CHECK(session.stats().bytes_cached.empty());
}

}  // namespace
}  // namespace greenroom::test
