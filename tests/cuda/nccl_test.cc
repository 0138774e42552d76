#include "tests/emulated_cuda/nccl.h"

#include <cmath>

#include "tests/cuda/emulated_engine.h"
#include "tests/ranks/checks.h"

namespace greenroom::test {
namespace {

Ranks OnGpus(const cuda::EmulatedCuda& gpus, const Communicators& communicators) {
  Ranks ranks;
  ranks.reserve(communicators.size());
  for (const auto& each : communicators)
    ranks.push_back({EmulatedEngine(gpus), Format("cuda:{}", each->rank()), each});
  return ranks;
}

Communicators WithNccl(const Communicators& hosts) {
  return ConnectAll(hosts, [](std::shared_ptr<Communicator> host) {
    return nccl::Connect(cuda::EmulatedNccl(), std::move(host), "cuda");
  });
}

TEST_CASE("NCCL makes each collective in device memory, and breaks no rule of the runtime") {
  const cuda::EmulatedGpus gpus({.device_count = 3, .delay_seed = 5});
  const Ranks ranks = OnGpus(gpus, WithNccl(ThreadRanks(3)));
  CheckCollectiveOps(ranks);
  CheckCollectiveOps(ranks, {.granularity = Granularity::kKernel});
}

TEST_CASE("GPUs train together over NCCL, and through host memory, as CPUs do") {
  const cuda::EmulatedGpus gpus({.device_count = 2, .delay_seed = 8});
  const DeepTrainer trainer{.layers = 3, .batch = 16, .width = 16};
  const Communicators hosts = ThreadRanks(2);
  const Ranks ranks = OnGpus(gpus, WithNccl(hosts));
  const CompileOptions options{.bucket_size = Bytes::KiB(1), .data_parallel = true};
  const Numbers weights = TrainTogether(ranks, trainer, options);
  const std::string plan = ranks[0].Compile(trainer.Build(), options).Describe();
  CHECK(plan.substr(plan.find("CollectiveActor"), 32).find("cuda:0") != std::string::npos);
  CHECK(TrainTogether(ranks, trainer, {.shard_optimizer = true}) == weights);
  CHECK(TrainTogether(OnGpus(gpus, hosts), trainer, options) == weights);

  Ranks on_host = ranks;
  for (Rank& rank : on_host) rank.device = "cpu";
  const Numbers expected = TrainTogether(on_host, trainer, {});
  for (size_t i = 0; i < expected.size(); ++i) REQUIRE(std::abs(weights[i] - expected[i]) < 1e-4);
}

TEST_CASE("a collective that a GPU waits for in vain is aborted, and its memory returns") {
  const cuda::EmulatedGpus gpus({.device_count = 2, .delay_seed = 3});
  CheckLostRank(OnGpus(gpus, WithNccl(ThreadRanks(2, std::chrono::seconds(3)))));
}

}  // namespace
}  // namespace greenroom::test
