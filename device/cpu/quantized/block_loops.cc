#include "device/cpu/quantized/block_loops.h"

#include <algorithm>
#include <cmath>

#include "device/cpu/simd/vector_targets.h"

#define HWY_TARGET_INCLUDE "device/cpu/quantized/block_loops.cc"
#include <hwy/foreach_target.h>

#include "device/cpu/quantized/byte_dots-inl.h"

HWY_BEFORE_NAMESPACE();
namespace greenroom::cpu::HWY_NAMESPACE {
namespace {

using dots::kHalves;
using dots::kWords;
using dots::Words;
using V = Vector<float>;
constexpr Tag<float> kFloats;
constexpr std::int64_t kLanes = kLanesOf<float>;
constexpr std::int64_t kColumns = BlockStrip::kColumns;
constexpr std::int64_t kLength = Chunk::kLength;
constexpr int kTallest = HWY_TARGET <= HWY_AVX3 ? 8 : 4;
constexpr std::int64_t kWordsAhead = 512;

void QuantizeChunk(const float* from, std::int64_t bits, Chunk& to) {
  V top = hn::Zero(kFloats);
  FiniteCheck<float> check;
  for (std::int64_t i = 0; i < kLength; i += kLanes) {
    top = hn::Max(top, hn::Abs(hn::LoadU(kFloats, from + i)));
    check.Show(hn::LoadU(kFloats, from + i));
  }
  const float largest = hn::ReduceMax(kFloats, top);
  // What is not finite reaches the results through the scale.
  const bool has_codes = check.passed() && largest > 1e-35F;
  to.scale = check.passed() ? largest / 127 : NAN;
  const hn::Rebind<std::int8_t, Tag<float>> narrow;
  for (std::int64_t i = 0; i < kLength; i += kLanes) {
    const V x = has_codes ? hn::LoadU(kFloats, from + i) * Splat(127 / largest) : hn::Zero(kFloats);
    hn::StoreU(hn::DemoteTo(narrow, hn::NearestInt(x)), narrow, to.codes + i);
  }
  const hn::Full128<std::int8_t> bytes;
  const hn::Full128<std::int16_t> halves;
  const auto order =
      hn::Dup128VecFromValues(bytes, 0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15);
  auto sums = hn::Zero(halves);
  for (std::int64_t i = 0; i < kLength; i += 16) {
    auto codes = hn::LoadU(bytes, to.codes + i);
    if (bits == 4) codes = hn::TableLookupBytes(codes, order);
    hn::StoreU(codes, bytes, to.codes + i);
    sums -= hn::SumsOf2(codes);
  }
  sums += hn::ShiftRightLanes<4>(halves, sums);
  sums += hn::ShiftRightLanes<2>(halves, sums);
  const hn::Full32<std::int16_t> pair;
  hn::StoreU(hn::ResizeBitCast(pair, sums), pair, to.negated_sums);
}

void Quantize(const float* row, std::int64_t depth, std::int64_t bits, Chunk* to) {
  for (; depth >= kLength; depth -= kLength, row += kLength) QuantizeChunk(row, bits, *to++);
  if (depth == 0) return;
  float padded[kLength] = {};
  std::copy_n(row, depth, padded);
  QuantizeChunk(padded, bits, *to);
}

HWY_INLINE Words ZerosOf(const BlockStrip& b, std::int64_t at) {
  if (b.zeros == nullptr) return Splat(std::int32_t{1} << (b.bits - 1));
  return hn::PromoteTo(kWords, hn::LoadU(hn::Rebind<std::uint8_t, Tag<float>>(), b.zeros + at));
}

HWY_INLINE V ScalesOf(const BlockStrip& b, std::int64_t at) {
  if (b.short_scales == nullptr) return hn::LoadU(kFloats, b.scales + at);
  const auto halves = hn::LoadU(hn::Rebind<std::uint16_t, Tag<float>>(), b.short_scales + at);
  return hn::BitCast(kFloats, hn::ShiftLeft<16>(hn::PromoteTo(kWords, halves)));
}

// How the products of a chunk are summed. `zeros` has each zero point in both halves of its lane.
template <int kWeightBits, bool kVnni>
struct InWords {
  static constexpr int kBits = kWeightBits;

