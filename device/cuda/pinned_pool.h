#pragma once

#include <memory>

#include "device/cuda/context.h"
#include "memory/pool/caching_pool.h"

namespace greenroom::cuda {

// Page-locked host memory, which the GPU can copy without the host's help and can address. The
// system cannot page it out, so it is capped, and sizes round up to a page and no further.
// Thread-safe.
class PinnedPool {
 public:
  PinnedPool(std::shared_ptr<Context> context, Bytes limit);

  const std::shared_ptr<CachingPool>& blocks() const { return blocks_; }
  // One block. Its error names the cap.
  Result<Block> Allocate(Bytes size) const;
  // Whether all of the range lies in this pool's memory.
  bool Contains(const void* data, Bytes size) const;

 private:
  class Source;

  const Source* source_;  // Owned by blocks_.
  std::shared_ptr<CachingPool> blocks_;
};

}  // namespace greenroom::cuda
