#pragma once

#include <cstdint>
#include <optional>

#include "graph/tensor/tensor_type.h"

namespace greenroom {

// Where a tensor's elements lie in a buffer: element (i, j, ...) is at offset + i * strides[0] +
// j * strides[1] + ..., counted in elements. A stride may be zero or negative. The functions trust
// their arguments.
struct Layout {
  Dims dims;
  Dims strides;
  std::int64_t offset = 0;

  // Row-major with no gaps.
  static Layout Dense(Dims dims);
  // No gaps, with the axes nested as `order` lists them, outermost first.
  static Layout DenseInOrder(Dims dims, const Dims& order);
  // Dense with axis 1 innermost, which convolutions prefer.
  static Layout ChannelsLast(Dims dims);

  size_t rank() const { return dims.size(); }
  bool IsDense() const;
  bool IsDenseInSomeOrder() const;
  // Whether both step through memory alike, wherever they start.
  bool SameStrides(const Layout& other) const;
  // The axes from outermost to innermost.
  Dims MemoryOrder() const;

  // Views of the same elements. Reshaped gives nothing if only a copy can have that shape.
  std::optional<Layout> Reshaped(const Dims& new_dims) const;
  Layout Transposed(const Dims& permutation) const;
  Layout Sliced(size_t axis, std::int64_t start, std::int64_t count, std::int64_t step) const;
  Layout BroadcastTo(const Dims& new_dims) const;

  // The position of the `index`-th element in row-major order.
  std::int64_t PositionOf(std::int64_t index) const;
};

// 0, 1, ..., rank - 1.
Dims AllAxes(size_t rank);

// The shape that NumPy's rules give, or nothing if the two do not broadcast.
std::optional<Dims> BroadcastDims(const Dims& a, const Dims& b);

}  // namespace greenroom
