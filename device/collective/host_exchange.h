// Collectives outside a graph, on tensors in host memory. They block, and an error starts with
// `name`. The library works on copies, so the caller's tensors are safe whatever happens.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>

#include "device/collective/communicator.h"
#include "graph/tensor/tensor.h"

namespace greenroom {

// What a rank is about to do. Whatever consists of collectives begins by comparing these, because a
// library that is given different ones on two ranks may hang, abort or mix their data.
struct Intent {
  std::uint64_t exchanges = 0;  // A digest of the collectives.
  std::uint64_t count = 0;      // How many of them will follow, if that is known.
  std::uint64_t bytes = 0;
  // Ranks whose `shapes` are equal must have the same `graph` too.
  std::uint64_t shapes = 0;
  std::uint64_t graph = 0;
};

// A refusal comes on all ranks, and leaves the communicator usable.
Status Agree(Communicator& communicator, std::string_view name, const Intent& intent,
             std::function<bool()> unwanted = nullptr);

// Every rank's tensor, along a new first axis.
Result<Tensor> GatherFromAll(Communicator& communicator, std::string_view name, const Tensor& own,
                             std::function<bool()> unwanted = nullptr);
// Rank 0's tensor.
Result<Tensor> TakeFromFirst(Communicator& communicator, std::string_view name, const Tensor& own);
// The tensor of shape `whole` of which each rank has its Shard.
Result<Tensor> GatherShards(Communicator& communicator, std::string_view name, const Tensor& own,
                            const Dims& whole);

// Keeps `memory` for as long as the process lives.
void KeepForever(std::shared_ptr<void> memory);

}  // namespace greenroom
