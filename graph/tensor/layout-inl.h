// The functions of BasicLayout, for fixed and for open sizes.
#pragma once

#include <algorithm>
#include <cstdlib>

#include "graph/tensor/layout.h"

namespace greenroom {

// Hint(size); Equal(a, b) and Quotient(a, b), if those are known; and UnlessOne(size, stride),
// which is 0 for a size of 1.
template <class Size>
struct SizeTraits;

template <class List>
auto BasicLayout<List>::Dense(List dims) -> BasicLayout {
  List strides(dims.size(), Size(1));
  for (size_t i = dims.size(); i-- > 1;) strides[i - 1] = strides[i] * dims[i];
  return {std::move(dims), std::move(strides)};
}

template <class List>
auto BasicLayout<List>::DenseInOrder(List dims, const Dims& order) -> BasicLayout {
  List strides(dims.size());
  Size stride = 1;
  for (size_t i = order.size(); i-- > 0;) {
    strides[order[i]] = stride;
    stride *= dims[order[i]];
  }
  return {std::move(dims), std::move(strides)};
}

template <class List>
auto BasicLayout<List>::ChannelsLast(List dims) -> BasicLayout {
  Dims order = AllAxes(dims.size());
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return DenseInOrder(std::move(dims), order);
}

template <class List>
bool BasicLayout<List>::IsDense() const {
  using Is = SizeTraits<Size>;
  Size stride = 1;
  for (size_t i = rank(); i-- > 0; stride *= dims[i]) {
    if (!Is::Equal(dims[i], 1) && !Is::Equal(strides[i], stride))
      return Is::Equal(ElementCount(dims), 0);
  }
  return true;
}

template <class List>
bool BasicLayout<List>::IsDenseInSomeOrder() const {
  return IsDense() || Transposed(MemoryOrder()).IsDense();
}

template <class List>
bool BasicLayout<List>::SameStrides(const BasicLayout& other) const {
  using Is = SizeTraits<Size>;
  if (rank() != other.rank()) return false;
  for (size_t i = 0; i < rank(); ++i) {
    if (!Is::Equal(dims[i], other.dims[i])) return false;
    if (!Is::Equal(strides[i], other.strides[i]) && !Is::Equal(dims[i], 1) &&
        !Is::Equal(dims[i], 0))
      return false;
  }
  return true;
}

template <class List>
Dims BasicLayout<List>::MemoryOrder() const {
  using Is = SizeTraits<Size>;
  // An axis that has one element or repeats one has no place of its own, so it stays where it is.
  const auto placed = [&](std::int64_t axis) {
    return Is::Hint(dims[axis]) > 1 && Is::Hint(strides[axis]) != 0;
  };
  Dims order = AllAxes(rank());
  Dims sorted;
  std::ranges::copy_if(order, std::back_inserter(sorted), placed);
  std::ranges::sort(sorted, {},
                    [&](auto axis) { return std::pair(-std::abs(Is::Hint(strides[axis])), axis); });
  auto next = sorted.begin();
  for (std::int64_t& axis : order) {
    if (placed(axis)) axis = *next++;
  }
  return order;
}

template <class List>
auto BasicLayout<List>::Reshaped(const List& new_dims) const -> std::optional<BasicLayout> {
  using Is = SizeTraits<Size>;
  BasicLayout result = Dense(new_dims);
  result.offset = offset;
  if (IsDense()) return result;

  // From the innermost axis outwards, the new axes are cut from runs of old axes that nest evenly.
  size_t old_axis = rank();
  Size left = 1;  // The elements of the current run that no new axis has taken.
  Size stride = 1;
  for (size_t axis = new_dims.size(); axis-- > 0;) {
    std::optional<Size> rest = Is::Quotient(left, new_dims[axis]);
    for (; !rest; rest = Is::Quotient(left, new_dims[axis])) {
      if (old_axis == 0) return std::nullopt;
      if (Is::Equal(dims[--old_axis], 1)) continue;
      if (Is::Equal(left, 1)) stride = strides[old_axis];
      if (!Is::Equal(strides[old_axis], stride * left)) return std::nullopt;
      left *= dims[old_axis];
    }
    result.strides[axis] = stride;
    stride *= new_dims[axis];
    left = *rest;
  }
  return result;
}

template <class List>
auto BasicLayout<List>::Transposed(const Dims& permutation) const -> BasicLayout {
  BasicLayout result = *this;
  for (size_t i = 0; i < rank(); ++i) {
    result.dims[i] = dims[permutation[i]];
    result.strides[i] = strides[permutation[i]];
  }
  return result;
}

template <class List>
auto BasicLayout<List>::Sliced(size_t axis, Size start, Size count, std::int64_t step) const
    -> BasicLayout {
  using Is = SizeTraits<Size>;
  BasicLayout result = *this;
  result.dims[axis] = count;
  if (Is::Equal(count, 0)) return result;
  result.offset += start * strides[axis];
  if (!Is::Equal(count, 1)) result.strides[axis] *= step;
  return result;
}

template <class List>
auto BasicLayout<List>::BroadcastTo(const List& new_dims) const -> BasicLayout {
  using Is = SizeTraits<Size>;
  BasicLayout result{new_dims, List(new_dims.size()), offset};
  const size_t added = new_dims.size() - rank();
  for (size_t i = 0; i < rank(); ++i) {
    const bool stays = Is::Equal(dims[i], new_dims[added + i]) && !Is::Equal(dims[i], 1);
    result.strides[added + i] = stays ? strides[i] : Is::UnlessOne(dims[i], strides[i]);
  }
  return result;
}

template <class List>
auto BasicLayout<List>::PositionOf(Size index) const -> Size {
  Size position = offset;
  for (size_t i = rank(); i-- > 0; index = index / dims[i])
    position += index % dims[i] * strides[i];
  return position;
}

}  // namespace greenroom
