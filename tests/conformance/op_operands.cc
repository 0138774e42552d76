#include "tests/conformance/op_operands.h"

#include <algorithm>
#include <vector>

#include "graph/tensor/element.h"
#include "tests/support/expect.h"

namespace greenroom {
namespace {

Layout LayoutOf(const Dims& dims, View view) {
  Layout layout = Layout::Dense(dims);
  if (dims.empty()) return layout;
  if (view == View::kOddOffset) layout.offset = 3;
  if (view == View::kBroadcast) layout.strides[0] = 0;
  if (view == View::kChannelsLast && dims.size() >= 3) return Layout::ChannelsLast(dims);
  if (view == View::kTransposed) {
    Dims order = AllAxes(dims.size());
    std::ranges::reverse(order);
    return Layout::DenseInOrder(dims, order);
  }
  Dims whole = dims;
  if (view == View::kCropped) {
    for (std::int64_t& size : whole) ++size;
    layout = Layout::Dense(whole);
    for (size_t axis = 0; axis < dims.size(); ++axis)
      layout = layout.Sliced(axis, 1, dims[axis], 1);
  }
  if (view == View::kReversed) {
    whole.back() *= 2;
    return Layout::Dense(whole).Sliced(dims.size() - 1, whole.back() - 1, dims.back(), -2);
  }
  return layout;
}

}  // namespace

std::int64_t ElementsSpanned(const Layout& layout) {
  if (ElementCount(layout.dims) == 0) return 0;
  std::int64_t last = layout.offset;
  for (size_t axis = 0; axis < layout.rank(); ++axis) {
    last += (layout.dims[axis] - 1) * std::max<std::int64_t>(layout.strides[axis], 0);
  }
  return last + 1;
}

Tensor TensorOf(const TensorType& type, std::span<const double> values) {
  Tensor tensor = test::Ok(Tensor::Allocate(type));
  REQUIRE(tensor.size() == std::ssize(values));
  VisitElementType(type.dtype, [&]<class T>(T) {
    std::ranges::transform(values, tensor.data<T>(), Convert<T, double>);
  });
  return tensor;
}

Tensor Operands::Uniform(const TensorType& type, View view, double low, double high) {
  const Layout layout = LayoutOf(type.dims, view);
  std::vector<double> values(ElementsSpanned(layout));
  for (double& value : values) {
    value = low + (high - low) * static_cast<double>(random_() >> 11) * 0x1p-53;
    if (type.dtype == DType::kBool) value = static_cast<double>(random_() % 2);
  }
  return TensorOf({type.dtype, {std::ssize(values)}}, values).View(layout);
}

Tensor Operands::Numbers(const TensorType& type, View view) {
  const double bound = IsFloat(type.dtype) ? 1 : 100;
  return Uniform(type, view, -bound, bound);
}

Tensor Key() { return test::Ok(Tensor::From({2}, Dims{-0x1234'5678'9abc, 7})); }

}  // namespace greenroom
