#include "device/cpu/simd/conversion_loops.h"

#include <algorithm>

#include "device/cpu/simd/vector_targets.h"

#define HWY_TARGET_INCLUDE "device/cpu/simd/conversion_loops.cc"
#include <hwy/foreach_target.h>

#include "device/cpu/simd/vector_lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace greenroom::cpu::HWY_NAMESPACE {
namespace {

constexpr Tag<float> kFloats;
constexpr Tag<std::int32_t> kIntegers;
template <class T>
using Narrow = hn::Rebind<T, Tag<float>>;

void FromBFloat16(const BFloat16* from, std::int64_t count, float* to) {
  const auto* const halves = reinterpret_cast<const std::uint16_t*>(from);
  ForEachVector<float>(count, [&](auto place) HWY_ATTR {
    const auto bits = place.template As<Narrow<std::uint16_t>>().Load(halves);
    place.Store(hn::BitCast(kFloats, hn::ShiftLeft<16>(hn::PromoteTo(kIntegers, bits))), to);
  });
}

void ToBFloat16(const float* from, std::int64_t count, BFloat16* to) {
  auto* const halves = reinterpret_cast<std::int16_t*>(to);
  ForEachVector<float>(count, [&](auto place) HWY_ATTR {
    const auto bits = hn::ShiftRight<16>(hn::BitCast(kIntegers, RoundToBFloat16(place.Load(from))));
    place.template As<Narrow<std::int16_t>>().Store(hn::DemoteTo(Narrow<std::int16_t>(), bits),
                                                    halves);
  });
}

// The instructions came with AVX2.
void FromFloat16(const Float16* from, std::int64_t count, float* to) {
#if HWY_TARGET <= HWY_AVX2
  const auto* const halves = reinterpret_cast<const std::uint16_t*>(from);
  ForEachVector<float>(count, [&](auto place) HWY_ATTR {
    const auto bits = place.template As<Narrow<std::uint16_t>>().Load(halves);
    place.Store(hn::PromoteTo(kFloats, hn::BitCast(Narrow<hwy::float16_t>(), bits)), to);
  });
#else
  std::transform(from, from + count, to, Convert<float, Float16>);
#endif
}

void ToFloat16(const float* from, std::int64_t count, Float16* to) {
#if HWY_TARGET <= HWY_AVX2
  auto* const halves = reinterpret_cast<std::uint16_t*>(to);
  ForEachVector<float>(count, [&](auto place) HWY_ATTR {
    const auto rounded = hn::DemoteTo(Narrow<hwy::float16_t>(), place.Load(from));
    place.template As<Narrow<std::uint16_t>>().Store(hn::BitCast(Narrow<std::uint16_t>(), rounded),
                                                     halves);
  });
#else
  std::transform(from, from + count, to, Convert<Float16, float>);
#endif
}

template <class T>
void FromBytes(const T* from, std::int64_t count, float* to) {
  ForEachVector<float>(count, [&](auto place) HWY_ATTR {
    const auto bytes = place.template As<Narrow<T>>().Load(from);
    place.Store(hn::ConvertTo(kFloats, hn::PromoteTo(kIntegers, bytes)), to);
  });
}

bool ToBytes(const float* from, std::int64_t count, std::uint8_t* to) {
  auto fit = hn::Not(hn::MaskFalse(kFloats));
  ForEachVector<float>(count, [&](auto place) HWY_ATTR {
    const Vector<float> x = place.Load(from);
    fit = hn::And(fit, hn::Abs(x) < Splat(0x1p31F));
    const auto low = hn::ConvertInRangeTo(kIntegers, x) & hn::Set(kIntegers, 0xff);
    place.template As<Narrow<std::uint8_t>>().Store(hn::DemoteTo(Narrow<std::uint8_t>(), low), to);
  });
  return hn::AllTrue(kFloats, fit);
}

ConversionLoops MakeConversionLoops() {
  return {FromBFloat16,
          ToBFloat16,
          FromFloat16,
          ToFloat16,
          FromBytes<std::int8_t>,
          FromBytes<std::uint8_t>,
          ToBytes};
}

}  // namespace
}  // namespace greenroom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
GR_DISPATCH_FLOAT_LOOPS(ConversionLoops)
#endif
