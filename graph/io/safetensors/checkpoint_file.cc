#include "graph/io/safetensors/checkpoint_file.h"

#include <absl/crc/crc32c.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <nlohmann/json.hpp>

#include "base/errors.h"
#include "base/file.h"

namespace greenroom {
namespace {

using nlohmann::json;
static_assert(std::endian::native == std::endian::little);

constexpr char kVersion[] = "1";
// The header starts with this and the checksum's digits. The checksum covers all that follows.
constexpr std::string_view kHeaderStart = R"({"__metadata__":{"greenroom.crc32c":")";
constexpr size_t kCovered = kHeaderStart.size() + 8;
constexpr std::string_view kAfterChecksum = R"(","greenroom.version":")";
constexpr size_t kLengthBytes = sizeof(std::uint64_t);
constexpr size_t kLongestHeader = 100'000'000;  // The limit of the safetensors library.

constexpr std::pair<DType, std::string_view> kTypeNames[] = {
    {DType::kBool, "BOOL"},         {DType::kUint8, "U8"},
    {DType::kInt8, "I8"},           {DType::kUint16, "U16"},
    {DType::kInt16, "I16"},         {DType::kUint32, "U32"},
    {DType::kInt32, "I32"},         {DType::kUint64, "U64"},
    {DType::kInt64, "I64"},         {DType::kFloat16, "F16"},
    {DType::kFloat32, "F32"},       {DType::kFloat64, "F64"},
    {DType::kBFloat16, "BF16"},     {DType::kFloat8E4M3Fn, "F8_E4M3"},
    {DType::kFloat8E5M2, "F8_E5M2"}};

struct Entry {
  std::string name;
  TensorType type;
  std::uint64_t begin = 0;
  std::uint64_t end = 0;
};

std::string Digits(absl::crc32c_t checksum) {
  return Format("{:08x}", static_cast<std::uint32_t>(checksum));
}

std::string_view Contents(const Tensor& dense) {
  return {dense.data<char>(), dense.type().bytes().count()};
}

Result<Tensor> ReadTensor(const InputFile& file, std::uint64_t offset, const TensorType& type) {
  GR_ASSIGN(Tensor tensor, Tensor::Allocate(type));
  GR_TRY(file.Read(offset, {tensor.data<std::byte>(), type.bytes().count()}));
  return tensor;
}

Result<std::string> Describe(const Entry& entry) {
  const Result<std::string> name =
      CatchExceptions([&]() -> Result<std::string> { return json(entry.name).dump(); });
  if (!name.ok() || entry.name == "__metadata__")
    return InvalidArgument("safetensors does not allow the name {}", Quoted(entry.name));
  const auto* const known =
      std::ranges::find(kTypeNames, entry.type.dtype, [](const auto& pair) { return pair.first; });
  if (known == std::end(kTypeNames)) {
    return Unsupported("{} is {}, which a checkpoint cannot hold", Quoted(entry.name),
                       NameOf(entry.type.dtype));
  }
  return Format(R"(,{}:{{"dtype":"{}","shape":{},"data_offsets":[{},{}]}})", *name, known->second,
                json(entry.type.dims).dump(), entry.begin, entry.end);
}

// Throws if a field is missing or of another type.
Result<Entry> ParseEntry(const std::string& name, const json& fields) {
  const auto dtype = fields.at("dtype").get<std::string>();
  const auto* const known =
      std::ranges::find(kTypeNames, dtype, [](const auto& pair) { return pair.second; });
  if (known == std::end(kTypeNames))
    return InvalidArgument("{} has the unknown element type {}", Quoted(name), Quoted(dtype));
  const json& offsets = fields.at("data_offsets");
  Entry entry{name, {known->first, fields.at("shape").get<Dims>()}, offsets.at(0), offsets.at(1)};
  GR_TRY(entry.type.Check().In(Quoted(name)));
  if (entry.end < entry.begin || Bytes(entry.end - entry.begin) != entry.type.bytes())
    return InvalidArgument("the shape and the length of {} disagree", Quoted(name));
  return entry;
}

class Reader {
 public:
  explicit Reader(InputFile file) : file_(std::make_shared<InputFile>(std::move(file))) {}

