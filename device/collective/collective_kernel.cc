#include "device/collective/collective_kernel.h"

#include <cstring>
#include <span>
#include <type_traits>

#include "base/errors.h"
#include "graph/ir/digest.h"
#include "graph/kernel_ops/collective_ops.h"
#include "graph/kernel_ops/kernel_ops.h"
#include "graph/tensor/element.h"

namespace greenroom {
namespace {

using Kind = Collective::Kind;
using Operation = Collective::Operation;

Kind KindOf(const Node& node) {
  if (node.op == kernel_op::kAllReduce) return Kind::kAllReduce;
  if (node.op == kernel_op::kAllGather) return Kind::kAllGather;
  return node.op == kernel_op::kReduceScatter ? Kind::kReduceScatter : Kind::kBroadcast;
}

Operation OperationOf(Reduction reduction) {
  if (reduction == Reduction::kMax) return Operation::kMax;
  if (reduction == Reduction::kMin) return Operation::kMin;
  return reduction == Reduction::kMean ? Operation::kMean : Operation::kSum;
}

template <class T>
void Divide(std::byte* data, Bytes size, int ranks) {
  using Wide = std::conditional_t<std::is_same_v<T, double>, double, float>;
  const Wide factor = 1 / static_cast<Wide>(ranks);
  for (T& element : std::span(reinterpret_cast<T*>(data), size.count() / sizeof(T)))
    element = Convert<T>(Convert<Wide>(element) * factor);
}

}  // namespace

CollectiveKernel::CollectiveKernel(const Graph& graph, const Node& node,
                                   const std::vector<Part>& parts, bool on_device)
    : shape_{.kind = KindOf(node),
             .root = static_cast<int>(node.Int("root")),
             .on_device = on_device} {
  Digest digest;
  digest.Add(node.op).Add(on_device ? 1U : 0U);
  for (const char* const name : {"reduction", "root", "members"})
    digest.Add(static_cast<std::uint64_t>(node.Int(name)));
  for (size_t i = 0; i < parts.size(); ++i) {
    const auto& [offset, layout] = parts[i];
    const TensorType& type = graph.type(node.inputs[i]);
    if (offset > size_) gaps_.emplace_back(size_, offset - size_);
    size_ = offset + type.bytes();
    Dims order = layout.MemoryOrder();
    std::erase_if(order, [&](std::int64_t axis) { return type.dims[axis] == 1; });
    digest.Add(offset.count()).Add(type).Add(order);
  }
  digest_ = digest.value();

  if (shape_.kind == Kind::kAllReduce || shape_.kind == Kind::kReduceScatter) {
    shape_.dtype = graph.type(node.inputs[0]).dtype;
    shape_.operation = OperationOf(static_cast<Reduction>(node.Int("reduction")));
  }
  const Bytes each =
      shape_.kind == Kind::kReduceScatter ? graph.type(node.outputs[0]).bytes() : size_;
  shape_.count = each.count() / SizeOf(shape_.dtype);
}

Collective CollectiveKernel::Prepare(std::byte* input, std::byte* output, int ranks) const {
  Collective collective = shape_;
  collective.input = input;
  collective.output = output;
  if (shape_.on_device) return collective;
  // What earlier tensors left there is no other rank's business, and may be slow to add.
  for (const auto& [start, size] : gaps_) std::memset(input + start.count(), 0, size.count());
  if (shape_.operation != Operation::kMean) return collective;
  // Before the sum, which could overflow a 16-bit type.
  collective.operation = Operation::kSum;
  if (shape_.dtype == DType::kFloat32) Divide<float>(input, size_, ranks);
  if (shape_.dtype == DType::kFloat64) Divide<double>(input, size_, ranks);
  if (shape_.dtype == DType::kFloat16) Divide<Float16>(input, size_, ranks);
  if (shape_.dtype == DType::kBFloat16) Divide<BFloat16>(input, size_, ranks);
  return collective;
}

Status CollectiveKernel::Launch(const LaunchArgs& /*args*/) const {
  return Unsupported("a collective runs only in a session");
}

}  // namespace greenroom
