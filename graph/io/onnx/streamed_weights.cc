#include "graph/io/onnx/streamed_weights.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/wire_format_lite.h>

#include <array>
#include <limits>

#include "graph/io/onnx/input_stream.h"

namespace greenroom {
namespace {

namespace io = google::protobuf::io;
using Wire = google::protobuf::internal::WireFormatLite;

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

}  // namespace

bool ParseWithoutWeights(const InputFile& file, onnx::ModelProto& model) {
  if (file.size() == 0 || file.size() >= std::numeric_limits<int>::max()) return false;
  InputStream source(file);
  io::CodedInputStream input(source.bytes());
  input.PushLimit(static_cast<int>(file.size()));
  std::string rest;
  return CopyMessage(input, 0, rest) && model.ParseFromString(rest);
}

}  // namespace greenroom
