#include "device/cpu/nn/softmax_loops.h"

#include <limits>

#include "device/cpu/simd/vector_targets.h"

#define HWY_TARGET_INCLUDE "device/cpu/nn/softmax_loops.cc"
#include <hwy/foreach_target.h>

#include "device/cpu/simd/vector_lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace greenroom::cpu::HWY_NAMESPACE {
namespace {

template <class T>
constexpr T kNothing = -std::numeric_limits<T>::infinity();

// A NaN may or may not become the largest value. Either way its exponential reaches the sum.
template <class T>
void SumExponentials(const T* x, std::int64_t length, T& top, T& sum) {
  const Tag<T> tag;
  Vector<T> largest = Splat(kNothing<T>);
  ForEachVector<T>(
      length, [&](auto place) HWY_ATTR { largest = hn::Max(largest, place.Load(x, kNothing<T>)); });
  largest = hn::MaxOfLanes(tag, largest);
  const auto [total] = SumEachVector<T, 1>(length, [&](auto place, auto& sums) HWY_ATTR {
    sums[0] += ExpOfNonPositive(place.Load(x, kNothing<T>) - largest);
  });
  top = hn::GetLane(largest);
  sum = static_cast<T>(total);
}

template <class T>
void ScaleProbabilities(const T* x, std::int64_t length, T lse, T factor, T* out) {
  ForEachVector<T>(length, [&](auto place) HWY_ATTR {
    place.Store(ExpOfNonPositive(place.Load(x) - Splat(lse)) * Splat(factor), out);
  });
}

template <class T>
void Extend(T* scores, const T* kept, std::int64_t keys, std::int64_t queries, T* top, T* sum,
            T* weighted, std::int64_t depth) {
  for (Whole<Tag<T>> place{0}; place.at < queries; place.at += kLanesOf<T>) {
    const Vector<T> old_top = place.Load(top);
    Vector<T> new_top = old_top;
    for (std::int64_t key = 0; key < keys; ++key) {
      new_top = hn::Max(new_top, place.Load(scores + key * kQueryBlock));
    }
    place.Store(new_top, top);
    const Vector<T> origin = hn::IfThenZeroElse(new_top == Splat(kNothing<T>), new_top);
    Vector<T> total = Splat<T>(0);
    for (std::int64_t at = 0; at < keys * kQueryBlock; at += kQueryBlock) {
      const Vector<T> power = ExpOfNonPositive(place.Load(scores + at) - origin);
      total += power;
      place.Store(kept != nullptr ? power * place.Load(kept + at) : power, scores + at);
    }
    const Vector<T> shrink = ExpOfNonPositive(old_top - origin);
    place.Store(hn::MulAdd(place.Load(sum), shrink, total), sum);
    for (std::int64_t at = 0; at < depth * kQueryBlock; at += kQueryBlock) {
      place.Store(place.Load(weighted + at) * shrink, weighted + at);
    }
  }
}

template <class T>
void Differentiate(T* scores, T* gradients, const T* kept, std::int64_t keys, std::int64_t queries,
                   const T* lse, const T* delta) {
  for (Whole<Tag<T>> place{0}; place.at < queries; place.at += kLanesOf<T>) {
    const Vector<T> origin = place.Load(lse);
    const Vector<T> average = place.Load(delta);
    for (std::int64_t at = 0; at < keys * kQueryBlock; at += kQueryBlock) {
      const Vector<T> probability = ExpOfNonPositive(place.Load(scores + at) - origin);
      const Vector<T> factor = kept != nullptr ? place.Load(kept + at) : Splat<T>(1);
      place.Store(probability * factor, scores + at);
      place.Store(probability * hn::MulSub(place.Load(gradients + at), factor, average),
                  gradients + at);
    }
  }
}

template <class T>
void ScaleColumns(T* block, std::int64_t rows, std::int64_t queries, const T* factors) {
  for (Whole<Tag<T>> place{0}; place.at < queries; place.at += kLanesOf<T>) {
    const Vector<T> factor = place.Load(factors);
    for (std::int64_t at = 0; at < rows * kQueryBlock; at += kQueryBlock) {
      place.Store(place.Load(block + at) * factor, block + at);
    }
  }
}

template <class T>
void DotColumns(const T* a, const T* b, std::int64_t rows, std::int64_t queries, T* dots) {
  for (Whole<Tag<T>> place{0}; place.at < queries; place.at += kLanesOf<T>) {
    Vector<T> dot = Splat<T>(0);
    for (std::int64_t at = 0; at < rows * kQueryBlock; at += kQueryBlock) {
      dot = hn::MulAdd(place.Load(a + at), place.Load(b + at), dot);
    }
    place.Store(dot, dots);
  }
}

template <class T>
SoftmaxLoops<T> MakeSoftmaxLoops() {
  return {SumExponentials<T>, ScaleProbabilities<T>, Extend<T>,
          Differentiate<T>,   ScaleColumns<T>,       DotColumns<T>};
}

}  // namespace
}  // namespace greenroom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
GR_DISPATCH_LOOPS(SoftmaxLoops)
#endif
