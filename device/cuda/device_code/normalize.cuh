// Kernels that rescale a line by its own statistics: Softmax and LayerNorm.
#pragma once

#include <cmath>
#include <cstdint>

#include "device/cuda/device_code/formulas.cuh"
#include "device/cuda/device_code/teams.cuh"

namespace greenroom::cuda::on_device {

// The sum of `term(element)` over a team's line.
template <class T, class Term>
__device__ __forceinline__ T SumOverLine(const Teams& teams, const Share<T>& share, Term term) {
  LongSum<T> sum;
  share.ForEachElement([&](T value, std::int64_t /*place*/) { sum.Add(term(value)); });
  return AcrossTeam(teams, sum.value(), [](T a, T b) { return a + b; });
}

template <class T>
struct Exponentials {
  T top;  // The largest element.
  T sum;  // Of exp(element - top).
};

template <class T>
__device__ __forceinline__ Exponentials<T> ExponentialsOf(const Teams& teams,
                                                          const Share<T>& share) {
  const auto larger = [](T a, T b) { return Formulas<T>::OfMax(a, b); };
  T top = -INFINITY;
  share.ForEachElement([&](T value, std::int64_t /*place*/) { top = larger(top, value); });
  top = AcrossTeam(teams, top, larger);
  return {top, SumOverLine(teams, share, [top](T value) { return Exp(value - top); })};
}

template <class T>
__device__ __forceinline__ void Softmax(const SoftmaxParameters& p) {
  const LineOperands& operands = p.operands;
  ForEachLine(operands.teams, [&](const Line& line) {
    const Share<T> share(operands, line);
    const Exponentials<T> all = ExponentialsOf(operands.teams, share);
    const T factor = p.log ? Log(all.sum) : 1 / all.sum;
    share.ForEachPiece([&](Piece<T> piece) {
      piece.values = EachLane(piece.values, [&](T value) {
        return p.log ? value - all.top - factor : Exp(value - all.top) * factor;
      });
      StorePiece(operands, line, piece);
    });
  });
}

GR_TYPED_KERNEL(Softmax, Float32, float, kBlockThreads);
GR_TYPED_KERNEL(Softmax, Float64, double, kBlockThreads);

// The variance has a pass of its own, because a difference of two large sums would lose it.
template <class T>
__device__ __forceinline__ void LayerNorm(const LayerNormParameters& p) {
  const LineOperands& operands = p.operands;
  const auto length = static_cast<T>(operands.teams.length);
  ForEachLine(operands.teams, [&](const Line& line) {
    const Share<T> share(operands, line);
    const T mean = SumOverLine(operands.teams, share, [](T value) { return value; }) / length;
    const T squares = SumOverLine(operands.teams, share,
                                  [mean](T value) { return (value - mean) * (value - mean); });
    const T factor = 1 / Sqrt(squares / length + p.epsilon);
    if (p.mean != nullptr && line.leads()) {
      Store(p.mean + line.index, mean);
      Store(p.rstd + line.index, factor);
    }
    share.ForEachPiece([&](Piece<T> piece) {
      piece.values = EachLane(piece.values, [&](T value) { return (value - mean) * factor; });
      if (p.scale != nullptr) {
        const Vector<T> scale = LoadNumbers<T>(p.scale, p.vector_dtype, piece.at, 1, piece.count);
        const Vector<T> bias = LoadNumbers<T>(p.bias, p.vector_dtype, piece.at, 1, piece.count);
        GR_UNROLL
        for (int i = 0; i < kLanesOf<T>; ++i) {
          piece.values.lanes[i] = piece.values.lanes[i] * scale.lanes[i] + bias.lanes[i];
        }
      }
      StorePiece(operands, line, piece);
    });
  });
}

GR_TYPED_KERNEL(LayerNorm, Float32, float, kBlockThreads);

}  // namespace greenroom::cuda::on_device
