// Collectives and data-parallel training, among ranks in one process. tests/python/torch has real
// processes, and compares with PyTorch.

#include <atomic>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>
#include <future>
#include <utility>

#include "base/errors.h"
#include "device/registry.h"
#include "graph/tensor/shard.h"
#include "session/replicas.h"
#include "tests/ranks/checks.h"
#include "tests/support/op_trial.h"

namespace greenroom::test {
namespace {

using Ref = GraphBuilder::Ref;
using Kind = Collective::Kind;
using enum StatusCode;

Ranks OnHost(const Communicators& communicators, const EngineOptions& options = {.threads = 1}) {
  Ranks ranks;
  ranks.reserve(communicators.size());
  for (const auto& each : communicators)
    ranks.push_back({Ok(Engine::Create(options)), "cpu", each});
  return ranks;
}

// Adds the mean of `op` of the input to a variable.
Model Accumulator(const std::string& op, std::int64_t rows, std::int64_t width) {
  GraphBuilder g;
  const Ref x = g.Op(op, {g.Input("x", DType::kFloat32, {rows, width})});
  const Ref total = g.Variable("total", Filled({1, width}, 0));
  const Ref axis = g.Constant(Tensor::From<std::int64_t>({1}, {0}));
  g.Assign(total, g.Op("Add", {total, g.Op("ReduceMean", {x, axis})}));
  return Ok(g.Build());
}

TEST_CASE("collectives give what arithmetic says, and one rank needs no communicator") {
  const int count = GENERATE(1, 2, 3);
  const Granularity granularity = GENERATE(Granularity::kSegment, Granularity::kKernel);
  const Ranks ranks = OnHost(count == 1 ? Communicators(1) : ThreadRanks(count), {.threads = 2});
  CheckCollectiveOps(ranks, {.granularity = granularity});
}

TEST_CASE("a collective that makes no sense is refused by name") {
  const Rank rank = OnHost(ThreadRanks(2))[0];
  const auto compile = [&](const std::string& op, const TensorType& type, Attributes attributes) {
    GraphBuilder g;
    g.Output("y", g.Op("ai.greenroom." + op, {g.Input("x", type.dtype, type.dims)},
                       std::move(attributes)));
    return rank.engine.Compile(Ok(g.Build()), {.communicator = rank.communicator}).status();
  };
  Fails(compile("AllReduce", {DType::kBool, {2}}, {}), kInvalidArgument, {"cannot reduce bool"});
  Fails(compile("AllReduce", {DType::kInt32, {2}}, {{"reduction", "mean"}}), kInvalidArgument);
  Fails(compile("AllReduce", {}, {{"reduction", "product"}}), kInvalidArgument, {"product"});
  Fails(compile("AllGather", {}, {}), kInvalidArgument, {"scalar"});
  Fails(compile("ReduceScatter", {DType::kFloat32, {3}}, {}), kInvalidArgument, {"among 2"});
  Fails(compile("Broadcast", {}, {{"root", std::int64_t{2}}}), kInvalidArgument, {"root is 2"});
  for (const char* const op : {"AllReduce", "AllGather", "ReduceScatter", "Broadcast"})
    Fails(compile(op, {DType::kFloat32, {0, 3}}, {}), kInvalidArgument, {"empty"});
  Fails(rank.engine.Compile(Accumulator("Abs", 1, 1), {.data_parallel = true}), kInvalidArgument,
        {"needs a communicator"});
}

TEST_CASE("ranks with sharded weights train as one does on the joined batch") {
  const int count = GENERATE(2, 3);
  constexpr std::int64_t kWidth = 50;
  GraphBuilder g;
  Ref x = g.Input("x", DType::kFloat32, {InputSpec::kUnknown, kWidth});
  const auto waves = [](std::int64_t first, std::int64_t rows) {
    std::vector<float> values(rows * kWidth);
    for (std::int64_t i = first * kWidth; float& value : values) {
      value = std::sin(static_cast<float>(i * i % 101)) / 4;
      ++i;
    }
    return Floats({rows, kWidth}, values);
  };
  std::vector<Ref> weights;
  for (int layer = 0; layer < 3; ++layer) {
    weights.push_back(g.Variable(Format("w{}", layer), waves(layer, kWidth)));
    x = g.Op("Tanh", {g.Op("MatMul", {x, weights.back()})});
  }
  const Ref loss = g.Op("ReduceMean", {g.Op("Exp", {x})});
  const Optimizer optimizer{.epsilon = 1e-3, .max_gradient_norm = 0.01};
  g.Output("norm", Ok(g.Minimize(loss, weights, g.Constant(Tensor::Scalar(0.1)), optimizer)));
  const Model model = Ok(g.Build());
  const auto norms = [&](const Tensor& batch, CompileOptions options) -> Result<Numbers> {
    options.input_shapes["x"] = batch.dims();
    GR_ASSIGN(const Engine engine, Engine::Create({.threads = 1}));
    GR_ASSIGN(Session session, engine.Compile(model, options));
    Numbers all;
    for (int step = 0; step < 4; ++step) {
      GR_ASSIGN(const std::vector<Tensor> outputs, session.Run({batch}));
      all.push_back(outputs[0].ToDoubles()[0]);
    }
    GR_ASSIGN(const Tensor held, session.ReadVariable("w0"));
    if (options.shard_weights && held.size() == kWidth * kWidth) return Failed("w0 is whole");
    return all;
  };
  const Numbers alone = Ok(norms(waves(0, 4L * count), {}));
  std::vector<std::future<Result<Numbers>>> ranks;
  for (const auto& communicator : ThreadRanks(count)) {
    CompileOptions options{.communicator = communicator};
    options.data_parallel = options.shard_weights = true;
    ranks.push_back(
        std::async(std::launch::async, norms, waves(4L * communicator->rank(), 4), options));
  }
  for (auto& rank : ranks) CheckNear({{4}, Ok(rank.get())}, {{4}, alone}, 1e-4);
}

TEST_CASE("buckets, sharding, granularity and a budget change no bit of data-parallel training") {
  const int count = GENERATE(2, 3);
  const DeepTrainer trainer{.layers = 5, .batch = 512, .width = 32};
  const Communicators communicators = ThreadRanks(count);
  const Ranks ranks = OnHost(communicators);
  const Numbers expected = TrainTogether(ranks, trainer, {});
  const Bytes small = Bytes::KiB(9);
  CHECK((TrainTogether(ranks, trainer, {.bucket_size = small}) == expected));
  CHECK((TrainTogether(ranks, trainer, {.granularity = Granularity::kKernel}) == expected));
  const CompileOptions sharded{
      .bucket_size = small, .data_parallel = true, .shard_optimizer = true};
  CHECK((TrainTogether(ranks, trainer, sharded) == expected));

  const Bytes peak = ranks[0].Compile(trainer.Build(), sharded).stats().planned_bytes;
  const Bytes budget(peak.count() * 8 / 10);
  const Ranks tight = OnHost(
      communicators, {.threads = 1, .memory_budget = budget, .swap_directory = ScratchFolder()});
  CHECK((TrainTogether(tight, trainer, sharded) == expected));
  const SessionStats stats = tight[0].Compile(trainer.Build(), sharded).stats();
  CHECK(stats.planned_slowdown > 1);
  CHECK(stats.peak_bytes <= budget);
}

TEST_CASE("gradients are computed into their buckets, and the shards cover each weight") {
  const Rank rank = OnHost(ThreadRanks(2))[0];
  const Model model = DeepTrainer().Build();
  const Session alone = Ok(rank.engine.Compile(model));
  const Session together = rank.Compile(model, {.data_parallel = true});
  // The bucket's collective, and for each running mean, an assignment that was fused before.
  CHECK(together.stats().kernels <= alone.stats().kernels + 1 + DeepTrainer().layers);
  CHECK(together.Describe().find(" Copy") == std::string::npos);

  for (int ranks = 2; ranks < 9; ++ranks) {
    for (std::int64_t length = 2; length < 20; ++length) {
      std::int64_t covered = 0;
      for (int index = 0; index < ranks; ++index) {
        const Shard shard = ShardOf({1, length}, index, ranks).value_or(Shard());
        REQUIRE((shard.axis == 1 && shard.start >= 0 && shard.start <= covered));
        covered = shard.start + shard.count;
      }
      CHECK(covered == length);
    }
  }
}

// The kernel ends only once the collective has begun, and the collective only once the kernel has.
TEST_CASE("on one thread, a bucket travels while later kernels run") {
  const std::chrono::seconds patience(20);
  std::promise<void> exchanging;
  std::promise<void> computing;
  Communicators communicators = ThreadRanks(2);
  communicators[0] = Hooked(
      communicators[0], [&, first = true](const Collective& next, const auto& start) mutable {
        if (next.kind != Kind::kAllReduce || !std::exchange(first, false)) return start();
        exchanging.set_value();
        const bool met = computing.get_future().wait_for(patience) == std::future_status::ready;
        return met ? start() : Status(kFailed, "the kernels waited for the collective");
      });
  std::vector<Session> sessions;
  for (const Rank& rank : OnHost(communicators)) {
    const auto launch = [&, watches = sessions.empty()](const CustomLaunch& call) {
      *static_cast<float*>(call.outputs[0]) = 5;
      if (!watches) return Status();
      computing.set_value();
      const bool met = exchanging.get_future().wait_for(patience) == std::future_status::ready;
      return met ? Status() : Status(kFailed, "the collective waited for the kernels");
    };
    CustomOp late{.name = "late"};
    late.prepare = [=](const std::vector<TensorType>& inputs, const Attributes&) {
      return CustomKernel{.outputs = inputs, .launch = launch};
    };
    GraphBuilder g;
    const Ref x = g.Input("x", DType::kFloat32, {1});
    const Ref early = g.Op("Neg", {g.Op("ai.greenroom.AllReduce", {g.Op("Abs", {x})})});
    g.Output("y", g.Op("Add", {early, g.Op("ai.greenroom.AllReduce", g.Custom(late, {x}))}));
    sessions.push_back(rank.Compile(Ok(g.Build()), {.bucket_size = Bytes(4)}));
  }
  for (const auto& result : StepAll(sessions, [](size_t) { return Filled({1}, -1); }))
    CHECK(Ok(result)[0].ToDoubles() == Numbers{8});
}

TEST_CASE("ranks whose graphs differ are refused, and ranks whose batches differ are not") {
  const Ranks ranks = OnHost(ThreadRanks(2));
  const auto step_beside = [&](const std::string& op, std::int64_t rows, std::int64_t width) {
    std::vector<Session> sessions;
    sessions.push_back(ranks[0].Compile(Accumulator("Abs", 2, 3), {.data_parallel = true}));
    sessions.push_back(ranks[1].Compile(Accumulator(op, rows, width), {.data_parallel = true}));
    const auto results = StepAll(sessions, [&](size_t rank) {
      return rank == 0 ? Filled({2, 3}, 1) : Filled({rows, width}, 3);
    });
    CHECK(results[0].status().code() == results[1].status().code());
    const double expected = results[0].ok() ? 2 : 0;
    CHECK(Ok(sessions[0].ReadVariable("total")).ToDoubles() == Numbers(3, expected));
    return results[0].status();
  };
  Fails(step_beside("Relu", 2, 3), kInvalidArgument, {"graphs differ", "other ops"});
  Fails(step_beside("Abs", 2, 4), kInvalidArgument, {"graphs differ", "rank 1 exchanges 16 B"});
  Ok(step_beside("Abs", 5, 3));
}

TEST_CASE(
    "a lost rank gives an error in time, and what the library may still write is left to it") {
  const Communicators communicators = ThreadRanks(2, std::chrono::seconds(2));
  Collective dropped;
  {
    Ranks ranks = OnHost(communicators);
    ranks[0].communicator =
        Hooked(communicators[0], [&](const Collective& next, const auto& start) {
          dropped = next;
          return start();
        });
    const auto pool = Ok(ranks[0].engine.registry().Open({"cpu"}))->allocator();
    const Session session = CheckLostRank(ranks);
    CHECK(pool->stats().in_use >= pool->stats().persistent + Bytes(dropped.count * sizeof(float)));
  }
  // The engines are gone when the other rank turns up after all.
  std::vector<float> late(dropped.count);
  dropped.input = dropped.output = late.data();
  Ok(communicators[1]->Start(dropped));
  CHECK(Ok(communicators[1]->Wait({})));
}

TEST_CASE("a run's own deadline ends a wait for other ranks, and names the collective") {
  Session session =
      OnHost(ThreadRanks(2))[0].Compile(Accumulator("Abs", 1, 1), {.data_parallel = true});
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(1);
  Fails(session.Run({Filled({1, 1}, 1)}, {.deadline = deadline}), kDeadlineExceeded,
        {"deadline passed", "exchange for total", "waiting for other ranks"});
}

TEST_CASE("a rank whose step fails between two collectives leaves the group") {
  std::atomic<int> sums = 0;
  Communicators communicators = ThreadRanks(2, std::chrono::seconds(2));
  communicators[0] = Hooked(communicators[0], [&](const Collective& next, const auto& start) {
    sums += next.kind == Kind::kAllReduce ? 1 : 0;
    return start();
  });
  GraphBuilder g;
  const Ref index = g.Op("ai.greenroom.AllReduce", {g.Input("x", DType::kInt64, {1})});
  const Ref own = g.Op("Add", {index, g.Input("own", DType::kInt64, {1})});
  g.Output("y",
           g.Op("ai.greenroom.AllReduce", {g.Op("Gather", {g.Constant(Filled({3}, 1)), own})}));
  const Ranks ranks = OnHost(communicators);
  Session bad = ranks[0].Compile(Ok(g.Build()));
  Session good = ranks[1].Compile(Ok(g.Build()));
  const auto number = [](std::int64_t value) {
    return Ok(Tensor::From<std::int64_t>({1}, {value}));
  };

  const RunHandle waiting = good.RunAsync({number(0), number(0)});
  Fails(bad.Run({number(0), number(9)}), kFailed, {"Gather"});
  Fails(bad.Run({number(0), number(0)}), kFailed, {"has left the others", "Gather"});
  Fails(waiting.Wait(), kDeadlineExceeded, {"bucket 2 of 2"});
  CHECK(sums == 1);
}

TEST_CASE("a rank whose step fails after its last collective leaves the group") {
  const bool in_stages = GENERATE(false, true);
  GraphBuilder g;
  Ref index = g.Op("ai.greenroom.AllReduce", {g.Input("x", DType::kInt64, {1})});
  if (in_stages) index = g.Op("Add", {index, g.Op("NonZero", {index})});
  g.Output("y", g.Op("Gather", {g.Constant(Filled({3}, 1)), index}));
  const Ranks ranks = OnHost(ThreadRanks(2));
  std::vector<Session> sessions;
  for (const Rank& rank : ranks) sessions.push_back(rank.Compile(Ok(g.Build())));
  for (const auto& result :
       StepAll(sessions, [](size_t) { return Ok(Tensor::From<std::int64_t>({1}, {9})); }))
    Fails(result, kFailed, {"Gather"});
  for (const Rank& rank : ranks) Fails(rank.communicator->health(), kFailed, {"has left"});
}

TEST_CASE("runs in stages take turns, and average the outputs that are asked for") {
  GraphBuilder g;
  const Ref x = g.Input("x", DType::kFloat32, {InputSpec::kUnknown});
  const Ref sum = g.Op("ai.greenroom.AllReduce", {x});
  const Ref places =
      g.Op("Reshape", {g.Op("NonZero", {sum}), g.Constant(Tensor::From<std::int64_t>({1}, {-1}))});
  g.Output("y", g.Op("Add", {sum, g.Op("Gather", {x, places})}));
  std::vector<Session> sessions;
  std::vector<RunHandle> runs;
  for (const Rank& rank : OnHost(ThreadRanks(2), {.threads = 2})) {
    const double scale = sessions.empty() ? 1 : 3;
    Session& session = sessions.emplace_back(rank.Compile(
        Ok(g.Build()), {.dynamic_shapes = true, .data_parallel = true, .averaged_outputs = {"y"}}));
    for (int i = 1; i <= 4; ++i) runs.push_back(session.RunAsync({Filled({i}, scale * i)}));
    if (sessions.size() > 1) continue;
    // The first run still waits for the other rank.
    const RunHandle unwanted = session.RunAsync({Filled({1}, 1)});
    unwanted.Cancel();
    Fails(unwanted.Wait(), kCancelled);
  }
  for (size_t i = 0; i < runs.size(); ++i) {
    const size_t size = i % 4 + 1;
    CHECK(Ok(runs[i].Wait())[0].ToDoubles() == Numbers(size, 6.0 * static_cast<double>(size)));
  }
}

TEST_CASE("a dynamic session shares its variables before it runs, and takes a batch of one row") {
  const Ranks ranks = OnHost(ThreadRanks(2));
  GraphBuilder g;
  const Ref x = g.Op("Abs", {g.Input("x", DType::kFloat32, {InputSpec::kUnknown, 1})});
  const Ref weight = g.Variable("weight", Filled({1, 1}, 0));
  const Ref bias = g.Variable("bias", Filled({1, 1}, 0));
  const Ref product = g.Op("MatMul", {g.Op("Transpose", {x}), x});
  g.Assign(bias, g.Op("ReduceSum", {x, g.Constant(Tensor::From<std::int64_t>({1}, {0}))}));
  g.Assign(weight, g.Op("Add", {weight, product}));
  const Ref count = g.Variable("count", Filled({1, 1}, 0));
  g.Output("steps", g.Assign(count, g.Op("Add", {count, g.Constant(Filled({}, 1))})));
  std::vector<Session> sessions;
  for (const Rank& rank : ranks)
    sessions.push_back(
        rank.Compile(Ok(g.Build()), {.dynamic_shapes = true, .data_parallel = true}));
  Ok(sessions[0].WriteVariable("weight", Filled({1, 1}, 10)));
  auto other = std::async(std::launch::async,
                          [&] { return BroadcastVariables(sessions[1], *ranks[1].communicator); });
  Ok(BroadcastVariables(sessions[0], *ranks[0].communicator));
  Ok(other.get());
  for (const auto& result :
       StepAll(sessions, [](size_t rank) { return Filled({rank == 0 ? 3 : 1, 1}, 2); }))
    Ok(result.status());
  for (Session& session : sessions) {
    CHECK(Ok(session.ReadVariable("weight")).ToDoubles() == Numbers{18});
    CHECK(Ok(session.ReadVariable("bias")).ToDoubles() == Numbers{4});
  }

  // A count that is read waits for the comparison too.
  sessions[1] = ranks[1].Compile(Accumulator("Abs", 2, 1), {.data_parallel = true});
  for (const auto& result : StepAll(sessions, [](size_t) { return Filled({2, 1}, 2); }))
    Fails(result, kInvalidArgument, {"graphs differ"});
  CHECK(Ok(sessions[0].ReadVariable("count")).ToDoubles() == Numbers{1});
}

}  // namespace
}  // namespace greenroom::test
