#include "graph/io/onnx/proto_values.h"

#include <google/protobuf/io/coded_stream.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <filesystem>
#include <limits>

#include "base/errors.h"
#include "base/file.h"
#include "graph/io/onnx/input_stream.h"
#include "graph/io/onnx/packed_elements.h"
#include "graph/io/onnx/streamed_weights.h"
#include "graph/ir/op_context.h"

namespace greenroom {
namespace {

namespace fs = std::filesystem;

struct ExternalData {
  std::string location;
  std::uint64_t offset = 0;
  std::optional<std::uint64_t> length;
};

Result<ExternalData> ParseExternalData(const onnx::TensorProto& proto) {
  ExternalData data;
  for (const auto& entry : proto.external_data()) {
    const std::string& text = entry.value();
    if (entry.key() == "location") data.location = text;
    if (entry.key() != "offset" && entry.key() != "length") continue;
    std::uint64_t& number = entry.key() == "offset" ? data.offset : data.length.emplace();
    const auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    if (error != std::errc() || *rest != '\0') {
      return InvalidArgument("the {} of its external data is {}", entry.key(), Quoted(text));
    }
  }
  if (data.location.empty() ||
      (data.location != kOwnFile && data.location.find('\0') != std::string::npos)) {
    return InvalidArgument("its external data has no valid location");
  }
  return data;
}

bool IsInside(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

// The folders, beside its own, in which a model that is a link may keep external data: that of its
// target, and those of a Hugging Face cache. There the link leads into a repository's `blobs`,
// whose large files are links in turn, into the `blobs` that all repositories share.
std::vector<fs::path> LinkedFolders(const fs::path& folder, const fs::path& file) {
  std::vector<fs::path> folders = {fs::canonical(file).parent_path()};
  if (!fs::is_symlink(file)) return folders;
  const fs::path first = fs::canonical((folder / fs::read_symlink(file)).parent_path());
  if (first.filename() == "blobs")
    folders.insert(folders.end(), {first, first.parent_path().parent_path() / "blobs"});
  return folders;
}

// Links are followed first, so that one cannot lead out of the model's folders.
Result<std::string> PathBeside(const std::string& file, const std::string& location) {
  if (file.empty()) {
    return InvalidArgument(
        "a model in memory has no folder for the external data {}; load it from its file",
        Quoted(location));
  }
  const fs::path folder = fs::canonical(fs::absolute(file).parent_path());
  std::error_code error;
  const fs::path path = fs::weakly_canonical(folder / location, error);
  if (error) return InvalidArgument("external data {}: {}", Quoted(location), error.message());
  if (fs::path(location).is_absolute() ||
      !IsInside((folder / location).lexically_normal(), folder) ||
      !(IsInside(path, folder) ||
        std::ranges::any_of(LinkedFolders(folder, file),
                            [&](const fs::path& other) { return IsInside(path, other); }))) {
    return InvalidArgument("external data {} lies outside the model's folder", Quoted(location));
  }
  if (!fs::exists(path, error)) {
    if (fs::is_symlink(file, error)) return PathBeside(fs::canonical(file), location);
    return InvalidArgument("external data {} is missing from {}", Quoted(location),
                           Quoted(folder.string()));
  }
  return path.string();
}

Result<Tensor> ReadExternal(const onnx::TensorProto& proto, const TensorType& type,
                            const std::string& file, WeightReader& reader, bool temporary) {
  GR_ASSIGN(const ExternalData data, ParseExternalData(proto));
  const std::uint64_t size = type.bytes().count();
  if (data.length.value_or(size) != size) {
    return InvalidArgument("{} takes {} bytes, and its external data has length {}",
                           type.ToString(), size, data.length.value_or(size));
  }
  GR_ASSIGN(const InputFile* const opened,
            reader.Open(data.location, [&] { return PathBeside(file, data.location); }));
  const InputFile& source = *opened;
  if (data.offset > source.size() || size > source.size() - data.offset) {
    return InvalidArgument(
        "external data {} is too short: it has {} bytes, and {} are needed at {}",
        Quoted(data.location), source.size(), size, data.offset);
  }
  return reader.Read(proto.name(), source, data.offset, type, temporary);
}

// Each of `values` holds one element in its low bytes.
template <class Values>
Result<Tensor> FromField(const TensorType& type, const Values& values) {
  if (values.size() != ElementCount(type.dims)) {
    return InvalidArgument("{} has {} elements, and {} are stored", type.ToString(),
                           ElementCount(type.dims), values.size());
  }
  GR_ASSIGN(Tensor tensor, Tensor::Allocate(type));
  const size_t size = SizeOf(type.dtype);
  std::byte* next = tensor.data<std::byte>();
  for (const auto value : values) {
    std::memcpy(next, &value, std::min(size, sizeof(value)));
    next += size;
  }
  return tensor;
}

Result<Tensor> ReadElements(const onnx::TensorProto& proto, const TensorType& type,
                            const std::string& file, WeightReader& reader, bool temporary) {
  const DType dtype = type.dtype;
  if (dtype == DType::kString)
    return Tensor::FromStrings(type.dims, {proto.string_data().begin(), proto.string_data().end()});
  if (proto.data_location() == onnx::TensorProto::EXTERNAL)
    return ReadExternal(proto, type, file, reader, temporary);
  if (proto.has_raw_data())
    return Tensor::FromBytes(type, std::as_bytes(std::span(proto.raw_data())));
  if (dtype == DType::kFloat32) return FromField(type, proto.float_data());
  if (dtype == DType::kFloat64) return FromField(type, proto.double_data());
  if (dtype == DType::kInt64) return FromField(type, proto.int64_data());
  if (dtype == DType::kUint32 || dtype == DType::kUint64)
    return FromField(type, proto.uint64_data());
  return FromField(type, proto.int32_data());
}

// A host's op gets a list of strings joined by commas, and so do the recurrent ops' activations.
Result<Attribute> ImportAttribute(const onnx::AttributeProto& proto, const std::string& file,
                                  bool joins_strings) {
  switch (proto.type()) {
    case onnx::AttributeProto::INT:
      return Attribute(proto.i());
    case onnx::AttributeProto::FLOAT:
      return Attribute(proto.f());
    case onnx::AttributeProto::STRING:
      return Attribute(proto.s());
    case onnx::AttributeProto::STRINGS: {
      std::vector strings(proto.strings().begin(), proto.strings().end());
      if (joins_strings) return Attribute(Join(strings, ","));
      return Attribute(*Tensor::FromStrings({proto.strings_size()}, std::move(strings)));
    }
    case onnx::AttributeProto::INTS:
      return Attribute(Dims(proto.ints().begin(), proto.ints().end()));
    case onnx::AttributeProto::FLOATS:
      return Attribute(std::vector(proto.floats().begin(), proto.floats().end()));
    case onnx::AttributeProto::TENSOR: {
      GR_ASSIGN(Tensor tensor, ImportTensor(proto.t(), file));
      return Attribute(std::move(tensor));
    }
    default:
      return Unsupported("its type, {}, is not supported",
                         onnx::AttributeProto::AttributeType_Name(proto.type()));
  }
}

}  // namespace

Status ParseProtoFile(const InputFile& file, std::string_view what,
                      google::protobuf::MessageLite& message) {
  const std::string& path = file.path();
  if (file.size() == 0) return InvalidArgument("{} is empty", Quoted(path));
  if (file.size() > std::numeric_limits<int>::max()) {
    return InvalidArgument("{} is over 2 GiB, the most that an {} can be without external data",
                           Quoted(path), what);
  }
  InputStream source(file);
  google::protobuf::io::CodedInputStream input(source.bytes());
  // A subgraph lies three messages deep. The margin lets the importer name a lesser excess.
  input.SetRecursionLimit(3 * 2 * OpContext::kMaxNesting);
  if (message.ParseFromCodedStream(&input) && input.ConsumedEntireMessage() && !source.failed())
    return {};
  constexpr std::string_view kLfsPointer = "version https://git-lfs";
  std::string start(kLfsPointer.size(), ' ');
  if (file.Read(0, std::as_writable_bytes(std::span(start))).ok() && start == kLfsPointer) {
    return InvalidArgument("{} is a Git LFS pointer; fetch the file with git lfs pull",
                           Quoted(path));
  }
  return InvalidArgument(
      "{} is truncated, damaged or not an {}, or nests deeper than the limit of {}", Quoted(path),
      what, OpContext::kMaxNesting);
}

Result<DType> ImportDType(int number) {
  if (number == onnx::TensorProto::STRING) return DType::kString;
  if (const std::optional<DType> dtype = DTypeFromOnnx(number)) return *dtype;
  if (number == onnx::TensorProto::UNDEFINED || !onnx::TensorProto::DataType_IsValid(number)) {
    return InvalidArgument("{} is not an element type", number);
  }
  return Unsupported("the element type {} is not supported",
                     onnx::TensorProto::DataType_Name(number));
}

Result<Tensor> ImportTensor(const onnx::TensorProto& proto, const std::string& file) {
  WeightReader reader;
  GR_ASSIGN(Tensor tensor, ImportTensor(proto, file, reader));
  GR_TRY(reader.Finish());
  return tensor;
}

Result<Tensor> ImportTensor(const onnx::TensorProto& proto, const std::string& file,
                            WeightReader& reader) {
  GR_ASSIGN(const DType dtype, ImportDType(proto.data_type()));
  const TensorType type{dtype, Dims(proto.dims().begin(), proto.dims().end())};
  GR_TRY(type.Check());
  const TensorType stored = PackedType(type);
  if (stored == type) return ReadElements(proto, type, file, reader, /*temporary=*/false);
  const Result<Tensor> packed = ReadElements(proto, stored, file, reader, /*temporary=*/true);
  GR_TRY(packed.status().In(Format("{}, packed into bytes", type.ToString())));
  GR_TRY(reader.Finish());
  return Unpacked(*packed, type);
}

Result<Attributes> ImportAttributes(const onnx::NodeProto& node, const std::string& file,
                                    bool skips_graphs) {
  Attributes attributes;
  for (const onnx::AttributeProto& proto : node.attribute()) {
    if (skips_graphs && (proto.has_g() || proto.has_tp())) continue;
    const bool is_onnx = node.domain().empty() || node.domain().starts_with("ai.onnx");
    Result<Attribute> value =
        ImportAttribute(proto, file, /*joins_strings=*/!is_onnx || proto.name() == "activations");
    if (!value.ok()) return value.status().In("attribute " + Quoted(proto.name()));
    attributes.emplace(proto.name(), *std::move(value));
  }
  return attributes;
}

}  // namespace greenroom
