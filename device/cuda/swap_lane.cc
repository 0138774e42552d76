#include "device/cuda/swap_lane.h"

#include <tuple>

namespace greenroom::cuda {
namespace {

// No program has this many streams, so nobody gets a swapped block before its copy ends.
constexpr StreamId kSwapStream(0xfffffffe);

}  // namespace

Result<PendingBlock> SwapLane::Move(const PendingBlock& from, const Block& to) {
  const std::scoped_lock lock(mutex_);
  const Result<std::shared_ptr<Event>> copied = QueueCopy(from, to);
  const Status status =
      copied.ok() ? source_.Free(from.block, kSwapStream, *copied) : copied.status();
  if (status.ok()) return PendingBlock{to, *copied};
  // The copy may be queued, and both blocks must be idle before their owners have them again.
  if (stream_ != nullptr) std::ignore = Synchronize(*stream_);
  std::ignore = target_.Free(to);
  return status;
}

Result<std::shared_ptr<Event>> SwapLane::QueueCopy(const PendingBlock& from, const Block& to) {
  if (stream_ == nullptr) {
    GR_ASSIGN(stream_, MakeStream(resources_));
  }
  if (from.ready != nullptr) GR_TRY(stream_->Wait(from.ready));
  GR_TRY(stream_->Copy(to.data, from.block.data, from.block.size, direction_));
  return stream_->Record();
}

}  // namespace greenroom::cuda