  Status ReadHeader() {
    std::uint64_t length = 0;
    if (file_->size() < kLengthBytes) return InvalidArgument("it is shorter than a header");
    GR_TRY(file_->Read(0, std::as_writable_bytes(std::span(&length, 1))));
    if (length > std::min<std::uint64_t>(kLongestHeader, file_->size() - kLengthBytes))
      return InvalidArgument("its header claims {} bytes of {}", length, file_->size());
    text_.resize(length);
    GR_TRY(file_->Read(kLengthBytes, std::as_writable_bytes(std::span(text_))));
    header_ = json::parse(text_, nullptr, /*allow_exceptions=*/false);
    return header_.is_object() ? Status() : InvalidArgument("its header is not a JSON object");
  }

  // Empty if it is missing.
  std::string Metadata(const std::string& key) const {
    const json::json_pointer place("/__metadata__/greenroom." + key);
    return header_.contains(place) && header_.at(place).is_string()
               ? header_.at(place).get<std::string>()
               : "";
  }

  // Whether it has to match its checksum. A file of another tool's has none, or has kept our
  // metadata in another order. Damage to one byte makes a file of ours into neither.
  bool IsSealed() const {
    if (Metadata("crc32c").empty() != Metadata("version").empty()) return true;
    return text_.starts_with(kHeaderStart) && text_.size() > kCovered &&
           std::string_view(text_).substr(kCovered).starts_with(kAfterChecksum);
  }

  Result<CheckpointContents> ReadRest(TakeTensor take, const std::set<std::string>& tables) const {
    const bool sealed = IsSealed();
    if (sealed && (!text_.starts_with(kHeaderStart) || text_.size() < kCovered))
      return InvalidArgument("its header does not start with a checksum");
    GR_ASSIGN(const std::vector<Entry> entries, Entries());
    absl::crc32c_t checksum =
        absl::ComputeCrc32c(sealed ? std::string_view(text_).substr(kCovered) : "");
    const auto add = [&](std::int64_t /*first*/, const Tensor& rows) {
      checksum = absl::ExtendCrc32c(checksum, Contents(rows));
      return Status();
    };
    CheckpointContents contents;
    for (const Entry& entry : entries) {
      const std::uint64_t offset = kLengthBytes + text_.size() + entry.begin;
      if (tables.contains(entry.name) && !entry.type.dims.empty() && entry.end > entry.begin) {
        const StoredTable& table = contents.tables[entry.name] = {entry.type, file_, offset};
        if (sealed) GR_TRY(table.ForEachPiece(add));
      } else {
        GR_ASSIGN(const Tensor tensor, ReadTensor(*file_, offset, entry.type));
        GR_TRY(add(0, tensor));
        GR_TRY(take(entry.name, tensor));
      }
    }
    if (sealed && Digits(checksum) != Metadata("crc32c")) {
      return InvalidArgument(
          "its checksum does not match its contents; a tool that changes them must leave out "
          "greenroom.crc32c and greenroom.version");
    }
    GR_ASSIGN(contents.step, sealed || !Metadata("step").empty() ? Count("step") : 0);
    GR_ASSIGN(contents.batches, Metadata("batches").empty() ? contents.step : Count("batches"));
    return contents;
  }

 private:
  Result<std::int64_t> Count(const std::string& key) const {
    const std::string text = Metadata(key);
    std::int64_t count = -1;
    const char* const end = text.data() + text.size();
    if (std::from_chars(text.data(), end, count).ptr != end || count < 0)
      return InvalidArgument("its {} is {}", key, Quoted(text));
    return count;
  }

  // In the order of their data, which they must cover exactly.
  Result<std::vector<Entry>> Entries() const {
    std::vector<Entry> entries;
    for (const auto& [name, fields] : header_.get_ref<const json::object_t&>()) {
      if (name == "__metadata__") continue;
      GR_ASSIGN(entries.emplace_back(), CatchExceptions([&] { return ParseEntry(name, fields); }));
    }
    std::ranges::sort(entries, {}, [](const Entry& e) { return std::pair(e.begin, e.end); });
    std::uint64_t end = 0;
    for (const Entry& entry : entries) {
      if (entry.begin != std::exchange(end, entry.end))
        return InvalidArgument("{} does not start where the one before ends", Quoted(entry.name));
    }
    if (const std::uint64_t held = file_->size() - kLengthBytes - text_.size(); held != end)
      return InvalidArgument("its tensors take {} bytes, and it holds {}", end, held);
    return entries;
  }

  const std::shared_ptr<const InputFile> file_;
  std::string text_;
  json header_;
};

}  // namespace

