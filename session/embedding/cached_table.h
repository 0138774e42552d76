#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "program/variable_store.h"
#include "session/embedding/row_store.h"

namespace greenroom {

// One variable and the store behind it: moves rows between the two. The caller sees to it that no
// step runs while it touches the variable.
class CachedTable {
 public:
  using Indices = std::span<const std::int64_t>;

  static Result<CachedTable> Create(std::string name, VariableStore::Variable variable,
                                    std::shared_ptr<RowStore> store);

  const std::string& name() const { return name_; }
  std::int64_t rows() const { return rows_; }
  std::int64_t slots() const { return variable_.type.dims[0]; }
  TensorType type() const;  // Of the whole table.

  // Appends the rows to `bytes`. It touches only the store.
  Status Fetch(Indices ids, std::vector<std::byte>& bytes) const;
  // Slot i gets the row at `places[i]` of `bytes`.
  Status Load(Indices slots, Indices places, std::span<std::byte> bytes) const;
  Status WriteBack(Indices slots, Indices ids) const;
  // Gives the store those of the rows in `bytes` that differ from its own, so one that is read-only
  // takes what it has. Returns whether any did.
  Result<bool> Overwrite(Indices ids, std::span<const std::byte> bytes) const;
  Status Sync() const;
  // Once the device was released.
  void LetGo() { variable_.memory = nullptr; }

 private:
  CachedTable() = default;
  Status Store(Indices ids, std::span<const std::byte> bytes) const;
  Status Copy(Indices slots, Indices places, std::span<std::byte> bytes,
              CopyDirection direction) const;

  std::string name_;
  VariableStore::Variable variable_;
  std::shared_ptr<RowStore> store_;
  std::unique_ptr<Stream> stream_;  // Null if the host can reach the variable.
  std::int64_t rows_ = 0;
  size_t row_size_ = 0;
};

}  // namespace greenroom
