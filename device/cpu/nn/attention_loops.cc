#include "device/cpu/nn/attention_loops.h"

#include <cmath>

#include "device/cpu/simd/vector_targets.h"

#define HWY_TARGET_INCLUDE "device/cpu/nn/attention_loops.cc"
#include <hwy/foreach_target.h>

#include "device/cpu/simd/vector_lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace greenroom::cpu::HWY_NAMESPACE {
namespace {

using V = Vector<float>;
constexpr Tag<float> kTag;
constexpr std::int64_t kLanes = kLanesOf<float>;

bool Softmax(float* scores, std::int64_t keys, float scale, const float* mask) {
  // The last vector stays in a register. Its spare lanes are hidden keys.
  const std::int64_t whole = (keys - 1) / kLanes * kLanes;
  const auto left = static_cast<size_t>(keys - whole);
  V last = hn::LoadU(kTag, scores + whole) * Splat(scale);
  if (mask != nullptr) last += hn::LoadN(kTag, mask + whole, left);
  last = hn::IfThenElse(hn::FirstN(kTag, left), last, Splat(-HUGE_VALF));
  V top = last;
  for (Whole<Tag<float>> place{0}; place.at < whole; place.at += kLanes) {
    V score = place.Load(scores) * Splat(scale);
    if (mask != nullptr) score += place.Load(mask);
    top = hn::Max(top, score);
    place.Store(score, scores);
  }
  top = hn::MaxOfLanes(kTag, top);
  last = ExpOfNonPositive(last - top);
  V sum = last;
  for (Whole<Tag<float>> place{0}; place.at < whole; place.at += kLanes) {
    const V power = ExpOfNonPositive(place.Load(scores) - top);
    sum += power;
    place.Store(power, scores);
  }
  const float factor = 1 / hn::ReduceSum(kTag, sum);
  for (Whole<Tag<float>> place{0}; place.at < whole; place.at += kLanes) {
    place.Store(place.Load(scores) * Splat(factor), scores);
  }
  hn::StoreU(last * Splat(factor), kTag, scores + whole);
  return !std::isnan(factor);
}

void Score(const float* query, MatrixView<float> k, std::int64_t keys, std::int64_t depth,
           float* scores) {
  for (std::int64_t key = 0; key < keys; ++key) {
    V dot = hn::Zero(kTag);
    ForEachVector<float>(depth, [&](auto place) HWY_ATTR {
      dot = hn::MulAdd(place.Load(query), place.Load(k.From(key, 0).data), dot);
    });
    scores[key] = hn::ReduceSum(kTag, dot);
  }
}

void Weigh(const float* weights, MatrixView<float> v, std::int64_t keys, std::int64_t depth,
           float* sum) {
  constexpr std::int64_t kKeys = 16;  // Few enough for the rows to be read nearly in order.
  for (std::int64_t first = 0; first < keys; first += kKeys) {
    ForEachVector<float>(depth, [&](auto place) HWY_ATTR {
      V part = hn::Zero(kTag);
      for (std::int64_t key = first; key < keys && key < first + kKeys; ++key) {
        part = hn::MulAdd(Splat(weights[key]), place.Load(v.From(key, 0).data), part);
      }
      place.Store(first > 0 ? part + place.Load(sum) : part, sum);
    });
  }
}

AttentionLoops MakeAttentionLoops() { return {Softmax, Score, Weigh}; }

}  // namespace
}  // namespace greenroom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
GR_DISPATCH_FLOAT_LOOPS(AttentionLoops)
#endif
