#include <algorithm>
#include <cmath>
#include <map>

#include "graph/kernel_ops/kernel_ops.h"
#include "graph/kernel_ops/quantized_ops.h"
#include "graph/passes/passes.h"
#include "graph/passes/quantized_weights.h"

namespace greenroom {
namespace {

using kernel_op::kIntegerBias;
using kernel_op::kOffsets;
using kernel_op::kScales;

bool IsIntegerOp(const Node& node) {
  return node.op == kernel_op::kIntegerMatMul || node.op == kernel_op::kIntegerConv ||
         node.op == kernel_op::kIntegerAdd;
}

bool IsByte(DType dtype) { return dtype == DType::kInt8 || dtype == DType::kUint8; }

Result<ValueId> AddVector(Graph& graph, const std::string& name,
                          const std::vector<double>& values) {
  GR_ASSIGN(Tensor vector,
            Tensor::From({std::ssize(values)}, std::vector<float>(values.begin(), values.end())));
  return graph.AddConstant(name, std::move(vector));
}

// Replaces the matmuls, convolutions, sums and gathers whose operands are dequantised.
class Recognizer {
 public:
  explicit Recognizer(Graph& graph) : graph_(graph), patterns_(graph) {}

  Result<size_t> Run() {
    IdVector<NodeId, Node> nodes;
    nodes.reserve(graph_.nodes.size());
    size_t found = 0;
    for (Node node : graph_.nodes) {
      if (node.op == kernel_op::kGather) found += GatherFirst(node, nodes) ? 1 : 0;
      if (node.op == kernel_op::kElementwise) {
        GR_TRY(MakeIntegerAdd(node));
        found += IsIntegerOp(node) ? 1 : 0;
      }
      if (node.op == kernel_op::kMatMul || node.op == kernel_op::kConv) {
        GR_TRY(MakeInteger(node));
        if (node.op == kernel_op::kMatMul) GR_TRY(MakeBlocked(node));
        found += IsMatMulOrConv(node) ? 0 : 1;
      }
      nodes.Add(std::move(node));
    }
    graph_.nodes = std::move(nodes);
    return found;
  }

 private:
  bool GatherFirst(Node& node, IdVector<NodeId, Node>& nodes) {
    const std::optional<Dequantization> table = Dequantization::Of(patterns_, node.inputs[0]);
    if (!table || !table->zeros.dims().empty() || !table->scales.dims().empty()) return false;
    Node dequantize = *patterns_.Producer(node.inputs[0], kernel_op::kElementwise);
    dequantize.outputs = node.outputs;
    dequantize.inputs[0] = graph_.AddSymbolic(
        node.name, {graph_.type(table->codes).dtype, graph_.shape(node.outputs[0])});
    node.inputs[0] = table->codes;
    node.outputs = {dequantize.inputs[0]};
    nodes.Add(std::exchange(node, std::move(dequantize)));
    return true;
  }

  Status MakeIntegerAdd(Node& node) {
    const Expression& expression = node.expression;
    if (node.in_place > 0 || node.inputs.size() != 2 || expression.code.size() != 1 ||
        expression.code[0].opcode != Opcode::kAdd ||
        expression.code[0].operands[0] == expression.code[0].operands[1] ||
        graph_.type(node.outputs[0]).dtype != DType::kFloat32)
      return {};
    std::vector<ValueId> inputs(kernel_op::kIntegerInputs);
    std::vector<double> zeros;
    std::vector<double> scales;
    for (const size_t side : {0, 1}) {
      const std::optional<Dequantization> x = Dequantization::Of(patterns_, node.inputs[side]);
      if (!x || !x->is_per_tensor() || !graph_.SameShape(x->codes, node.outputs[0])) return {};
      inputs[side] = x->codes;
      zeros.push_back(x->zeros.ToDoubles()[0]);
      scales.push_back(x->scales.ToDoubles()[0]);
    }
    GR_ASSIGN(inputs[kernel_op::kXZero], AddVector(graph_, node.name + ".zeros", zeros));
    GR_ASSIGN(inputs[kScales], AddVector(graph_, node.name + ".scales", scales));
    node.inputs = std::move(inputs);
    node.op = kernel_op::kIntegerAdd;
    node.expression = {};
    node.attributes = UnclippedAttributes();
    return {};
  }

