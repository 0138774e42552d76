#include <algorithm>
#include <utility>

#include "graph/kernel_ops/kernel_ops.h"
#include "graph/passes/passes.h"

namespace greenroom {
namespace {

Node CastNode(const Graph& graph, const std::string& name, ValueId from, ValueId to) {
  const bool to_bool = graph.type(to).dtype == DType::kBool;
  return {.name = name,
          .op = std::string(kernel_op::kElementwise),
          .inputs = {from},
          .outputs = {to},
          .expression = {ComputeTypeFor(graph.type(from).dtype),
                         1,
                         {{to_bool ? Opcode::kNotZero : Opcode::kIdentity}}}};
}

// Appends `node` to `nodes` with its values of type `narrow` in type `wide`, if a kernel takes
// that.
bool AppendWidened(Graph& graph, Node node, DType wide, Supports supports,
                   IdVector<NodeId, Node>& nodes) {
  const DType narrow = graph.type(node.inputs[0]).dtype;
  std::vector<Node> before;
  std::vector<Node> after;
  for (auto* values : {&node.inputs, &node.outputs}) {
    for (ValueId& value : *values) {
      if (!value.valid() || graph.type(value).dtype != narrow) continue;
      const ValueId widened =
          graph.AddSymbolic(graph.values[value].name, {wide, graph.shape(value)});
      if (values == &node.inputs) before.push_back(CastNode(graph, node.name, value, widened));
      if (values == &node.outputs) after.push_back(CastNode(graph, node.name, widened, value));
      value = widened;
    }
  }
  if (!supports(graph, node)) return false;
  for (Node& cast : before) nodes.Add(std::move(cast));
  nodes.Add(std::move(node));
  for (Node& cast : after) nodes.Add(std::move(cast));
  return true;
}

bool IsFloat16Model(const Graph& graph) {
  constexpr std::int64_t kFewestWeights = 256;
  const auto holds_weights = [](const Value& value) {
    return value.kind == ValueKind::kConstant && value.data &&
           value.type.dtype == DType::kFloat16 && value.data->size() >= kFewestWeights &&
           value.data->layout().IsDenseInSomeOrder();
  };
  return !HasVariables(graph) && std::ranges::any_of(graph.values, holds_weights);
}

// Gives float16 values twins in float32. Where only the twin is read, the other is dead code.
class Twins {
 public:
  Twins(Graph& graph, Evaluator evaluator)
      : graph_(graph), evaluator_(std::move(evaluator)), twins_(graph.values.size()) {}

  Result<size_t> Run(Supports supports) {
    size_t widened = 0;
    for (Node& node : std::exchange(graph_.nodes, {})) {
      const auto is_half = [&](ValueId value) { return IsHalf(value); };
      if (IsView(node) && twins_[node.inputs[0]].valid()) {
        Node view = node;
        view.inputs[0] = twins_[node.inputs[0]];
        view.outputs[0] = NewTwin(node.outputs[0]);
        graph_.nodes.Add(std::move(view));
      } else if (!IsView(node) && node.custom == nullptr && node.in_place == 0 &&
                 (std::ranges::any_of(node.inputs, is_half) || Dequantizes(node)) &&
                 (node.op == kernel_op::kElementwise || !supports(graph_, node))) {
        GR_TRY(Widen(std::move(node)));
        ++widened;
        continue;
      }
      graph_.nodes.Add(std::move(node));
    }
    return widened;
  }

 private:
  bool IsHalf(ValueId value) const {
    return value.valid() && graph_.type(value).dtype == DType::kFloat16;
  }
  bool Dequantizes(const Node& node) const {
    return node.op == kernel_op::kElementwise && node.inputs.size() > 1 && IsHalf(node.outputs[0]);
  }

  ValueId NewTwin(ValueId value) {
    return twins_[value] = graph_.AddSymbolic(std::string(graph_.values[value].name),
                                              {DType::kFloat32, graph_.shape(value)});
  }

  Result<ValueId> TwinOf(ValueId value, const std::string& name) {
    if (twins_[value].valid()) return twins_[value];
    const ValueId twin = NewTwin(value);
    Node cast = CastNode(graph_, name, value, twin);
    const Tensor* const data = graph_.constant(value);
    if (data == nullptr || !data->layout().IsDenseInSomeOrder() || data->size() == 0) {
      graph_.nodes.Add(std::move(cast));
      return twin;
    }
    GR_ASSIGN(std::vector<Tensor> results, evaluator_(graph_, cast));
    graph_.values[twin].kind = ValueKind::kConstant;
    graph_.values[twin].data = std::move(results.front());
    return twin;
  }

  Status Widen(Node node) {
    for (ValueId& input : node.inputs) {
      if (!IsHalf(input)) continue;
      GR_ASSIGN(input, TwinOf(input, node.name));
    }
    std::vector<Node> casts;
    for (ValueId& output : node.outputs) {
      if (!IsHalf(output)) continue;
      casts.push_back(CastNode(graph_, node.name, NewTwin(output), output));
      output = twins_[output];
    }
    graph_.nodes.Add(std::move(node));
    for (Node& cast : casts) graph_.nodes.Add(std::move(cast));
    return {};
  }

  Graph& graph_;
  const Evaluator evaluator_;
  IdVector<ValueId, ValueId> twins_;
};

}  // namespace

Result<size_t> WidenFloat16Model(Graph& graph, Supports supports,
                                 FunctionRef<Result<Evaluator>()> make_evaluator) {
  if (!IsFloat16Model(graph)) return size_t{0};
  GR_ASSIGN(Evaluator evaluator, make_evaluator());
  GR_ASSIGN(const size_t widened, Twins(graph, std::move(evaluator)).Run(supports));
  RemoveDeadCode(graph);
  return widened;
}

size_t WidenUnsupportedTypes(Graph& graph, Supports supports) {
  // A widened update would overwrite a copy of its variable.
  const auto may_widen = [&](const Node& node) {
    return !IsView(node) && node.in_place == 0 && node.custom == nullptr && !supports(graph, node);
  };
  size_t widened = 0;
  IdVector<NodeId, Node> nodes;
  nodes.reserve(graph.nodes.size());
  for (Node& node : graph.nodes) {
    bool replaced = false;
    if (may_widen(node)) {
      const DType narrow = graph.type(node.inputs[0]).dtype;
      replaced =
          AppendWidened(graph, node, ComputeTypeFor(narrow), supports, nodes) ||
          // float32 holds every integer of 16 bits.
          (SizeOf(narrow) <= 2 && AppendWidened(graph, node, DType::kFloat32, supports, nodes));
    }
    if (replaced) {
      ++widened;
    } else {
      nodes.Add(std::move(node));
    }
  }
  graph.nodes = std::move(nodes);
  return widened;
}

}  // namespace greenroom
