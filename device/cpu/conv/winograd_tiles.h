// Where the tiles of Winograd's method lie, as pixels and as points.
#pragma once

#include <array>
#include <cstdint>

#include "device/cpu/conv/winograd_loops.h"
#include "device/cpu/gemm/gemm_blocks.h"
#include "graph/kernel_ops/training_ops.h"

namespace greenroom::cpu {

inline constexpr std::int64_t kWinogradTaps = 9;
inline constexpr std::int64_t kInAllOutputs = 5;  // The point that each output takes once.

// How the tiles of 2 x 2 outputs lie over a batch of images.
struct Tiling {
  Dims in;
  Dims out;
  std::int64_t top;  // The padding, which may be negative.
  std::int64_t left;
  std::int64_t across = CeilDiv(out[3], 2);
  std::int64_t per_image = CeilDiv(out[2], 2) * across;

  std::int64_t count() const { return in[0] * per_image; }

  // The pixels that a tile reads, or writes. Those beyond the image are `outside`.
  template <class T>
  std::array<T*, 16> Inputs(std::int64_t tile, T* first, T* outside) const {
    return Square<4>(in, tile, top, left, first, outside);
  }
  template <class T>
  std::array<T*, 4> Outputs(std::int64_t tile, T* first, T* outside) const {
    return Square<2>(out, tile, 0, 0, first, outside);
  }

  template <size_t kSide, class T>
  std::array<T*, kSide * kSide> Square(const Dims& dims, std::int64_t tile, std::int64_t up,
                                       std::int64_t back, T* first, T* outside) const {
    const std::int64_t image = tile / per_image;
    const std::int64_t first_row = tile % per_image / across * 2 - up;
    const std::int64_t first_column = tile % per_image % across * 2 - back;
    std::array<T*, kSide * kSide> pixels;
    for (size_t i = 0; i < pixels.size(); ++i) {
      const std::int64_t row = first_row + static_cast<std::int64_t>(i / kSide);
      const std::int64_t column = first_column + static_cast<std::int64_t>(i % kSide);
      const bool inside = row >= 0 && row < dims[2] && column >= 0 && column < dims[3];
      pixels[i] = inside ? first + ((image * dims[2] + row) * dims[3] + column) * dims[1] : outside;
    }
    return pixels;
  }
};

// The input's gradient is a convolution too, of dy with the weights turned round.
inline Tiling TilingOf(const KernelRequest& request) {
  const Dims& pads = request.node.Ints("pads_begin");
  if (request.node.op == kernel_op::kConvWeightGrad) {
    return {request.input(1).dims, request.input(0).dims, pads[0], pads[1]};
  }
  const bool turned = request.node.op == kernel_op::kConvInputGrad;
  return {request.input(0).dims, request.output().dims, turned ? 2 - pads[0] : pads[0],
          turned ? 2 - pads[1] : pads[1]};
}

inline double Nanoseconds(const Tiling& tiling) {
  return static_cast<double>(kWinogradPoints * tiling.count()) *
         static_cast<double>(tiling.in[1] * tiling.out[1]) / 30;
}

template <size_t kCount, class T>
std::array<T*, kCount> Spaced(T* first, std::int64_t stride) {
  std::array<T*, kCount> arrays;
  for (size_t i = 0; i < kCount; ++i) arrays[i] = first + static_cast<std::int64_t>(i) * stride;
  return arrays;
}

// A matrix for each point. Rows and matrices are odd numbers of cache lines apart.
struct PointMatrices {
  std::int64_t row_stride;
  std::int64_t stride;

  PointMatrices(std::int64_t rows, std::int64_t columns)
      : row_stride(CopiedStride(columns)), stride((rows | 1) * row_stride) {}
  std::int64_t size() const { return kWinogradPoints * stride; }
  template <class T>
  std::array<T*, kWinogradPoints> Row(T* first, std::int64_t row) const {
    return Spaced<kWinogradPoints>(first + row * row_stride, stride);
  }
};

}  // namespace greenroom::cpu
