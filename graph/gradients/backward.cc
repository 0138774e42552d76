#include "graph/gradients/backward.h"

#include "graph/gradients/gradient_sums.h"

namespace greenroom {

Backward::Backward(OpContext& op, const Patterns& forward, const Node& node, GradientSums& sums)
    : op_(op), forward_(forward), node_(node), sums_(sums) {
  for (const ValueId output : node.outputs) dy_.push_back(sums.Total(output));
}

ValueId Backward::DyOrZeros(size_t i) const {
  return dy_[i].valid() ? dy_[i] : emit().Fill(0, emit().type(out(i)));
}

Status Backward::RequireOnlyFirstOutput() const {
  for (size_t i = 1; i < dy_.size(); ++i) {
    if (dy_[i].valid()) return Unsupported("no gradient passes through its output {}", i);
  }
  return {};
}

bool Backward::wants(size_t i) const { return sums_.Wants(in(i)); }

void Backward::Give(size_t i, ValueId gradient) {
  if (!wants(i) || !gradient.valid()) return;
  const Shape from = dims(gradient);
  const Shape to = dims(in(i));
  Dims axes;
  const size_t added = from.size() - to.size();
  for (size_t axis = 0; axis < from.size(); ++axis) {
    const Dim size = axis < added ? Dim(1) : to[axis - added];
    // Where that is not known, the comparison leaves a guard.
    const bool spread = KnownEqual(size, 1) ? !KnownEqual(from[axis], 1) : from[axis] != size;
    if (spread && size == 1) axes.push_back(static_cast<std::int64_t>(axis));
  }
  const ValueId summed = emit().Reshape(Sum(gradient, axes), to);
  sums_.Add(in(i), emit().Cast(summed, emit().dtype(in(i))));
}

void Backward::GivePart(size_t axis, Dim start, ValueId gradient) {
  if (gradient.valid()) sums_.AddPart(in(0), {axis, start, gradient});
}

std::vector<ValueId> Backward::Kernels(std::string_view op, std::vector<ValueId> inputs,
                                       const std::vector<SymbolicType>& outputs) const {
  return emit().Kernels(op, std::move(inputs), node_.attributes, outputs, node_.open_attributes);
}

void Backward::GiveKernel(size_t i, std::string_view op, std::vector<ValueId> inputs) {
  if (wants(i)) Give(i, Kernels(op, std::move(inputs), {emit().type(in(i))})[0]);
}

ValueId Backward::Sum(ValueId x, const Dims& axes) const {
  return axes.empty() ? x : op_.Op("ReduceSum", {x}, {{"axes", axes}});
}

}  // namespace greenroom