  Status MakeInteger(Node& node) {
    const bool convolves = node.op == kernel_op::kConv;
    const size_t axis = convolves ? 0 : 1;
    const std::optional<Dequantization> x = Dequantization::Of(patterns_, node.inputs[0]);
    if (!x || !x->is_per_tensor()) return {};
    const std::optional<QuantizedWeights> weights = QuantizedWeights::Of(patterns_, node.inputs[1]);
    if (!weights ||
        !(convolves ? SuitsIntegerConv(weights->codes.dims(), node.Int("group"))
                    : weights->codes.dims().size() == 2) ||
        !weights->IsPerChannel(axis))
      return {};

    const std::string name = graph_.values[node.inputs[1]].name;
    std::vector<ValueId> inputs(kernel_op::kIntegerInputs);
    inputs[kernel_op::kIntegerX] = x->codes;
    inputs[kernel_op::kIntegerWeights] = graph_.AddConstant(name, weights->codes);
    inputs[kernel_op::kXZero] = graph_.AddConstant(
        node.name + ".zero", Tensor::Scalar(x->zeros.ToDoubles()[0], graph_.type(x->codes).dtype));
    const std::vector<double> given = QuantizedWeights::Along(weights->zeros, axis);
    Dims zeros;
    for (const double zero : given) zeros.push_back(static_cast<std::int64_t>(zero));
    if (auto shifted = WeightZeros(weights->codes.dtype(), zeros, std::ssize(zeros))) {
      GR_TRY(shifted->status());
      inputs[kernel_op::kWeightZeros] = graph_.AddConstant(name + ".zeros", **shifted);
    }
    std::vector<double> scales = QuantizedWeights::Along(weights->scales, axis);
    for (const double x_scale = x->scales.ToDoubles()[0]; double& scale : scales) scale *= x_scale;
    GR_ASSIGN(inputs[kScales], AddVector(graph_, node.name + ".scales", scales));
    inputs[kIntegerBias] = node.inputs[2];
    node.inputs = std::move(inputs);
    node.op = convolves ? kernel_op::kIntegerConv : kernel_op::kIntegerMatMul;
    node.attributes.merge(UnclippedAttributes());
    return {};
  }

  Status MakeBlocked(Node& node) {
    const ValueId matrix = node.inputs[1];
    if (graph_.type(matrix).dims.size() != 2) return {};
    const auto [entry, is_new] = blocked_.try_emplace(matrix);
    auto& [constants, bits] = entry->second;
    if (is_new) {
      GR_ASSIGN(const std::optional<BlockWeights> weights, BlockWeights::Of(patterns_, matrix));
      if (!weights) return {};
      const std::string name = graph_.values[matrix].name;
      constants = {graph_.AddConstant(name, weights->codes),
                   graph_.AddConstant(name + ".scales", weights->scales),
                   graph_.AddConstant(name + ".zeros", weights->zeros)};
      bits = weights->bits;
    }
    if (constants.empty()) return {};
    node.op = kernel_op::kBlockMatMul;
    node.inputs = {node.inputs[0], constants[0], constants[1], constants[2]};
    node.attributes = {{"bits", bits}, {"quantizes_left", std::int64_t{0}}};
    return {};
  }

  Graph& graph_;
  const Patterns patterns_;
  std::map<ValueId, std::pair<std::vector<ValueId>, std::int64_t>> blocked_;
};

// Takes the instructions of an elementwise node, one by one, into the integer op that it reads.
class Absorber {
 public:
  Absorber(Graph& graph, Node integer_op)
      : graph_(graph),
        node_(std::move(integer_op)),
        dims_(graph.shape(node_.outputs[0])),
        low_(node_.Float("low")),
        high_(node_.Float("high")),
        is_float_(graph.type(node_.outputs[0]).dtype == DType::kFloat32) {}

  std::optional<Node> Absorb(const Node& follower) {
    const Expression& expression = follower.expression;
    const DType output = graph_.type(follower.outputs[0]).dtype;
    size_t result = std::ranges::find(follower.inputs, node_.outputs[0]) - follower.inputs.begin();
    for (size_t i = 0; i < expression.code.size(); result = expression.inputs + i++) {
      const Instruction& step = expression.code[i];
      const bool commutes = step.opcode == Opcode::kAdd || step.opcode == Opcode::kMul;
      const size_t place = commutes && step.operands[1] == result ? 1 : 0;
      const size_t other = step.operands[1 - place];
      const bool is_binary = OperandCount(step.opcode) == 2;
      if (step.operands[place] != result || (is_binary && other >= expression.inputs) ||
          !Take(step, is_binary ? follower.inputs[other] : ValueId()))
        return std::nullopt;
    }
    if (expression.compute == DType::kFloat64 ||
        !(rounded_ ? IsByte(output) && Fits(output)
                   : output == DType::kFloat32 || (output == DType::kInt32 && !is_float_)))
      return std::nullopt;
    node_.attributes["low"] = low_;
    node_.attributes["high"] = high_;
    node_.attributes["zero_point"] = static_cast<std::int64_t>(zero_point_);
    node_.outputs = follower.outputs;
    node_.after.insert(node_.after.end(), follower.after.begin(), follower.after.end());
    return std::move(node_);
  }

