#include "tests/ranks/checks.h"

#include <algorithm>
#include <cmath>
#include <future>

#include "graph/graph_builder.h"

namespace greenroom::test {

Session Rank::Compile(const Model& model, CompileOptions options) const {
  options.device = device;
  options.communicator = communicator;
  return Ok(engine.Compile(model, options));
}

Communicators ConnectAll(
    const Communicators& hosts,
    const std::function<Result<std::shared_ptr<Communicator>>(std::shared_ptr<Communicator>)>&
        connect) {
  std::vector<std::future<Result<std::shared_ptr<Communicator>>>> pending;
  pending.reserve(hosts.size());
  for (const auto& host : hosts) pending.push_back(std::async(std::launch::async, connect, host));
  Communicators connected;
  connected.reserve(hosts.size());
  for (auto& each : pending) connected.push_back(Ok(each.get()));
  return connected;
}

std::vector<Result<std::vector<Tensor>>> StepAll(std::vector<Session>& sessions,
                                                 const std::function<Tensor(size_t)>& input_of) {
  std::vector<RunHandle> runs;
  runs.reserve(sessions.size());
  for (Session& session : sessions) runs.push_back(session.RunAsync({input_of(runs.size())}));
  std::vector<Result<std::vector<Tensor>>> results;
  results.reserve(runs.size());
  for (const RunHandle& run : runs) results.push_back(run.Wait());
  return results;
}

void CheckCollectiveOps(const Ranks& ranks, const CompileOptions& options) {
  using Ref = GraphBuilder::Ref;
  constexpr std::int64_t kWidth = 5;
  const auto count = static_cast<std::int64_t>(ranks.size());
  const std::int64_t rows = 2 * count;
  const auto element = [](std::int64_t rank, std::int64_t i) {
    return static_cast<float>((rank * 7 + i * 3) % 11 - 5);
  };

  std::vector<Session> sessions;
  for (const Rank& rank : ranks) {
    GraphBuilder g;
    const auto ours = [&](const std::string& op, Ref input, Attributes attributes = {}) {
      return g.Op("ai.greenroom." + op, {input}, std::move(attributes));
    };
    const Ref x = g.Input("x", DType::kFloat32, {rows, kWidth});
    const Ref negated = g.Op("Neg", {x});
    const Ref whole = g.Op("Cast", {x}, {{"to", std::int64_t{7}}});
    const Ref sum = ours("AllReduce", x);
    g.Output("sum", sum);
    g.Output("max", ours("AllReduce", negated, {{"reduction", "max"}}));
    g.Output("untouched", g.Op("Abs", {negated}));
    g.Output("min", ours("AllReduce", whole, {{"reduction", "min"}}));
    g.Output("mean of a sum", ours("AllReduce", sum, {{"reduction", "mean"}}));
    g.Output("gathered", ours("AllGather", g.Op("Transpose", {g.Op("Relu", {x})})));
    g.Output("ranks",
             ours("AllGather", g.Constant(Filled({1}, static_cast<float>(sessions.size())))));
    g.Output("scattered", ours("ReduceScatter", x));
    g.Output("last", ours("Broadcast", whole, {{"root", count - 1}}));
    sessions.push_back(rank.Compile(Ok(g.Build()), options));
  }

  Numbers sum(rows * kWidth);
  Numbers least(sum.size(), 5);
  Numbers last(sum.size());
  Numbers gathered;
  Numbers numbers;
  std::vector<Tensor> inputs;
  for (std::int64_t rank = 0; rank < count; ++rank) {
    std::vector<float> own(sum.size());
    for (std::int64_t i = 0; i < rows * kWidth; ++i) {
      last[i] = own[i] = element(rank, i);
      sum[i] += own[i];
      least[i] = std::min(least[i], last[i]);
      gathered.push_back(std::max(element(rank, i % rows * kWidth + i / rows), 0.0F));
    }
    numbers.push_back(static_cast<double>(rank));
    inputs.push_back(Floats({rows, kWidth}, own));
  }
  for (int step = 0; step < 3; ++step) {
    const auto results = StepAll(sessions, [&](size_t rank) { return inputs[rank]; });
    for (std::int64_t rank = 0; rank < count; ++rank) {
      const std::vector<Tensor> outputs = Ok(results[rank]);
      CHECK(outputs[0].ToDoubles() == sum);
      const Numbers most = outputs[1].ToDoubles();
      const Numbers untouched = outputs[2].ToDoubles();
      const Numbers mean = outputs[4].ToDoubles();
      for (std::int64_t i = 0; i < rows * kWidth; ++i) {
        REQUIRE(most[i] == -least[i]);
        REQUIRE(untouched[i] == std::abs(element(rank, i)));
        REQUIRE(std::abs(mean[i] - sum[i]) < 1e-5);
      }
      CHECK(outputs[3].ToDoubles() == least);
      CHECK(outputs[5].dims() == Dims{count * kWidth, rows});
      CHECK(outputs[5].ToDoubles() == gathered);
      CHECK(outputs[6].ToDoubles() == numbers);
      const auto part = sum.begin() + rank * 2 * kWidth;
      CHECK(outputs[7].ToDoubles() == Numbers(part, part + 2 * kWidth));
      CHECK(outputs[8].ToDoubles() == last);
    }
  }
}

Numbers TrainTogether(const Ranks& ranks, const DeepTrainer& trainer, CompileOptions options) {
  options.data_parallel = true;
  std::vector<Session> sessions;
  sessions.reserve(ranks.size());
  for (const Rank& rank : ranks) sessions.push_back(rank.Compile(trainer.Build(), options));
  for (size_t step = 0; step < 3; ++step) {
    const auto batch = [&](size_t rank) {
      return DeepTrainer::Noise({trainer.batch, trainer.width}, 100 * step + rank);
    };
    for (const auto& result : StepAll(sessions, batch)) Ok(result.status());
  }
  std::vector<Numbers> records(ranks.size());
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    for (const auto& [name, type] : sessions[rank].variables()) {
      if (name.starts_with("mean") || name.starts_with("square")) continue;
      const Numbers values = Ok(sessions[rank].ReadVariable(name)).ToDoubles();
      records[rank].insert(records[rank].end(), values.begin(), values.end());
    }
    CHECK((records[rank] == records[0]));
  }
  return records[0];
}

