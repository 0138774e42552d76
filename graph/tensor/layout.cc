#include "graph/tensor/layout.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

namespace greenroom {

Dims AllAxes(size_t rank) {
  Dims axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

std::optional<Dims> BroadcastDims(const Dims& a, const Dims& b) {
  if (a.size() < b.size()) return BroadcastDims(b, a);
  Dims result = a;
  for (size_t i = 0; i < b.size(); ++i) {
    std::int64_t& dim = result[a.size() - b.size() + i];
    if (dim == 1) dim = b[i];
    if (b[i] != dim && b[i] != 1) return std::nullopt;
  }
  return result;
}

Layout Layout::Dense(Dims dims) {
  Dims strides(dims.size(), 1);
  for (size_t i = dims.size(); i-- > 1;) strides[i - 1] = strides[i] * dims[i];
  return {std::move(dims), std::move(strides)};
}

Layout Layout::DenseInOrder(Dims dims, const Dims& order) {
  Dims strides(dims.size());
  std::int64_t stride = 1;
  for (size_t i = order.size(); i-- > 0;) {
    strides[order[i]] = stride;
    stride *= dims[order[i]];
  }
  return {std::move(dims), std::move(strides)};
}

Layout Layout::ChannelsLast(Dims dims) {
  Dims order = AllAxes(dims.size());
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return DenseInOrder(std::move(dims), order);
}

bool Layout::IsDense() const {
  std::int64_t stride = 1;
  for (size_t i = rank(); i-- > 0; stride *= dims[i]) {
    if (dims[i] != 1 && strides[i] != stride) return ElementCount(dims) == 0;
  }
  return true;
}

bool Layout::IsDenseInSomeOrder() const { return IsDense() || Transposed(MemoryOrder()).IsDense(); }

bool Layout::SameStrides(const Layout& other) const {
  if (dims != other.dims) return false;
  for (size_t i = 0; i < rank(); ++i) {
    if (dims[i] > 1 && strides[i] != other.strides[i]) return false;
  }
  return true;
}

Dims Layout::MemoryOrder() const {
  // An axis that has one element or repeats one has no place of its own, so it stays where it is.
  const auto placed = [&](std::int64_t axis) { return dims[axis] > 1 && strides[axis] != 0; };
  Dims order = AllAxes(rank());
  Dims sorted;
  std::ranges::copy_if(order, std::back_inserter(sorted), placed);
  std::ranges::sort(sorted, {},
                    [&](auto axis) { return std::pair(-std::abs(strides[axis]), axis); });
  auto next = sorted.begin();
  for (std::int64_t& axis : order) {
    if (placed(axis)) axis = *next++;
  }
  return order;
}

std::optional<Layout> Layout::Reshaped(const Dims& new_dims) const {
  Layout result = Dense(new_dims);
  result.offset = offset;
  if (IsDense()) return result;

  // From the innermost axis outwards, the new axes are cut from runs of old axes that nest evenly.
  size_t old_axis = rank();
  std::int64_t left = 1;  // The elements of the current run that no new axis has taken.
  std::int64_t stride = 1;
  for (size_t axis = new_dims.size(); axis-- > 0;) {
    while (left % new_dims[axis] != 0) {
      if (dims[--old_axis] == 1) continue;
      if (left == 1) stride = strides[old_axis];
      if (strides[old_axis] != stride * left) return std::nullopt;
      left *= dims[old_axis];
    }
    result.strides[axis] = stride;
    stride *= new_dims[axis];
    left /= new_dims[axis];
  }
  return result;
}

Layout Layout::Transposed(const Dims& permutation) const {
  Layout result = *this;
  for (size_t i = 0; i < rank(); ++i) {
    result.dims[i] = dims[permutation[i]];
    result.strides[i] = strides[permutation[i]];
  }
  return result;
}

Layout Layout::Sliced(size_t axis, std::int64_t start, std::int64_t count,
                      std::int64_t step) const {
  Layout result = *this;
  result.dims[axis] = count;
  if (count > 0) result.offset += start * strides[axis];
  if (count > 1) result.strides[axis] *= step;
  return result;
}

Layout Layout::BroadcastTo(const Dims& new_dims) const {
  Layout result{new_dims, Dims(new_dims.size(), 0), offset};
  const size_t added = new_dims.size() - rank();
  for (size_t i = 0; i < rank(); ++i) {
    if (dims[i] != 1) result.strides[added + i] = strides[i];
  }
  return result;
}

std::int64_t Layout::PositionOf(std::int64_t index) const {
  std::int64_t position = offset;
  for (size_t i = rank(); i-- > 0; index /= dims[i]) position += index % dims[i] * strides[i];
  return position;
}

}  // namespace greenroom