 private:
  bool Take(const Instruction& step, ValueId operand) {
    const auto has = [&](size_t input) { return node_.inputs[input].valid(); };
    const bool clips = low_ > -HUGE_VALF || high_ < HUGE_VALF;
    const DType dtype = operand.valid() ? graph_.type(operand).dtype : DType::kFloat32;
    const std::optional<float> number = Number(operand);
    is_float_ |= dtype != DType::kInt32 && step.opcode != Opcode::kIdentity;
    if (step.opcode == Opcode::kIdentity) return true;
    if (step.opcode == Opcode::kRelu) return Clip(0, HUGE_VALF);
    if (step.opcode == Opcode::kClip) return Clip(step.alpha, step.beta);
    if (step.opcode == Opcode::kRound) {
      // Rounding keeps the order, so it may as well come before a clip.
      low_ = std::nearbyint(low_);
      high_ = std::nearbyint(high_);
      return !std::exchange(rounded_, true);
    }
    if (rounded_) {
      if (step.opcode != Opcode::kAdd || !number || *number != std::nearbyint(*number))
        return false;
      zero_point_ += *number;
      return true;
    }
    if (step.opcode == Opcode::kDiv) return number && *number > 0 && Divide(*number);
    if (clips || has(kIntegerBias) || node_.op == kernel_op::kIntegerAdd) return false;
    if (step.opcode == Opcode::kMul)
      return dtype == DType::kFloat32 && Set(kScales, operand, /*may_be_one=*/true);
    if (step.opcode != Opcode::kAdd) return false;
    if (dtype == DType::kInt32) return !is_float_ && Set(kOffsets, operand, false);
    return dtype == DType::kFloat32 && Set(kIntegerBias, operand, false);
  }

  std::optional<float> Number(ValueId value) const {
    const Tensor* const data = graph_.constant(value);
    if (data == nullptr || data->size() != 1) return std::nullopt;
    const auto number = static_cast<float>(data->ToDoubles()[0]);
    return std::isfinite(number) ? std::optional(number) : std::nullopt;
  }

  bool Clip(float low, float high) {
    low_ = std::max(low_, low - zero_point_);
    high_ = std::min(high_, high - zero_point_);
    return low <= high && low_ <= high_;
  }

  bool Fits(DType byte) const {
    const float lowest = byte == DType::kInt8 ? -128 : 0;
    return std::abs(zero_point_) < 256 && low_ == std::nearbyint(low_) &&
           high_ == std::nearbyint(high_) && low_ + zero_point_ >= lowest &&
           high_ + zero_point_ <= lowest + 255;
  }

  bool Set(size_t input, ValueId operand, bool may_be_one) {
    const Shape given = graph_.shape(operand);
    const size_t axis = node_.op == kernel_op::kIntegerConv ? 1 : dims_.size() - 1;
    const size_t from_end = dims_.size() - axis;
    const Dim count = ElementCount(given);
    const bool per_channel = KnownEqual(count, dims_[axis]) && given.size() >= from_end &&
                             KnownEqual(given[given.size() - from_end], count);
    return (per_channel || (may_be_one && KnownEqual(count, 1))) &&
           !std::exchange(node_.inputs[input], operand).valid();
  }

  bool Divide(float divisor) {
    for (const size_t input : {kScales, kIntegerBias}) {
      ValueId& value = node_.inputs[input];
      if (input == kIntegerBias && !value.valid()) continue;
      const Tensor* const data = graph_.constant(value);
      if (data == nullptr) return false;
      std::vector<double> values = data->ToDoubles();
      for (double& each : values) each /= divisor;
      const Result<ValueId> divided =
          AddVector(graph_, std::string(graph_.values[value].name), values);
      if (!divided.ok()) return false;
      value = *divided;
    }
    low_ /= divisor;
    high_ /= divisor;
    return true;
  }

  Graph& graph_;
  Node node_;
  const Shape dims_;
  float low_;
  float high_;
  float zero_point_ = 0;
  bool is_float_;
  bool rounded_ = false;
};

// The node that results stands where the follower did, after everything that it reads.
size_t AbsorbIntoIntegerKernels(Graph& graph) {
  const IdVector<ValueId, NodeId> producers = graph.Producers();
  const IdVector<ValueId, std::uint32_t> uses = graph.UseCounts();
  size_t absorbed = 0;
  for (Node& node : graph.nodes) {
    if (node.op != kernel_op::kElementwise || node.in_place > 0) continue;
    for (const ValueId input : std::vector(node.inputs)) {
      if (!producers[input].valid() || uses[input] != 1) continue;
      Node& producer = graph.nodes[producers[input]];
      if (!IsIntegerOp(producer) || IsByte(graph.type(input).dtype) ||
          !graph.SameShape(input, node.outputs[0]))
        continue;
      std::optional<Node> merged = Absorber(graph, producer).Absorb(node);
      if (!merged) continue;
      node = *std::move(merged);
      producer = {};
      ++absorbed;
      break;
    }
  }
  return absorbed;
}

}  // namespace

Result<size_t> FuseQuantized(Graph& graph) {
  if (std::ranges::none_of(graph.values, [](const Value& v) { return IsByte(v.type.dtype); }))
    return size_t{0};
  GR_ASSIGN(const size_t recognized, Recognizer(graph).Run());
  RemoveDeadCode(graph);
  const size_t absorbed = AbsorbIntoIntegerKernels(graph);
  RemoveDeadCode(graph);
  return recognized + absorbed;
}

}  // namespace greenroom
