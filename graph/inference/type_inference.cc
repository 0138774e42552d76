#include "graph/inference/type_inference.h"

#include <algorithm>
#include <set>

#include "base/errors.h"
#include "graph/ir/op_def.h"
#include "graph/ir/size_folder.h"
#include "graph/shape/trial_sizes.h"

namespace greenroom {
namespace {

// What messages show for an open size.
constexpr std::int64_t kExampleSize = 7;

}  // namespace

TypeInference::TypeInference(const Graph& graph, Rewiring rewiring)
    : graph_(graph), rewiring_(std::move(rewiring)) {
  for (const std::int64_t size : kTrialSizes) trials_.push_back({size});
}

Result<InputSpec> TypeInference::TypeOf(ValueId value) {
  const Known& known = Find(value);
  GR_TRY(known.mistake);
  if (const auto input = std::ranges::find(graph_.inputs, value); input != graph_.inputs.end())
    return graph_.input_specs[input - graph_.inputs.begin()];
  InputSpec spec = Merged(known);
  spec.name = graph_.values[value].name;
  return spec;
}

Status TypeInference::Admit(const Node& node) {
  for (const ValueId input : node.inputs) {
    if (input.valid()) Find(input);
  }
  std::vector<Known> results = OfResults(node, node.inputs);
  if (!results.empty()) GR_TRY(results.front().mistake);
  Keep(node, std::move(results));
  return {};
}

bool TypeInference::Interchangeable(ValueId a, ValueId b) {
  const Known& first = Find(a);
  const Known& second = Find(b);
  if (first.facts.empty() || second.facts.empty()) return false;
  for (size_t trial = 0; trial < trials_.size(); ++trial) {
    const std::optional<ValueFacts>& x = first.In(trial);
    const std::optional<ValueFacts>& y = second.In(trial);
    if (!x && !y) continue;
    if (!x || !y || x->type.dtype != y->type.dtype || !KnownEqual(x->type.dims, y->type.dims))
      return false;
    const bool may_decide_shapes = ElementCount(x->type.dims.hint()) <= SizeFolder::kMostElements;
    if (may_decide_shapes && (x->has_elements() || y->has_elements())) return false;
  }
  return true;
}

// Depth first, without recursion, since a graph may be millions of nodes deep.
const TypeInference::Known& TypeInference::Find(ValueId value) {
  for (; indexed_nodes_ < graph_.nodes.size(); ++indexed_nodes_) {
    for (const ValueId output : graph_.nodes[NodeId(indexed_nodes_)].outputs) {
      if (output.valid()) producers_[output] = NodeId(indexed_nodes_);
    }
  }
  std::set<NodeId> visited;
  for (std::vector<ValueId> wanted = {value}; !wanted.empty();) {
    const ValueId next = wanted.back();
    const auto producer = producers_.find(next);
    if (known_.contains(next) || producer == producers_.end()) {
      if (!known_.contains(next)) known_[next] = OfSource(next);
      wanted.pop_back();
      continue;
    }
    const std::vector<ValueId> inputs = InputsOf(producer->second);
    const bool is_first_visit = visited.insert(producer->second).second;
    for (const ValueId input : inputs) {
      if (!input.valid() || known_.contains(input)) continue;
      if (is_first_visit) {
        wanted.push_back(input);
      } else {
        known_[input] = {};  // It is on a cycle, which building the model reports.
      }
    }
    if (is_first_visit) continue;
    const Node& node = graph_.nodes[producer->second];
    Keep(node, OfResults(node, inputs));
  }
  return known_.at(value);
}

std::vector<ValueId> TypeInference::InputsOf(NodeId node) const {
  std::vector<ValueId> inputs = graph_.nodes[node].inputs;
  for (ValueId& input : inputs) {
    if (input.valid() && rewiring_ != nullptr) input = rewiring_(node, input);
  }
  return inputs;
}

Shape TypeInference::ShapeIn(Trial& trial, const InputSpec& spec) {
  Shape shape = spec.dims;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (spec.dims[axis] != InputSpec::kUnknown) continue;
    const std::string name = spec.dim_names.empty() ? "" : spec.dim_names[axis];
    if (const auto namesake = trial.named.find(name); namesake != trial.named.end()) {
      shape[axis] = namesake->second;
      continue;
    }
    shape[axis] = trial.symbols->NewSymbol(name, trial.size, 1, DimRange().highest);
    if (!name.empty()) trial.named.emplace(name, shape[axis]);
  }
  return shape;
}

TypeInference::Known TypeInference::OfSource(ValueId value) {
  const Value& source = graph_.values[value];
  if (source.data) {
    if (const Status valid = source.type.Check(); !valid.ok())
      return {{}, valid.In(Quoted(source.name))};
    ValueFacts facts{source.type, source.kind};
    if (source.kind == ValueKind::kConstant) facts.constant = source.data;
    return {{std::move(facts)}};
  }
  const auto input = std::ranges::find(graph_.inputs, value);
  if (input == graph_.inputs.end()) return {};
  const InputSpec& spec = graph_.input_specs[input - graph_.inputs.begin()];
  if (!spec.has_rank || !spec.is_tensor()) return {};
  TensorType smallest{spec.dtype, spec.dims};
  std::ranges::replace(smallest.dims, InputSpec::kUnknown, 1);
  if (const Status valid = smallest.Check(); !valid.ok())
    return {{}, valid.In("input " + Quoted(spec.name))};
  if (smallest.dims == spec.dims) return {{ValueFacts{smallest, ValueKind::kInput}}};
  Known known;
  for (Trial& trial : trials_) {
    const SymbolicType type(spec.dtype, ShapeIn(trial, spec));
    known.facts.emplace_back();
    if (type.Check().ok()) known.facts.back() = ValueFacts{type, ValueKind::kInput};
  }
  return known;
}

