#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "device/collective/communicator.h"
#include "device/kernel.h"

namespace greenroom {

// A collective on one bucket. Its input and its output are whole buckets, in which the tensors lie
// at fixed offsets. A CollectiveActor runs it, since it needs the program's communicator.
class CollectiveKernel final : public Kernel {
 public:
  struct Part {
    Bytes offset;
    Layout layout;  // Dense in some order.
  };

  // `parts` are the places of the node's inputs.
  CollectiveKernel(const Graph& graph, const Node& node, const std::vector<Part>& parts,
                   bool on_device);

  bool on_device() const { return shape_.on_device; }
  Bytes size() const { return size_; }  // Of the input.
  // Of all that the ranks must agree on.
  std::uint64_t digest() const { return digest_; }

  // Readies the input, which it may change, and says what to exchange.
  Collective Prepare(std::byte* input, std::byte* output, int ranks) const;

  Status Launch(const LaunchArgs& args) const override;

 private:
  Collective shape_;
  Bytes size_;
  std::vector<std::pair<Bytes, Bytes>> gaps_;  // The starts and sizes of the padding.
  std::uint64_t digest_ = 0;
};

}  // namespace greenroom
