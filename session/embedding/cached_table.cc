#include "session/embedding/cached_table.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/errors.h"

namespace greenroom {

Result<CachedTable> CachedTable::Create(std::string name, VariableStore::Variable variable,
                                        std::shared_ptr<RowStore> store) {
  if (store == nullptr) return InvalidArgument("the store is null");
  if (variable.memory == nullptr) return Unavailable("its device was released");
  const TensorType whole = store->type();
  GR_TRY(whole.Check());
  const TensorType& part = variable.type;
  if (whole.dtype != part.dtype || part.dims.empty() || whole.dims.size() != part.dims.size() ||
      !std::equal(part.dims.begin() + 1, part.dims.end(), whole.dims.begin() + 1) ||
      part.bytes().empty()) {
    return InvalidArgument("it is {}, and cannot hold rows of {}", part.ToString(),
                           whole.ToString());
  }
  if (!variable.layout.IsDense()) return InvalidArgument("it is not row-major");
  CachedTable table;
  if (variable.home->has_devices_memory() && !variable.home->device().info().host_accessible) {
    GR_ASSIGN(table.stream_, variable.home->device().CreateStream());
  }
  table.rows_ = whole.dims[0];
  table.row_size_ = part.bytes().count() / part.dims[0];
  table.name_ = std::move(name);
  table.variable_ = std::move(variable);
  table.store_ = std::move(store);
  return table;
}

TensorType CachedTable::type() const {
  TensorType whole = variable_.type;
  whole.dims[0] = rows_;
  return whole;
}

Status CachedTable::Fetch(Indices ids, std::vector<std::byte>& bytes) const {
  if (ids.empty()) return {};
  bytes.resize(bytes.size() + ids.size() * row_size_);
  return CatchExceptions(
             [&] { return store_->Read(ids, std::span(bytes).last(ids.size() * row_size_)); })
      .In("reading rows of " + Quoted(name_));
}

Status CachedTable::Load(Indices slots, Indices places, std::span<std::byte> bytes) const {
  return Copy(slots, places, bytes, CopyDirection::kHostToDevice);
}

Status CachedTable::WriteBack(Indices slots, Indices ids) const {
  if (slots.empty()) return {};
  std::vector<std::byte> bytes(slots.size() * row_size_);
  std::vector<std::int64_t> places(slots.size());
  std::iota(places.begin(), places.end(), 0);
  GR_TRY(Copy(slots, places, bytes, CopyDirection::kDeviceToHost));
  return Store(ids, bytes);
}

Result<bool> CachedTable::Overwrite(Indices ids, std::span<const std::byte> bytes) const {
  std::vector<std::byte> rows;
  GR_TRY(Fetch(ids, rows));
  std::vector<std::int64_t> changed;
  for (size_t i = 0; i < ids.size(); ++i) {
    const std::byte* const row = &bytes[i * row_size_];
    if (std::memcmp(row, &rows[i * row_size_], row_size_) == 0) continue;
    std::memcpy(&rows[changed.size() * row_size_], row, row_size_);
    changed.push_back(ids[i]);
  }
  if (changed.empty()) return false;
  GR_TRY(Store(changed, std::span(rows).first(changed.size() * row_size_)));
  return true;
}

Status CachedTable::Store(Indices ids, std::span<const std::byte> bytes) const {
  return CatchExceptions([&] { return store_->Write(ids, bytes); })
      .In("writing rows of " + Quoted(name_));
}

Status CachedTable::Sync() const {
  return CatchExceptions([&] { return store_->Sync(); }).In("writing rows of " + Quoted(name_));
}

// Rows that are neighbours on both sides go in one copy.
Status CachedTable::Copy(Indices slots, Indices places, std::span<std::byte> bytes,
                         CopyDirection direction) const {
  if (variable_.memory == nullptr)
    return Unavailable("the device of variable {} was released", Quoted(name_));
  Status status;
  for (size_t first = 0, end = 0; first < slots.size() && status.ok(); first = end) {
    for (++end; end < slots.size() && slots[end] == slots[end - 1] + 1 &&
                places[end] == places[end - 1] + 1;)
      ++end;
    std::byte* to = variable_.memory.get() + slots[first] * row_size_;
    std::byte* from = &bytes[places[first] * row_size_];
    if (direction == CopyDirection::kDeviceToHost) std::swap(to, from);
    const Bytes size((end - first) * row_size_);
    if (stream_ == nullptr) {
      std::memcpy(to, from, size.count());
    } else {
      status = stream_->Copy(to, from, size, direction);
    }
  }
  if (stream_ != nullptr) status.Update(Synchronize(*stream_));
  return status;
}

}  // namespace greenroom
