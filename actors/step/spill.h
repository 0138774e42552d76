#pragma once

#include <cstdint>
#include <span>

#include "program/program.h"

namespace greenroom {

// Moves a step's idle tensors to the program's swap store and back, where tensors are allocated one
// by one and nothing else can free memory. Its copies block. It belongs to the MemoryManagerActor
// of the first device, which passes it the step's blocks.
class Spill {
 public:
  using Blocks = IdVector<SlotId, Block>;

  explicit Spill(const Program& program);

  // For slots that were just granted: brings back what they held, and keeps them until Unpin.
  Status Pin(std::span<const SlotId> slots, const Blocks& blocks);
  void Unpin(SlotId slot, bool last);

  // Frees the idle slot that was used longest ago, apart from `wanted`. False if there is none.
  Result<bool> EvictOne(std::span<const SlotId> wanted, Blocks& blocks);

 private:
  struct Entry {
    std::uint32_t pins = 0;
    std::uint64_t last_use = 0;
    std::shared_ptr<std::byte> copy;
  };

  Device& copier() const { return program_.devices[program_.spill_copier]->device(); }

  const Program& program_;
  IdVector<SlotId, Entry> entries_;
  std::uint64_t clock_ = 0;
};

}  // namespace greenroom
