#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "base/errors.h"
#include "base/positioned_io.h"
#include "graph/io/npy.h"
#include "session/embedding/row_store.h"

namespace greenroom {
namespace {

// Rows come from the page cache, as those of a mapping would. But a mapping would grow the resident
// memory up to the table's size, and would turn a full disk into a signal.
class TableFile final : public RowStore {
 public:
  TableFile(std::string path, NpyFile::Header header, int descriptor)
      : path_(std::move(path)), header_(std::move(header)), descriptor_(descriptor) {}
  TableFile(const TableFile&) = delete;
  TableFile& operator=(const TableFile&) = delete;
  ~TableFile() override { close(descriptor_); }

  TensorType type() const override { return header_.type; }
  Status Read(std::span<const std::int64_t> ids, std::span<std::byte> rows) override {
    return ForEachRow("read", ReadAt, ids, rows);
  }
  Status Write(std::span<const std::int64_t> ids, std::span<const std::byte> rows) override {
    return ForEachRow("write", WriteAt, ids, rows);
  }
  Status Sync() override { return fdatasync(descriptor_) == 0 ? Status() : Error("write", errno); }

 private:
  Status Error(std::string_view action, int error) const {
    return Failed("cannot {} {}: {}", action, Quoted(path_),
                  std::generic_category().message(error));
  }

  // Rows that are neighbours go in one call.
  template <class Call, class Byte>
  Status ForEachRow(std::string_view action, const Call& call, std::span<const std::int64_t> ids,
                    std::span<Byte> rows) const {
    const size_t size = header_.type.bytes().count() / header_.type.dims[0];
    if (rows.size() != ids.size() * size) return Error(action, EINVAL);
    const auto is_outside = [&](std::int64_t id) { return id < 0 || id >= header_.type.dims[0]; };
    if (std::ranges::any_of(ids, is_outside)) return Error(action, ERANGE);
    for (size_t first = 0, end = 0; first < ids.size(); first = end) {
      for (++end; end < ids.size() && ids[end] == ids[end - 1] + 1;) ++end;
      const int error = call(descriptor_, header_.data_start + ids[first] * size,
                             rows.subspan(first * size, (end - first) * size));
      if (error != 0) return Error(action, error);
    }
    return {};
  }

  const std::string path_;
  const NpyFile::Header header_;
  const int descriptor_;
};

}  // namespace

Result<std::shared_ptr<RowStore>> OpenTableFile(const std::string& path, bool writable) {
  return CatchExceptions([&]() -> Result<std::shared_ptr<RowStore>> {
    GR_ASSIGN(const NpyFile file, NpyFile::Open(path));
    const NpyFile::Header& header = file.header();
    if (header.type.dims.empty() || header.type.bytes().empty())
      return InvalidArgument("{} is {}, which has no rows", Quoted(path), header.type.ToString());
    if (header.big_endian || header.column_major)
      return InvalidArgument("{} must be row-major and little-endian to serve as a table",
                             Quoted(path));
    const int descriptor = open(path.c_str(), (writable ? O_RDWR : O_RDONLY) | O_CLOEXEC);
    if (descriptor < 0)
      return InvalidArgument("cannot open {}: {}", Quoted(path),
                             std::generic_category().message(errno));
    auto store = std::make_shared<TableFile>(path, header, descriptor);
    if (flock(descriptor, (writable ? LOCK_EX : LOCK_SH) | LOCK_NB) != 0 && errno == EWOULDBLOCK)
      return Unavailable("{} is in use as a table elsewhere", Quoted(path));
    return store;
  });
}

}  // namespace greenroom
