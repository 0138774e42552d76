#pragma once

#include <cstdint>
#include <optional>

#include "graph/tensor/tensor_type.h"

namespace greenroom {

// Where a tensor's elements lie in a buffer: element (i, j, ...) is at offset + i * strides[0] +
// j * strides[1] + ..., counted in elements. A stride may be zero or negative. The functions trust
// their arguments.
template <class List>
struct BasicLayout {
  using Size = typename List::value_type;

  List dims;
  List strides;
  Size offset = 0;

  // Row-major with no gaps.
  static BasicLayout Dense(List dims);
  // No gaps, with the axes nested as `order` lists them, outermost first.
  static BasicLayout DenseInOrder(List dims, const Dims& order);
  // Dense with axis 1 innermost, which convolutions prefer.
  static BasicLayout ChannelsLast(List dims);

  size_t rank() const { return dims.size(); }
  bool IsDense() const;
  bool IsDenseInSomeOrder() const;
  // Whether both step through memory alike, wherever they start.
  bool SameStrides(const BasicLayout& other) const;
  // The axes from outermost to innermost.
  Dims MemoryOrder() const;

  // Views of the same elements. Reshaped gives nothing if only a copy can have that shape.
  std::optional<BasicLayout> Reshaped(const List& new_dims) const;
  BasicLayout Transposed(const Dims& permutation) const;
  BasicLayout Sliced(size_t axis, Size start, Size count, std::int64_t step) const;
  BasicLayout BroadcastTo(const List& new_dims) const;

  // The position of the `index`-th element in row-major order.
  Size PositionOf(Size index) const;
};

using Layout = BasicLayout<Dims>;
extern template struct BasicLayout<Dims>;

// 0, 1, ..., rank - 1.
Dims AllAxes(size_t rank);

// The shape that NumPy's rules give, or nothing if the two do not broadcast.
std::optional<Dims> BroadcastDims(const Dims& a, const Dims& b);

}  // namespace greenroom
