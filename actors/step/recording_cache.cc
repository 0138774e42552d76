#include "actors/step/recording_cache.h"

#include <algorithm>
#include <set>

namespace greenroom {

RecordingCache::RecordingCache(const Program& program, const Segment& segment)
    : program_(program), segment_(segment), moves_(program.slots.size()) {
  std::set<SlotId> slots;
  for (size_t i = segment.begin; i < segment.end; ++i) {
    for (const Address& address : program.planned.AddressesOf(i)) slots.insert(address.slot);
  }
  slots_.assign(slots.begin(), slots.end());
}

std::vector<RecordingCache::Piece>* RecordingCache::Find(const StepState& step) {
  const auto found =
      std::ranges::find_if(entries_, [&](const Entry& entry) { return Serves(entry, step); });
  if (found == entries_.end()) {
    if (entries_.size() == kMostEntries) entries_.pop_back();
    Entry& entry = entries_.emplace_front(step.run->sizes);
    for (const SlotId slot : slots_) entry.bases.push_back(step.blocks[slot].data);
    return nullptr;
  }
  entries_.splice(entries_.begin(), entries_, found);
  if (found->pieces.empty()) {
    found->sizes = step.run->sizes;
    found->pieces = Cut();
  }
  return &found->pieces;
}

bool RecordingCache::Serves(const Entry& entry, const StepState& step) {
  if ((entry.sizes != nullptr ? *entry.sizes : program_.planned).symbols != step.sizes().symbols)
    return false;
  std::vector<SlotId> moved;
  for (size_t i = 0; i < slots_.size(); ++i) {
    const SlotId slot = slots_[i];
    if (moves_[slot] || entry.bases[i] == step.blocks[slot].data) continue;
    if (program_.slots[slot].kind == Slot::Kind::kScratch) return false;
    moved.push_back(slot);
  }
  if (moved.empty()) return true;
  for (const SlotId slot : moved) moves_[slot] = true;
  for (Entry& other : entries_) other.pieces.clear();
  return true;
}

std::vector<RecordingCache::Piece> RecordingCache::Cut() const {
  std::vector<Piece> pieces;
  for (size_t i = segment_.begin; i < segment_.end; ++i) {
    const bool stays = std::ranges::none_of(program_.planned.AddressesOf(i),
                                            [&](const Address& at) { return moves_[at.slot]; });
    if (pieces.empty() || pieces.back().is_recordable != stays) pieces.push_back({i, i, stays});
    ++pieces.back().end;
  }
  // One launch costs no more than one replay.
  for (Piece& piece : pieces) piece.is_recordable &= piece.end - piece.begin > 1;
  return pieces;
}

}  // namespace greenroom
