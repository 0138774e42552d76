#include "graph/passes/quantized_weights.h"

#include <algorithm>
#include <cstring>

#include "graph/kernel_ops/kernel_ops.h"

namespace greenroom {
namespace {

constexpr int kMostViews = 4;
constexpr std::int64_t kBlockUnit = 16;

std::optional<QuantizedWeights> ThroughViews(const Patterns& patterns, ValueId value, int depth) {
  const Graph& graph = patterns.graph();
  if (graph.is_open(value)) return std::nullopt;
  const Dims& dims = graph.type(value).dims;
  if (const std::optional<Dequantization> found = Dequantization::Of(patterns, value)) {
    const Tensor* const codes = graph.constant(found->codes);
    if (codes == nullptr || codes->dims() != dims) return std::nullopt;
    const auto spread = [&](const Tensor& x) { return x.View(x.layout().BroadcastTo(dims)); };
    return QuantizedWeights{*codes, spread(found->zeros), spread(found->scales)};
  }
  const Node* view = patterns.Producer(value, kernel_op::kTranspose);
  if (view == nullptr) view = patterns.Producer(value, kernel_op::kReshape);
  if (view == nullptr || depth == kMostViews) return std::nullopt;
  std::optional<QuantizedWeights> weights = ThroughViews(patterns, view->inputs[0], depth + 1);
  if (!weights) return std::nullopt;
  for (Tensor* const part : {&weights->codes, &weights->zeros, &weights->scales}) {
    const std::optional<Layout> layout = ViewLayout(*view, part->layout(), dims);
    if (!layout) return std::nullopt;
    *part = part->View(*layout);
  }
  return weights;
}

bool IsConstantAlong(const QuantizedWeights& weights, size_t axis) {
  return weights.codes.dims()[axis] == 1 ||
         (weights.zeros.layout().strides[axis] == 0 && weights.scales.layout().strides[axis] == 0);
}

// As [blocks, block, columns].
std::optional<QuantizedWeights> InBlocks(const Patterns& patterns, ValueId matrix) {
  std::optional<QuantizedWeights> weights = QuantizedWeights::Of(patterns, matrix);
  const Dims& dims = patterns.graph().type(matrix).dims;
  if (weights) {
    for (Tensor* const part : {&weights->codes, &weights->zeros, &weights->scales}) {
      Layout layout = part->layout();
      layout.dims = {1, dims[0], dims[1]};
      layout.strides = {0, layout.strides[0], layout.strides[1]};
      *part = part->View(layout);
    }
  } else if (const Node* const merge = patterns.Producer(matrix, kernel_op::kReshape)) {
    weights = QuantizedWeights::Of(patterns, merge->inputs[0]);
    const Dims found = weights ? weights->codes.dims() : Dims();
    if (found.size() != 3 || found[2] != dims[1] || found[1] % kBlockUnit != 0) return std::nullopt;
  }
  return weights && IsConstantAlong(*weights, 1) ? weights : std::nullopt;
}

// As dense [columns, blocks].
Result<Tensor> ByColumn(const Tensor& parameters) {
  GR_ASSIGN(const Tensor dense,
            parameters.View(parameters.layout().Sliced(1, 0, 1, 1).Transposed({2, 0, 1})).Clone());
  return dense.View(Layout::Dense({dense.dims()[0], dense.dims()[1]}));
}

}  // namespace

std::optional<Dequantization> Dequantization::Of(const Patterns& patterns, ValueId value) {
  const Graph& graph = patterns.graph();
  const Node* const node = patterns.Producer(value, kernel_op::kElementwise);
  if (node == nullptr || graph.type(value).dtype != DType::kFloat32) return std::nullopt;
  const std::vector<Instruction>& code = node->expression.code;
  const DType dtype = graph.type(node->inputs[0]).dtype;
  const bool shifts = code.size() == 2 && code[0].opcode == Opcode::kSub;
  if ((dtype != DType::kInt8 && dtype != DType::kUint8) || code.back().opcode != Opcode::kMul ||
      node->inputs.size() != code.size() + 1 || !(shifts || code.size() == 1) ||
      !graph.SameShape(node->inputs[0], value))
    return std::nullopt;
  const Tensor* const zeros = graph.constant(node->inputs[1]);
  const Tensor* const scales = graph.constant(node->inputs.back());
  if (zeros == nullptr || scales == nullptr || scales->dtype() != DType::kFloat32)
    return std::nullopt;
  return Dequantization{node->inputs[0], shifts ? *zeros : Tensor::Scalar(0), *scales};
}

std::optional<QuantizedWeights> QuantizedWeights::Of(const Patterns& patterns, ValueId value) {
  return ThroughViews(patterns, value, 0);
}

bool QuantizedWeights::IsPerChannel(size_t axis) const {
  for (size_t other = 0; other < codes.dims().size(); ++other) {
    if (other != axis && !IsConstantAlong(*this, other)) return false;
  }
  return true;
}

std::vector<double> QuantizedWeights::Along(const Tensor& parameters, size_t axis) {
  const Layout& layout = parameters.layout();
  return parameters.View({{layout.dims[axis]}, {layout.strides[axis]}, layout.offset}).ToDoubles();
}

Result<std::optional<BlockWeights>> BlockWeights::Of(const Patterns& patterns, ValueId matrix) {
  const std::optional<QuantizedWeights> weights = InBlocks(patterns, matrix);
  if (!weights) return std::optional<BlockWeights>();
  const Tensor& given = weights->codes;
  const std::int64_t blocks = given.dims()[0];
  const std::int64_t length = given.dims()[1];
  const std::int64_t columns = given.dims()[2];
  GR_ASSIGN(const Tensor codes, given.View(given.layout().Transposed({2, 0, 1})).Clone());
  GR_ASSIGN(const Tensor scales, ByColumn(weights->scales));
  GR_ASSIGN(const Tensor float_zeros, ByColumn(weights->zeros));
  const auto code = [&, is_signed = given.dtype() == DType::kInt8](std::int64_t i) -> int {
    return is_signed ? codes.data<std::int8_t>()[i] : codes.data<std::uint8_t>()[i];
  };
  const Dims zeros = float_zeros.ToIntegers();
  std::int64_t lowest = std::ranges::min(zeros);
  std::int64_t highest = std::ranges::max(zeros);
  for (std::int64_t i = 0, count = codes.size(); i < count; ++i) {
    lowest = std::min<std::int64_t>(lowest, code(i));
    highest = std::max<std::int64_t>(highest, code(i));
  }

  const std::int64_t bits = highest - lowest < 16 ? 4 : 8;
  const std::int64_t bytes = (length + kBlockUnit - 1) / kBlockUnit * kBlockUnit * bits / 8;
  GR_ASSIGN(const Tensor packed, Tensor::Allocate({DType::kUint8, {columns, blocks, bytes}}));
  GR_ASSIGN(const Tensor shifted, Tensor::Allocate({DType::kUint8, {columns, blocks}}));
  std::memset(packed.data(), 0, packed.size());
  for (std::int64_t block = 0; block < columns * blocks; ++block) {
    shifted.data<std::uint8_t>()[block] = static_cast<std::uint8_t>(zeros[block] - lowest);
    std::uint8_t* const to = packed.data<std::uint8_t>() + block * bytes;
    for (std::int64_t i = 0; i < length; ++i)
      to[i * bits / 8] |= (code(block * length + i) - lowest) << (i * bits % 8);
  }
  return std::optional(BlockWeights{packed, scales, shifted, bits});
}

}  // namespace greenroom
