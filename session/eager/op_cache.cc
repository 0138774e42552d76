#include "session/eager/op_cache.h"

namespace greenroom {

std::shared_ptr<const BuiltOp> OpCache::Find(std::string_view key) {
  const std::scoped_lock lock(mutex_);
  const auto found = index_.find(key);
  if (found == index_.end()) return nullptr;
  ++stats_.hits;
  entries_.splice(entries_.begin(), entries_, found->second);
  return found->second->op;
}

void OpCache::Add(std::string_view key, std::shared_ptr<const BuiltOp> op) {
  Entries evicted;
  const std::scoped_lock lock(mutex_);
  ++stats_.misses;
  if (key.size() > kLongestKey || op->constants > most_constants_) return;
  if (const auto earlier = index_.find(key); earlier != index_.end())
    EvictLocked(earlier->second, evicted);
  const Entry& entry = entries_.emplace_front(std::string(key), std::move(op));
  constants_ += entry.op->constants;
  index_.emplace(entry.key, entries_.begin());
  while (entries_.size() > most_ops_ || constants_ > most_constants_)
    EvictLocked(std::prev(entries_.end()), evicted);
}

void OpCache::Clear() {
  Entries evicted;
  const std::scoped_lock lock(mutex_);
  while (!entries_.empty()) EvictLocked(entries_.begin(), evicted);
}

void OpCache::EvictLocked(Entries::iterator entry, Entries& evicted) {
  constants_ -= entry->op->constants;
  index_.erase(entry->key);
  evicted.splice(evicted.end(), entries_, entry);
}

OpStats OpCache::stats() const {
  const std::scoped_lock lock(mutex_);
  return {stats_.hits, stats_.misses, entries_.size()};
}

}  // namespace greenroom
