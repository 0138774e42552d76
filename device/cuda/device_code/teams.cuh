// Threads that share a line of a tensor. They combine their values in an order that depends on the
// shape alone, so a result has the same bits on every run.
#pragma once

#include <cstdint>

#include "device/cuda/device_code/indexing.cuh"
#include "device/cuda/device_code/line_parameters.h"
#include "device/cuda/device_code/vectors.cuh"

namespace greenroom::cuda::on_device {

// One member's view of its team's line.
struct Line {
  std::int64_t index;
  std::int64_t first;   // The position of its first element.
  std::int64_t length;  // Zero for a team that has no line left.
  int member;

  __device__ __forceinline__ bool leads() const { return member == 0 && length > 0; }
};

// Calls `visit` equally often in all threads of a block, so it may hold barriers and shuffles.
template <class Visitor>
__device__ __forceinline__ void ForEachLine(const Teams& teams, Visitor visit) {
  const int thread = static_cast<int>(threadIdx.x);
  const std::int64_t per_block = static_cast<int>(blockDim.x) / teams.members;
  const int in_block = thread / (teams.width * teams.members) * teams.width + thread % teams.width;
  const int member = thread / teams.width % teams.members;
  for (std::int64_t start = blockIdx.x * per_block; start < teams.lines;
       start += gridDim.x * per_block) {
    Line line{start + in_block, 0, 0, member};
    if (line.index < teams.lines) {
      const Division column = Divide(line.index, teams.inner);
      const Division part = Divide(column.quotient, teams.parts);
      const std::int64_t skipped = part.remainder * teams.part_length;
      const std::int64_t left = teams.length - skipped;
      line.first = (part.quotient * teams.length + skipped) * teams.inner.value + column.remainder;
      line.length = left < teams.part_length ? left : teams.part_length;
    }
    visit(line);
  }
}

// Neighbouring elements of a line, from element `at` on. Past the line's end there are none.
template <class T>
struct Piece {
  Vector<T> values;
  std::int64_t at;
  int count;
};

// The members take the pieces of a line in turn; this is the calling member's piece in `round`.
template <class T>
__device__ __forceinline__ Piece<T> LoadPiece(const LineOperands& operands, const Line& line,
                                              std::int64_t round) {
  const std::int64_t stride = operands.teams.inner.value;
  const std::int64_t at = (round * operands.teams.members + line.member) * kLanesOf<T>;
  Piece<T> piece{{}, at, AtMost(kLanesOf<T>, line.length - at)};
  if (piece.count > 0) {
    piece.values = LoadNumbers<T>(operands.input, operands.input_dtype, line.first + at * stride,
                                  stride, piece.count);
  }
  return piece;
}

template <class T>
__device__ __forceinline__ void StorePiece(const LineOperands& operands, const Line& line,
                                           const Piece<T>& piece) {
  const std::int64_t stride = operands.teams.inner.value;
  StoreNumbers<T>(operands.output, operands.output_dtype, line.first + piece.at * stride, stride,
                  piece.count, piece.values);
}

// One member's pieces of a line. The first few stay in registers between passes, which for most
// lines is all of them.
template <class T>
class Share {
 public:
  __device__ __forceinline__ Share(const LineOperands& operands, const Line& line)
      : operands_(operands), line_(line) {
    GR_UNROLL
    for (int i = 0; i < kHeldVectors; ++i) held_[i] = LoadPiece<T>(operands, line, i);
  }

  template <class Visitor>
  __device__ __forceinline__ void ForEachPiece(Visitor visit) const {
    GR_UNROLL
    for (int i = 0; i < kHeldVectors; ++i) {
      if (held_[i].count == 0) return;
      visit(held_[i]);
    }
    for (std::int64_t round = kHeldVectors;; ++round) {
      const Piece<T> piece = LoadPiece<T>(operands_, line_, round);
      if (piece.count == 0) return;
      visit(piece);
    }
  }

  // Calls `visit(value, place in the line)`.
  template <class Visitor>
  __device__ __forceinline__ void ForEachElement(Visitor visit) const {
    ForEachPiece([&](const Piece<T>& piece) {
      GR_UNROLL
      for (int i = 0; i < kLanesOf<T>; ++i) {
        if (i < piece.count) visit(piece.values.lanes[i], piece.at + i);
      }
    });
  }

 private:
  const LineOperands& operands_;
  const Line& line_;
  Piece<T> held_[kHeldVectors];
};

template <class T>
__device__ __forceinline__ T ShuffleXor(const T& value, int distance) {
  constexpr int kWords = sizeof(T) / sizeof(unsigned);
  return BitCast<T>(EachLane(BitCast<Vector<unsigned, kWords>>(value), [distance](unsigned word) {
    return static_cast<unsigned>(__shfl_xor_sync(~0U, word, distance));
  }));
}

// Gives every member the combination of its team's values. `combine` must be commutative, and all
// threads of the block must call this together.
template <class T, class Combine>
__device__ __forceinline__ T AcrossTeam(const Teams& teams, T value, Combine combine) {
  const int span = teams.width * teams.members;
  for (int distance = teams.width; distance < span && distance < kWarpThreads; distance *= 2) {
    value = combine(value, ShuffleXor(value, distance));
  }
  if (span <= kWarpThreads) return value;

  __shared__ T of_thread[kBlockThreads];
  const int thread = static_cast<int>(threadIdx.x);
  of_thread[thread] = value;
  __syncthreads();
  const int leader = thread / span * span + thread % teams.width;
  value = of_thread[leader];
  for (int i = kWarpThreads; i < span; i += kWarpThreads)
    value = combine(value, of_thread[leader + i]);
  __syncthreads();
  return value;
}

// Calls `visit(place in the line, position)` for a member's elements, which it takes one by one.
template <class Visitor>
__device__ __forceinline__ void ForEachPlace(const Teams& teams, const Line& line, Visitor visit) {
  for (std::int64_t place = line.member; place < line.length; place += teams.members) {
    visit(place, line.first + place * teams.inner.value);
  }
}

// A sum that takes its terms in runs, so that a long one is about as accurate as a short one.
template <class T>
class LongSum {
 public:
  __device__ __forceinline__ void Add(T term) {
    run_ += term;
    if (++terms_ % kRun != 0) return;
    total_ += run_;
    run_ = 0;
  }
  __device__ __forceinline__ T value() const { return total_ + run_; }

 private:
  static constexpr unsigned kRun = 256;
  T total_ = 0;
  T run_ = 0;
  unsigned terms_ = 0;
};

// The sum of `term(place in the line, position)` over a team's line, as AcrossTeam gives it.
template <class Term>
__device__ __forceinline__ float SumOverPlaces(const Teams& teams, const Line& line, Term term) {
  LongSum<float> sum;
  ForEachPlace(teams, line,
               [&](std::int64_t place, std::int64_t position) { sum.Add(term(place, position)); });
  return AcrossTeam(teams, sum.value(), [](float a, float b) { return a + b; });
}

}  // namespace greenroom::cuda::on_device
