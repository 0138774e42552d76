#include "session/files.h"

#include <strings.h>

#include <algorithm>

#include "base/errors.h"
#include "base/file.h"
#include "base/library_call.h"
#include "graph/io/npy.h"
#include "graph/io/onnx/onnx_file.h"
#include "graph/ir/graph.h"
#include "graph/ir/op_def.h"
#include "session/output_specs.h"

namespace greenroom {
namespace {

Result<bool> IsNpy(const std::string& path) {
  const std::string extension = path.substr(std::min(path.rfind('.'), path.size()));
  if (strcasecmp(extension.c_str(), ".npy") == 0) return true;
  if (strcasecmp(extension.c_str(), ".pb") == 0) return false;
  return InvalidArgument("{} is neither a .npy nor a .pb file", Quoted(path));
}

}  // namespace

Result<Model> LoadModel(const std::string& path) { return LoadModel(path, {}); }

Result<Model> LoadModel(const std::string& path, const std::vector<CustomOp>& custom_ops,
                        const std::string& swap_directory, const LoadOptions& options) {
  const LibraryCall call;
  GR_TRY(call.Check());
  return CatchExceptions([&] { return ReadOnnxModel(path, custom_ops, swap_directory, options); });
}

Result<Model> LoadModelFromMemory(std::span<const std::byte> bytes,
                                  const std::vector<CustomOp>& custom_ops,
                                  const std::string& swap_directory, const LoadOptions& options) {
  const LibraryCall call;
  GR_TRY(call.Check());
  return CatchExceptions(
      [&] { return ParseOnnxModel(bytes, custom_ops, swap_directory, options); });
}

Status SaveModel(const std::string& path, const Model& model) {
  return CatchExceptions([&] {
    // It may run the host's code, which builds custom ops.
    const auto& declared = model.graph().output_specs;
    const bool is_declared =
        !declared.empty() &&
        std::ranges::all_of(declared, [](const auto& spec) { return spec.has_value(); });
    const std::vector<InputSpec> outputs =
        is_declared ? std::vector<InputSpec>() : OutputSpecs(model, model.inputs());
    const LibraryCall call;
    GR_TRY(call.Check());
    return WriteOnnxModel(path, model, outputs);
  });
}

Result<Tensor> LoadTensor(const std::string& path) {
  GR_ASSIGN(const bool npy, IsNpy(path));
  return CatchExceptions([&] { return npy ? ReadNpy(path) : ReadOnnxTensor(path); });
}

Result<RunValue> LoadValue(const std::string& path, const InputSpec& spec) {
  GR_ASSIGN(const bool npy, IsNpy(path));
  if (!npy && (spec.is_sequence || spec.is_optional))
    return CatchExceptions([&] { return ReadOnnxValue(path, spec); });
  GR_ASSIGN(Tensor tensor, LoadTensor(path));
  return spec.is_sequence ? RunValue(Sequence{std::move(tensor)}) : RunValue(std::move(tensor));
}

Status SaveTensor(const std::string& path, const Tensor& tensor, const std::string& name) {
  GR_ASSIGN(const bool npy, IsNpy(path));
  return CatchExceptions([&] {
    GR_ASSIGN(const std::string contents, npy ? EncodeNpy(tensor) : EncodeOnnxTensor(tensor, name));
    return WriteFile(path, contents);
  });
}

std::vector<std::string> SupportedOps() {
  std::vector<std::string> names = BuiltInOpNames();
  for (std::string& name : FunctionOpNames()) names.push_back(std::move(name));
  std::ranges::sort(names);
  return names;
}

}  // namespace greenroom
