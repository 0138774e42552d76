#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "base/status.h"
#include "graph/tensor/tensor.h"
#include "session/embedding/row_store.h"

namespace greenroom {

class Session;

struct EmbeddingCacheStats {
  std::uint64_t hits = 0;  // These two count each batch's distinct rows.
  std::uint64_t misses = 0;
  std::uint64_t prefetched = 0;  // Of the misses.
  std::uint64_t written = 0;
};

// Keeps the hot rows of large tables in variables of a session. The graph has a variable with fewer
// rows for a table, and one for each part of its optimizer's state, and indexes them with the slots
// that Lookup gives.
//
// A checkpoint holds each whole table under its variable's name, and loading one puts those rows
// into the stores. So create the cache before either.
//
// A row that a step may have changed is written back when it is evicted, when its variable is read,
// for a checkpoint, before the device is released, and when the cache goes. Writing a variable
// empties the cache. It may outlive the session. Thread-safe, but one caller's Lookup ends the
// validity of another's slots.
class EmbeddingCache {
 public:
  // `stores` are by variable. They have one number of rows, and so have the variables.
  static Result<EmbeddingCache> Create(Session& session,
                                       std::map<std::string, std::shared_ptr<RowStore>> stores);
  EmbeddingCache(EmbeddingCache&&) noexcept;
  EmbeddingCache& operator=(EmbeddingCache&&) noexcept;
  // Flushes. Only an explicit Flush can return an error.
  ~EmbeddingCache();

  // Brings the rows with these integer `ids` in, between two steps, and gives their slots as int64
  // in the same shape. They hold until the next Lookup. Without `modifies`, steps must only read
  // them. After a failure no row is lost, and the cache can be used again.
  Result<Tensor> Lookup(const Tensor& ids, bool modifies = true);
  // Starts to read the rows that the next Lookup will lack, and returns at once.
  Status Prefetch(const Tensor& ids);
  Status Flush();
  // Flushes, and forgets every row, so that the host may change the stores until the next Lookup.
  Status Clear();

  EmbeddingCacheStats stats() const;

 private:
  class State;
  explicit EmbeddingCache(std::shared_ptr<State> state);

  std::shared_ptr<State> state_;
};

}  // namespace greenroom
