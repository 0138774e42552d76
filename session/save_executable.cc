#include <algorithm>

#include "base/errors.h"
#include "graph/ir/precompiled.h"
#include "graph/passes/specialize.h"
#include "session/executable/executable.h"
#include "session/files.h"
#include "session/state.h"

namespace greenroom {
namespace {

// Gives the inputs their shapes, and makes constants of those that have values.
Status BindInputs(Graph& graph, const CompileOptions& options) {
  GR_ASSIGN(const std::vector<InputSpec> specs,
            NarrowInputs(graph.input_specs, {{}, options.input_shapes, options.constant_inputs}));
  const std::vector<ValueId> inputs = std::exchange(graph.inputs, {});
  graph.input_specs.clear();
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto constant = options.constant_inputs.find(specs[i].name);
    if (constant == options.constant_inputs.end()) {
      graph.inputs.push_back(inputs[i]);
      graph.input_specs.push_back(specs[i]);
    } else {
      graph.values[inputs[i]] = {specs[i].name, ValueKind::kConstant, constant->second.type(),
                                 constant->second};
    }
  }
  return {};
}

void AddPackedWeights(WeightStore& weights, std::vector<Precompiled::Packed>& packed) {
  const std::scoped_lock lock(weights.compiling);
  for (const auto& [key, constant] : weights.constants) {
    const std::shared_ptr<std::byte> memory = constant.memory.lock();
    if (!constant.packed || memory == nullptr || !constant.home->device().info().host_accessible)
      continue;
    const auto size = static_cast<std::int64_t>(std::get<Bytes>(key).count());
    packed.push_back(
        {constant.source, constant.form, Tensor(DType::kUint8, Layout::Dense({size}), memory)});
  }
}

}  // namespace

Status SaveExecutable(const std::string& path, const Model& model, Session& session) {
  const Session::State& state = *session.state_;
  const CompileOptions& options = state.options;
  return state.engine->Guarded([&]() -> Status {
    if (state.executable->compilations() == 0)
      return InvalidArgument("nothing is compiled yet; give the open sizes ranges, or run it once");
    if (options.shard_optimizer || options.shard_weights)
      return Unsupported("a rank of a sharded session cannot be saved");
    Graph graph = model.graph();
    GR_TRY(BindInputs(graph, options));
    for (Value& value : graph.values) {
      if (value.kind != ValueKind::kVariable) continue;
      GR_ASSIGN(value.data, session.ReadVariable(value.name));
    }
    Precompiled saved{options.dims, options.dim_ranges, options.state, options.fusion,
                      options.bfloat16};
    const auto is_bound = [&](const auto& dim) {
      return std::ranges::none_of(graph.input_specs, [&](const InputSpec& input) {
        return std::ranges::count(input.dim_names, dim.first) > 0;
      });
    };
    std::erase_if(saved.dims, is_bound);
    std::erase_if(saved.dim_ranges, is_bound);
    AddPackedWeights(*state.weights, saved.packed);
    // The store does not list those that are mapped.
    if (graph.precompiled != nullptr)
      std::ranges::copy(graph.precompiled->packed, std::back_inserter(saved.packed));
    graph.precompiled = std::make_shared<Precompiled>(std::move(saved));
    GR_ASSIGN(const Model whole, Model::FromGraph(std::move(graph)));
    return SaveModel(path, whole);
  });
}

}  // namespace greenroom
