// Kernels that combine the elements of a line: Reduce, ArgReduce and CumSum.
#pragma once

#include <cstdint>
#include <type_traits>

#include "device/cuda/device_code/block_algorithms.cuh"
#include "device/cuda/device_code/formulas.cuh"
#include "device/cuda/device_code/teams.cuh"

namespace greenroom::cuda::on_device {

// As AcrossTeam, for the leader alone.
template <class T, class Combine>
__device__ __forceinline__ T ReduceTeam(const Teams& teams, T value, Combine combine) {
  return teams.members == kBlockThreads ? ReduceBlock(value, combine)
                                        : AcrossTeam(teams, value, combine);
}

template <class T>
__device__ __forceinline__ void Reduce(const ReduceParameters& p) {
  const LineOperands& operands = p.operands;
  const auto combine = [opcode = p.opcode](T a, T b) { return Combine(opcode, a, b); };
  ForEachLine(operands.teams, [&](const Line& line) {
    T total = BitCast<T>(p.identity);
    T run = total;  // As in LongSum.
    unsigned terms = 0;
    Share<T>(operands, line).ForEachElement([&](T value, std::int64_t /*place*/) {
      run = combine(run, value);
      if (++terms % 256 != 0) return;
      total = combine(total, run);
      run = BitCast<T>(p.identity);
    });
    total = ReduceTeam(operands.teams, combine(total, run), combine);
    if (!line.leads()) return;
    const Vector<T> result{{total / static_cast<T>(p.divisor)}};
    StoreNumbers<T>(operands.output, operands.output_dtype, line.index, 1, 1, result);
  });
}

GR_TYPED_KERNEL(Reduce, Float32, float, kBlockThreads);
GR_TYPED_KERNEL(Reduce, Float64, double, kBlockThreads);
GR_TYPED_KERNEL(Reduce, Int64, std::int64_t, kBlockThreads);
GR_TYPED_KERNEL(Reduce, Uint64, std::uint64_t, kBlockThreads);

template <class T>
struct Candidate {
  T value;
  std::int64_t place;  // Negative if there is none yet.
};

// NaN beats every number, and is level with itself.
template <class T>
__device__ __forceinline__ void ArgReduce(const ArgReduceParameters& p) {
  const LineOperands& operands = p.operands;
  const auto better = [largest = p.largest, last = p.last_among_equals](Candidate<T> a,
                                                                        Candidate<T> b) {
    if (a.place < 0 || b.place < 0) return Select(a.place < 0, b, a);
    if (a.value < b.value) return Select(largest, b, a);
    if (b.value < a.value) return Select(largest, a, b);
    // NOLINTBEGIN(misc-redundant-expression): only NaN differs from itself.
    const bool a_is_nan = a.value != a.value;
    const bool b_is_nan = b.value != b.value;
    // NOLINTEND(misc-redundant-expression)
    return Select(a_is_nan == b_is_nan ? (a.place > b.place) == last : a_is_nan, a, b);
  };
  ForEachLine(operands.teams, [&](const Line& line) {
    Candidate<T> best{0, -1};
    Share<T>(operands, line).ForEachElement([&](T value, std::int64_t place) {
      best = better(best, {value, place});
    });
    best = ReduceTeam(operands.teams, best, better);
    if (line.leads()) Store(static_cast<std::int64_t*>(operands.output) + line.index, best.place);
  });
}

GR_TYPED_KERNEL(ArgReduce, Float32, float, kBlockThreads);
GR_TYPED_KERNEL(ArgReduce, Float64, double, kBlockThreads);
GR_TYPED_KERNEL(ArgReduce, Int64, std::int64_t, kBlockThreads);
GR_TYPED_KERNEL(ArgReduce, Uint64, std::uint64_t, kBlockThreads);

template <class T>
struct TeamSums {
  T of_earlier_members;
  T of_all;
};

template <class T>
struct SumOfRun {
  T sum;
  int restarts;  // Whether a team's first member is in the run.
};

// All kBlockThreads threads must call this together. It lines the teams up one after another, and
// scans them all at once.
template <class T>
__device__ __forceinline__ TeamSums<T> ScanTeam(const Teams& teams, int member, T value) {
  __shared__ T sums[kBlockThreads];
  const int thread = static_cast<int>(threadIdx.x);
  const int span = teams.width * teams.members;
  const int first = thread / span * span + thread % teams.width * teams.members;
  sums[first + member] = value;
  __syncthreads();
  sums[thread] =
      ScanBlock(SumOfRun<T>{sums[thread], thread % teams.members == 0}, [](SumOfRun<T> a,
                                                                           SumOfRun<T> b) {
        return b.restarts ? b : SumOfRun<T>{a.sum + b.sum, a.restarts};
      }).sum;
  __syncthreads();
  const TeamSums<T> result{member > 0 ? sums[first + member - 1] : T{0},
                           sums[first + teams.members - 1]};
  __syncthreads();
  return result;
}

template <class T>
__device__ __forceinline__ void CumSum(const CumSumParameters& p) {
  const LineOperands& operands = p.operands;
  const Teams& teams = operands.teams;
  ForEachLine(teams, [&](const Line& line) {
    std::conditional_t<std::is_same_v<T, float>, double, T> carried = 0;
    for (std::int64_t round = 0; round * teams.members * kLanesOf<T> < teams.length; ++round) {
      Piece<T> piece = LoadPiece<T>(operands, line, round);
      T own = 0;
      GR_UNROLL
      for (int i = 0; i < kLanesOf<T>; ++i) own += piece.values.lanes[i];
      const TeamSums<T> sums = ScanTeam(teams, line.member, own);
      auto running = static_cast<T>(carried + sums.of_earlier_members);
      piece.values = EachLane(piece.values, [&](T value) {
        const T before = running;
        running += value;
        return Select(p.exclusive, before, running);
      });
      if (piece.count > 0) StorePiece(operands, line, piece);
      carried += sums.of_all;
    }
  });
}

GR_TYPED_KERNEL(CumSum, Float32, float, kBlockThreads);
GR_TYPED_KERNEL(CumSum, Float64, double, kBlockThreads);
// Signed integers add as unsigned ones, so that an overflow wraps.
GR_TYPED_KERNEL(CumSum, Uint64, std::uint64_t, kBlockThreads);

}  // namespace greenroom::cuda::on_device
