#include "graph/passes/specialize.h"

#include <algorithm>
#include <array>
#include <utility>

#include "graph/ir/op_context.h"
#include "graph/kernel_ops/collective_ops.h"
#include "graph/kernel_ops/kernel_ops.h"
#include "graph/kernel_ops/storage_types.h"
#include "graph/passes/data_parallel.h"
#include "graph/passes/flow_unroller.h"
#include "graph/passes/generalize.h"

namespace greenroom {
namespace {

using DimSizes = std::map<std::string, std::int64_t>;

std::string_view DimName(const InputSpec& spec, size_t axis) {
  return spec.dim_names.empty() ? std::string_view() : spec.dim_names[axis];
}

Status CheckBindingNames(const std::vector<InputSpec>& specs, const InputBindings& bindings) {
  std::vector<std::string> declared;
  declared.reserve(specs.size());
  for (const InputSpec& spec : specs) declared.push_back(Quoted(spec.name) + spec.ShapeToString());
  const auto require_input = [&](const std::string& name) -> Status {
    GR_REQUIRE(std::ranges::count(specs, name, &InputSpec::name) > 0,
               "the model has no input {}; its inputs are {}", Quoted(name), Join(declared));
    return {};
  };
  for (const auto& [name, shape] : bindings.shapes) GR_TRY(require_input(name));
  for (const auto& [name, value] : bindings.values) GR_TRY(require_input(name));
  const auto require_dim = [&](const std::string& name) -> Status {
    const auto has_it = [&](const InputSpec& s) {
      return std::ranges::count(s.dim_names, name) > 0;
    };
    GR_REQUIRE(std::ranges::any_of(specs, has_it),
               "no input has a dimension called {}; the inputs are {}", Quoted(name),
               Join(declared));
    return {};
  };
  for (const auto& [name, size] : bindings.dims) GR_TRY(require_dim(name));
  for (const auto& [name, range] : bindings.ranges) {
    GR_TRY(require_dim(name));
    GR_REQUIRE(!bindings.dims.contains(name), "the dimension {} has both a size and a range",
               Quoted(name));
    GR_REQUIRE(range.lowest >= 0 && range.lowest <= range.highest && range.is_bounded(),
               "the dimension {} cannot go from {} to {}", Quoted(name), range.lowest,
               range.highest);
  }
  return {};
}

const Dims* GivenShape(const InputSpec& spec, const InputBindings& bindings) {
  if (const auto value = bindings.values.find(spec.name); value != bindings.values.end()) {
    return &value->second.dims();
  }
  const auto shape = bindings.shapes.find(spec.name);
  return shape == bindings.shapes.end() ? nullptr : &shape->second;
}

// Checks `shape` against `spec`, and learns the sizes of named dimensions from it.
Status MatchShape(const InputSpec& spec, const Dims& shape, const DimSizes& asked,
                  DimSizes& sizes) {
  if (!spec.has_rank) return {};
  bool fits = shape.size() == spec.dims.size();
  for (size_t axis = 0; fits && axis < shape.size(); ++axis) {
    fits = spec.dims[axis] == InputSpec::kUnknown || spec.dims[axis] == shape[axis];
    const std::string name(DimName(spec, axis));
    if (name.empty()) continue;
    // Exporters reuse a name for sizes that differ, so only an explicit size is held against it.
    sizes.try_emplace(name, shape[axis]);
    GR_REQUIRE(!asked.contains(name) || asked.at(name) == shape[axis],
               "input {} has shape {}, but {} was set to {}", Quoted(spec.name), ToString(shape),
               Quoted(name), asked.at(name));
  }
  GR_REQUIRE(fits, "input {} has shape {}, and the model expects {}", Quoted(spec.name),
             ToString(shape), spec.ShapeToString());
  return {};
}

Status RequireShape(const InputSpec& spec) {
  GR_REQUIRE(spec.has_rank, "input {} declares no shape; give the input", Quoted(spec.name));
  const auto open = std::ranges::find(spec.dims, InputSpec::kUnknown);
  if (open == spec.dims.end()) return {};
  const std::string name(DimName(spec, open - spec.dims.begin()));
  return InvalidArgument(
      "input {} has shape {}; give the input{}", Quoted(spec.name), spec.ShapeToString(),
      name.empty() ? "" : Format(", or a size for the dimension {}", Quoted(name)));
}

class Specializer {
 public:
  Specializer(const Graph& model, Evaluator evaluator, Target target)
      : model_(model),
        emitter_(graph_, std::move(evaluator), target),
        mapped_(scopes_[&model].mapped) {
    mapped_.resize(model.values.size());
    if (MustBeOneProgram(model)) {
      unroller_.emplace(emitter_, [this](const Graph& body, const Values& inputs) {
        return LowerBody(body, inputs);
      });
    }
    graph_.values.reserve(model.values.size());
    graph_.nodes.reserve(model.nodes.size());
  }

