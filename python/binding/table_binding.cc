// The embedding cache, in front of a table that the host also has as a tensor.

#include <nanobind/stl/string.h>

#include <cstring>

#include "base/errors.h"
#include "python/binding/bindings.h"
#include "python/binding/bound_session.h"
#include "python/binding/exceptions.h"
#include "python/binding/page_binding.h"
#include "session/embedding/embedding_cache.h"

namespace greenroom::python {
namespace {

using namespace nb::literals;  // NOLINT(google-build-using-namespace)

std::span<std::byte> BytesOf(const Array& array) {
  if (!array.on_host() || !array.tensor.IsDense())
    Raise(InvalidArgument("a table must be contiguous, and on the host"));
  return {array.tensor.data<std::byte>(), array.tensor.type().bytes().count()};
}

void CreateTableFile(MappedSwapFile* self, nb::handle directory, std::uint64_t size) {
  new (self) MappedSwapFile(directory, Bytes(size), ScratchFile::Access::kScattered);
}

void WriteToTableFile(const MappedSwapFile& self, std::uint64_t offset, nb::handle rows) {
  const Array array = Check(Import(rows));
  const std::span bytes = BytesOf(array);
  const std::uint64_t size = self.file->size().count();
  if (offset > size || bytes.size() > size - offset)
    Raise(InvalidArgument("the rows end beyond the table's file"));
  Check(WithoutGil([&] { return self.file->Write(offset, bytes); }));
}

// Rows that lie in a swap file go through its descriptor, which takes a fifth of the time of a page
// fault and leaves nothing resident.
struct HostTable final : RowStore {
  TensorType type() const override { return whole; }

  Status Read(std::span<const std::int64_t> ids, std::span<std::byte> rows) override {
    const size_t size = RowSize();
    std::vector<std::uint64_t> offsets;
    for (const std::int64_t id : ids) offsets.push_back(id * size);
    if (file != nullptr) return file->ReadScattered(offsets, size, rows);
    for (size_t i = 0; i < ids.size(); ++i) std::memcpy(&rows[i * size], &memory[offsets[i]], size);
    return {};
  }

  Status Write(std::span<const std::int64_t> ids, std::span<const std::byte> rows) override {
    for (const size_t size = RowSize(); const std::int64_t id : ids) {
      if (file != nullptr) {
        GR_TRY(file->Write(id * size, rows.first(size)));
      } else {
        std::memcpy(&memory[id * size], rows.data(), size);
      }
      rows = rows.subspan(size);
    }
    return {};
  }

  size_t RowSize() const { return whole.bytes().count() / whole.dims[0]; }

  TensorType whole;
  std::span<std::byte> memory;
  std::shared_ptr<void> owner;
  std::shared_ptr<ScratchFile> file;  // If `memory` is its mapping.
};

class RowCache {
 public:
  RowCache(const BoundSession& session, const std::string& variable, nb::handle table) {
    table_->whole = Check(Import(table)).tensor.type();
    const std::shared_ptr<Session> own = session.Get();
    cache_ = DestroyedWithoutGil(
        Check(WithoutGil([&] { return EmbeddingCache::Create(*own, {{variable, table_}}); })));
  }

  Array Lookup(nb::handle table, const MappedSwapFile* file, nb::handle ids, bool modifies) {
    if (table_->owner != nullptr) Clear();  // The last one failed.
    const auto source = std::make_shared<Array>(Check(Import(table)));
    const Array wanted = Check(Import(ids));
    if (source->tensor.type() != table_->whole || !wanted.on_host())
      Raise(InvalidArgument("the table has changed its type, or the ids are not on the host"));
    table_->memory = BytesOf(*source);
    table_->owner = source;
    if (file != nullptr && file->file->mapping().get() == table_->memory.data())
      table_->file = file->file;
    return {Check(WithoutGil([&] { return cache_->Lookup(wanted.tensor, modifies); }))};
  }

  void Clear() {
    Check(WithoutGil([&] { return cache_->Clear(); }));
    table_->owner = table_->file = nullptr;
  }

 private:
  const std::shared_ptr<HostTable> table_ = std::make_shared<HostTable>();
  std::shared_ptr<EmbeddingCache> cache_;
};

}  // namespace

void BindTables(nb::module_& module) {
  nb::class_<MappedSwapFile>(module, "TableFile")
      .def("__init__", CreateTableFile, "directory"_a, "size"_a)
      .def("memory", &MappedSwapFile::Memory)
      .def("write", WriteToTableFile, "offset"_a, "rows"_a);
  nb::class_<RowCache>(module, "RowCache")
      .def(nb::init<const BoundSession&, const std::string&, nb::handle>(), "session"_a,
           "variable"_a, "table"_a)
      .def("lookup", &RowCache::Lookup, "table"_a, "file"_a.none(), "ids"_a, "modifies"_a)
      .def("clear", &RowCache::Clear);
}

}  // namespace greenroom::python
