#include "session/files.h"

#include <strings.h>

#include <algorithm>

#include "base/errors.h"
#include "base/file.h"
#include "graph/npy.h"
#include "graph/onnx/onnx_file.h"
#include "graph/op_def.h"
#include "graph/safetensors/checkpoint_file.h"
#include "session/output_specs.h"
#include "session/session.h"

namespace greenroom {
namespace {

Result<bool> IsNpy(const std::string& path) {
  const std::string extension = path.substr(std::min(path.rfind('.'), path.size()));
  if (strcasecmp(extension.c_str(), ".npy") == 0) return true;
  if (strcasecmp(extension.c_str(), ".pb") == 0) return false;
  return InvalidArgument("{} is neither a .npy nor a .pb file", Quoted(path));
}

std::map<std::string, TensorType> VariableTypes(const Session& session) {
  std::map<std::string, TensorType> types;
  for (const auto& [name, type] : session.variables()) types[name] = type;
  return types;
}

Status RequireSameVariables(const Checkpoint& checkpoint, const Session& session) {
  const std::map<std::string, TensorType> types = VariableTypes(session);
  for (const auto& [name, type] : types) {
    const auto saved = checkpoint.variables.find(name);
    if (saved == checkpoint.variables.end())
      return InvalidArgument("it lacks the variable {}", Quoted(name));
    if (saved->second.type() != type) {
      return InvalidArgument("its {} is {}, and the model's is {}", Quoted(name),
                             saved->second.type().ToString(), type.ToString());
    }
  }
  for (const auto& [name, value] : checkpoint.variables) {
    if (!types.contains(name)) return InvalidArgument("this one has no variable {}", Quoted(name));
  }
  return {};
}

}  // namespace

Result<Model> LoadModel(const std::string& path) { return LoadModel(path, {}); }

Result<Model> LoadModel(const std::string& path, const std::vector<CustomOp>& custom_ops,
                        const std::string& swap_directory) {
  return CatchExceptions([&] { return ReadOnnxModel(path, custom_ops, swap_directory); });
}

Status SaveModel(const std::string& path, const Model& model) {
  return CatchExceptions(
      [&] { return WriteOnnxModel(path, model, [&] { return OutputSpecs(model); }); });
}

Status SaveCheckpoint(const std::string& path, Session& session, std::int64_t step) {
  return CatchExceptions([&] {
    return WriteCheckpointFile(path, step, VariableTypes(session),
                               [&](const std::string& name) { return session.ReadVariable(name); });
  });
}

Result<Checkpoint> ReadCheckpoint(const std::string& path) {
  return CatchExceptions([&]() -> Result<Checkpoint> {
    Checkpoint checkpoint;
    GR_ASSIGN(checkpoint.step, ReadCheckpointFile(path, checkpoint.variables));
    return checkpoint;
  });
}

Result<std::int64_t> LoadCheckpoint(const std::string& path, Session& session) {
  return CatchExceptions([&]() -> Result<std::int64_t> {
    GR_ASSIGN(const Checkpoint checkpoint, ReadCheckpoint(path));
    GR_TRY(RequireSameVariables(checkpoint, session)
               .In(Format("the checkpoint {} is of another model", Quoted(path))));
    for (const auto& [name, value] : checkpoint.variables)
      GR_TRY(session.WriteVariable(name, value));
    return checkpoint.step;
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
