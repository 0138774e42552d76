#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>

#include "session/eager/built_op.h"

namespace greenroom {

// The built ops that were used last, bounded by their number and by the constants that they hold.
// An op that leaves lives on until its queued calls end. Thread-safe.
class OpCache {
 public:
  // A longer key has a large tensor in it, and is unlikely to come again.
  static constexpr size_t kLongestKey = 16'384;

  OpCache(size_t most_ops, Bytes most_constants)
      : most_ops_(most_ops), most_constants_(most_constants) {}

  // Null if there is none.
  std::shared_ptr<const BuiltOp> Find(std::string_view key);
  // Counts a miss, and replaces an earlier op with that key.
  void Add(std::string_view key, std::shared_ptr<const BuiltOp> op);
  void Clear();

  // All but `queued`.
  OpStats stats() const;

 private:
  struct Entry {
    std::string key;
    std::shared_ptr<const BuiltOp> op;
  };
  using Entries = std::list<Entry>;

  // An op is destroyed outside the lock, from `evicted`, because that may wait for a release.
  void EvictLocked(Entries::iterator entry, Entries& evicted);

  const size_t most_ops_;
  const Bytes most_constants_;
  mutable std::mutex mutex_;
  Entries entries_;  // The most recently used first.
  std::unordered_map<std::string_view, Entries::iterator> index_;
  Bytes constants_;
  OpStats stats_;
};

}  // namespace greenroom
