#include "graph/kernel_ops/kernel_ops.h"

#include "graph/kernel_ops/training_ops.h"
#include "graph/tensor/element.h"

namespace greenroom {
namespace {

template <class List, class Start>
std::optional<BasicLayout<List>> Viewed(const Node& node, const BasicLayout<List>& input,
                                        const List& dims, const Start& start) {
  if (node.op == kernel_op::kReshape) return input.Reshaped(dims);
  if (node.op == kernel_op::kExpand) return input.BroadcastTo(dims);
  if (node.op == kernel_op::kTranspose) return input.Transposed(node.Ints("perm"));
  const auto axis = static_cast<size_t>(node.Int("axis"));
  return input.Sliced(axis, start(), dims[axis], node.Int("step"));
}

}  // namespace

bool IsView(const Node& node) {
  return node.op == kernel_op::kReshape || node.op == kernel_op::kExpand ||
         node.op == kernel_op::kTranspose || node.op == kernel_op::kSlice;
}

bool IsMatMulOrConv(const Node& node) {
  return node.op == kernel_op::kConv || node.op == kernel_op::kConvTranspose ||
         node.op == kernel_op::kMatMul;
}

bool IsOptimizerUpdate(const Node& node) {
  return node.op == kernel_op::kAdamUpdate || node.op == kernel_op::kMomentumUpdate;
}

std::optional<Layout> ViewLayout(const Node& node, const Layout& input, const Dims& dims) {
  return Viewed(node, input, dims, [&] { return node.Ints("start")[0]; });
}

std::optional<SymbolicLayout> ViewLayout(const Node& node, const SymbolicLayout& input,
                                         const Shape& dims) {
  return Viewed(node, input, dims, [&] { return node.Sizes("start")[0]; });
}

Result<Tensor> SizesAsTensor(const Dims& values, const TensorType& type) {
  GR_ASSIGN(Tensor tensor, Tensor::Allocate(type));
  VisitElementType(type.dtype, [&]<class T>(T) {
    for (T* next = tensor.data<T>(); const std::int64_t value : values) *next++ = Convert<T>(value);
  });
  return tensor;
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