std::vector<TypeInference::Known> TypeInference::OfResults(const Node& node,
                                                           const std::vector<ValueId>& inputs) {
  const auto all = [&](const Status& mistake) {
    return std::vector<Known>(node.outputs.size(), Known{{}, mistake});
  };
  if (node.def == nullptr) return all(Unsupported("unsupported op: {}", Quoted(node.op)));
  bool is_open = false;
  bool is_known = true;
  for (const ValueId input : inputs) {
    if (!input.valid()) continue;
    const Known& known = known_.at(input);
    if (!known.mistake.ok()) return all(known.mistake);
    is_open |= known.is_open();
    is_known &= !known.facts.empty();
  }
  std::vector<Known> results = all({});
  if (!is_known) return results;

  const size_t count = is_open ? trials_.size() : 1;
  for (Known& result : results) result.facts.resize(count);
  Status failure;
  bool has_passed = false;
  for (size_t trial = 0; trial < count; ++trial) {
    OperandFacts operands;
    for (const ValueId input : inputs)
      operands.push_back(input.valid() ? known_.at(input).In(trial) : std::nullopt);
    if (!std::ranges::equal(inputs, operands, [](ValueId input, const auto& facts) {
          return input.valid() == facts.has_value();
        }))
      continue;
    Result<OperandFacts> lowered =
        LowerAlone(node, operands, is_open ? trials_[trial].symbols : nullptr);
    failure.Update(lowered.status());
    has_passed |= lowered.ok();
    for (size_t i = 0; lowered.ok() && i < results.size(); ++i)
      results[i].facts[trial] = std::move((*lowered)[i]);
  }
  if (has_passed || failure.ok()) return results;
  return all((is_open ? MistakeAtAllSizes(node, inputs) : failure).In(node.Describe()));
}

void TypeInference::Keep(const Node& node, std::vector<Known> results) {
  for (size_t i = 0; i < results.size(); ++i) {
    if (node.outputs[i].valid()) known_[node.outputs[i]] = std::move(results[i]);
  }
}

// With symbols of its own. If the definition fails and has left no guard, it has not looked at
// them.
Status TypeInference::MistakeAtAllSizes(const Node& node,
                                        const std::vector<ValueId>& inputs) const {
  Trial trial{kExampleSize};
  OperandFacts operands;
  for (const ValueId input : inputs) {
    std::optional<ValueFacts>& operand = operands.emplace_back();
    if (!input.valid()) continue;
    const Known& known = known_.at(input);
    if (!known.is_open()) {
      operand = known.facts.front();
      continue;
    }
    const InputSpec spec = Merged(known);
    if (!spec.has_rank) return {};
    const ValueFacts& example =
        **std::ranges::find_if(known.facts, [](const auto& facts) { return facts.has_value(); });
    operand = ValueFacts{.type = {spec.dtype, ShapeIn(trial, spec)},
                         .kind = example.has_elements() ? ValueKind::kComputed : example.kind,
                         .foldable = example.has_elements() || example.foldable};
    if (!operand->type.Check().ok()) return {};
  }
  const Result<OperandFacts> lowered = LowerAlone(node, operands, trial.symbols);
  if (lowered.ok() || !trial.symbols->DescribeGuards().empty()) return {};
  return {lowered.status().code(), Format("{} (with {} for each size that is open)",
                                          lowered.status().message(), kExampleSize)};
}

InputSpec TypeInference::Merged(const Known& known) const {
  InputSpec spec{.has_rank = false, .has_dtype = false};
  size_t passed = 0;
  for (size_t trial = 0; trial < known.facts.size(); ++trial) {
    if (!known.facts[trial]) continue;
    const SymbolicType& type = known.facts[trial]->type;
    if (passed++ == 0) {
      spec = {.dtype = type.dtype, .dims = type.dims.hint()};
      spec.dim_names.resize(spec.dims.size());
    }
    if (type.dims.size() != spec.dims.size()) return {.dtype = type.dtype, .has_rank = false};
    for (size_t axis = 0; axis < spec.dims.size(); ++axis) {
      const Dim dim = type.dims[axis];
      if (!dim.is_fixed() || dim.hint() != spec.dims[axis]) spec.dims[axis] = InputSpec::kUnknown;
      for (const auto& [name, symbol] : trials_[trial].named) {
        if (symbol.expr() == dim.expr()) spec.dim_names[axis] = name;
      }
    }
  }
  // One trial cannot tell a fixed size from one that a guard has tied to the trial's.
  if (known.is_open() && passed == 1) std::ranges::fill(spec.dims, InputSpec::kUnknown);
  return spec;
}

}  // namespace greenroom
