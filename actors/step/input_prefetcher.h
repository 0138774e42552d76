#pragma once

#include <vector>

#include "graph/tensor/tensor.h"
#include "program/program.h"

namespace greenroom {

// Uploads the next batch of a queue while a step computes, into one of two buffers on the device
// that take turns. The next step then copies within the device, so its kernels' addresses stay put.
// Only the DataSourceActor calls it, except for Release at the end of a run.
class InputPrefetcher {
 public:
  explicit InputPrefetcher(const Program& program);

  // Takes the buffers from the pool, once in a run. False if the program cannot use them, or the
  // budget has no room for them beside a step.
  bool Reserve();

  // Queues the copies of `batch`, which must live until they complete.
  Status Upload(const std::vector<Tensor>& batch, Stream& stream);
  // Where input `i` of the batch that was uploaded last lies.
  std::byte* Uploaded(size_t i) const { return blocks_[turn_ * program_.inputs.size() + i].data; }

  // No copy may be under way.
  Status Release();

 private:
  const Program& program_;
  std::vector<Bytes> sizes_;  // Of each input, twice over.
  Bytes total_;
  std::vector<Block> blocks_;
  size_t turn_ = 0;
};

}  // namespace greenroom
