// Parameters of the sort, and of TopK, which is one.
#pragma once

#include <cstdint>

#include "device/cuda/device_code/geometry.h"
#include "graph/tensor/dtype.h"

namespace greenroom::cuda {

inline constexpr int kSortedByThread = 4;
inline constexpr int kSortTile = kSortedByThread * kBlockThreads;
inline constexpr int kMergedRuns = 8;

struct alignas(kVectorBytes) SortEntry {
  std::uint64_t key;
  std::int64_t number;  // Its first place in its line, which orders equal keys.
};

// The entries are lines of one length, end to end.
struct SortParameters {
  SortEntry* from;
  SortEntry* to;
  std::int64_t count;
  Divisor length;
  Divisor tiles;  // In a line.
  int key_bits;
  std::int64_t run;  // How many neighbours are sorted already.
};

// The input is a dense [outer, length, inner], and the outputs are [outer, kept, inner].
struct TopKParameters {
  const void* input;
  void* values;
  std::int64_t* indices;
  SortEntry* entries;
  DType dtype = DType::kFloat32;
  bool largest;
  std::int64_t lines;
  Divisor length;
  Divisor kept;
  Divisor inner;
};
using TopKKeysParameters = TopKParameters;

}  // namespace greenroom::cuda
