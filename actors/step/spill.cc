#include "actors/step/spill.h"

#include <algorithm>

namespace greenroom {

Spill::Spill(const Program& program) : program_(program), entries_(program.slots.size()) {}

Status Spill::Pin(std::span<const SlotId> slots, const Blocks& blocks) {
  for (const SlotId slot : slots) {
    if (program_.slots[slot].kind != Slot::Kind::kScratch) continue;
    Entry& entry = entries_[slot];
    ++entry.pins;
    entry.last_use = ++clock_;
    if (const std::shared_ptr<std::byte> copy = std::exchange(entry.copy, nullptr)) {
      const Block& block = blocks[slot];
      GR_TRY(RunAndWait(copier(), [&](Stream& stream) {
        return stream.SwapIn(block.data, copy.get(), block.size);
      }));
    }
  }
  return {};
}

// A run that has failed frees what it never asked for.
void Spill::Unpin(SlotId slot, bool last) {
  Entry& entry = entries_[slot];
  if (entry.pins > 0) --entry.pins;
  if (last) entry = {};
}

Result<bool> Spill::EvictOne(std::span<const SlotId> wanted, Blocks& blocks) {
  SlotId victim;
  for (const SlotId slot : entries_.ids()) {
    const Entry& entry = entries_[slot];
    if (entry.last_use == 0 || entry.pins > 0 || entry.copy != nullptr ||
        std::ranges::count(wanted, slot) > 0)
      continue;
    if (!victim.valid() || entry.last_use < entries_[victim].last_use) victim = slot;
  }
  if (!victim.valid()) return false;
  const Bytes size = blocks[victim].size;
  const std::shared_ptr<Allocator>& store = program_.devices[program_.spill_memory]->allocator();
  Block block;
  GR_TRY(store->Allocate({&size, 1}, Lifetime::kTransient, {&block, 1}));
  std::shared_ptr<std::byte> copy = OwnBlock(store, block);
  GR_TRY(RunAndWait(copier(), [&](Stream& stream) {
    return stream.SwapOut(copy.get(), blocks[victim].data, size);
  }));
  entries_[victim].copy = std::move(copy);
  GR_TRY(program_.devices.front()->allocator()->Free(std::exchange(blocks[victim], {})));
  return true;
}

}  // namespace greenroom
