#include "session/embedding/slot_table.h"

namespace greenroom {

std::int64_t SlotTable::SlotOf(std::int64_t row) const {
  const auto found = slot_of_.find(row);
  return found == slot_of_.end() ? kNone : found->second;
}

void SlotTable::Use(std::int64_t slot, bool modifies) {
  constexpr std::uint8_t kMostCredit = 7;
  Slot& entry = slots_[slot];
  if (entry.batch != batch_ && entry.credit < kMostCredit) ++entry.credit;
  entry.batch = batch_;
  entry.dirty |= modifies;
}

std::int64_t SlotTable::Choose() {
  while (true) {
    const size_t slot = hand_;
    hand_ = (hand_ + 1) % slots_.size();
    Slot& entry = slots_[slot];
    if (entry.batch == batch_) continue;
    if (entry.credit > 0) {
      --entry.credit;
      continue;
    }
    entry.batch = batch_;
    return static_cast<std::int64_t>(slot);
  }
}

void SlotTable::Assign(std::int64_t slot, std::int64_t row) {
  if (slots_[slot].row != kNone) slot_of_.erase(slots_[slot].row);
  slots_[slot] = {row, slots_[slot].batch};
  if (row != kNone) slot_of_[row] = slot;
}

void SlotTable::MarkWritten(std::span<const std::int64_t> slots) {
  for (const std::int64_t slot : slots) slots_[slot].dirty &= slots_[slot].batch == batch_;
}

}  // namespace greenroom