  void BindConstant(size_t input, Tensor value) {
    mapped_[model_.inputs[input]] =
        graph_.AddConstant(model_.input_specs[input].name, std::move(value));
  }

  void BindType(size_t input, const SymbolicType& type) {
    const std::string& name = model_.input_specs[input].name;
    emitter_.IsEmpty(type.dims);
    const ValueId id = mapped_[model_.inputs[input]] = graph_.AddSymbolic(name, type);
    graph_.values[id].kind = ValueKind::kInput;
    graph_.inputs.push_back(id);
    graph_.input_specs.push_back({.name = name, .dtype = type.dtype, .dims = type.dims.hint()});
  }

  void Bind(const Signature& signature, bool guards_empty_results) {
    if (!signature.symbols()->symbols().empty()) graph_.symbols = signature.symbols();
    if (guards_empty_results) emitter_.GuardEmptyResults();
    for (size_t i = 0; const auto& [type, sizes, constant] : signature.inputs()) {
      emitter_.BeginNode(model_.input_specs[i].name, {});
      if (sizes) mapped_[model_.inputs[i]] = emitter_.Sizes(*sizes, type.hint());
      if (constant) BindConstant(i, *constant);
      if (!sizes && !constant) BindType(i, type);
      ++i;
    }
  }

  Result<Graph> Run() {
    Scope& scope = Enter(model_);
    for (const Node& node : model_.nodes) {
      const size_t first_new_node = graph_.nodes.size();
      if (const Status status = LowerNode(scope, node); !status.ok()) {
        return status.In(node.Describe());
      }
      if (emitter_.ranks() > 1) NoteReadiness(node, first_new_node);
    }
    for (const Graph::Output& output : model_.outputs) {
      if (!IsTensor(mapped_[output.value])) {
        return Unsupported(
            "output {} is no tensor, as those of a model with variables or gradients must be",
            Quoted(output.name));
      }
      graph_.outputs.push_back({output.name, mapped_[output.value]});
    }
    return std::move(graph_);
  }

 private:
  using Values = std::vector<ValueId>;

  // The model, or a subgraph that is unrolled into it.
  struct Scope {
    const Graph* graph = nullptr;
    IdVector<ValueId, ValueId> mapped;  // From its values to the kernel graph's.
    IdVector<ValueId, std::uint32_t> uses;

    Values Mapped(Values values) const {
      for (ValueId& value : values) value = value.valid() ? mapped[value] : value;
      return values;
    }
  };

  // The iterations of a loop share its constants.
  Scope& Enter(const Graph& graph) {
    Scope& scope = scopes_[&graph];
    if (std::exchange(scope.graph, &graph) != nullptr) return scope;
    scope.mapped.resize(graph.values.size());
    scope.uses = graph.UseCounts();
    for (const ValueId id : graph.values.ids()) {
      if (!graph.values[id].data) continue;
      scope.mapped[id] = graph_.values.Add(graph.values[id]);
      emitter_.NoteStoredConstant(DequantizedSize(graph.type(id)));
    }
    return scope;
  }

