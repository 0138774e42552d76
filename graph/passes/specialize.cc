#include "graph/passes/specialize.h"

#include <algorithm>

#include "graph/kernel_ops.h"
#include "graph/op_context.h"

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
  for (const auto& [name, size] : bindings.dims) {
    const auto has_it = [&](const InputSpec& s) {
      return std::ranges::count(s.dim_names, name) > 0;
    };
    GR_REQUIRE(std::ranges::any_of(specs, has_it),
               "no input has a dimension called {}; the inputs are {}", Quoted(name),
               Join(declared));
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

Result<Dims> DeclaredShape(const InputSpec& spec, const DimSizes& sizes) {
  GR_REQUIRE(spec.has_rank, "input {} declares no shape; give the input", Quoted(spec.name));
  Dims dims = spec.dims;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (dims[axis] != InputSpec::kUnknown) continue;
    const std::string name(DimName(spec, axis));
    GR_REQUIRE(sizes.contains(name), "input {} has shape {}; give the input{}", Quoted(spec.name),
               spec.ShapeToString(),
               name.empty() ? "" : Format(", or a size for the dimension {}", Quoted(name)));
    dims[axis] = sizes.at(name);
  }
  return dims;
}

class Specializer {
 public:
  Specializer(const Graph& model, Evaluator evaluator)
      : model_(model), emitter_(graph_, std::move(evaluator)), mapped_(model.values.size()) {}

  Result<Graph> Run(const InputBindings& bindings) {
    GR_TRY(BindInputs(bindings));
    for (const ValueId id : model_.values.ids()) {
      if (!model_.values[id].data) continue;
      mapped_[id] = graph_.values.Add(model_.values[id]);
      emitter_.NoteStoredConstant(model_.type(id).bytes());
    }
    const IdVector<ValueId, std::uint32_t> uses = model_.UseCounts();
    for (const Node& node : model_.nodes) {
      if (const Status status = LowerNode(node, uses); !status.ok()) {
        return status.In(node.Describe());
      }
    }
    for (const Graph::Output& output : model_.outputs) {
      graph_.outputs.push_back({output.name, mapped_[output.value]});
    }
    return std::move(graph_);
  }

 private:
  Status BindInputs(const InputBindings& bindings) {
    GR_TRY(CheckBindingNames(model_.input_specs, bindings));
    DimSizes sizes = bindings.dims;
    for (const InputSpec& spec : model_.input_specs) {
      if (const Dims* const shape = GivenShape(spec, bindings)) {
        GR_TRY(MatchShape(spec, *shape, bindings.dims, sizes));
      }
    }
    for (size_t i = 0; i < model_.inputs.size(); ++i) {
      GR_ASSIGN(mapped_[model_.inputs[i]], BindInput(model_.input_specs[i], bindings, sizes));
    }
    return {};
  }

  Result<ValueId> BindInput(const InputSpec& spec, const InputBindings& bindings,
                            const DimSizes& sizes) {
    const Dims* const given = GivenShape(spec, bindings);
    GR_ASSIGN(const Dims dims, given != nullptr ? *given : DeclaredShape(spec, sizes));
    const TensorType type{spec.dtype, dims};
    GR_TRY(type.Check().In("input " + Quoted(spec.name)));
    if (const auto value = bindings.values.find(spec.name); value != bindings.values.end()) {
      GR_REQUIRE(value->second.dtype() == spec.dtype, "input {} is {}, and the model expects {}",
                 Quoted(spec.name), value->second.type().ToString(), type.ToString());
      return graph_.AddConstant(spec.name, value->second);
    }
    graph_.inputs.push_back(graph_.values.Add({spec.name, ValueKind::kInput, type}));
    graph_.input_specs.push_back({.name = spec.name, .dtype = spec.dtype, .dims = dims});
    return graph_.inputs.back();
  }

  std::vector<ValueId> Mapped(std::vector<ValueId> values) const {
    for (ValueId& value : values) value = value.valid() ? mapped_[value] : value;
    return values;
  }

  Status LowerNode(const Node& node, const IdVector<ValueId, std::uint32_t>& uses) {
    emitter_.BeginNode(node.name, Mapped(node.after));
    const size_t first_new_value = graph_.values.size();
    const OpCall call{node.def.get(), node.opset, Mapped(node.inputs), node.attributes,
                      node.outputs.size()};
    GR_ASSIGN(const std::vector<ValueId> results, OpContext::Lower(emitter_, call));
    for (size_t i = 0; i < results.size(); ++i) {
      const ValueId output = node.outputs[i];
      if (!output.valid() || uses[output] == 0) continue;
      if (!results[i].valid()) return Unsupported("output {} is not supported", i);
      // A node that only passes a value on still has to pass its control edges on.
      const bool is_new = results[i].index() >= first_new_value;
      mapped_[output] = is_new || node.after.empty() ? results[i] : Forward(results[i]);
      if (is_new) graph_.values[results[i]].name = model_.values[output].name;
    }
    return emitter_.status();
  }

  ValueId Forward(ValueId value) {
    return emitter_.Kernel(kernel_op::kReshape, {value}, {}, emitter_.type(value));
  }

  const Graph& model_;
  Graph graph_;
  Emitter emitter_;
  IdVector<ValueId, ValueId> mapped_;  // From the model's values to the kernel graph's.
};

}  // namespace

Result<Graph> Specialize(const Graph& model, const InputBindings& bindings, Evaluator evaluator) {
  return Specializer(model, std::move(evaluator)).Run(bindings);
}

}  // namespace greenroom
