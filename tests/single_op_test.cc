// BuildOp and RunOp: the cache, the queue, memory, errors and devices.

#include <atomic>
#include <catch2/generators/catch_generators.hpp>
#include <random>
#include <thread>

#include "base/errors.h"
#include "tests/support/graphs.h"
#include "tests/support/rigged_device.h"

namespace greenroom::test {
namespace {

using enum StatusCode;

const EngineOptions kQuiet = {.threads = 2, .log_level = LogLevel::kOff};
// Makes every op worth queueing.
constexpr double kSlow = 1e6;

OpTensor One(Result<std::vector<OpTensor>> results) { return Ok(std::move(results)).at(0); }
Numbers ValuesOf(const OpTensor& tensor) { return Ok(tensor.Read()).ToDoubles(); }
Tensor Integers(const Dims& values) { return Ok(Tensor::From({std::ssize(values)}, values)); }

TEST_CASE("single ops broadcast, take attributes and views, and give several results") {
  const Engine engine = Ok(Engine::Create(kQuiet));
  const Tensor x = Floats({2, 3}, {1, 2, 3, 4, 5, 6});
  const OpTensor sum = One(engine.RunOp("Add", {x, Floats({3}, {10, 20, 30})}));
  CHECK(sum.dims() == Dims{2, 3});
  CHECK(sum.device() == "cpu:0");
  CHECK(ValuesOf(sum) == Numbers{11, 22, 33, 14, 25, 36});
  const Tensor turned = x.View(x.layout().Transposed({1, 0}));
  CHECK(ValuesOf(One(engine.RunOp("MatMul", {x, turned}))) == Numbers{14, 32, 32, 77});
  CHECK(ValuesOf(One(engine.RunOp("Clip", {x, {}, Tensor::Scalar(2)}))) ==
        Numbers{1, 2, 2, 2, 2, 2});
  const auto halves = Ok(engine.RunOp("Split", {sum}, {{"num_outputs", 2}}, {.outputs = 2}));
  CHECK(ValuesOf(halves[1]) == Numbers{14, 25, 36});
  CHECK(ValuesOf(One(engine.RunOp("Relu", {Floats({0, 3}, {})}))).empty());
  CHECK(ValuesOf(One(engine.RunOp("Shape", {sum}))) == Numbers{2, 3});
}

TEST_CASE("the cache tells ops apart by attributes, types, shapes and values that decide shapes") {
  const Engine engine = Ok(Engine::Create(kQuiet));
  const Tensor x = Floats({2, 2}, {-1, 2, -3, 4});
  for (int round = 0; round < 2; ++round) {
    CHECK(ValuesOf(One(engine.RunOp("LeakyRelu", {x}, {{"alpha", 0.5F}})))[0] == -0.5);
    CHECK(ValuesOf(One(engine.RunOp("LeakyRelu", {x}, {{"alpha", 2.0F}})))[0] == -2);
    CHECK(ValuesOf(One(engine.RunOp("Neg", {Floats({1}, {3})}))) == Numbers{-3});
    CHECK(ValuesOf(One(engine.RunOp("Neg", {Integers({3})}))) == Numbers{-3});
    CHECK(ValuesOf(One(engine.RunOp("Neg", {Integers({3, 4})}))) == Numbers{-3, -4});
    CHECK(One(engine.RunOp("Reshape", {x, Integers({4, 1})})).dims() == Dims{4, 1});
    CHECK(One(engine.RunOp("Reshape", {x, Integers({1, 4})})).dims() == Dims{1, 4});
    for (const float fill : {1.0F, 2.0F}) {
      const Attributes value = {{"value", Floats({1}, {fill})}};
      CHECK(ValuesOf(One(engine.RunOp("ConstantOfShape", {Integers({1})}, value))) ==
            Numbers{fill});
    }
    CHECK(engine.op_stats().misses == 9);
    CHECK(engine.op_stats().hits == 9U * round);
  }
  // A shape may itself be a result.
  CHECK(One(engine.RunOp("Reshape", {x, One(engine.RunOp("Abs", {Integers({-4})}))})).dims() ==
        Dims{4});
}

TEST_CASE("BuildOp needs no elements, and the least recently used op leaves a full cache") {
  const Engine engine = Ok(Engine::Create({.threads = 1, .op_cache_size = 2}));
  const auto build = [&](std::int64_t size) {
    return Ok(engine.BuildOp("IsNaN", {Tensor(DType::kFloat32, Layout::Dense({size}), nullptr)}));
  };
  CHECK(build(1) == std::vector<TensorType>{{DType::kBool, {1}}});
  for (const std::int64_t size : {2, 1, 3}) build(size);
  Ok(engine.RunOp("IsNaN", {Filled({1}, 0)}));
  CHECK(engine.op_stats().misses == 3);
  build(2);
  CHECK(engine.op_stats().misses == 4);
  CHECK(engine.op_stats().cached == 2);
  engine.Trim();
  CHECK(engine.op_stats().cached == 0);
  CHECK(StatsOf(engine).reserved.empty());
}

TEST_CASE("wrong calls of single ops are refused at once") {
  const Engine engine = Ok(Engine::Create(kQuiet));
  const Tensor x = Filled({2}, 1);
  const Tensor hollow(DType::kInt64, Layout::Dense({1}), nullptr);
  Fails(engine.RunOp("Nonsense", {x}), kUnsupported, {"Nonsense"});
  Fails(engine.RunOp("Add", {x, Filled({3}, 1)}), kInvalidArgument, {"Add", "[3]"});
  Fails(engine.RunOp("Add", {x}), kInvalidArgument, {"Add"});
  Fails(engine.RunOp("Add", {x, {}}), kInvalidArgument, {"Add"});
  Fails(engine.RunOp("Neg", {x}, {}, {.outputs = 0}), kInvalidArgument, {"outputs"});
  Fails(engine.RunOp("Neg", {x}, {}, {.device = "abacus"}), kUnavailable, {"abacus"});
  Fails(engine.RunOp("Neg", {hollow}), kInvalidArgument, {"no storage"});
  Fails(engine.BuildOp("Reshape", {x, hollow}), kInvalidArgument, {"decides shapes"});
  Fails(engine.RunOp("Neg", {OpTensor(x, "cpu:x")}), kInvalidArgument, {"not a device"});
  Fails(engine.RunOp("ai.greenroom.Assign", {x, x}), kInvalidArgument, {"variable"});
  Fails(OpTensor().Read(), kInvalidArgument);
  Fails(Engine::Create({.op_queue_depth = 0}), kInvalidArgument, {"op_queue_depth"});
  Ok(engine.DrainOps());
}

TEST_CASE("queued ops feed each other without a wait, and a full queue holds the caller back") {
  Gate gate;
  Rig rig{.before_kernel = [&](const std::string&) { return gate.Pass(), Status(); },
          .accelerator = GENERATE(false, true),
          .cost_factor = kSlow};
  const Engine engine = RiggedEngine(rig, {.threads = 2, .op_queue_depth = 4});
  const OpOptions there = {.device = rig.accelerator ? "rigged" : "cpu"};
  const Tensor one = Filled({8}, 1);
  OpTensor y = one;
  for (int i = 0; i < 4; ++i) y = One(engine.RunOp("Add", {y, one}, {}, there));
  gate.AwaitArrivals(1);
  CHECK(engine.op_stats().queued == 4);

  std::atomic<bool> opened = false;
  const std::jthread opener([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    opened = true;
    gate.Open();
  });
  y = One(engine.RunOp("Add", {y, one}));
  CHECK(opened);
  CHECK(y.device() == there.device + ":0");
  CHECK(ValuesOf(y) == Numbers(8, 6));
  CHECK(engine.op_stats().queued == 0);
}

TEST_CASE("an op's error surfaces once at the next drain, and for good in what depends on it") {
  Rig rig{.before_kernel =
              [](const std::string& node) { return node == "Neg" ? Failed("on fire") : Status(); },
          .accelerator = GENERATE(false, true),
          .cost_factor = GENERATE(1.0, kSlow)};
  const std::string device = rig.accelerator ? "rigged" : "cpu";
  const Engine engine = RiggedEngine(rig, kQuiet);
  Session session = Ok(engine.Compile(Accumulator()));
  const Tensor x = Filled({1}, -2);
  const OpTensor bad = One(engine.RunOp("Neg", {x}, {}, {.device = device}));
  const OpTensor spoilt = One(engine.RunOp("Abs", {bad}));
  const OpTensor good = One(engine.RunOp("Abs", {x}, {}, {.device = device}));

  const std::function<Status()> drains[] = {
      [&] { return good.Read().status(); },
      [&] { return engine.DrainOps(); },
      [&] { return session.Run({x}).status(); },
      [&] { return session.RunAsync({x}).Wait().status(); },
      [&] { return session.WriteVariable("total", x); },
      [&] { return engine.RunOp("Abs", {x}, {}, {.wait = true}).status(); },
      [&] { return engine.ReleaseDevice(device); }};
  const auto& drain = drains[GENERATE(0, 1, 2, 3, 4, 5, 6)];
  Fails(drain(), kFailed, {"Neg", "on fire"});
  Ok(drain());
  CHECK(ValuesOf(good) == Numbers{2});
  Fails(bad.Read(), kFailed, {"Neg", "on fire"});
  Fails(spoilt.Read(), kFailed, {"Neg", "on fire"});
}

TEST_CASE("a graph run waits for the ops that read its variables") {
  Rig rig{.cost_factor = kSlow};
  const Engine engine = RiggedEngine(rig, kQuiet);
  Session session = Ok(engine.Compile(Accumulator()));
  const OpTensor total = Ok(session.ViewVariable("total"));
  std::vector<OpTensor> seen;
  for (int step = 0; step < 50; ++step) {
    seen.push_back(One(engine.RunOp("Identity", {total})));
    Ok(session.Run({Filled({1}, 1)}));
  }
  for (size_t step = 0; step < seen.size(); ++step) CHECK(ValuesOf(seen[step])[0] == step);
}

TEST_CASE("single ops stay inside the budget, however far the caller runs ahead") {
  Rig rig{.accelerator = GENERATE(false, true), .cost_factor = kSlow};
  const std::string device = rig.accelerator ? "rigged" : "cpu";
  const Engine engine = RiggedEngine(rig, {.threads = 2, .memory_budget = Bytes::KiB(3 * 64)});
  const Tensor x = Filled({16'384}, 3);  // 64 KiB
  OpTensor y = x;
  for (int i = 0; i < 100; ++i) {
    y = One(engine.RunOp("Neg", {std::move(y)}, {}, {.device = device}));
  }
  CHECK(ValuesOf(y)[0] == 3);

  std::vector<OpTensor> held;
  for (int i = 0; i < 3; ++i) held.push_back(One(engine.RunOp("Neg", {y})));
  Fails(engine.DrainOps(), kOutOfMemory, {"Neg", "64 KiB", "192 KiB budget"});
  held.clear();
  CHECK(ValuesOf(One(engine.RunOp("Neg", {y})))[0] == -3);
  y = {};
  CHECK(StatsOf(engine, device).in_use.empty());
  CHECK(StatsOf(engine, device).peak_reserved <= Bytes::KiB(3 * 64));
}

TEST_CASE("results outlive a release and their engine, and feed another engine") {
  Rig rig{.accelerator = GENERATE(false, true), .cost_factor = kSlow};
  const OpOptions there = {.device = rig.accelerator ? "rigged" : "cpu"};
  OpTensor y;
  {
    const Engine engine = RiggedEngine(rig, kQuiet);
    y = One(engine.RunOp("Neg", {Filled({2}, 1)}, {}, there));
    Ok(engine.ReleaseAllDevices());
    CHECK(engine.op_stats().queued == 0);
    y = One(engine.RunOp("Add", {y, y}));
  }
  CHECK(ValuesOf(y) == Numbers{-2, -2});
  const Engine other = Ok(Engine::Create(kQuiet));
  CHECK(ValuesOf(One(other.RunOp("Abs", {y}, {}, {.device = "cpu"}))) == Numbers{2, 2});
}

// Random ops on random devices, beside the same arithmetic in plain C++.
Status RandomOpsAgree(const Engine& engine, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<std::pair<OpTensor, double>> values;
  for (const float value : {1.0F, -2.0F, 3.0F}) {
    GR_ASSIGN(const Tensor tensor, Tensor::From({5}, std::vector<float>(5, value)));
    values.emplace_back(tensor, value);
  }
  for (int i = 0; i < 150; ++i) {
    const auto [a, a_value] = values[random() % values.size()];
    const auto [b, b_value] = values[random() % values.size()];
    const char* const devices[] = {"", "cpu", "rigged:0", "rigged:1"};
    const OpOptions options = {.device = devices[random() % 4]};
    const std::pair<const char*, double> ops[] = {
        {"Add", a_value + b_value},
        {"Sub", a_value - b_value},
        {"MatMul", 5 * a_value * b_value}};  // Which the accelerators lack.
    const auto& [op, expected] = ops[random() % 3];
    GR_ASSIGN(const auto results, engine.RunOp(op, {a, b}, {}, options));
    // Small integers are exact.
    if (results[0].dims() == a.dims() && expected != 0 && std::abs(expected) < 1000)
      values[random() % values.size()] = {results[0], expected};
    if (random() % 8 != 0) continue;
    GR_ASSIGN(const Tensor read, results[0].Read());
    if (read.ToDoubles()[0] != expected) return Failed("op {} of seed {} is wrong", i, seed);
    if (random() % 4 == 0) GR_TRY(engine.ReleaseDevice("rigged:1"));
  }
  return {};
}

TEST_CASE("random ops from several threads cross devices and releases, and return every byte") {
  Rig rig{.accelerator = true, .missing_ops = {"MatMul"}};
  const Engine engine = RiggedEngine(
      rig, {.threads = 2, .log_level = LogLevel::kOff, .op_cache_size = 6, .op_queue_depth = 8});
  Status outcomes[3];
  {
    std::vector<std::jthread> threads;
    for (unsigned i = 0; i < 3; ++i)
      threads.emplace_back([&, i] { outcomes[i] = RandomOpsAgree(engine, i); });
  }
  for (const Status& outcome : outcomes) Ok(outcome);
  Ok(engine.DrainOps());
  engine.Trim();
  for (const char* const device : {"cpu", "rigged"}) CHECK(StatsOf(engine, device).in_use.empty());
}

}  // namespace
}  // namespace greenroom::test