  bool IsTensor(ValueId value) const {
    return !unroller_ || unroller_->sequences().IsTensor(value);
  }

  Result<Values> LowerBody(const Graph& body, const Values& inputs) {
    Scope& scope = Enter(body);
    for (size_t i = 0; i < inputs.size(); ++i) scope.mapped[body.inputs[i]] = inputs[i];
    for (const Node& node : body.nodes) {
      if (const Status status = LowerNode(scope, node); !status.ok())
        return status.In(node.Describe());
    }
    Values outputs;
    for (const Graph::Output& output : body.outputs) outputs.push_back(scope.mapped[output.value]);
    return outputs;
  }

  Result<Values> Apply(const Node& node, Values inputs, const Values& after) {
    if (unroller_ && node.def->kind == OpDef::Kind::kFlow) {
      const Values outer = std::exchange(inherited_, after);
      Result<Values> results = unroller_->Lower(node, inputs);
      inherited_ = outer;
      return results;
    }
    for (size_t i = 0; i < inputs.size() && node.op != "Identity"; ++i)
      GR_REQUIRE(IsTensor(inputs[i]), "input {} is no tensor", i);
    return OpContext::Lower(emitter_, {node.def.get(), node.opset, std::move(inputs),
                                       node.attributes, node.outputs.size()});
  }

  Status LowerNode(Scope& scope, const Node& node) {
    Values after = scope.Mapped(node.after);
    after.insert(after.end(), inherited_.begin(), inherited_.end());
    emitter_.BeginNode(node.name, after);
    const size_t first_new_value = graph_.values.size();
    GR_ASSIGN(const Values results, Apply(node, scope.Mapped(node.inputs), after));
    for (size_t i = 0; i < results.size(); ++i) {
      const ValueId output = node.outputs[i];
      if (!output.valid() || scope.uses[output] == 0) continue;
      if (!results[i].valid()) return Unsupported("output {} is not supported", i);
      // A node that only passes a value on still has to pass its control edges on.
      const bool is_new = results[i].index() >= first_new_value;
      const bool forwards = !is_new && !node.after.empty() && IsTensor(results[i]);
      scope.mapped[output] = forwards ? Forward(results[i]) : results[i];
      if (is_new) graph_.values[results[i]].name = scope.graph->values[output].name;
    }
    return emitter_.status();
  }

  // Sets kReadyAt in the nodes that `node` has become.
  void NoteReadiness(const Node& node, size_t first_new_node) {
    static constexpr auto kViews = std::to_array<std::string_view>(
        {"Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"});
    ready_.resize(model_.values.size());
    const auto ready_with = [&](size_t operand) {
      const bool given = operand < node.inputs.size() && node.inputs[operand].valid();
      std::int64_t time = given ? ready_[node.inputs[operand]] : 0;
      for (const ValueId value : node.after) time = std::max(time, ready_[value]);
      return time;
    };
    for (size_t i = first_new_node; i < graph_.nodes.size(); ++i) {
      Node& lowered = graph_.nodes[NodeId(i)];
      if (IsCollective(lowered) || lowered.in_place > 0)
        lowered.attributes[kReadyAt] = ready_with(lowered.in_place);
    }
    const std::int64_t time = std::ranges::count(kViews, node.op) > 0 ? ready_with(0) : ++clock_;
    for (const ValueId output : node.outputs) {
      if (output.valid()) ready_[output] = time;
    }
  }

  ValueId Forward(ValueId value) {
    return emitter_.Kernel(kernel_op::kReshape, {value}, {}, emitter_.type(value));
  }

