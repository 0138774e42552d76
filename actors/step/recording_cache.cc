#include "actors/step/recording_cache.h"

#include <algorithm>
#include <set>

namespace greenroom {

RecordingCache::RecordingCache(const Program& program, const Segment& segment) {
  std::set<SlotId> slots;
  for (size_t i = segment.begin; i < segment.end; ++i) {
    for (const Address& address : program.planned.AddressesOf(i)) slots.insert(address.slot);
  }
  slots_.assign(slots.begin(), slots.end());
}

RecordingCache::Entry* RecordingCache::Find(const StepState& step) {
  const auto base_of = [&](SlotId slot) { return step.blocks[slot].data; };
  for (Entry& entry : entries_) {
    if (entry.sizes.lock() == step.run->sizes &&
        std::ranges::equal(entry.bases, slots_, {}, {}, base_of))
      return &entry;
  }
  if (entries_.size() == kMostEntries) entries_.pop_front();
  std::ranges::transform(slots_, std::back_inserter(entries_.emplace_back().bases), base_of);
  entries_.back().sizes = step.run->sizes;
  return nullptr;
}

}  // namespace greenroom
