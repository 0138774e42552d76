#include "actors/step/input_prefetcher.h"

#include <utility>

namespace greenroom {

InputPrefetcher::InputPrefetcher(const Program& program) : program_(program) {
  if (!program.inputs_only_uploaded && !program.ports_on_device) return;
  const Bytes alignment = program.devices.front()->device().info().alignment;
  for (const Program::Port& input : program.inputs) {
    offsets_.push_back(size_);
    size_ += input.type.bytes().RoundedUpTo(alignment);
  }
}

bool InputPrefetcher::Reserve() {
  if (size_.empty()) return false;
  if (buffers_[0].data != nullptr) return true;
  Allocator& allocator = *program_.devices.front()->allocator();
  const MemoryStats stats = allocator.stats();
  const Bytes each = allocator.Footprint(size_);
  if (allocator.Footprint(stats.in_use) + program_.planned.step_footprint + each + each >
      stats.limit)
    return false;
  return allocator.Allocate(std::array{size_, size_}, Lifetime::kTransient, {}, buffers_).ok();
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
  for (Block& buffer : buffers_) {
    if (buffer.data != nullptr)
      status.Update(program_.devices.front()->allocator()->Free(std::exchange(buffer, {})));
  }
  return status;
}

}  // namespace greenroom
