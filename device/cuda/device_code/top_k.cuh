// TopK: each element becomes a key whose order is the wanted one, and the first of each sorted line
// are fetched.
#pragma once

#include <cstdint>
#include <type_traits>

#include "device/cuda/device_code/conversions.cuh"
#include "device/cuda/device_code/sort.cuh"

namespace greenroom::cuda::on_device {

// Bits that rise with the value. NaN is the largest, and both zeros are equal.
template <class T>
__device__ __forceinline__ std::uint64_t RisingBits(T value, bool reversed) {
  using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
  constexpr Bits kSign = Bits{1} << (8 * sizeof(T) - 1);
  Bits bits = BitCast<Bits>(value);
  if constexpr (std::is_floating_point_v<T>) {
    bits = value < 0 ? ~bits : bits | kSign;
    if (value != value) bits = ~Bits{0};  // NOLINT(misc-redundant-expression)
  } else if constexpr (std::is_signed_v<T>) {
    bits ^= kSign;
  }
  return reversed ? static_cast<Bits>(~bits) : bits;
}

__device__ __forceinline__ std::int64_t PositionInLine(const TopKParameters& p, std::int64_t line,
                                                       std::int64_t length, std::int64_t place) {
  const Division at = Divide(line, p.inner);
  return (at.quotient * length + place) * p.inner.value + at.remainder;
}

template <class T>
__device__ __forceinline__ void TopKKeys(const TopKParameters& p) {
  const std::int64_t length = p.length.value;
  for (std::int64_t index = GridThread(); index < p.lines * length; index += GridThreads()) {
    const Division at = Divide(index, p.length);
    const std::int64_t position = PositionInLine(p, at.quotient, length, at.remainder);
    const T value = LoadConverted<T>(p.input, p.dtype, position, 0, 1).lanes[0];
    Store(p.entries + index, SortEntry{RisingBits(value, p.largest), at.remainder});
  }
}

GR_TYPED_KERNEL(TopKKeys, Float32, float, kBlockThreads);
GR_TYPED_KERNEL(TopKKeys, Float64, double, kBlockThreads);
GR_TYPED_KERNEL(TopKKeys, Int64, std::int64_t, kBlockThreads);
GR_TYPED_KERNEL(TopKKeys, Uint64, std::uint64_t, kBlockThreads);

extern "C" __global__ void __launch_bounds__(kBlockThreads, 2) TopKFetch(const TopKParameters p) {
  for (std::int64_t index = GridThread(); index < p.lines * p.kept.value; index += GridThreads()) {
    const Division at = Divide(index, p.kept);
    const std::int64_t number =
        Load(p.entries + at.quotient * p.length.value + at.remainder).number;
    const std::int64_t from = PositionInLine(p, at.quotient, p.length.value, number);
    const std::int64_t to = PositionInLine(p, at.quotient, p.kept.value, at.remainder);
    Store(p.indices + to, number);
    VisitBits(BytesOf(p.dtype), [&](auto zero) {
      using Bits = decltype(zero);
      Store(static_cast<Bits*>(p.values) + to, Load(static_cast<const Bits*>(p.input) + from));
    });
  }
}
GR_EXPORT_KERNEL(TopKFetch);

}  // namespace greenroom::cuda::on_device
