#include "device/cpu/conv/winograd_loops.h"

#include <array>

#include "device/cpu/simd/vector_targets.h"

#define HWY_TARGET_INCLUDE "device/cpu/conv/winograd_loops.cc"
#include <hwy/foreach_target.h>

#include "device/cpu/simd/vector_lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace greenroom::cpu::HWY_NAMESPACE {
namespace {

// Each rule transforms one line of a square.
struct Input {
  static constexpr int kFrom = 4;
  template <class V>
  static HWY_INLINE std::array<V, 4> Of(const std::array<V, 4>& d) {
    return {d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]};
  }
};

struct Weights {
  static constexpr int kFrom = 3;
  template <class V>
  static HWY_INLINE std::array<V, 4> Of(const std::array<V, 3>& g) {
    const V half = Splat<hn::TFromV<V>>(0.5);
    const V ends = (g[0] + g[2]) * half;
    return {g[0], hn::MulAdd(g[1], half, ends), hn::NegMulAdd(g[1], half, ends), g[2]};
  }
};

struct Output {
  static constexpr int kFrom = 4;
  template <class V>
  static HWY_INLINE std::array<V, 2> Of(const std::array<V, 4>& m) {
    return {m[0] + m[1] + m[2], m[1] - m[2] - m[3]};
  }
};

struct OutputGradient {
  static constexpr int kFrom = 2;
  template <class V>
  static HWY_INLINE std::array<V, 4> Of(const std::array<V, 2>& y) {
    return {y[0], y[0] + y[1], y[0] - y[1], hn::Neg(y[1])};
  }
};

struct WeightGradient {
  static constexpr int kFrom = 4;
  template <class V>
  static HWY_INLINE std::array<V, 3> Of(const std::array<V, 4>& u) {
    const V half = Splat<hn::TFromV<V>>(0.5);
    const V middle = (u[1] + u[2]) * half;
    return {u[0] + middle, (u[1] - u[2]) * half, middle + u[3]};
  }
};

template <class T, class Rule>
bool Transform(const T* const* from, T* const* to, std::int64_t count) {
  constexpr int kFrom = Rule::kFrom;
  using Before = std::array<Vector<T>, kFrom>;
  using After = decltype(Rule::Of(Before()));
  constexpr int kTo = std::tuple_size_v<After>;
  FiniteCheck<T> check;
  ForEachVector<T>(count, [&](auto place) HWY_ATTR {
    std::array<After, kFrom> rows;
    Before line;
    HWY_UNROLL(4)
    for (int i = 0; i < kFrom; ++i) {
      HWY_UNROLL(4)
      for (int j = 0; j < kFrom; ++j) line[j] = place.Load(from[i * kFrom + j]);
      rows[i] = Rule::Of(line);
    }
    HWY_UNROLL(4)
    for (int j = 0; j < kTo; ++j) {
      HWY_UNROLL(4)
      for (int i = 0; i < kFrom; ++i) line[i] = rows[i][j];
      const After column = Rule::Of(line);
      HWY_UNROLL(4)
      for (int i = 0; i < kTo; ++i) {
        place.Store(column[i], to[i * kTo + j]);
        if constexpr (kTo < kFrom) check.Show(column[i]);
      }
    }
  });
  return check.passed();
}

template <class T>
WinogradLoops<T> MakeWinogradLoops() {
  return {Transform<T, Input>, Transform<T, Weights>, Transform<T, Output>,
          Transform<T, OutputGradient>, Transform<T, WeightGradient>};
}

}  // namespace
}  // namespace greenroom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
GR_DISPATCH_LOOPS(WinogradLoops)
#endif
