// How large matmuls are cut into blocks. A block of b is packed once and stays in the second-level
// cache, while all the rows of a pass by. The cuts of the depth decide the order of the sums, so
// they depend on the shape alone; the other cuts change no bit.
#pragma once

#include <algorithm>
#include <cstdint>

#include "device/cpu/gemm/gemm_loops.h"
#include "device/cpu/runtime/kernels.h"

namespace greenroom::cpu {

// Half of a small second-level cache.
inline constexpr std::int64_t kPackedBlockBytes = 256 << 10;
// An a whose rows are not contiguous is copied this many rows at a time, for each block of b. So
// those blocks are wide.
inline constexpr std::int64_t kCopiedRows = 96;
inline constexpr std::int64_t kWideBlockColumns = 384;

// Strides for packed panels and copied rows. They are odd numbers of cache lines, so that
// neighbours do not compete for one set of the cache.
constexpr std::int64_t PanelStride(std::int64_t depth) { return (depth | 1) * kColumnPadding; }
constexpr std::int64_t CopiedStride(std::int64_t depth) {
  return PaddedColumns(depth) | kColumnPadding;
}

// Whether equal tasks keep all the threads busy to nearly the end.
inline bool SharesEvenly(std::int64_t tasks, int threads) {
  return tasks % threads == 0 || tasks >= 8 * threads;
}

// An extent in nearly equal pieces.
struct Cut {
  std::int64_t total = 0;
  std::int64_t size = 1;
  std::int64_t count = 0;

  // `size` is a multiple of `unit`, and exceeds `most` only for that.
  static Cut AtMost(std::int64_t total, std::int64_t most, std::int64_t unit = 1) {
    const std::int64_t size = CeilDiv(CeilDiv(total, CeilDiv(total, most)), unit) * unit;
    return {total, size, CeilDiv(total, size)};
  }
  Cut Finer(std::int64_t unit) const {
    return AtMost(total, std::max(unit, std::min(size - unit, CeilDiv(total, count + 1))), unit);
  }
  // Finer, down to about `least`, until `others` tasks for each piece share evenly.
  Cut SharedBy(int threads, std::int64_t others, std::int64_t unit, std::int64_t least) const {
    Cut cut = *this;
    while (!SharesEvenly(others * cut.count, threads) && cut.size > least) cut = cut.Finer(unit);
    return cut;
  }
  std::int64_t SizeOf(std::int64_t piece) const { return std::min(size, total - piece * size); }
};

}  // namespace greenroom::cpu