TensorType PieceOfTable(const TensorType& table, std::int64_t first) {
  constexpr std::int64_t kPieceBytes = 4 << 20;
  const std::int64_t row = static_cast<std::int64_t>(table.bytes().count()) / table.dims[0];
  TensorType piece = table;
  piece.dims[0] = std::clamp<std::int64_t>(kPieceBytes / row, 1, table.dims[0] - first);
  return piece;
}

Status StoredTable::ForEachPiece(
    FunctionRef<Status(std::int64_t first, const Tensor& rows)> take) const {
  std::uint64_t next = offset;
  for (std::int64_t first = 0; first < type.dims[0];) {
    GR_ASSIGN(const Tensor rows, ReadTensor(*file, next, PieceOfTable(type, first)));
    GR_TRY(take(first, rows));
    first += rows.dims()[0];
    next += rows.type().bytes().count();
  }
  return {};
}

Status WriteCheckpointFile(const std::string& path, std::int64_t step, std::int64_t batches,
                           const std::map<std::string, TensorType>& types, GiveRows rows_of) {
  if (step < 0) return InvalidArgument("the step of a checkpoint cannot be {}", step);
  if (batches < 0) return InvalidArgument("a checkpoint cannot be after {} batches", batches);
  std::vector<Entry> entries;
  for (const auto& [name, type] : types) entries.push_back({name, type});
  // Wider elements first, so that every tensor is aligned for readers that map the file.
  std::ranges::stable_sort(entries, std::greater(),
                           [](const Entry& entry) { return SizeOf(entry.type.dtype); });
  std::string header = Format(
      R"({}{}{}{}","greenroom.step":"{}"{}}})", kHeaderStart, Digits({}), kAfterChecksum, kVersion,
      step, batches == step ? "" : Format(R"(,"greenroom.batches":"{}")", batches));
  for (std::uint64_t end = 0; Entry& entry : entries) {
    entry.begin = end;
    entry.end = end += entry.type.bytes().count();
    GR_ASSIGN(const std::string description, Describe(entry));
    header += description;
  }
  header += '}';
  const std::uint64_t length = Bytes(header.size()).RoundedUpTo(Bytes(kLengthBytes)).count();
  if (length > kLongestHeader)
    return Unsupported("the variables' names and shapes take over {} bytes", kLongestHeader);
  header.resize(length, ' ');

  GR_ASSIGN(ReplacementFile file, ReplacementFile::Begin(path));
  absl::crc32c_t checksum = absl::ComputeCrc32c(std::string_view(header).substr(kCovered));
  for (const Entry& entry : entries) {
    std::int64_t first = 0;
    for (std::uint64_t next = entry.begin; next < entry.end;) {
      GR_ASSIGN(const Tensor rows, rows_of(entry.name, first));
      GR_ASSIGN(const Tensor dense, rows.Dense());
      checksum = absl::ExtendCrc32c(checksum, Contents(dense));
      GR_TRY(file.Write(kLengthBytes + length + next, Contents(dense)));
      first += dense.dims().empty() ? 1 : dense.dims()[0];
      next += Contents(dense).size();
    }
  }
  std::ranges::copy(Digits(checksum), header.begin() + kHeaderStart.size());
  GR_TRY(file.Write(0, std::string(reinterpret_cast<const char*>(&length), kLengthBytes) + header));
  return file.Commit();
}

Result<CheckpointContents> ReadCheckpointFile(const std::string& path, TakeTensor take,
                                              const std::set<std::string>& tables) {
  GR_ASSIGN(InputFile file, InputFile::Open(path));
  const auto damaged = [&](const Status& cause) {
    if (cause.code() == StatusCode::kOutOfMemory) return cause;
    return InvalidArgument("the checkpoint {} is damaged: {}", Quoted(path), cause.message());
  };
  Reader reader(std::move(file));
  if (const Status read = reader.ReadHeader(); !read.ok()) return damaged(read);
  const std::string version = reader.Metadata("version");
  if (!version.empty() && version != kVersion) {
    return Unsupported("the checkpoint {} is damaged or too new: its version is {}, not {}",
                       Quoted(path), Quoted(version), kVersion);
  }
  Result<CheckpointContents> contents = reader.ReadRest(take, tables);
  if (!contents.ok()) return damaged(contents.status());
  return contents;
}

}  // namespace greenroom
