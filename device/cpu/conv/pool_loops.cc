#include "device/cpu/conv/pool_loops.h"

#include <algorithm>
#include <limits>

#include "device/cpu/simd/vector_targets.h"

#define HWY_TARGET_INCLUDE "device/cpu/conv/pool_loops.cc"
#include <hwy/foreach_target.h>

#include "device/cpu/simd/vector_lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace greenroom::cpu::HWY_NAMESPACE {
namespace {

template <class T>
using Position = hwy::MakeSigned<T>;

template <class Body>
HWY_INLINE void ForEachPosition(const PoolWindow& w, const Body& body) {
  for (std::int64_t i = 0; i < w.counts[0]; ++i) {
    for (std::int64_t j = 0; j < w.counts[1]; ++j) {
      const std::int64_t row = w.first + i * w.steps[0] + j * w.steps[1];
      for (std::int64_t k = 0; k < w.counts[2]; ++k) body(row + k * w.steps[2]);
    }
  }
}

template <class T>
void Max(const PoolWindow& window, const T* x, T* y) {
  const PoolWindow w = window;
  ForEachVector<T>(w.width, [&](auto place) HWY_ATTR {
    Vector<T> best = Splat(-std::numeric_limits<T>::infinity());
    Vector<T> nans = Splat<T>(0);
    ForEachPosition(w, [&](std::int64_t position) HWY_ATTR {
      const Vector<T> value = place.Load(x + position * w.channels);
      best = hn::Max(best, value);
      nans = nans | hn::VecFromMask(Tag<T>(), hn::IsNaN(value));
    });
    place.Store(best | nans, y);  // All ones are a NaN.
  });
}

// The position of the first maximum or the last NaN, or -1 if the window is empty.
template <class T, class Place>
HWY_INLINE Vector<Position<T>> Winners(const PoolWindow& w, const Place& place, const T* x) {
  const bool empty = w.counts[0] * w.counts[1] * w.counts[2] == 0;
  Vector<T> best = Splat(-std::numeric_limits<T>::infinity());
  auto winners = Splat(static_cast<Position<T>>(empty ? -1 : w.first));
  ForEachPosition(w, [&](std::int64_t position) HWY_ATTR {
    const Vector<T> value = place.Load(x + position * w.channels);
    const auto wins = hn::Or(value > best, hn::IsNaN(value));
    best = hn::IfThenElse(wins, value, best);
    winners = hn::IfThenElse(hn::RebindMask(Tag<Position<T>>(), wins),
                             Splat(static_cast<Position<T>>(position)), winners);
  });
  return winners;
}

template <class T>
void MaxIndices(const PoolWindow& w, const T* x, std::int64_t* indices) {
  ForEachVector<T>(w.width, [&](auto place) HWY_ATTR {
    Position<T> lanes[kLanesOf<T>];
    hn::StoreU(Winners(w, place, x), Tag<Position<T>>(), lanes);
    std::copy_n(lanes, std::min(kLanesOf<T>, w.width - place.at), indices + place.at);
  });
}

template <class T>
void MaxGradient(const PoolWindow& window, const T* dy, const T* x, T* dx) {
  const PoolWindow w = window;
  ForEachVector<T>(w.width, [&](auto place) HWY_ATTR {
    const auto winners = Winners(w, place, x);
    const Vector<T> gradient = place.Load(dy);
    ForEachPosition(w, [&](std::int64_t position) HWY_ATTR {
      const auto won =
          hn::RebindMask(Tag<T>(), winners == Splat(static_cast<Position<T>>(position)));
      T* const target = dx + position * w.channels;
      place.Store(place.Load(target) + hn::IfThenElseZero(won, gradient), target);
    });
  });
}

template <class T>
void Average(const PoolWindow& window, const T* x, T* y) {
  const PoolWindow w = window;
  ForEachVector<T>(w.width, [&](auto place) HWY_ATTR {
    // In runs, so that a large window is as accurate as a small one.
    constexpr int kRun = 256;
    Vector<T> total = Splat<T>(0);
    Vector<T> sum = total;
    int added = 0;
    ForEachPosition(w, [&](std::int64_t position) HWY_ATTR {
      sum += place.Load(x + position * w.channels);
      if (++added < kRun) return;
      total += sum;
      sum = Splat<T>(0);
      added = 0;
    });
    place.Store((total + sum) / Splat(static_cast<T>(w.divisor)), y);
  });
}

template <class T>
void AverageGradient(const PoolWindow& window, const T* dy, T* dx) {
  const PoolWindow w = window;
  ForEachVector<T>(w.width, [&](auto place) HWY_ATTR {
    const Vector<T> share = place.Load(dy) / Splat(static_cast<T>(w.divisor));
    ForEachPosition(w, [&](std::int64_t position) HWY_ATTR {
      T* const target = dx + position * w.channels;
      place.Store(place.Load(target) + share, target);
    });
  });
}

template <class T>
PoolLoops<T> MakePoolLoops() {
  return {Max<T>, MaxIndices<T>, MaxGradient<T>, Average<T>, AverageGradient<T>};
}

}  // namespace
}  // namespace greenroom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
GR_DISPATCH_LOOPS(PoolLoops)
#endif
