// The NCCL provider on real GPUs, with ranks in one process.

#include <numeric>

#include "device/collective/providers.h"
#include "device/cuda/cuda_backend.h"
#include "tests/conformance/device_buffer.h"
#include "tests/conformance/device_under_test.h"
#include "tests/ranks/checks.h"

namespace greenroom::test {
namespace {

Ranks TwoGpus(Communicator::Seconds timeout) {
  if (CudaBackend().device_count() < 2) SKIP("it needs two GPUs");
  Ranks ranks;
  for (const auto& each : ConnectAll(ThreadRanks(2, timeout), ConnectNccl))
    ranks.push_back({Ok(Engine::Create()), "cuda:" + std::to_string(each->rank()), each});
  return ranks;
}

// A graph leaves out the collectives of a single rank, so this calls the provider itself.
TEST_CASE("NCCL connects, and makes each collective on one GPU", "[nccl]") {
  using enum Collective::Kind;
  const DeviceUnderTest gpu;
  const std::shared_ptr<Communicator> rank = Ok(ConnectNccl(ThreadRanks(1)[0]));
  const auto stream = Ok(gpu.device().CreateStream());
  std::vector<float> values(1000);
  const Bytes size(values.size() * sizeof(float));
  const DeviceBuffer input(gpu.device(), size);
  const DeviceBuffer output(gpu.device(), size);
  for (const Collective::Kind kind : {kAllReduce, kAllGather, kReduceScatter, kBroadcast}) {
    std::iota(values.begin(), values.end(), static_cast<float>(kind));
    const auto bytes = std::as_bytes(std::span(values));
    Write(*stream, input.data(), bytes);
    std::byte* const result =
        kind == kAllReduce || kind == kBroadcast ? input.data() : output.data();
    const Collective collective{.kind = kind,
                                .operation = Collective::Operation::kMean,
                                .dtype = DType::kFloat32,
                                .count = values.size(),
                                .input = input.data(),
                                .output = result,
                                .on_device = true,
                                .stream = stream->handle()};
    Ok(stream->Launch("test", [&] {
      return rank->Run("test", collective, {.stream = stream.get(), .forfeit = [] {}});
    }));
    CHECK((Read(*stream, result, size) == HostBytes(bytes.begin(), bytes.end())));
  }
}

TEST_CASE("two GPUs exchange tensors and train to the same bits", "[nccl]") {
  const Ranks ranks = TwoGpus(std::chrono::minutes(1));
  CheckCollectiveOps(ranks);
  const Numbers weights = TrainTogether(ranks, {}, {.bucket_size = Bytes::KiB(32)});
  CHECK((TrainTogether(ranks, {}, {.shard_optimizer = true}) == weights));
}

TEST_CASE("a GPU whose peer drops out gets an error", "[nccl]") {
  CheckLostRank(TwoGpus(std::chrono::seconds(20)));
}

}  // namespace
}  // namespace greenroom::test