Session CheckLostRank(Ranks ranks) {
  const DeepTrainer trainer{.layers = 2, .batch = 4, .width = 8};
  const Tensor batch = DeepTrainer::Noise({trainer.batch, trainer.width}, 0);
  ranks[1].communicator =
      Hooked(ranks[1].communicator, [sums = 0](const Collective& next, const auto& start) mutable {
        const bool drops_out = next.kind == Collective::Kind::kAllReduce && ++sums == 2;
        return drops_out ? Status(StatusCode::kFailed, "unplugged") : start();
      });
  std::vector<Session> sessions;
  sessions.reserve(ranks.size());
  for (const Rank& rank : ranks)
    sessions.push_back(rank.Compile(trainer.Build(), {.data_parallel = true}));
  const auto step = [&] { return StepAll(sessions, [&](size_t) { return Ok(batch.Clone()); }); };
  for (const auto& result : step()) Ok(result.status());

  const Numbers before = Ok(sessions[0].ReadVariable("weight0")).ToDoubles();
  const auto results = step();
  Fails(results[0], StatusCode::kDeadlineExceeded,
        {"bucket 1 of 1", "AllReduce", "rank 0 of 2", "updated no variable"});
  Fails(results[1], StatusCode::kFailed, {"bucket 1 of 1", "unplugged"});
  CHECK(Ok(sessions[0].ReadVariable("weight0")).ToDoubles() == before);
  for (const auto& result : step()) Fails(result, StatusCode::kFailed, {"has left the others"});
  return std::move(sessions[0]);
}

}  // namespace greenroom::test
