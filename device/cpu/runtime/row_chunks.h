#pragma once

#include <algorithm>
#include <cstdint>

namespace greenroom::cpu {

// Cuts the rows of a matrix into chunks whose columns are summed apart. The cuts depend on the
// shape alone, so the sums have the same bits with any number of threads.
class RowChunks {
 public:
  RowChunks(std::int64_t rows, std::int64_t columns)
      : RowChunks(AtMost(rows, std::min(rows / 32, rows * columns / 16384))) {}

  static RowChunks AtMost(std::int64_t rows, std::int64_t chunks) {
    RowChunks result;
    result.rows_ = rows;
    while (2 * result.count_ <= std::min({rows, chunks, std::int64_t{32}})) result.count_ *= 2;
    return result;
  }

  std::int64_t count() const { return count_; }
  // The first row of a chunk. `chunk` may be count().
  std::int64_t Begin(std::int64_t chunk) const { return rows_ * chunk / count_; }

  // `partials` has `width` sums for each chunk. Adds them all, pairwise, into the first chunk's.
  template <class T>
  void AddPartials(T* partials, std::int64_t width) const {
    for (std::int64_t half = count_ / 2 * width; half >= width; half /= 2) {
      for (std::int64_t i = 0; i < half; ++i) partials[i] += partials[half + i];
    }
  }

 private:
  RowChunks() = default;

  std::int64_t rows_ = 0;
  std::int64_t count_ = 1;  // A power of two.
};

}  // namespace greenroom::cpu