  static HWY_INLINE Words Begin(Words zeros, Words sums) { return dots::OfHalves(zeros, sums); }
  static HWY_INLINE Words Add(Words b, Words a, Words sum) { return dots::Add<kVnni>(b, a, sum); }
  static HWY_INLINE Words End(Words sum) { return sum; }
};

// Without VNNI: half a chunk's products with 4-bit weights fit in 16 bits.
struct InHalves {
  static constexpr int kBits = 4;

  static HWY_INLINE Words Begin(Words zeros, Words sums) {
    return hn::BitCast(kWords, hn::BitCast(kHalves, zeros) * hn::BitCast(kHalves, sums));
  }
  static HWY_INLINE Words Add(Words b, Words a, Words sum) {
    auto halves = hn::BitCast(kHalves, sum) +
                  hn::SatWidenMulPairwiseAdd(kHalves, hn::BitCast(Tag<std::uint8_t>(), b),
                                             hn::BitCast(Tag<std::int8_t>(), a));
    asm volatile("" : "+v"(halves.raw));  // Or the compiler regroups the sums, and spills them.
    return hn::BitCast(kWords, halves);
  }
  static HWY_INLINE Words End(Words sum) { return dots::OfHalves(sum, Splat(0x10001)); }
};

#define GR_FOR_EACH_TOTAL                       \
  HWY_UNROLL(8)                                 \
  for (int r = 0; r < kRows; ++r) HWY_UNROLL(8) \
  for (int v = 0; v < kVectors; ++v)

template <class Sum, int kRows, int kVectors>
HWY_NOINLINE void MultiplyTile(const Chunk* a, std::int64_t chunks, const BlockStrip& b,
                               std::int64_t column, float* c, std::int64_t c_stride) {
  constexpr int kParts = 8 / Sum::kBits;
  V totals[kRows][kVectors];
  GR_FOR_EACH_TOTAL totals[r][v] = hn::Zero(kFloats);
  const std::int32_t* codes = b.codes + column;
  const std::int64_t count = (chunks * kLength + b.block - 1) / b.block * kColumns;
  for (std::int64_t chunk = 0, at = column, left = b.block; chunk < chunks; ++chunk) {
    Words sums[kRows][kVectors];
    GR_FOR_EACH_TOTAL {
      const Words zeros = ZerosOf(b, at + v * kLanes);
      sums[r][v] = Sum::Begin(zeros | hn::ShiftLeft<16>(zeros),
                              dots::SplatWord(a[r * chunks + chunk].negated_sums));
    }
    HWY_UNROLL(8)
    for (int word = 0; word < kLength / 4; ++word) {
      Words right[kVectors];
      HWY_UNROLL(8)
      for (int v = 0; v < kVectors; ++v) {
        const std::int32_t* const from = codes + word / kParts * kColumns + v * kLanes;
        if (kRows == 1 && word % kParts == 0 && v * kLanes % 16 == 0)
          __builtin_prefetch(from + kWordsAhead);
        right[v] = hn::LoadU(kWords, from);
        if (word % kParts == 1) right[v] = hn::ShiftRight<4>(right[v]);
        if (kParts == 2) right[v] &= Splat(0x0f0f0f0f);
      }
      GR_FOR_EACH_TOTAL sums[r][v] =
          Sum::Add(right[v], dots::SplatWord(a[r * chunks + chunk].codes + 4 * word), sums[r][v]);
    }
    if (kRows == 1) {
      // Short scales leave the second half of their room empty.
      const std::int64_t ahead = at + kWordsAhead / 2;
      __builtin_prefetch(b.short_scales == nullptr
                             ? static_cast<const void*>(b.scales + ahead)
                             : b.short_scales + ahead + (ahead >= count ? count - kColumns : 0));
    }
    GR_FOR_EACH_TOTAL {
      const V scale = ScalesOf(b, at + v * kLanes) * Splat(a[r * chunks + chunk].scale);
      totals[r][v] = hn::MulAdd(hn::ConvertTo(kFloats, Sum::End(sums[r][v])), scale, totals[r][v]);
    }
    codes += kLength / 4 / kParts * kColumns;
    left -= kLength;
    if (left > 0) continue;
    left = b.block;
    at += kColumns;
  }
  GR_FOR_EACH_TOTAL hn::StoreU(totals[r][v], kFloats, c + r * c_stride + column + v * kLanes);
}
#undef GR_FOR_EACH_TOTAL

template <class Sum, int kRows>
void MultiplyRows(const Chunk* a, std::int64_t chunks, const BlockStrip& b, std::int64_t columns,
                  float* c, std::int64_t c_stride) {
  constexpr int kVectors = kRows <= 2 ? std::min<int>(4, kColumns / kLanes) : 2;
  float spilled[kRows * kColumns];
  const bool is_whole = columns == kColumns;
  for (std::int64_t column = 0; column < columns; column += kVectors * kLanes) {
    MultiplyTile<Sum, kRows, kVectors>(a, chunks, b, column, is_whole ? c : spilled,
                                       is_whole ? c_stride : kColumns);
  }
  for (int r = 0; !is_whole && r < kRows; ++r)
    std::copy_n(spilled + r * kColumns, columns, c + r * c_stride);
}

template <class Sum>
void MultiplyWith(const Chunk* a, std::int64_t rows, std::int64_t chunks, const BlockStrip& b,
                  std::int64_t columns, float* c, std::int64_t c_stride) {
  for (std::int64_t count = 0; rows > 0;
       rows -= count, a += count * chunks, c += count * c_stride) {
    count = rows >= kTallest ? kTallest : 1;
    (count == 1 ? MultiplyRows<Sum, 1> : MultiplyRows<Sum, kTallest>)(a, chunks, b, columns, c,
                                                                      c_stride);
  }
}

template <class Sum4, class Sum8>
void Multiply(const Chunk* a, std::int64_t rows, std::int64_t chunks, const BlockStrip& b,
              std::int64_t columns, float* c, std::int64_t c_stride) {
  (b.bits == 4 ? MultiplyWith<Sum4> : MultiplyWith<Sum8>)(a, rows, chunks, b, columns, c, c_stride);
}

void Dequantize(const BlockStrip& b, std::int64_t first, std::int64_t depth, std::int64_t width,
                float* panels) {
  const auto bits = static_cast<int>(b.bits);
  const std::int64_t in_a_word = 32 / bits;
  const Words mask = Splat((std::int32_t{1} << bits) - 1);
  for (std::int64_t k = 0; k < depth; k += in_a_word) {
    const std::int32_t* const codes = b.codes + (first + k) / in_a_word * kColumns;
    const std::int64_t block = (first + k) / b.block * kColumns;
    const std::int64_t count = std::min(in_a_word, depth - k);
    for (std::int64_t panel = 0; panel < kColumns; panel += width) {
      for (std::int64_t column = panel; column < panel + width; column += kLanes) {
        const Words zeros = ZerosOf(b, block + column);
        const V scales = ScalesOf(b, block + column);
        float* const to = panels + panel * depth + k * width + column - panel;
        Words word = hn::LoadU(kWords, codes + column);
        for (std::int64_t i = 0; i < count; ++i, word = hn::ShiftRightSame(word, bits))
          hn::StoreU(hn::ConvertTo(kFloats, (word & mask) - zeros) * scales, kFloats,
                     to + i * width);
      }
    }
  }
}

BlockLoops MakeBlockLoops() {
  if (dots::HasVnni()) return {Quantize, Multiply<InWords<4, true>, InWords<8, true>>, Dequantize};
  return {Quantize, Multiply<InHalves, InWords<8, false>>, Dequantize};
}

}  // namespace
}  // namespace greenroom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
GR_DISPATCH_FLOAT_LOOPS(BlockLoops)
#endif
