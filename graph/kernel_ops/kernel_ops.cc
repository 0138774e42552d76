#include "graph/kernel_ops/kernel_ops.h"

namespace greenroom {

bool IsView(const Node& node) {
  return node.op == kernel_op::kReshape || node.op == kernel_op::kExpand ||
         node.op == kernel_op::kTranspose || node.op == kernel_op::kSlice;
}

bool IsMatMulOrConv(const Node& node) {
  return node.op == kernel_op::kConv || node.op == kernel_op::kConvTranspose ||
         node.op == kernel_op::kMatMul;
}

std::optional<Layout> ViewLayout(const Node& node, const Layout& input, const Dims& dims) {
  if (node.op == kernel_op::kReshape) return input.Reshaped(dims);
  if (node.op == kernel_op::kExpand) return input.BroadcastTo(dims);
  if (node.op == kernel_op::kTranspose) return input.Transposed(node.Ints("perm"));
  const auto axis = static_cast<size_t>(node.Int("axis"));
  return input.Sliced(axis, node.Int("start"), dims[axis], node.Int("step"));
}

Node CopyNode(std::string name, ValueId input, ValueId output, Dims order) {
  return {.name = std::move(name),
          .op = std::string(kernel_op::kCopy),
          .inputs = {input},
          .outputs = {output},
          .attributes = {{"order", std::move(order)}}};
}

DType ComputeTypeFor(DType dtype) {
  if (dtype == DType::kFloat64) return dtype;
  if (!IsInteger(dtype)) return DType::kFloat32;
  return dtype == DType::kUint64 ? DType::kUint64 : DType::kInt64;
}

}  // namespace greenroom
