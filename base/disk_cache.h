#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/bytes.h"

namespace greenroom {

// A folder of entries that is private to its user, and that any process may share or lose. An entry
// that is damaged or half written is a miss, and so is all of a folder that others can reach.
// Thread-safe.
struct DiskCache {
  // `name` under GREENROOM_CACHE_DIR, or else under the user's cache. It is off if that is empty.
  static DiskCache Named(std::string_view name);

  std::optional<std::string> Read(std::string_view key) const;
  // The entries that were used longest ago make room. A failure only costs a later miss.
  void Write(std::string_view key, std::string_view value) const;

  std::string folder;  // Empty if the cache is off.
  Bytes limit = Bytes::MiB(256);
};

}  // namespace greenroom
