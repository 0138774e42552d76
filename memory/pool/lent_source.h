#pragma once

#include <cstdint>
#include <functional>
#include <utility>

#include "base/errors.h"
#include "memory/pool/segment_source.h"

namespace greenroom {

// Segments from two functions that are not ours: the host's allocator, or a plug-in's.
class LentSource final : public SegmentSource {
 public:
  using Allocate = std::function<void*(Bytes size, Bytes alignment)>;
  using Free = std::function<void(void* memory, Bytes size)>;

  LentSource(Allocate allocate, Free free, Bytes alignment)
      : allocate_(std::move(allocate)), free_(std::move(free)), alignment_(alignment) {}

  std::byte* Acquire(Bytes size) override {
    void* memory = nullptr;
    health_ = CatchExceptions([&]() -> Status {
                memory = allocate_(size, alignment_);
                if (reinterpret_cast<std::uintptr_t>(memory) % alignment_.count() == 0) return {};
                free_(std::exchange(memory, nullptr), size);
                return Failed("its memory is not aligned to {} bytes", alignment_.count());
              }).In("the allocator");
    return static_cast<std::byte*>(memory);
  }
  void Release(std::byte* segment, Bytes size) override {
    health_ = CatchExceptions([&] {
      free_(segment, size);
      return Status();
    });
  }

  Bytes granularity() const override { return alignment_; }
  Bytes alignment() const override { return alignment_; }
  Status health() const override { return health_; }

 private:
  const Allocate allocate_;
  const Free free_;
  const Bytes alignment_;
  Status health_;  // Of the last call.
};

}  // namespace greenroom
