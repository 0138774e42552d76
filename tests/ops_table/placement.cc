// Says where a session on CUDA would run the kernels of ONNX test folders. It needs no GPU.
//
// Without arguments it lists the supported ops. Otherwise it prints a line for each folder that
// lowers to one program: the folder, then "cuda:" or "host:" and the name of each kernel op,
// separated by tabs.

#include <cstdio>
#include <filesystem>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "base/errors.h"
#include "base/worker_pool.h"
#include "device/cpu/cpu_backend.h"
#include "device/cuda/kernels/kernel_table.h"
#include "graph/kernel_ops/kernel_ops.h"
#include "graph/passes/passes.h"
#include "graph/passes/specialize.h"
#include "scheduler/build/evaluator.h"
#include "session/files.h"

namespace greenroom {
namespace {

Result<std::vector<std::string>> Place(Device& host, const std::filesystem::path& folder) {
  GR_ASSIGN(const Model model, LoadModel((folder / "model.onnx").string()));
  InputBindings constants;
  std::vector<Tensor> inputs(model.inputs().size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::filesystem::path file = folder / Format("test_data_set_0/input_{}.pb", i);
    GR_ASSIGN(inputs[i], LoadTensor(file.string()));
    constants.values[model.inputs()[i].name] = inputs[i];
  }
  std::set<std::string> places;
  const auto note = [&](const Graph& graph, const Node& node) {
    if (!IsView(node)) places.insert((cuda::HasKernel(graph, node) ? "cuda:" : "host:") + node.op);
  };
  GR_ASSIGN(const Evaluator evaluate, MakeEvaluator(host));
  const std::vector<InputSpec>& specs = model.inputs();
  InputBindings bindings;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (specs[i].decides_shapes) bindings.values[specs[i].name] = inputs[i];
    if (!specs[i].decides_shapes) bindings.shapes[specs[i].name] = inputs[i].dims();
  }
  Result<Graph> graph = Specialize(model.graph(), bindings, evaluate);
  if (!graph.ok()) {
    // An op whose sizes depend on data lowers in one piece only if that data is constant.
    graph = Specialize(model.graph(), constants, [&](const Graph& in, const Node& node) {
      if (host.Supports(in, node)) note(in, node);
      return evaluate(in, node);
    });
  }
  GR_TRY(graph.status());
  RemoveDeadCode(*graph);
  WidenUnsupportedTypes(*graph, [&](const Graph& in, const Node& node) {
    return cuda::HasKernel(in, node) || host.Supports(in, node);
  });
  for (const Node& node : graph->nodes) note(*graph, node);
  return std::vector(places.begin(), places.end());
}

Status Report(std::span<char*> folders) {
  if (folders.empty()) std::puts(Join(SupportedOps(), "\n").c_str());
  GR_ASSIGN(const std::unique_ptr<Device> host,
            CpuBackend().create(0, {.workers = std::make_shared<WorkerPool>(1)}));
  for (const char* const folder : folders) {
    const Result<std::vector<std::string>> places = Place(*host, folder);
    if (places.ok()) std::puts(Format("{}\t{}", folder, Join(*places, "\t")).c_str());
  }
  return {};
}

}  // namespace
}  // namespace greenroom

int main(int argc, char** argv) {
  const greenroom::Status status = greenroom::Report({argv + 1, argv + argc});
  if (!status.ok()) std::fputs(greenroom::Format("{}\n", status.message()).c_str(), stderr);
  return status.ok() ? 0 : 1;
}
