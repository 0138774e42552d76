// The inner loops of the softmaxes inside attention and cross entropy.
#pragma once

#include <cstdint>

namespace greenroom::cpu {

// A block of attention's scores has a row for each key and a column for each query, so that a
// softmax runs down the lanes of a vector. Its rows start this far apart.
inline constexpr std::int64_t kQueryBlock = 32;

// For float and double, vectorised for this processor.
template <class T>
struct SoftmaxLoops {
  static SoftmaxLoops Get();

  // The largest of a row, and the sum of the exponentials of the row minus that.
  void (*sum_exponentials)(const T* x, std::int64_t length, T& top, T& sum);
  // out = exp(x - lse) * factor. `out` may be x.
  void (*scale_probabilities)(const T* x, std::int64_t length, T lse, T factor, T* out);

  // The rest take blocks of scores, whose `queries` are a multiple of every vector's length, and
  // vectors with a value for each query. `kept` is null, or a block of Dropout's factors.

  // Takes more keys into running softmaxes. It raises `top`, turns the scores into exponentials
  // relative to it, and rescales `sum` and the `depth` rows of `weighted` to match.
  void (*extend)(T* scores, const T* kept, std::int64_t keys, std::int64_t queries, T* top, T* sum,
                 T* weighted, std::int64_t depth);
  // Turns scores into probabilities after Dropout, and the gradients of those into the scores'.
  // `delta` is each query's sum of y * dy.
  void (*differentiate)(T* scores, T* gradients, const T* kept, std::int64_t keys,
                        std::int64_t queries, const T* lse, const T* delta);
  // Multiplies each of `rows` rows by `factors`.
  void (*scale_columns)(T* block, std::int64_t rows, std::int64_t queries, const T* factors);
  // The sum of a * b down each column.
  void (*dot_columns)(const T* a, const T* b, std::int64_t rows, std::int64_t queries, T* dots);
};

}  // namespace greenroom::cpu
