#include "graph/io/onnx/weights_file.h"

#include <absl/crc/crc32c.h>

#include <filesystem>

#include "base/errors.h"
#include "base/file.h"
#include "graph/io/onnx/packed_elements.h"
#include "graph/io/onnx/streamed_weights.h"

namespace greenroom {
namespace {

namespace fs = std::filesystem;

// Protobuf holds a model in memory twice to write it, and stops at 2 GiB.
constexpr Bytes kMostInside = Bytes::MiB(256);
// Smaller tensors stay inside, where other tools' shape inference can read them.
constexpr Bytes kLeastOutside = Bytes::KiB(1);
constexpr Bytes kPage = Bytes::KiB(4);
constexpr std::string_view kSuffix = ".data";
constexpr size_t kChecksumDigits = 8;

std::string_view Contents(const Tensor& dense) {
  return {dense.data<char>(), dense.type().bytes().count()};
}

// Returns the file's name.
Result<std::string> WriteOutside(const fs::path& model, std::span<const PendingTensor> tensors) {
  GR_ASSIGN(ReplacementFile file, ReplacementFile::Begin(model.string() + std::string(kSuffix)));
  absl::crc32c_t checksum{0};
  std::vector<Bytes> offsets;
  Bytes end;
  for (const PendingTensor& tensor : tensors) {
    GR_ASSIGN(const Tensor dense, Packed(tensor.value));
    offsets.push_back(end.RoundedUpTo(kPage));
    end = offsets.back() + dense.type().bytes();
    GR_TRY(file.Write(offsets.back().count(), Contents(dense)));
    checksum = absl::ExtendCrc32c(checksum, std::to_string(end.count()));
    checksum = absl::ExtendCrc32c(checksum, Contents(dense));
  }
  std::string name = Format("{}.{:0{}x}{}", model.filename().string(),
                            static_cast<std::uint32_t>(checksum), kChecksumDigits, kSuffix);
  GR_TRY(file.CommitAs((model.parent_path() / name).string()));
  for (size_t i = 0; i < tensors.size(); ++i) {
    onnx::TensorProto& proto = *tensors[i].proto;
    proto.set_data_location(onnx::TensorProto::EXTERNAL);
    const auto add = [&](const char* key, const std::string& value) {
      onnx::StringStringEntryProto& entry = *proto.add_external_data();
      entry.set_key(key);
      entry.set_value(value);
    };
    add("location", name);
    add("offset", std::to_string(offsets[i].count()));
    add("length", std::to_string(PackedType(tensors[i].value.type()).bytes().count()));
  }
  return name;
}

// The data file that an earlier save wrote for the model which is at `path` now, if any. Others of
// that form may belong to models that were renamed.
std::string PresentWeights(const fs::path& path) {
  onnx::ModelProto model;
  const Result<InputFile> file = InputFile::Open(path);
  if (!file.ok() || !ParseWithoutWeights(*file, model)) return "";
  const std::string prefix = path.filename().string() + ".";
  for (const onnx::TensorProto& tensor : model.graph().initializer()) {
    for (const onnx::StringStringEntryProto& entry : tensor.external_data()) {
      const std::string& name = entry.value();
      const size_t end = name.find_first_not_of("0123456789abcdef", prefix.size());
      if (name.starts_with(prefix) && end == prefix.size() + kChecksumDigits &&
          name.substr(end) == kSuffix)
        return name;
    }
  }
  return "";
}

}  // namespace

Status WriteWithWeights(const std::string& path, onnx::ModelProto& model,
                        std::span<const PendingTensor> tensors, bool mappable) {
  GR_ASSIGN(ReplacementFile file, ReplacementFile::Begin(path));
  Bytes total;
  for (const PendingTensor& tensor : tensors) total += tensor.value.type().bytes();
  std::vector<PendingTensor> outside;
  for (const PendingTensor& tensor : tensors) {
    if ((mappable || total > kMostInside) && tensor.value.type().bytes() >= kLeastOutside) {
      outside.push_back(tensor);
    } else {
      GR_ASSIGN(const Tensor dense, Packed(tensor.value));
      tensor.proto->set_raw_data(std::string(Contents(dense)));
    }
  }
  const fs::path place = fs::weakly_canonical(fs::absolute(path));
  const std::string earlier = PresentWeights(place);
  std::string weights;
  if (!outside.empty()) {
    GR_ASSIGN(weights, WriteOutside(place, outside));
  }
  if (Bytes(model.ByteSizeLong()) >= Bytes::MiB(2047))
    return Unsupported("the graph takes over 2 GiB without its weights, the most that ONNX allows");
  GR_TRY(file.Write(0, model.SerializeAsString()));
  GR_TRY(file.Commit());
  std::error_code unremovable;
  if (!earlier.empty() && earlier != weights)
    fs::remove(place.parent_path() / earlier, unremovable);
  return {};
}

}  // namespace greenroom
