#include "session/output_specs.h"

#include <algorithm>

#include "device/cpu/cpu_backend.h"
#include "graph/passes/specialize.h"
#include "scheduler/evaluator.h"

namespace greenroom {
namespace {

Result<std::vector<InputSpec>> Lower(const Model& model) {
  InputBindings bindings;
  for (const InputSpec& input : model.inputs()) {
    if (std::ranges::count(input.dims, InputSpec::kUnknown) == 0) continue;
    Dims& shape = bindings.shapes[input.name] = input.dims;
    std::ranges::replace(shape, InputSpec::kUnknown, 1);
  }
  GR_ASSIGN(const std::unique_ptr<Device> host,
            CpuBackend().create(0, {.workers = std::make_shared<WorkerPool>(1)}));
  GR_ASSIGN(Evaluator evaluator, MakeEvaluator(*host));
  GR_ASSIGN(const Graph graph, Specialize(model.graph(), bindings, std::move(evaluator)));
  std::vector<InputSpec> specs;
  for (const auto& [name, value] : graph.outputs) {
    specs.push_back(
        {.name = name, .dtype = graph.type(value).dtype, .dims = graph.type(value).dims});
    if (!bindings.shapes.empty()) std::ranges::fill(specs.back().dims, InputSpec::kUnknown);
  }
  return specs;
}

}  // namespace

std::vector<InputSpec> OutputSpecs(const Model& model) {
  Result<std::vector<InputSpec>> specs = Lower(model);
  return specs.ok() ? *std::move(specs) : std::vector<InputSpec>();
}

}  // namespace greenroom
