// The passes that move the elementwise work after a convolution or a matmul into it.

#include <algorithm>
#include <cmath>
#include <utility>

#include "graph/kernel_ops/kernel_ops.h"
#include "graph/passes/passes.h"

namespace greenroom {
namespace {

constexpr size_t kBiasInput = 2;

// An elementwise node of one instruction that alone reads a matmul, and keeps its type.
struct Follower {
  const Node& product;
  Instruction instruction;
  size_t position;  // Which operand the matmul is.
  ValueId other;    // The other operand, if there is one.
};

// Whether the view `node` keeps the row-major order of the elements.
bool KeepsOrder(const Graph& graph, const Node& node) {
  if (node.op != kernel_op::kTranspose) return node.op == kernel_op::kReshape;
  return SymbolicLayout::Dense(graph.shape(node.inputs[0])).Transposed(node.Ints("perm")).IsDense();
}

// If `value` only regroups the rows of a matmul with one matrix, regroups those of its left
// operand instead, so that the matmul computes `value` itself.
void HoistRegrouping(Graph& graph, const IdVector<ValueId, NodeId>& producers,
                     const IdVector<ValueId, std::uint32_t>& uses, ValueId value,
                     Supports supports) {
  constexpr int kMostViews = 4;
  ValueId source = value;
  for (int views = 0; views < kMostViews && producers[source].valid(); ++views) {
    const Node& view = graph.nodes[producers[source]];
    if (!view.after.empty() || !KeepsOrder(graph, view) || uses[view.inputs[0]] != 1) break;
    source = view.inputs[0];
  }
  if (source == value || !producers[source].valid()) return;
  Node& product = graph.nodes[producers[source]];
  if (product.op != kernel_op::kMatMul || product.inputs.size() > kernel_op::kFirstEpilogueInput) {
    return;
  }
  const Shape weights = graph.shape(product.inputs[1]);
  Shape rows = graph.shape(value);
  if (graph.constant(product.inputs[0]) != nullptr || weights.size() != 2 || rows.size() < 2 ||
      !KnownEqual(rows.back(), weights[1]))
    return;
  rows.back() = weights[0];
  // `source` becomes the regrouped operand, and the views between are dead.
  const SymbolicType before = graph.symbolic_type(source);
  graph.values[source].SetType({before.dtype, rows});
  Node moved = product;
  moved.inputs[0] = source;
  moved.outputs = {value};
  if (!supports(graph, moved)) return graph.values[source].SetType(before);
  product = {.name = product.name,
             .op = std::string(kernel_op::kReshape),
             .inputs = {product.inputs[0]},
             .outputs = {source}};
  graph.nodes[producers[value]] = std::move(moved);
}

// Calls `absorb` on each Follower, and replaces the pair with the node that it returns, if any.
// That node stands where the follower did, after everything that it reads. Products are regrouped
// on the way where `regroups` allows it.
size_t AbsorbFollowers(Graph& graph, Supports regroups,
                       FunctionRef<std::optional<Node>(const Follower&)> absorb) {
  const IdVector<ValueId, NodeId> producers = graph.Producers();
  const IdVector<ValueId, std::uint32_t> uses = graph.UseCounts();
  size_t absorbed = 0;
  for (Node& node : graph.nodes) {
    if (node.op != kernel_op::kElementwise || node.in_place > 0 ||
        node.expression.code.size() != 1 || node.inputs.size() > 2) {
      continue;
    }
    for (size_t position = 0; position < node.inputs.size(); ++position) {
      const ValueId input = node.inputs[position];
      if (!producers[input].valid() || uses[input] != 1) continue;
      HoistRegrouping(graph, producers, uses, input, regroups);
      Node& product = graph.nodes[producers[input]];
      if (!IsMatMulOrConv(product) || !graph.SameType(input, node.outputs[0])) continue;
      const ValueId other = node.inputs.size() == 2 ? node.inputs[1 - position] : ValueId();
      std::optional<Node> merged = absorb({product, node.expression.code[0], position, other});
      if (!merged) continue;
      merged->outputs = node.outputs;
      merged->after.insert(merged->after.end(), node.after.begin(), node.after.end());
      node = *std::move(merged);
      product = {};
      ++absorbed;
      break;
    }
  }
  RemoveDeadCode(graph);
  return absorbed;
}

// Whether `operand` has one value for each of the matmul's channels or columns; or, if
// `allow_scalar`, one in all.
bool IsPerChannel(const Graph& graph, const Node& product, ValueId operand, bool allow_scalar) {
  const Shape output = graph.shape(product.outputs[0]);
  const Shape dims = graph.shape(operand);
  const size_t axis = product.op == kernel_op::kMatMul ? output.size() - 1 : 1;
  const size_t from_end = output.size() - axis;
  const Dim count = ElementCount(dims);
  if (KnownEqual(count, 1) && allow_scalar) return true;
  return KnownEqual(count, output[axis]) &&
         (KnownEqual(count, 1) ||
          (dims.size() >= from_end && KnownEqual(dims[dims.size() - from_end], count)));
}

Result<std::optional<Node>> FoldIntoConv(Graph& graph, const Follower& follower) {
  const Node& conv = follower.product;
  const bool scales = follower.instruction.opcode == Opcode::kMul;
  if (conv.op != kernel_op::kConv || !(scales || follower.instruction.opcode == Opcode::kAdd)) {
    return std::nullopt;
  }
  const Tensor* const weights = graph.constant(conv.inputs[1]);
  const Tensor* const bias = graph.constant(conv.inputs[kBiasInput]);
  const Tensor* const operand = graph.constant(follower.other);
  if (weights == nullptr || weights->dtype() != DType::kFloat32 || operand == nullptr ||
      (bias == nullptr && conv.inputs[kBiasInput].valid()) ||
      !IsPerChannel(graph, conv, follower.other, /*allow_scalar=*/true)) {
    return std::nullopt;
  }
  const std::int64_t channels = weights->dims()[0];
  std::vector<double> factors = operand->ToDoubles();
  if (!std::ranges::all_of(factors, [](double x) { return std::isfinite(x); })) return std::nullopt;
  factors.resize(channels, double{factors[0]});
  const std::vector<double> old_bias =
      bias != nullptr ? bias->ToDoubles() : std::vector<double>(channels);
  std::vector<float> new_bias(channels);
  for (std::int64_t c = 0; c < channels; ++c) {
    new_bias[c] = static_cast<float>(scales ? old_bias[c] * factors[c] : old_bias[c] + factors[c]);
  }

  Node folded = conv;
  if (scales) {
    GR_ASSIGN(const Tensor scaled, weights->Clone());
    const std::int64_t per_channel = scaled.size() / channels;
    float* element = scaled.data<float>();
    for (const double factor : factors) {
      for (std::int64_t i = 0; i < per_channel; ++i) *element++ *= static_cast<float>(factor);
    }
    // The product of a weight and a scale may overflow where the result would not.
    if (!std::all_of(scaled.data<float>(), element, [](float x) { return std::isfinite(x); }))
      return std::nullopt;
    folded.inputs[1] = graph.AddConstant(graph.values[conv.inputs[1]].name, scaled);
  }
  GR_ASSIGN(const Tensor shifted, Tensor::From({channels}, new_bias));
  folded.inputs[kBiasInput] = graph.AddConstant(conv.name + ".bias", shifted);
  return std::optional(std::move(folded));
}

std::optional<Node> WithEpilogue(const Graph& graph, const Follower& follower) {
  Node fused = follower.product;
  Expression& epilogue = fused.expression;
  Instruction instruction = follower.instruction;
  const TensorType& output = graph.type(fused.outputs[0]);
  if (follower.other.valid()) {
    if (graph.type(follower.other).dtype != output.dtype) return std::nullopt;
    if (instruction.opcode == Opcode::kAdd && !fused.inputs[kBiasInput].valid() &&
        epilogue.code.empty() && IsPerChannel(graph, fused, follower.other, false)) {
      fused.inputs[kBiasInput] = follower.other;
      return fused;
    }
    if (!graph.SameShape(follower.other, fused.outputs[0])) return std::nullopt;
  }
  if (epilogue.code.empty()) epilogue = {ComputeTypeFor(output.dtype), 1};
  if (epilogue.registers() + 2 > Expression::kMaxRegisters) return std::nullopt;
  if (follower.other.valid()) {
    // The new input's register comes before those of the instructions.
    for (Instruction& earlier : epilogue.code) {
      for (std::uint8_t& operand : earlier.operands) {
        if (operand >= epilogue.inputs) ++operand;
      }
    }
    instruction.operands[1 - follower.position] = static_cast<std::uint8_t>(epilogue.inputs++);
    fused.inputs.push_back(follower.other);
  }
  instruction.operands[follower.position] =
      static_cast<std::uint8_t>(epilogue.code.empty() ? 0 : epilogue.registers() - 1);
  epilogue.code.push_back(instruction);
  return fused;
}

}  // namespace

Result<size_t> FoldChannelScales(Graph& graph) {
  Status status;
  const auto never = [](const Graph&, const Node&) { return false; };
  const size_t folded = AbsorbFollowers(graph, never, [&](const Follower& follower) {
    Result<std::optional<Node>> merged = FoldIntoConv(graph, follower);
    if (!merged.ok()) status = merged.status();
    return merged.ok() ? *std::move(merged) : std::nullopt;
  });
  GR_TRY(status);
  return folded;
}

size_t FuseEpilogues(Graph& graph, Supports supports) {
  return AbsorbFollowers(graph, supports, [&](const Follower& follower) {
    std::optional<Node> fused = WithEpilogue(graph, follower);
    return fused && supports(graph, *fused) ? fused : std::nullopt;
  });
}

}  // namespace greenroom
