#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "base/status.h"
#include "graph/tensor/tensor_type.h"

namespace greenroom {

// Where a table lives that is too large for the device: a file, or the host's parameter server. The
// cache that owns it makes one call at a time, on any thread. A call must not use the session.
class RowStore {
 public:
  virtual ~RowStore() = default;

  // Of the whole table. Its first axis counts the rows.
  virtual TensorType type() const = 0;
  // `ids` are distinct, and `rows` holds their rows end to end.
  virtual Status Read(std::span<const std::int64_t> ids, std::span<std::byte> rows) = 0;
  virtual Status Write(std::span<const std::int64_t> ids, std::span<const std::byte> rows) = 0;
  // Makes what was written durable.
  virtual Status Sync() { return {}; }
};

// A row-major, little-endian .npy file, which is read and updated in place. Only one store at a
// time may have it open for writing.
Result<std::shared_ptr<RowStore>> OpenTableFile(const std::string& path, bool writable = true);

}  // namespace greenroom
