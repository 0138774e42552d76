#include "session/output_specs.h"

#include <algorithm>

#include "device/cpu/cpu_backend.h"
#include "graph/inference/type_inference.h"
#include "graph/passes/specialize.h"
#include "graph/shape/trial_sizes.h"
#include "scheduler/build/evaluator.h"

namespace greenroom {
namespace {

// Fills in those of `specs` that TypeInference can tell.
void InferOutputs(Graph graph, const std::vector<InputSpec>& inputs,
                  const std::map<std::string, Tensor>& constants, std::vector<InputSpec>& specs) {
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    InputSpec& declared = graph.input_specs[i];
    if (const auto given = constants.find(declared.name); given != constants.end()) {
      const Tensor& data = given->second;
      graph.values[graph.inputs[i]] = {declared.name, ValueKind::kConstant, data.type(), data};
    }
    if (const auto narrowed = std::ranges::find(inputs, declared.name, &InputSpec::name);
        narrowed != inputs.end())
      declared = *narrowed;
  }
  TypeInference inference(graph);
  for (size_t i = 0; i < specs.size(); ++i) {
    const Result<InputSpec> type = inference.TypeOf(graph.outputs[i].value);
    if (!type.ok() || !type->has_dtype || !type->is_tensor()) continue;
    specs[i] = {.name = specs[i].name,
                .dtype = type->dtype,
                .has_rank = type->has_rank,
                .dims = type->dims};
  }
}

}  // namespace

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
  std::vector<InputSpec> specs;
  for (const Graph::Output& output : model.graph().outputs)
    specs.push_back({.name = output.name, .has_rank = false, .has_dtype = false});
  if (open) InferOutputs(model.graph(), inputs, constants, specs);
  if (std::ranges::all_of(specs, &InputSpec::has_dtype)) return specs;

  std::vector<std::vector<TensorType>> trials;
  for (const std::int64_t size : kTrialSizes) {
    if (auto types = OutputTypesAt(model, inputs, constants, size); types.ok())
      trials.push_back(*std::move(types));
    if (!open) break;
  }
  if (trials.empty()) return {};
  for (size_t i = 0; i < specs.size(); ++i) {
    if (specs[i].has_dtype) continue;
    const TensorType& first = trials[0][i];
    specs[i].has_dtype = true;
    specs[i].dtype = first.dtype;
    specs[i].has_rank = std::ranges::all_of(trials, [&](const std::vector<TensorType>& other) {
      return other[i].dims.size() == first.dims.size();
    });
    // A size that the trials agree on may still differ beyond them, as that of x[600:] does.
    if (specs[i].has_rank)
      specs[i].dims = open ? Dims(first.dims.size(), InputSpec::kUnknown) : first.dims;
  }
  return specs;
}

}  // namespace greenroom
