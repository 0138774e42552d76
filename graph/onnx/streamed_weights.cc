#include "graph/onnx/streamed_weights.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl.h>
#include <google/protobuf/wire_format_lite.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <limits>
#include <vector>

#include "base/errors.h"
#include "base/scratch/scratch_file.h"

namespace greenroom {
namespace {

namespace io = google::protobuf::io;
using Wire = google::protobuf::internal::WireFormatLite;

constexpr Bytes kSmallestMappedWeight = Bytes::MiB(1);
constexpr std::array<int, 3> kPathToWeights = {onnx::ModelProto::kGraphFieldNumber,
                                               onnx::GraphProto::kInitializerFieldNumber,
                                               onnx::TensorProto::kRawDataFieldNumber};

std::string ExternalFields(int offset, int length) {
  onnx::TensorProto fields;
  fields.set_data_location(onnx::TensorProto::EXTERNAL);
  for (const auto& [key, value] : {std::pair("location", std::string(kOwnFile)),
                                   {"offset", std::to_string(offset)},
                                   {"length", std::to_string(length)}}) {
    onnx::StringStringEntryProto& entry = *fields.add_external_data();
    entry.set_key(key);
    entry.set_value(value);
  }
  return fields.SerializeAsString();
}

// Copies the message at `depth` along kPathToWeights, up to the input's limit.
bool CopyMessage(io::CodedInputStream& input, size_t depth, std::string& copy) {
  io::StringOutputStream sink(&copy);
  io::CodedOutputStream output(&sink);
  std::string last;  // So that it overrides a data_location that the tensor spells out.
  for (std::uint32_t tag = input.ReadTag(); tag != 0; tag = input.ReadTag()) {
    if (tag != Wire::MakeTag(kPathToWeights[depth], Wire::WIRETYPE_LENGTH_DELIMITED)) {
      if (!Wire::SkipField(&input, tag, &output)) return false;
      continue;
    }
    int length = 0;
    if (!input.ReadVarintSizeAsInt(&length) || length > input.BytesUntilLimit()) return false;
    std::string field;
    if (depth + 1 < kPathToWeights.size()) {
      const auto limit = input.PushLimit(length);
      if (!CopyMessage(input, depth + 1, field)) return false;
      input.PopLimit(limit);
    } else if (Bytes(length) >= kSmallestStreamedWeight) {
      last = ExternalFields(input.CurrentPosition(), length);
      if (!input.Skip(length)) return false;
      continue;
    } else if (!input.ReadString(&field, length)) {
      return false;
    }
    output.WriteTag(tag);
    output.WriteVarint64(field.size());
    output.WriteString(field);
  }
  output.WriteString(last);
  return input.BytesUntilLimit() == 0;
}

Result<Tensor> InOwnPages(const TensorType& type) {
  const size_t size = type.bytes().count();
  void* const memory =
      mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return Tensor::Allocate(type);
  madvise(memory, size, MADV_HUGEPAGE);
  return Tensor(type.dtype, Layout::Dense(type.dims),
                std::shared_ptr<void>(memory, [size](void* pages) { munmap(pages, size); }));
}

}  // namespace

bool ParseWithoutWeights(const InputFile& file, onnx::ModelProto& model) {
  if (file.size() == 0 || file.size() >= std::numeric_limits<int>::max()) return false;
  io::FileInputStream source(file.descriptor());
  io::CodedInputStream input(&source);
  input.PushLimit(static_cast<int>(file.size()));
  std::string rest;
  return CopyMessage(input, 0, rest) && model.ParseFromString(rest);
}

Result<Tensor> ReadTensor(const InputFile& source, std::uint64_t offset, const TensorType& type) {
  const size_t size = type.bytes().count();
  GR_ASSIGN(Tensor tensor,
            type.bytes() < kSmallestMappedWeight ? Tensor::Allocate(type) : InOwnPages(type));
  GR_TRY(source.Read(offset, {tensor.data<std::byte>(), size}));
  return tensor;
}

Result<Tensor> StreamTensor(const InputFile& source, std::uint64_t offset, const TensorType& type,
                            const std::string& folder) {
  const std::uint64_t size = type.bytes().count();
  GR_ASSIGN(const ScratchFile file, ScratchFile::Create(folder, type.bytes()));
  std::vector<std::byte> piece;
  for (std::uint64_t done = 0; done < size; done += piece.size()) {
    piece.resize(std::min(size - done, Bytes::MiB(1).count()));
    GR_TRY(source.Read(offset + done, piece));
    GR_TRY(file.Write(done, piece));
  }
  return Tensor(type.dtype, Layout::Dense(type.dims), file.mapping());
}

}  // namespace greenroom
