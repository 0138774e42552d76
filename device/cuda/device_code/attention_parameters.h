#pragma once

#include <cstdint>

#include "device/cuda/device_code/geometry.h"
#include "device/cuda/device_code/random_parameters.h"
#include "graph/tensor/dtype.h"

namespace greenroom::cuda {

// A block works on a square of so many queries, keys or columns of a head at a time.
inline constexpr int kAttentionTile = 64;

// So many teams share the search of one head for doubts, each with a run of its rows.
inline constexpr int kDoubtsOfHead = 8;

// A tensor of [batch, heads, rows, columns].
struct HeadMatrices {
  void* data;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t strides[4];
  int served;  // How many heads of the queries each of its heads serves.
};

// The blocks of one kernel, numbered as [batch, heads, tiles of rows, tiles of columns].
struct AttentionBlocks {
  std::int64_t count;
  Divisor down;
  Divisor across;
};

// What a query gives if it sees nothing, or if its softmax is NaN.
enum class UndefinedSoftmax : std::uint8_t { kZeroIfBlind, kAlwaysZero, kNan };

struct AttentionParameters {
  DType dtype = DType::kFloat32;
  Divisor heads;
  Divisor queries;
  float scale;
  bool causal;
  UndefinedSoftmax undefined;
  RandomSource dropout;  // None, if its key is null.

  HeadMatrices q, k, v, y;
  HeadMatrices mask;  // Broadcast to the scores. None, if its data is null.
  HeadMatrices dy, dq, dk, dv;
  // These are dense, with a number for each query. `delta` is the sum of dy * y, and `lost` what a
  // large lse has rounded away. The forward pass may have no `lse`.
  float* lse;
  float* delta;
  float* lost;

  // A head is in doubt if one of its kDoubtsOfHead `doubts` is not 0; with null, none is. A causal
  // one is so if an operand is not finite, which reaches the results even with a weight of 0, so
  // that no tile may be skipped. After cuDNN's gradient, a huge lse is a doubt too.
  float* doubts;
  Teams doubt_lines;       // Of the vectors in a run of rows.
  Divisor vectors_in_row;  // Of the widest operand.

  // After cuDNN, our kernels do again what it may have got wrong: the heads in doubt, and forward
  // the tiles in which its lse shows a query that sees nothing, a NaN or huge scores.
  bool follows_cudnn;
  const float* lse_of_cudnn;

  AttentionBlocks query_blocks;  // Of y, or of dq.
  AttentionBlocks key_blocks;    // Of dk and dv.
  Teams rows;                    // Of y, for `delta`.
};

// Dropout's choices as ones and zeros, for rows of the scores from position `first` on.
struct KeptParameters {
  Groups groups;
  std::int64_t first;
  std::int64_t pitch;
  DType dtype = DType::kFloat32;
  void* output;
  RandomSource dropout;
};

}  // namespace greenroom::cuda
