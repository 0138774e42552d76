#include "device/collective/host_exchange.h"

#include <atomic>
#include <map>
#include <span>
#include <utility>

#include "base/errors.h"
#include "graph/tensor/shard.h"
#include "graph/tensor/strided_copy.h"

namespace greenroom {
namespace {

Status Exchange(Communicator& communicator, std::string_view name, Collective::Kind kind,
                const Tensor& input, const Tensor& output, std::function<bool()> unwanted) {
  if (input.size() == 0) return {};
  const std::string label =
      Format("{} ({})", name, kind == Collective::Kind::kAllGather ? "AllGather" : "Broadcast");
  const Collective collective{.kind = kind,
                              .count = input.type().bytes().count(),
                              .input = input.data(),
                              .output = output.data()};
  const auto forfeit = [&] {
    KeepForever(input.storage());
    KeepForever(output.storage());
  };
  return communicator.Run(label, collective, {nullptr, std::move(unwanted), forfeit}).In(label);
}

Status Compare(std::span<const Intent> intents) {
  const auto summary = [&](size_t rank) {
    const Intent& intent = intents[rank];
    return Format("rank {} exchanges {}{}", rank, Bytes(intent.bytes).ToString(),
                  intent.count > 0 ? Format(" in {} buckets", intent.count) : " outside a step");
  };
  std::map<std::uint64_t, size_t> first_with_shapes;
  for (size_t rank = 0; rank < intents.size(); ++rank) {
    if (intents[rank].exchanges != intents[0].exchanges) {
      return InvalidArgument(
          "the ranks' graphs differ in the names, types or order of their tensors: {}, and {}",
          summary(0), summary(rank));
    }
    const size_t alike = first_with_shapes.try_emplace(intents[rank].shapes, rank).first->second;
    if (intents[rank].graph != intents[alike].graph) {
      return InvalidArgument(
          "the ranks' graphs differ: ranks {} and {} apply other ops to inputs of the same shapes",
          alike, rank);
    }
  }
  return {};
}

}  // namespace

Status Agree(Communicator& communicator, std::string_view name, const Intent& intent,
             std::function<bool()> unwanted) {
  GR_TRY(communicator.Expect(0).In(name));
  GR_ASSIGN(const Tensor own, Tensor::FromBytes({DType::kUint8, {sizeof intent}},
                                                std::as_bytes(std::span(&intent, 1))));
  GR_ASSIGN(const Tensor all, GatherFromAll(communicator, name, own, std::move(unwanted)));
  GR_TRY(Compare({all.data<Intent>(), static_cast<size_t>(communicator.ranks())}));
  return communicator.Expect(intent.count);
}

Result<Tensor> GatherFromAll(Communicator& communicator, std::string_view name, const Tensor& own,
                             std::function<bool()> unwanted) {
  TensorType stacked = own.type();
  stacked.dims.insert(stacked.dims.begin(), communicator.ranks());
  GR_ASSIGN(const Tensor input, own.Clone());
  GR_ASSIGN(Tensor output, Tensor::Allocate(stacked));
  GR_TRY(Exchange(communicator, name, Collective::Kind::kAllGather, input, output,
                  std::move(unwanted)));
  return output;
}

Result<Tensor> TakeFromFirst(Communicator& communicator, std::string_view name, const Tensor& own) {
  GR_ASSIGN(Tensor copy, own.Clone());
  GR_TRY(Exchange(communicator, name, Collective::Kind::kBroadcast, copy, copy, nullptr));
  return copy;
}

Result<Tensor> GatherShards(Communicator& communicator, std::string_view name, const Tensor& own,
                            const Dims& whole) {
  const int ranks = communicator.ranks();
  const Layout layout = Layout::Dense(whole);
  const auto place_of = [&](int rank) {
    const std::optional<Shard> shard = ShardOf(whole, rank, ranks);
    return shard ? shard->Within(layout) : layout;
  };
  if (own.dims() != place_of(0).dims) {
    return InvalidArgument("{}: {} is not a rank's part of {}", name, ToString(own.dims()),
                           ToString(whole));
  }
  GR_ASSIGN(const Tensor parts, GatherFromAll(communicator, name, own));
  GR_ASSIGN(Tensor joined, Tensor::Allocate({own.dtype(), whole}));
  Layout part = Layout::Dense(own.dims());
  // Where shards overlap, their owner is the earliest rank.
  for (int rank = ranks - 1; rank >= 0 && own.size() > 0; --rank) {
    part.offset = rank * own.size();
    StridedCopy(part, place_of(rank), SizeOf(own.dtype())).Run(parts.data(), joined.data());
  }
  return joined;
}

void KeepForever(std::shared_ptr<void> memory) {
  // A list, so that leak checkers see that the memory is kept on purpose.
  struct Kept {
    std::shared_ptr<void> memory;
    const Kept* next = nullptr;
  };
  static std::atomic<const Kept*> head = nullptr;
  auto* const kept = new Kept{std::move(memory)};
  kept->next = head.exchange(kept);
}

}  // namespace greenroom
