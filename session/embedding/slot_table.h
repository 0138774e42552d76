#pragma once

#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

namespace greenroom {

// Which row of a table each slot of a cache holds. A clock hand looks for slots to reuse, and
// spares a row once for each of its recent lookups, so a row that is often wanted stays. Not
// thread-safe.
class SlotTable {
 public:
  static constexpr std::int64_t kNone = -1;

  explicit SlotTable(size_t capacity) : slots_(capacity) {}

  size_t capacity() const { return slots_.size(); }
  std::int64_t SlotOf(std::int64_t row) const;
  std::int64_t RowIn(std::int64_t slot) const { return slots_[slot].row; }

  // A slot that a batch uses is not chosen again until the next one begins.
  void BeginBatch() { ++batch_; }
  void Use(std::int64_t slot, bool modifies);
  // One that the batch does not use yet; there must be one. It still holds its row.
  std::int64_t Choose();
  void Assign(std::int64_t slot, std::int64_t row);  // kNone empties it.

  bool dirty(std::int64_t slot) const { return slots_[slot].dirty; }
  // The latest batch's slots stay dirty, because its step may be still to come.
  void MarkWritten(std::span<const std::int64_t> slots);

 private:
  struct Slot {
    std::int64_t row = kNone;
    std::uint64_t batch = 0;
    std::uint8_t credit = 0;
    bool dirty = false;
  };

  std::vector<Slot> slots_;
  std::unordered_map<std::int64_t, std::int64_t> slot_of_;
  std::uint64_t batch_ = 0;
  size_t hand_ = 0;
};

}  // namespace greenroom
