// Sums of four products of bytes in each 32-bit lane. It is included once for each target.
#if defined(GR_BYTE_DOTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef GR_BYTE_DOTS_INL_H
#undef GR_BYTE_DOTS_INL_H
#else
#define GR_BYTE_DOTS_INL_H
#endif

#include <cstring>

#include "device/cpu/simd/vector_lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace greenroom::cpu::HWY_NAMESPACE::dots {

using Words = Vector<std::int32_t>;
inline constexpr Tag<std::int32_t> kWords;
inline constexpr Tag<std::int16_t> kHalves;

HWY_INLINE Words SplatWord(const void* word) {
  std::int32_t bits = 0;
  std::memcpy(&bits, word, sizeof(bits));
  return hn::Set(kWords, bits);
}

// The sum of the two products of signed 16-bit halves.
HWY_INLINE Words OfHalves(Words a, Words b) {
  return hn::WidenMulPairwiseAdd(kWords, hn::BitCast(kHalves, a), hn::BitCast(kHalves, b));
}

// Whether Add is one instruction. It is in assembly, because Highway has that only in targets that
// require much more.
inline bool HasVnni() {
#if HWY_TARGET <= HWY_AVX3
  return __builtin_cpu_supports("avx512vnni");
#elif HWY_TARGET == HWY_AVX2
  return __builtin_cpu_supports("avxvnni");
#else
  return true;  // It is spelt out below, which is as good as anything with SSE2.
#endif
}

// The bytes of `a` are unsigned, and those of `b` signed. Nothing saturates.
template <bool kVnni>
HWY_INLINE Words Add(Words a, Words b, Words sum) {
  // NOLINTNEXTLINE(bugprone-branch-clone): it does not compare the assembly.
  if constexpr (kVnni && HWY_TARGET <= HWY_AVX3) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
  } else if constexpr (kVnni && HWY_TARGET == HWY_AVX2) {
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(a.raw), "x"(b.raw));
    return sum;
  } else {
    return hn::SumOfMulQuadAccumulate(kWords, hn::BitCast(Tag<std::uint8_t>(), a),
                                      hn::BitCast(Tag<std::int8_t>(), b), sum);
  }
}

}  // namespace greenroom::cpu::HWY_NAMESPACE::dots
HWY_AFTER_NAMESPACE();

#endif
