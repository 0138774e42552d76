// The inner loops of fused attention, on the scores of one query.
#pragma once

#include <cstdint>

#include "device/cpu/gemm/gemm_loops.h"

namespace greenroom::cpu {

// Vectorised for this processor.
struct AttentionLoops {
  static AttentionLoops Get();

  // Turns scores into softmax(scale * scores + mask). `mask` may be null, and `scores` has room
  // for PaddedColumns(keys). Returns whether the results are numbers; otherwise all are NaN.
  bool (*softmax)(float* scores, std::int64_t keys, float scale, const float* mask);

  // These read a matrix that has a contiguous row for each key.
  // The matmul of `query` with each row.
  void (*score)(const float* query, MatrixView<float> k, std::int64_t keys, std::int64_t depth,
                float* scores);
  // The sum of the rows, each times its weight.
  void (*weigh)(const float* weights, MatrixView<float> v, std::int64_t keys, std::int64_t depth,
                float* sum);
};

}  // namespace greenroom::cpu
