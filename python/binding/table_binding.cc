// The embedding cache, in front of a table that the host also has as a tensor.

#include <nanobind/stl/string.h>

#include <cstring>

#include "base/errors.h"
#include "base/fork_witness.h"
#include "base/scratch/scratch_file.h"
#include "python/binding/bindings.h"
#include "python/binding/bound_session.h"
#include "python/binding/exceptions.h"
#include "session/embedding/embedding_cache.h"

namespace greenroom::python {
namespace {

using namespace nb::literals;  // NOLINT(google-build-using-namespace)

std::span<std::byte> BytesOf(const Array& array) {
  if (!array.on_host() || !array.tensor.IsDense())
    Check(InvalidArgument("a table must be contiguous, and on the host"));
  return {array.tensor.data<std::byte>(), array.tensor.type().bytes().count()};
}

struct TableFile {
  TableFile(nb::handle directory, std::uint64_t size)
      : file(new ScratchFile(Check(ScratchFile::Create(ToPath(directory), Bytes(size),
                                                       ScratchFile::Access::kScattered))),
             DeleteUnlessForked()) {
    ScratchFile::Lend(file->mapping().get());
  }

  Array Memory() const {
    const Dims dims{static_cast<std::int64_t>(file->size().count())};
    return {Tensor(DType::kUint8, Layout::Dense(dims), {file, file->mapping().get()})};
  }

  void Write(std::uint64_t offset, nb::handle source) const {
    const Array array = Check(Import(source));
    const std::span bytes = BytesOf(array);
    if (offset > file->size().count() || bytes.size() > file->size().count() - offset)
      Check(InvalidArgument("the rows end beyond the table's file"));
    Check(WithoutGil([&] { return file->Write(offset, bytes); }));
  }

  std::shared_ptr<ScratchFile> file;
};

// Rows that lie in a TableFile go through its descriptor, which takes a fifth of the time of a page
// fault and leaves nothing resident.
struct HostTable final : RowStore {
  TensorType type() const override { return whole; }

  Status Read(std::span<const std::int64_t> ids, std::span<std::byte> rows) override {
    for (const size_t size = RowSize(); const std::int64_t id : ids) {
      if (file != nullptr) {
        GR_TRY(file->Read(id * size, rows.first(size)));
      } else {
        std::memcpy(rows.data(), &memory[id * size], size);
      }
      rows = rows.subspan(size);
    }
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

  Array Lookup(nb::handle table, const TableFile* file, nb::handle ids, bool modifies) {
    if (table_->owner != nullptr) Clear();  // The last one failed.
    const auto source = std::make_shared<Array>(Check(Import(table)));
    const Array wanted = Check(Import(ids));
    if (source->tensor.type() != table_->whole || !wanted.on_host())
      Check(InvalidArgument("the table has changed its type, or the ids are not on the host"));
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
  nb::class_<TableFile>(module, "TableFile")
      .def(nb::init<nb::handle, std::uint64_t>(), "directory"_a, "size"_a)
      .def("memory", &TableFile::Memory)
      .def("write", &TableFile::Write, "offset"_a, "rows"_a);
  nb::class_<RowCache>(module, "RowCache")
      .def(nb::init<const BoundSession&, const std::string&, nb::handle>(), "session"_a,
           "variable"_a, "table"_a)
      .def("lookup", &RowCache::Lookup, "table"_a, "file"_a.none(), "ids"_a, "modifies"_a)
      .def("clear", &RowCache::Clear);
}

}  // namespace greenroom::python
