#include "graph/io/onnx/saved_options.h"

#include <charconv>

#include "base/errors.h"
#include "graph/io/onnx/format_keys.h"
#include "graph/io/onnx/metadata.h"

namespace greenroom {
namespace {

Status ReadDim(const std::string& name, const std::string& text, Precompiled& saved) {
  const char* const end = text.data() + text.size();
  DimRange range;
  std::from_chars_result read = std::from_chars(text.data(), end, range.lowest);
  if (read.ec == std::errc() && *read.ptr == ':') {
    read = std::from_chars(read.ptr + 1, end, range.highest);
    saved.dim_ranges[name] = range;
  } else {
    saved.dims[name] = range.lowest;
  }
  if (read.ec == std::errc() && read.ptr == end) return {};
  return InvalidArgument("the saved size of {} is {}", Quoted(name), Quoted(text));
}

}  // namespace

void WriteSavedOptions(const Precompiled& saved, onnx::ModelProto& model) {
  AddMetadata(model, format_keys::kExecutable, format_keys::kExecutableVersion);
  for (const auto& [name, size] : saved.dims)
    AddMetadata(model, format_keys::kDim + name, std::to_string(size));
  for (const auto& [name, range] : saved.dim_ranges)
    AddMetadata(model, format_keys::kDim + name, Format("{}:{}", range.lowest, range.highest));
  for (const auto& [output, input] : saved.state)
    AddMetadata(model, format_keys::kState + output, input);
  AddMetadata(model, format_keys::kFusion, saved.fusion ? "1" : "0");
  AddMetadata(model, format_keys::kBfloat16, saved.bfloat16 ? "1" : "0");
}

Result<std::shared_ptr<Precompiled>> ReadSavedOptions(const onnx::ModelProto& model) {
  const std::optional<std::string> version = Metadata(model, format_keys::kExecutable);
  if (!version) return nullptr;
  if (*version != format_keys::kExecutableVersion) {
    return Unsupported("it is an executable of version {}, and this build reads version {}",
                       Quoted(*version), format_keys::kExecutableVersion);
  }
  auto saved = std::make_shared<Precompiled>();
  constexpr std::string_view kDim = format_keys::kDim;
  constexpr std::string_view kState = format_keys::kState;
  for (const onnx::StringStringEntryProto& entry : model.metadata_props()) {
    const std::string& key = entry.key();
    if (key.starts_with(kDim)) GR_TRY(ReadDim(key.substr(kDim.size()), entry.value(), *saved));
    if (key.starts_with(kState)) saved->state[key.substr(kState.size())] = entry.value();
  }
  saved->fusion = Metadata(model, format_keys::kFusion) != "0";
  saved->bfloat16 = Metadata(model, format_keys::kBfloat16) == "1";
  return saved;
}

}  // namespace greenroom
