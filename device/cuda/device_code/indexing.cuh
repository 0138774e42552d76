// From a thread's number to the positions of its elements.
#pragma once

#include <cstdint>

#include "device/cuda/device_code/dialect.cuh"
#include "device/cuda/device_code/geometry.h"

namespace greenroom::cuda::on_device {

// The start and the step of a grid-stride loop. Grids and blocks have one dimension.
__device__ __forceinline__ std::int64_t GridThread() {
  return static_cast<std::int64_t>(blockIdx.x) * blockDim.x + threadIdx.x;
}
__device__ __forceinline__ std::int64_t GridThreads() {
  return static_cast<std::int64_t>(gridDim.x) * blockDim.x;
}

// `wanted`, or what is `left` if that is less; never negative.
__device__ __forceinline__ int AtMost(int wanted, std::int64_t left) {
  if (left >= wanted) return wanted;
  return left > 0 ? static_cast<int>(left) : 0;
}

struct Division {
  std::int64_t quotient;
  std::int64_t remainder;
};

// A GPU divides in software, so only numbers past 31 bits pay for it. `number` is not negative.
__device__ __forceinline__ Division Divide(std::int64_t number, const Divisor& divisor) {
  if (((number | divisor.value) >> 31) == 0) {
    const auto small = static_cast<std::uint32_t>(number);
    const std::uint32_t quotient = (__umulhi(small, divisor.multiplier) + small) >> divisor.shift;
    return {quotient, small - quotient * static_cast<std::uint32_t>(divisor.value)};
  }
  const std::int64_t quotient = number / divisor.value;
  return {quotient, number - quotient * divisor.value};
}

struct Group {
  std::int64_t row;
  std::int64_t column;
  int count;
};

__device__ __forceinline__ Group GroupAt(const Groups& groups, std::int64_t index) {
  const Division place = Divide(index, groups.per_row);
  const std::int64_t column = place.remainder * groups.lanes;
  return {place.quotient, column, AtMost(groups.lanes, groups.row_length - column)};
}

template <int kAxes>
__device__ __forceinline__ std::int64_t PositionOf(const Shape<kAxes>& shape,
                                                   const Strides<kAxes>& strides, std::int64_t row,
                                                   std::int64_t column) {
  std::int64_t position = column * strides.column;
  for (int axis = shape.rank - 1; axis > 0; --axis) {
    const Division place = Divide(row, shape.sizes[axis]);
    position += place.remainder * strides.rows[axis];
    row = place.quotient;
  }
  return position + row * strides.rows[0];
}

}  // namespace greenroom::cuda::on_device
