#pragma once

#include <memory>
#include <mutex>

#include "device/cuda/cuda_stream.h"
#include "memory/pool/swap_space.h"

namespace greenroom::cuda {

// Swaps in one direction, on a copy stream of its own that it creates at the first swap. The two
// directions thus overlap with each other and with kernels. Thread-safe.
class SwapLane {
 public:
  // `source` is the allocator of the blocks that it moves, and `target` of those that they move to.
  SwapLane(const StreamResources& resources, CopyDirection direction, Allocator& source,
           Allocator& target)
      : resources_(resources), direction_(direction), source_(source), target_(target) {}

  // Copies `from` into `to`, a new block of the target's. It frees `from` behind the copy if it
  // succeeds, and `to` if it fails.
  Result<PendingBlock> Move(const PendingBlock& from, const Block& to);

 private:
  Result<std::shared_ptr<Event>> QueueCopy(const PendingBlock& from, const Block& to);

  const StreamResources& resources_;
  const CopyDirection direction_;
  Allocator& source_;
  Allocator& target_;
  std::mutex mutex_;
  std::unique_ptr<Stream> stream_;
};

}  // namespace greenroom::cuda
