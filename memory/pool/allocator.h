#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "base/bytes.h"
#include "base/status.h"

namespace greenroom {

class AllocationRecorder;

struct Block {
  std::byte* data = nullptr;
  Bytes size;
  std::uint64_t serial = 0;  // Tells this block from an earlier one at the same address.
};

enum class Lifetime : std::uint8_t { kTransient, kPersistent };

struct MemoryStats {
  Bytes limit = Bytes::Unlimited();
  Bytes in_use;
  Bytes persistent;  // The part of in_use that holds weights and variables.
  Bytes reserved;    // What the pool holds from the device; the limit bounds this.
  Bytes peak_in_use;
  Bytes peak_transient;
  Bytes peak_reserved;
  Bytes largest_hole;
  std::uint64_t allocations = 0;
  std::uint64_t system_allocations = 0;
};

// Hands out one device's memory. Thread-safe.
class Allocator {
 public:
  virtual ~Allocator() = default;

  // Fills `blocks`, one for each of `sizes`. Grants all or none.
  virtual Status Allocate(std::span<const Bytes> sizes, Lifetime lifetime,
                          std::span<Block> blocks) = 0;

  // As Allocate, with each block starting where the last one ends. They are freed one by one.
  virtual Status AllocateContiguous(std::span<const Bytes> sizes, Lifetime lifetime,
                                    std::span<Block> blocks) = 0;

  // Refuses a block that is not ours or was freed before. No queued work may still use it.
  virtual Status Free(const Block& block) = 0;

  // Gives idle memory back to the device, and returns how much.
  virtual Bytes Trim() = 0;

  // The most that one block of `size` can add to the reserved bytes when memory is short.
  virtual Bytes Footprint(Bytes size) const = 0;
  virtual MemoryStats stats() const = 0;

  // Tells `recorder` of every grant and free from now on; null stops that.
  virtual void Record(const std::shared_ptr<AllocationRecorder>& /*recorder*/) {}
};

}  // namespace greenroom