  const Graph& model_;
  Graph graph_;
  Emitter emitter_;
  std::map<const Graph*, Scope> scopes_;
  IdVector<ValueId, ValueId>& mapped_;  // That of the model's own scope.
  std::optional<FlowUnroller> unroller_;
  Values inherited_;  // The control edges of the nodes that are being unrolled.
  IdVector<ValueId, std::int64_t> ready_;  // For the model's values.
  std::int64_t clock_ = 0;
};

}  // namespace

Result<Graph> Specialize(const Graph& model, const InputBindings& bindings, Evaluator evaluator,
                         Target target) {
  GR_ASSIGN(const std::vector<InputSpec> specs, NarrowInputs(model.input_specs, bindings));
  Specializer specializer(model, std::move(evaluator), target);
  for (size_t i = 0; i < specs.size(); ++i) {
    GR_TRY(RequireShape(specs[i]));
    const TensorType type{specs[i].dtype, specs[i].dims};
    GR_TRY(type.Check().In("input " + Quoted(specs[i].name)));
    if (const auto value = bindings.values.find(specs[i].name); value != bindings.values.end()) {
      specializer.BindConstant(i, value->second);
    } else {
      specializer.BindType(i, type);
    }
  }
  return specializer.Run();
}

Result<Graph> SpecializeFor(const Graph& model, const Signature& signature,
                            const Evaluator& evaluator, Target target, bool generalizes) {
  const auto specialize = [&](bool guards_empty_results) {
    Specializer specializer(model, evaluator, target);
    specializer.Bind(signature, guards_empty_results);
    return specializer.Run();
  };
  GR_ASSIGN(Graph graph, specialize(false));
  if (graph.symbols == nullptr) return graph;
  if (generalizes) MoveToTypicalSizes(graph);
  SettleSizes(graph);
  if (!HasEmptyResults(graph)) return graph;
  // No kernel can be chosen for an empty result, so this compilation is for runs in which it is.
  GR_ASSIGN(graph, specialize(true));
  SettleSizes(graph);
  return graph;
}

Result<std::vector<InputSpec>> NarrowInputs(const std::vector<InputSpec>& specs,
                                            const InputBindings& bindings) {
  GR_TRY(CheckBindingNames(specs, bindings));
  DimSizes sizes = bindings.dims;
  for (const InputSpec& spec : specs) {
    if (const Dims* const shape = GivenShape(spec, bindings)) {
      GR_TRY(MatchShape(spec, *shape, bindings.dims, sizes));
      GR_TRY((TensorType{spec.dtype, *shape}.Check().In("input " + Quoted(spec.name))));
    }
  }
  std::vector<InputSpec> narrowed = specs;
  for (InputSpec& spec : narrowed) {
    if (const auto value = bindings.values.find(spec.name); value != bindings.values.end()) {
      GR_REQUIRE(value->second.dtype() == spec.dtype, "input {} is {}, and the model expects {}",
                 Quoted(spec.name), value->second.type().ToString(),
                 TensorType{spec.dtype, value->second.dims()}.ToString());
    }
    if (const Dims* const shape = GivenShape(spec, bindings)) {
      spec.has_rank = true;
      spec.dims = *shape;
      spec.dim_names.clear();
    }
    for (size_t axis = 0; axis < spec.dims.size(); ++axis) {
      if (const auto range = bindings.ranges.find(std::string(DimName(spec, axis)));
          range != bindings.ranges.end() && spec.dims[axis] == InputSpec::kUnknown) {
        spec.ranges.resize(spec.dims.size());
        spec.ranges[axis] = range->second;
        continue;
      }
      const auto size = sizes.find(std::string(DimName(spec, axis)));
      if (spec.dims[axis] != InputSpec::kUnknown || size == sizes.end()) continue;
      GR_REQUIRE(size->second >= 0, "input {}: the dimension {} is negative", Quoted(spec.name),
                 Quoted(size->first));
      spec.dims[axis] = size->second;
    }
  }
  return narrowed;
}

}  // namespace greenroom
