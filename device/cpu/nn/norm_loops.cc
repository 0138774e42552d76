#include "device/cpu/nn/norm_loops.h"

#include <algorithm>
#include <cmath>

#include "device/cpu/simd/vector_targets.h"

#define HWY_TARGET_INCLUDE "device/cpu/nn/norm_loops.cc"
#include <hwy/foreach_target.h>

#include "device/cpu/simd/vector_lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace greenroom::cpu::HWY_NAMESPACE {
namespace {

// Batch statistics are summed as doubles, so one pass serves even where the mean dwarfs the spread.
template <class T>
using Narrow = hn::Rebind<T, Tag<double>>;

template <class V>
HWY_INLINE Vector<double> Widen(V values) {
  if constexpr (std::is_same_v<hn::TFromV<V>, double>) {
    return values;
  } else {
    return hn::PromoteTo(Tag<double>(), values);
  }
}

template <class T>
void AddColumnMoments(const Moments<T>& moments, std::int64_t rows, std::int64_t channels) {
  constexpr std::int64_t kStrip = 8;  // Few enough rows for the prefetcher to follow.
  const Moments<T> m = moments;
  for (std::int64_t first = 0; first < rows; first += kStrip) {
    const std::int64_t end = std::min(rows, first + kStrip);
    ForEachVector<T, Narrow<T>>(channels, [&](auto place) HWY_ATTR {
      const Vector<double> a_origin = Widen(place.Load(m.a_origin));
      const Vector<double> b_origin = Widen(place.Load(m.b_origin));
      Vector<double> sum = Splat(0.0);
      Vector<double> dot = sum;
      for (std::int64_t row = first; row < end; ++row) {
        const Vector<double> u = Widen(place.Load(m.a + row * channels)) - a_origin;
        sum += u;
        dot = hn::MulAdd(u, Widen(place.Load(m.b + row * channels)) - b_origin, dot);
      }
      const auto wide = place.template As<Tag<double>>();
      wide.Store(wide.Load(m.sum) + sum, m.sum);
      wide.Store(wide.Load(m.dot) + dot, m.dot);
    });
  }
}

template <class T>
void AddMoments(const Moments<T>& m, std::int64_t count) {
  const Vector<double> a_origin = Splat<double>(*m.a_origin);
  const Vector<double> b_origin = Splat<double>(*m.b_origin);
  Vector<double> sum = Splat(0.0);
  Vector<double> dot = sum;
  ForEachVector<T, Narrow<T>>(count, [&](auto place) HWY_ATTR {
    const Vector<double> u = Widen(place.Load(m.a, *m.a_origin)) - a_origin;
    sum += u;
    dot = hn::MulAdd(u, Widen(place.Load(m.b, *m.b_origin)) - b_origin, dot);
  });
  *m.sum += hn::ReduceSum(Tag<double>(), sum);
  *m.dot += hn::ReduceSum(Tag<double>(), dot);
}

// `channel(place, vector)` gives the values of a per-channel vector that belong to a place.
template <class T, class Channel>
HWY_INLINE void MapRun(const ChannelMap<T>& m, std::int64_t first, std::int64_t count,
                       const Channel& channel) {
  ForEachVector<T>(count, [&](auto place) HWY_ATTR {
    Vector<T> result = hn::MulAdd(place.Load(m.x + first) - channel(place, m.mean),
                                  channel(place, m.x_factor), channel(place, m.shift));
    if (m.dy != nullptr) {
      result = hn::MulAdd(place.Load(m.dy + first), channel(place, m.dy_factor), result);
    }
    place.Store(result, m.out + first);
  });
}

template <class T>
void MapColumns(const ChannelMap<T>& map, std::int64_t rows, std::int64_t channels) {
  const ChannelMap<T> m = map;
  for (std::int64_t row = 0; row < rows; ++row) {
    MapRun(m, row * channels, channels,
           [](auto place, const T* vector) HWY_ATTR { return place.Load(vector); });
  }
}

template <class T>
void Map(const ChannelMap<T>& map, std::int64_t count) {
  MapRun(ChannelMap<T>(map), 0, count,
         [](auto /*place*/, const T* value) HWY_ATTR { return Splat(*value); });
}

template <class T>
void Normalize(const T* x, const T* scale, const T* bias, T epsilon, std::int64_t length, T* y,
               T& mean, T& rstd) {
  const auto count = static_cast<double>(length);
  const auto [sum] = SumEachVector<T, 1>(
      length, [&](auto place, auto& sums) HWY_ATTR { sums[0] += place.Load(x); });
  const auto guess = static_cast<T>(sum / count);
  // What is left of the sum corrects the mean, whose error a row of little spread would magnify.
  const auto [rest, squares] = SumEachVector<T, 2>(length, [&](auto place, auto& sums) HWY_ATTR {
    const Vector<T> centered = place.Load(x, guess) - Splat(guess);
    sums[0] += centered;
    sums[1] = hn::MulAdd(centered, centered, sums[1]);
  });
  const double drift = rest / count;
  const auto center = static_cast<T>(guess + drift);
  const auto variance = static_cast<T>(std::max(squares / count - drift * drift, 0.0));
  const T factor = 1 / std::sqrt(variance + epsilon);
  ForEachVector<T>(length, [&](auto place) HWY_ATTR {
    const Vector<T> normal = (place.Load(x) - Splat(center)) * Splat(factor);
    place.Store(scale != nullptr ? hn::MulAdd(normal, place.Load(scale), place.Load(bias)) : normal,
                y);
  });
  mean = center;
  rstd = factor;
}

template <class T>
void NormalizeGradient(const T* dy, const T* x, const T* scale, T mean, T rstd, std::int64_t length,
                       T* dx, T* dscale, T* dbias) {
  const auto [sum, dot] = SumEachVector<T, 2>(length, [&](auto place, auto& sums) HWY_ATTR {
    const Vector<T> gradient = place.Load(dy);
    const Vector<T> normal = (place.Load(x, mean) - Splat(mean)) * Splat(rstd);
    const Vector<T> scaled = gradient * place.Load(scale);
    sums[0] += scaled;
    sums[1] = hn::MulAdd(scaled, normal, sums[1]);
    place.Store(hn::MulAdd(gradient, normal, place.Load(dscale)), dscale);
    place.Store(gradient + place.Load(dbias), dbias);
  });
  const Vector<T> average = Splat(static_cast<T>(sum) / static_cast<T>(length));
  const Vector<T> slope = Splat(static_cast<T>(dot) / static_cast<T>(length) * rstd);
  ForEachVector<T>(length, [&](auto place) HWY_ATTR {
    const Vector<T> centered = place.Load(dy) * place.Load(scale) - average;
    place.Store(hn::NegMulAdd(place.Load(x) - Splat(mean), slope, centered) * Splat(rstd), dx);
  });
}

template <class T>
NormLoops<T> MakeNormLoops() {
  return {AddColumnMoments<T>, MapColumns<T>,       AddMoments<T>, Map<T>,
          Normalize<T>,        NormalizeGradient<T>};
}

}  // namespace
}  // namespace greenroom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
GR_DISPATCH_LOOPS(NormLoops)
#endif
