#include "session/output_specs.h"

#include <algorithm>

#include "device/cpu/cpu_backend.h"
#include "graph/passes/specialize.h"
#include "graph/shape/trial_sizes.h"
#include "scheduler/build/evaluator.h"

namespace greenroom {

Result<std::vector<TensorType>> OutputTypesAt(const Model& model,
                                              const std::vector<InputSpec>& inputs,
                                              const std::map<std::string, Tensor>& constants,
                                              std::int64_t size) {
  InputBindings bindings{{}, {}, constants};
  for (const InputSpec& input : inputs) {
    Dims& shape = bindings.shapes[input.name] = input.dims;
    std::ranges::replace(shape, InputSpec::kUnknown, size);
  }
  GR_ASSIGN(const std::unique_ptr<Device> host,
            CpuBackend().create(0, {.workers = std::make_shared<WorkerPool>(1)}));
  GR_ASSIGN(Evaluator evaluator, MakeEvaluator(*host));
  GR_ASSIGN(const Graph graph, Specialize(model.graph(), bindings, std::move(evaluator),
                                          {.has_quantized_kernels = true}));
  std::vector<TensorType> types;
  types.reserve(graph.outputs.size());
  for (const auto& [name, value] : graph.outputs) types.push_back(graph.type(value));
  return types;
}

std::vector<InputSpec> OutputSpecs(const Model& model, const std::vector<InputSpec>& inputs,
                                   const std::map<std::string, Tensor>& constants) {
  if (!std::ranges::all_of(inputs, &InputSpec::has_rank)) return {};
  const bool open = std::ranges::any_of(inputs, [](const InputSpec& input) {
    return std::ranges::count(input.dims, InputSpec::kUnknown) > 0;
  });
  std::vector<std::vector<TensorType>> trials;
  for (const std::int64_t size : kTrialSizes) {
    if (auto types = OutputTypesAt(model, inputs, constants, size); types.ok())
      trials.push_back(*std::move(types));
    if (!open) break;
  }
  std::vector<InputSpec> specs;
  for (size_t i = 0; !trials.empty() && i < trials[0].size(); ++i) {
    const auto& [dtype, dims] = trials[0][i];
    InputSpec spec{.name = model.graph().outputs[i].name, .dtype = dtype, .dims = dims};
    if (open && trials.size() == 1) std::ranges::fill(spec.dims, InputSpec::kUnknown);
    for (const std::vector<TensorType>& other : trials) {
      spec.has_rank &= other[i].dims.size() == dims.size();
      for (size_t axis = 0; spec.has_rank && axis < dims.size(); ++axis) {
        if (other[i].dims[axis] != dims[axis]) spec.dims[axis] = InputSpec::kUnknown;
      }
    }
    if (!spec.has_rank) spec.dims.clear();
    specs.push_back(std::move(spec));
  }
  return specs;
}

}  // namespace greenroom
