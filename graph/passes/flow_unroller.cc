#include "graph/passes/flow_unroller.h"

#include <algorithm>
#include <limits>

#include "graph/gradients/backward.h"

namespace greenroom {
namespace {

using Values = FlowUnroller::Values;

constexpr size_t kMostCalls = 100'000;

Values From(const Values& values, size_t first) {
  return {values.begin() + static_cast<std::ptrdiff_t>(first), values.end()};
}

Status RequireInputsFrom(const OpContext& op, size_t first) {
  for (size_t i = first; i < op.inputs().size(); ++i)
    GR_REQUIRE(op.has(i), "input {} is missing", i);
  return {};
}

// What the iterations give beside their state: a list for each output.
class Outputs {
 public:
  void Add(const Values& results, size_t first) {
    lists_.resize(results.size() - first);
    for (size_t i = 0; i < lists_.size(); ++i) lists_[i].push_back(results[first + i]);
  }
  // There is one for each output from `first` on.
  Result<std::vector<Values>> Take(const OpContext& op, size_t first) {
    if (lists_.empty() && op.output_count() > first)
      return Unsupported("it has no iteration, so the type of its output {} is unknown", first);
    return std::move(lists_);
  }

 private:
  std::vector<Values> lists_;
};

Result<Dims> ListOf(OpContext& op, const char* name, size_t length) {
  Dims list = op.Ints(name, Dims(length));
  GR_REQUIRE(list.size() == length, "{} has {} entries, and {} are needed", name, list.size(),
             length);
  return list;
}

}  // namespace

bool MustBeOneProgram(const Graph& model) {
  return HasVariables(model) || std::ranges::count(model.nodes, kGradientOp, &Node::op) > 0;
}

Result<Values> FlowUnroller::Lower(const Node& node, const Values& inputs) {
  if (node.def->on_host)
    return Unsupported("it runs on the host, which a model with variables or gradients cannot do");
  Values own = inputs;
  if (!node.subgraphs.empty()) own.resize(node.subgraphs.front().first_capture);
  const auto body = [&](size_t subgraph, Values arguments) -> Result<Values> {
    GR_REQUIRE(subgraph < node.subgraphs.size(), "it lacks a subgraph");
    return Call(node.subgraphs[subgraph], std::move(arguments), inputs);
  };
  // A loop's body takes its two counters as scalars or as vectors of one.
  const auto counted_body = [&](size_t subgraph, Values arguments) {
    for (size_t i = 0; i < 2 && subgraph < node.subgraphs.size(); ++i) {
      const std::vector<InputSpec>& specs = node.subgraphs[subgraph].graph->input_specs;
      if (i < specs.size() && specs[i].dims.size() == 1)
        arguments[i] = emit_.Reshape(arguments[i], {1});
    }
    return body(subgraph, std::move(arguments));
  };
  // As an ordinary op, so that its inputs and attributes are checked like any other's.
  OpDef def = *node.def;
  if (node.op == "Loop") def.max_inputs = own.size();
  def.lower = [&](OpContext& op) {
    if (node.op == "If") return If(op, body);
    if (node.op == "Loop") return Loop(op, counted_body);
    if (node.op == "Scan") return Scan(op, body);
    if (node.op == "SequenceMap") return SequenceMap(op, body);
    return sequences_.Lower(node.op, op);
  };
  if (node.op == "Scan" && node.opset < 9)
    return Unsupported("a model with variables or gradients needs it at opset 9 or later");
  return OpContext::Lower(emit_,
                          {&def, node.opset, std::move(own), node.attributes, node.outputs.size()});
}

Result<Values> FlowUnroller::Call(const Subgraph& body, Values arguments,
                                  const Values& node_inputs) {
  const Graph& graph = *body.graph;
  if (HasVariables(graph)) return Unsupported("a subgraph cannot have variables");
  if (++calls_ > kMostCalls) {
    return Unsupported(
        "a model with variables or gradients unrolls its loops, and the limit is {} iterations",
        kMostCalls);
  }
  GR_REQUIRE(graph.inputs.size() == arguments.size() + body.captures,
             "its subgraph has {} inputs, and needs {}", graph.inputs.size() - body.captures,
             arguments.size());
  for (size_t i = 0; i < body.captures; ++i)
    arguments.push_back(node_inputs[body.first_capture + i]);
  return lower_body_(graph, arguments);
}

Status FlowUnroller::If(OpContext& op, Body body) {
  GR_ASSIGN(const std::int64_t condition, sequences_.Number(op.in(0), "its condition"));
  GR_ASSIGN(Values results, body(condition != 0 ? 0 : 1, {}));
  return op.Return(std::move(results));
}

Status FlowUnroller::Loop(OpContext& op, Body body) {
  GR_REQUIRE(op.inputs().size() >= 2, "it needs at least 2 inputs");
  GR_TRY(RequireInputsFrom(op, 2));
  GR_ASSIGN(const std::int64_t trips, op.has(0) ? sequences_.Number(op.in(0), "its trip count")
                                                : std::numeric_limits<std::int64_t>::max());
  Values carried = From(op.inputs(), 2);
  Outputs outputs;
  ValueId condition = op.in(1);
  for (std::int64_t trip = 0; trip < trips; ++trip) {
    GR_ASSIGN(const std::int64_t goes_on,
              condition.valid() ? sequences_.Number(condition, "its condition") : 1);
    if (goes_on == 0) break;
    Values arguments = {emit_.Scalar(static_cast<double>(trip), DType::kInt64),
                        emit_.Scalar(1, DType::kBool)};
    arguments.insert(arguments.end(), carried.begin(), carried.end());
    GR_ASSIGN(const Values results, body(0, std::move(arguments)));
    GR_REQUIRE(results.size() > carried.size(),
               "its body gives {} outputs, and needs a condition and {} carried values",
               results.size(), carried.size());
    condition = results[0];
    std::copy_n(results.begin() + 1, carried.size(), carried.begin());
    outputs.Add(results, 1 + carried.size());
  }
  GR_ASSIGN(const std::vector<Values> lists, outputs.Take(op, carried.size()));
  for (const Values& list : lists) {
    GR_ASSIGN(carried.emplace_back(), sequences_.Stack(op, list, 0));
  }
  return op.Return(std::move(carried));
}

Status FlowUnroller::Scan(OpContext& op, Body body) {
  const std::int64_t count = op.Int("num_scan_inputs", 0);
  GR_REQUIRE(count >= 1 && count <= std::ssize(op.inputs()),
             "num_scan_inputs is {}, and it has {} inputs", count, op.inputs().size());
  Values states = op.inputs();
  states.resize(states.size() - count);
  GR_ASSIGN(const Dims axes, ListOf(op, "scan_input_axes", count));
  GR_ASSIGN(const Dims directions, ListOf(op, "scan_input_directions", count));
  std::vector<Values> scanned;
  for (std::int64_t i = 0; i < count; ++i) {
    GR_ASSIGN(scanned.emplace_back(), sequences_.Unstack(op.in(states.size() + i), axes[i]));
    GR_REQUIRE(scanned[i].size() == scanned[0].size(), "its inputs are scanned along {} and {}",
               scanned[0].size(), scanned[i].size());
    if (directions[i] != 0) std::ranges::reverse(scanned[i]);
  }
  Outputs outputs;
  for (size_t time = 0; time < scanned[0].size(); ++time) {
    Values arguments = states;
    for (const Values& items : scanned) arguments.push_back(items[time]);
    GR_ASSIGN(const Values results, body(0, std::move(arguments)));
    GR_REQUIRE(results.size() >= states.size(), "its body gives {} outputs for {} states",
               results.size(), states.size());
    std::copy_n(results.begin(), states.size(), states.begin());
    outputs.Add(results, states.size());
  }
  GR_ASSIGN(std::vector<Values> lists, outputs.Take(op, states.size()));
  GR_ASSIGN(const Dims output_axes, ListOf(op, "scan_output_axes", lists.size()));
  GR_ASSIGN(const Dims output_directions, ListOf(op, "scan_output_directions", lists.size()));
  for (size_t i = 0; i < lists.size(); ++i) {
    if (output_directions[i] != 0) std::ranges::reverse(lists[i]);
    GR_ASSIGN(states.emplace_back(), sequences_.Stack(op, lists[i], output_axes[i]));
  }
  return op.Return(std::move(states));
}

Status FlowUnroller::SequenceMap(OpContext& op, Body body) {
  GR_ASSIGN(const Values* const first, sequences_.Items(op.in(0)));
  std::vector<Values> lists(op.output_count());
  for (size_t item = 0; item < first->size(); ++item) {
    Values arguments = op.inputs();
    for (ValueId& argument : arguments) {
      if (sequences_.IsTensor(argument)) continue;
      GR_ASSIGN(const Values* const items, sequences_.Items(argument));
      GR_REQUIRE(items->size() == first->size(), "its sequences have {} and {} tensors",
                 first->size(), items->size());
      argument = (*items)[item];
    }
    GR_ASSIGN(const Values results, body(0, std::move(arguments)));
    GR_REQUIRE(results.size() >= lists.size(), "it has {} outputs, and there are {} results",
               lists.size(), results.size());
    for (size_t i = 0; i < lists.size(); ++i) lists[i].push_back(results[i]);
  }
  Values outputs;
  for (Values& list : lists) {
    GR_ASSIGN(outputs.emplace_back(), sequences_.Make(std::move(list)));
  }
  return op.Return(std::move(outputs));
}

}  // namespace greenroom
