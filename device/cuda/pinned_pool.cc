#include "device/cuda/pinned_pool.h"

#include <map>
#include <mutex>
#include <tuple>

#include "base/errors.h"
#include "device/cuda/device_memory.h"

namespace greenroom::cuda {

class PinnedPool::Source final : public SegmentSource {
 public:
  explicit Source(std::shared_ptr<Context> context) : context_(std::move(context)) {}

  Bytes granularity() const override { return Bytes::KiB(4); }
  // A block that is swapped out and in again keeps its size.
  Bytes alignment() const override { return kAlignment; }
  Status health() const override { return context_->health(); }

  std::byte* Acquire(Bytes size) override {
    const Context::Scope scope(*context_);
    if (!scope.status().ok()) return nullptr;
    void* memory = nullptr;
    const CUresult result = context_->api().cuMemHostAlloc(
        &memory, size.count(), CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
    if (result != CUDA_SUCCESS) {
      std::ignore = context_->Check(result, "cuMemHostAlloc");
      return nullptr;
    }
    const std::scoped_lock lock(mutex_);
    segments_.emplace(reinterpret_cast<std::uintptr_t>(memory), size);
    return static_cast<std::byte*>(memory);
  }

  void Release(std::byte* segment, Bytes /*size*/) override {
    {
      const std::scoped_lock lock(mutex_);
      segments_.erase(reinterpret_cast<std::uintptr_t>(segment));
    }
    const Context::Scope scope(*context_);
    context_->api().cuMemFreeHost(segment);
  }

  bool Contains(const void* data, Bytes size) const {
    const auto address = reinterpret_cast<std::uintptr_t>(data);
    const std::scoped_lock lock(mutex_);
    const auto after = segments_.upper_bound(address);
    if (after == segments_.begin()) return false;
    const auto& [begin, length] = *std::prev(after);
    return Bytes(address - begin) + size <= length;
  }

 private:
  const std::shared_ptr<Context> context_;
  // Not the pool's lock, which may be held while it waits for the device.
  mutable std::mutex mutex_;
  std::map<std::uintptr_t, Bytes> segments_;
};

PinnedPool::PinnedPool(std::shared_ptr<Context> context, Bytes limit) {
  auto source = std::make_unique<Source>(std::move(context));
  source_ = source.get();
  blocks_ = std::make_shared<CachingPool>(std::move(source), limit);
}

Result<Block> PinnedPool::Allocate(Bytes size) const {
  Block block;
  const Status status = blocks_->Allocate({&size, 1}, Lifetime::kTransient, {&block, 1});
  if (status.ok()) return block;
  if (status.code() != StatusCode::kOutOfMemory) return status;
  const MemoryStats stats = blocks_->stats();
  return OutOfMemory(
      "{} of pinned host memory could not be allocated; {} are in use, and the cap "
      "(GREENROOM_CUDA_PINNED_LIMIT) is {}",
      size.ToString(), stats.in_use.ToString(), stats.limit.ToString());
}

bool PinnedPool::Contains(const void* data, Bytes size) const {
  return source_->Contains(data, size);
}

}  // namespace greenroom::cuda
