#include "device/cpu/nn/attention_loops.h"

#include <cmath>

#include "device/cpu/simd/vector_targets.h"

#define HWY_TARGET_INCLUDE "device/cpu/nn/attention_loops.cc"
#include <hwy/foreach_target.h>

#include <algorithm>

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

// Four keys go at a time, so that no sum waits for itself. Past the end, the last one repeats.
void Score(const float* query, MatrixView<float> k, std::int64_t keys, std::int64_t depth,
           float* scores) {
  for (std::int64_t key = 0; key < keys; key += 4) {
    V dots[4];
    const float* rows[4];
    HWY_UNROLL(4)
    for (int i = 0; i < 4; ++i) {
      dots[i] = hn::Zero(kTag);
      rows[i] = k.From(std::min(key + i, keys - 1), 0).data;
    }
    ForEachVector<float>(depth, [&](auto place) HWY_ATTR {
      HWY_UNROLL(4)
      for (int i = 0; i < 4; ++i)
        dots[i] = hn::MulAdd(place.Load(query), place.Load(rows[i]), dots[i]);
    });
    HWY_UNROLL(4)
    for (int i = 0; i < 4; ++i) scores[std::min(key + i, keys - 1)] = hn::ReduceSum(kTag, dots[i]);
  }
}

template <int kKeys>
HWY_INLINE void AddWeighted(const float* weights, MatrixView<float> v, std::int64_t depth,
                            float* sum) {
  V factors[kKeys];
  HWY_UNROLL(8)
  for (int i = 0; i < kKeys; ++i) factors[i] = Splat(weights[i]);
  ForEachVector<float>(depth, [&](auto place) HWY_ATTR {
    V parts[2] = {hn::Zero(kTag), hn::Zero(kTag)};
    HWY_UNROLL(8)
    for (int i = 0; i < kKeys; ++i)
      parts[i % 2] = hn::MulAdd(factors[i], place.Load(v.From(i, 0).data), parts[i % 2]);
    place.Store(place.Load(sum) + (parts[0] + parts[1]), sum);
  });
}

void Weigh(const float* weights, MatrixView<float> v, std::int64_t keys, std::int64_t depth,
           float* sum) {
  std::fill_n(sum, depth, 0.0F);
  std::int64_t key = 0;
  for (; key + 8 <= keys; key += 8) AddWeighted<8>(weights + key, v.From(key, 0), depth, sum);
  for (; key < keys; ++key) AddWeighted<1>(weights + key, v.From(key, 0), depth, sum);
}

AttentionLoops MakeAttentionLoops() { return {Softmax, Score, Weigh}; }

}  // namespace
}  // namespace greenroom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
GR_DISPATCH_FLOAT_LOOPS(AttentionLoops)
#endif
