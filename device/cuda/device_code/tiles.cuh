// Products of square tiles, in float32. A block's 256 threads hold a tile in their registers, 4 by
// 4 each, and all of them call each function together. What lies outside a matrix reads as zero.
#pragma once

#include <cmath>
#include <cstdint>

#include "device/cuda/device_code/attention_parameters.h"
#include "device/cuda/device_code/indexing.cuh"
#include "device/cuda/device_code/vectors.cuh"

namespace greenroom::cuda::on_device {

inline constexpr int kPatch = kLanesOf<float>;
inline constexpr int kPatchesAcross = kAttentionTile / kPatch;
// How many terms of each sum pass through shared memory at a time: a vector for each thread.
inline constexpr int kTileStep = kBlockThreads * kPatch / kAttentionTile;
static_assert(kPatchesAcross * kPatchesAcross == kBlockThreads);

// A thread's part of a tile, and where in the tile that begins.
struct Patch {
  Vector<float> rows[kPatch];
};
__device__ __forceinline__ int PatchRow() { return threadIdx.x / kPatchesAcross * kPatch; }
__device__ __forceinline__ int PatchColumn() { return threadIdx.x % kPatchesAcross * kPatch; }

// One term of the sums, for each row or each column of a tile. The spare vector spreads the lines
// over the banks.
struct TileLine {
  Vector<float> vectors[kPatchesAcross + 1];

  __device__ __forceinline__ float& operator[](int i) {
    return vectors[i / kPatch].lanes[i % kPatch];
  }
};

// In shared memory.
struct TileSpace {
  TileLine left[kAttentionTile];
  TileLine right[kTileStep];
};

// One head's matrix.
struct Matrix {
  const HeadMatrices& all;
  DType dtype;
  std::int64_t first;

  __device__ __forceinline__ Vector<float> At(std::int64_t row, std::int64_t column) const {
    if (row >= all.rows || column >= all.columns) return {};
    return LoadNumbers<float>(all.data, dtype, Position(row, column), all.strides[3],
                              AtMost(kPatch, all.columns - column));
  }

  // The tile that begins at `row` and `column`.
  __device__ __forceinline__ void StoreTile(std::int64_t row, std::int64_t column,
                                            const Patch& patch) const {
    row += PatchRow();
    column += PatchColumn();
    GR_UNROLL
    for (int i = 0; i < kPatch; ++i) {
      if (row + i >= all.rows || column >= all.columns) continue;
      StoreNumbers<float>(all.data, dtype, Position(row + i, column), all.strides[3],
                          AtMost(kPatch, all.columns - column), patch.rows[i]);
    }
  }

  __device__ __forceinline__ std::int64_t Position(std::int64_t row, std::int64_t column) const {
    return first + row * all.strides[2] + column * all.strides[3];
  }
};

// Adds kTileStep terms, once every thread has written its share of them.
__device__ __forceinline__ void AddTerms(const TileLine* left, const TileLine* right, Patch& sums) {
  __syncthreads();
  GR_UNROLL
  for (int term = 0; term < kTileStep; ++term) {
    const Vector<float> a = left[term].vectors[PatchRow() / kPatch];
    const Vector<float> b = right[term].vectors[PatchColumn() / kPatch];
    GR_UNROLL
    for (int i = 0; i < kPatch; ++i) {
      GR_UNROLL
      for (int j = 0; j < kPatch; ++j) {
        sums.rows[i].lanes[j] = fmaf(a.lanes[i], b.lanes[j], sums.rows[i].lanes[j]);
      }
    }
  }
  __syncthreads();
}

// The products of the rows of `a` from `a_row` on with those of `b` from `b_row` on.
__device__ __forceinline__ Patch RowProducts(TileSpace& space, const Matrix& a, std::int64_t a_row,
                                             const Matrix& b, std::int64_t b_row) {
  const int row = threadIdx.x / (kTileStep / kPatch);
  const int term = threadIdx.x % (kTileStep / kPatch) * kPatch;
  Patch sums{};
  for (std::int64_t column = 0; column < a.all.columns; column += kTileStep) {
    const Vector<float> of_a = a.At(a_row + row, column + term);
    const Vector<float> of_b = b.At(b_row + row, column + term);
    GR_UNROLL
    for (int i = 0; i < kPatch; ++i) {
      space.left[term + i][row] = of_a.lanes[i];
      space.right[term + i][row] = of_b.lanes[i];
    }
    AddTerms(space.left, space.right, sums);
  }
  return sums;
}

// Adds `tile`, or its transpose, times the tile of `matrix` that begins at `row` and `column`.
template <bool kTransposed>
__device__ __forceinline__ void AddProduct(TileSpace& space, const Patch& tile,
                                           const Matrix& matrix, std::int64_t row,
                                           std::int64_t column, Patch& sums) {
  if (column >= matrix.all.columns) return;
  GR_UNROLL
  for (int i = 0; i < kPatch; ++i) {
    if constexpr (kTransposed) {
      space.left[PatchRow() + i].vectors[PatchColumn() / kPatch] = tile.rows[i];
    } else {
      space.left[PatchColumn() + i].vectors[PatchRow() / kPatch] = {
          {tile.rows[0].lanes[i], tile.rows[1].lanes[i], tile.rows[2].lanes[i],
           tile.rows[3].lanes[i]}};
    }
  }
  const int term = PatchRow() / kPatch;
  for (int done = 0; done < kAttentionTile && row + done < matrix.all.rows; done += kTileStep) {
    space.right[term].vectors[PatchColumn() / kPatch] =
        matrix.At(row + done + term, column + PatchColumn());
    AddTerms(space.left + done, space.right, sums);
  }
}

// Gives the threads of a patch's row the combination of their values.
template <class Combine>
__device__ __forceinline__ float AcrossTileRow(float value, Combine combine) {
  GR_UNROLL
  for (int distance = 1; distance < kPatchesAcross; distance *= 2) {
    value = combine(value, __shfl_xor_sync(~0U, value, distance));
  }
  return value;
}

}  // namespace greenroom::cuda::on_device
