#include <onnx/onnx_pb.h>

#include <algorithm>
#include <chrono>
#include <map>
#include <utility>

#include "base/errors.h"
#include "session/engine.h"
#include "session/files.h"
#include "session/session.h"
#include "tests/fuzz/byte_mutator.h"
#include "tests/fuzz/model_mutator.h"
#include "tests/fuzz/trials.h"

namespace greenroom::fuzz {
namespace {

namespace fs = std::filesystem;

std::string InputFileName(int index) { return Format("input_{}.pb", index); }

// The case's model with its tensor inputs as initializers, where mutations reach their values.
onnx::ModelProto AnyCase(const CaseGroups& cases, Dice& dice) {
  const fs::path& folder = dice.Pick(dice.Pick(cases));
  onnx::ModelProto model;
  std::ignore = model.ParseFromString(ContentsOf(folder / "model.onnx"));
  onnx::GraphProto& graph = *model.mutable_graph();
  google::protobuf::RepeatedPtrField<onnx::ValueInfoProto> inputs;
  inputs.Swap(graph.mutable_input());
  for (int i = 0; i < inputs.size(); ++i) {
    onnx::TensorProto tensor;
    if (inputs[i].type().has_tensor_type() &&
        tensor.ParseFromString(ContentsOf(folder / "test_data_set_0" / InputFileName(i)))) {
      (*graph.add_initializer() = tensor).set_name(inputs[i].name());
    } else {
      *graph.add_input() = inputs[i];
    }
  }
  return model;
}

// Turns some initializers into inputs, so that not everything is folded. Returns their files.
std::map<std::string, std::string> TakeInputs(onnx::GraphProto& graph, Dice& dice,
                                              const fs::path& folder) {
  std::map<std::string, std::string> files;
  google::protobuf::RepeatedPtrField<onnx::TensorProto> tensors;
  tensors.Swap(graph.mutable_initializer());
  for (const onnx::TensorProto& tensor : tensors) {
    if (dice.OneIn(3)) {
      *graph.add_initializer() = tensor;
      continue;
    }
    files[tensor.name()] =
        Put(folder / InputFileName(graph.input_size()), tensor.SerializeAsString());
    onnx::ValueInfoProto& input = *graph.add_input();
    input.set_name(tensor.name());
    auto& type = *input.mutable_type()->mutable_tensor_type();
    type.set_elem_type(tensor.data_type());
    if (dice.OneIn(4)) continue;
    for (const std::int64_t dim : tensor.dims())
      type.mutable_shape()->add_dim()->set_dim_value(dim);
  }
  return files;
}

Status CompileAndRun(const Model& model, const std::map<std::string, std::string>& files,
                     Dice& dice) {
  CompileOptions options;
  options.granularity = dice.OneIn(3) ? Granularity::kKernel : Granularity::kSegment;
  options.dynamic_shapes = dice.OneIn(3);
  std::vector<Tensor> inputs;
  for (const InputSpec& spec : model.inputs()) {
    if (!files.contains(spec.name)) continue;
    GR_ASSIGN(Tensor tensor, LoadTensor(files.at(spec.name)));
    if (!options.dynamic_shapes && spec.decides_shapes) {
      options.constant_inputs[spec.name] = std::move(tensor);
      continue;
    }
    if (!options.dynamic_shapes) options.input_shapes[spec.name] = tensor.dims();
    inputs.push_back(std::move(tensor));
  }
  GR_ASSIGN(const Engine engine, Engine::Create({.threads = 1, .memory_budget = Bytes::MiB(16)}));
  GR_ASSIGN(Session session, engine.Compile(model, options));
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(200);
  return session.Run(std::move(inputs), {.deadline = deadline}).status();
}

}  // namespace

CaseGroups ListCases(const fs::path& cases) {
  std::map<std::string, std::vector<fs::path>> by_op;
  for (const fs::directory_entry& entry : fs::directory_iterator(cases)) {
    const std::string name = entry.path().filename().string();  // test_<op>_<variant>
    by_op[name.substr(0, name.find('_', name.find('_') + 1))].push_back(entry.path());
  }
  CaseGroups groups;
  for (auto& [op, folders] : by_op) {
    std::ranges::sort(folders);
    // Control flow has more structure to damage than any other op.
    const bool flow = op == "test_if" || op.starts_with("test_loop") || op.starts_with("test_scan");
    groups.insert(groups.end(), flow ? 4 : 1, folders);
  }
  return groups;
}

Status TryModel(const CaseGroups& cases, Dice& dice, const fs::path& folder) {
  onnx::ModelProto proto = AnyCase(cases, dice);
  const onnx::ModelProto donor = AnyCase(cases, dice);
  for (int changes = 1 + dice.Below(3); changes > 0; --changes) MutateModel(proto, donor, dice);
  const auto files = TakeInputs(*proto.mutable_graph(), dice, folder);
  std::string bytes = proto.SerializeAsString();
  if (dice.OneIn(20)) MutateBytes(bytes, dice);
  const std::string swap_directory = dice.OneIn(10) ? folder.string() : "";
  GR_ASSIGN(const Model model, LoadModel(Put(folder / "model.onnx", bytes), {}, swap_directory));
  return CompileAndRun(model, files, dice);
}

}  // namespace greenroom::fuzz
