#include "actors/step/input_prefetcher.h"

#include <algorithm>
#include <utility>

namespace greenroom {

InputPrefetcher::InputPrefetcher(const Program& program) : program_(program) {
  if (!program.inputs_only_uploaded && !program.ports_on_device) return;
  const Bytes alignment = program.devices.front()->device().info().alignment;
  for (size_t i = 0; i < 2 * program.inputs.size(); ++i) {
    sizes_.push_back(program.inputs[i % program.inputs.size()].type.bytes());
    total_ += std::max(sizes_.back(), alignment).RoundedUpTo(alignment);
  }
}

bool InputPrefetcher::Reserve() {
  if (sizes_.empty()) return false;
  if (!blocks_.empty()) return true;
  Allocator& allocator = *program_.devices.front()->allocator();
  const MemoryStats stats = allocator.stats();
  if (allocator.Footprint(stats.in_use) + program_.planned.step_footprint +
          allocator.Footprint(total_) >
      stats.limit)
    return false;
  // End to end, so that the small inputs take no pages of their own from the step.
  std::vector<Block> blocks(sizes_.size());
  if (!allocator.AllocateContiguous(sizes_, Lifetime::kTransient, blocks).ok()) return false;
  blocks_ = std::move(blocks);
  return true;
}

Status InputPrefetcher::Upload(const std::vector<Tensor>& batch, Stream& stream) {
  turn_ = 1 - turn_;
  for (size_t i = 0; i < batch.size(); ++i) {
    const Bytes size = program_.inputs[i].type.bytes();
    if (!size.empty())
      GR_TRY(stream.Copy(Uploaded(i), batch[i].data(), size, CopyDirection::kHostToDevice));
  }
  return {};
}

Status InputPrefetcher::Release() {
  Status status;
  for (const Block& block : std::exchange(blocks_, {}))
    status.Update(program_.devices.front()->allocator()->Free(block));
  return status;
}

}  // namespace greenroom
