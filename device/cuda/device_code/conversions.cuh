// Loads and stores between any element type and a compute type. They give the values that Convert
// in graph/tensor/element.h defines.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "device/cuda/device_code/vectors.cuh"
#include "graph/tensor/dtype.h"

namespace greenroom::cuda::on_device {

template <class T>
inline constexpr DType kDTypeOf = DTypeOf<T>();

__device__ __forceinline__ int BytesOf(DType dtype) {
  using enum DType;
  if (dtype == kBool || dtype == kInt8 || dtype == kUint8) return 1;
  if (dtype == kFloat32 || dtype == kInt32 || dtype == kUint32) return 4;
  return dtype == kFloat64 || dtype == kInt64 || dtype == kUint64 ? 8 : 2;
}

__device__ __forceinline__ bool IsSignedInteger(DType dtype) {
  using enum DType;
  return dtype == kInt8 || dtype == kInt16 || dtype == kInt32 || dtype == kInt64;
}

// The bits of the integer of `bytes` bytes that `value` becomes, in the low part of the result.
template <class T>
__device__ __forceinline__ std::uint64_t IntegerBits(T value, [[maybe_unused]] bool is_signed,
                                                     [[maybe_unused]] int bytes) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<std::uint64_t>(value);
  } else {
    constexpr T kSignBit = 0x1p63;
    if (value > -kSignBit && value < kSignBit) {
      return static_cast<std::uint64_t>(static_cast<std::int64_t>(value));
    }
    if (value < 0) return std::uint64_t{1} << 63;
    if (value != value) return 0;  // NOLINT(misc-redundant-expression)
    if (!is_signed && value < 2 * kSignBit) return static_cast<std::uint64_t>(value);
    return ~std::uint64_t{0} >> (64 - 8 * bytes + (is_signed ? 1 : 0));
  }
}

template <class T, class Float>
__device__ __forceinline__ T FromFloat(Float value) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(IntegerBits(value, std::is_signed_v<T>, sizeof(T)));
  } else {
    return static_cast<T>(value);
  }
}

// An inexact result gets an odd last bit, so that rounding it again to float16 is as rounding once.
template <class T>
__device__ __forceinline__ float RoundedToOdd(T value) {
  const auto nearest = static_cast<float>(value);
  if constexpr (std::is_same_v<T, double>) {
    if (nearest != value) {
      const std::uint32_t overshoot = fabs(static_cast<double>(nearest)) > fabs(value) ? 1 : 0;
      return BitCast<float>((BitCast<std::uint32_t>(nearest) - overshoot) | 1);
    }
  }
  return nearest;
}

template <class T>
__device__ __forceinline__ T Decode(std::uint64_t bits, DType dtype) {
  using enum DType;
  if (dtype == kFloat64) return FromFloat<T>(BitCast<double>(bits));
  if (dtype == kFloat32) return FromFloat<T>(BitCast<float>(bits));
  if (dtype == kFloat16) return FromFloat<T>(Float16BitsToFloat(BitCast<std::uint16_t>(bits)));
  if (dtype == kBFloat16) return FromFloat<T>(BFloat16BitsToFloat(BitCast<std::uint16_t>(bits)));
  if (dtype == kBool) return bits != 0 ? T{1} : T{0};
  if (!IsSignedInteger(dtype)) return static_cast<T>(bits);
  const int unused = 64 - 8 * BytesOf(dtype);
  return static_cast<T>(static_cast<std::int64_t>(bits << unused) >> unused);
}

template <class T>
__device__ __forceinline__ std::uint64_t Encode(T value, DType dtype) {
  using enum DType;
  if (dtype == kFloat64) return BitCast<std::uint64_t>(static_cast<double>(value));
  if (dtype == kFloat32) return BitCast<std::uint32_t>(static_cast<float>(value));
  if (dtype == kFloat16) return FloatToFloat16Bits(RoundedToOdd(value));
  if (dtype == kBFloat16) return FloatToBFloat16Bits(static_cast<float>(value));
  if (dtype == kBool) return value != 0 ? 1 : 0;
  return IntegerBits(value, IsSignedInteger(dtype), BytesOf(dtype));
}

// Whether LoadNumbers and StoreNumbers, which are quicker, take `dtype`.
template <class T>
__device__ __forceinline__ bool IsNumberType(DType dtype) {
  return dtype == kDTypeOf<T> ||
         (std::is_same_v<T, float> && (dtype == DType::kFloat16 || dtype == DType::kBFloat16));
}

template <class T>
__device__ __forceinline__ Vector<T> LoadConverted(const void* data, DType dtype,
                                                   std::int64_t position, std::int64_t stride,
                                                   int count) {
  if (IsNumberType<T>(dtype)) return LoadNumbers<T>(data, dtype, position, stride, count);
  Vector<std::uint64_t, kLanesOf<T>> wide{};
  VisitBits(BytesOf(dtype), [&](auto zero) {
    using Bits = decltype(zero);
    wide = EachLane(LoadVector<Bits, kLanesOf<T>>(data, position, stride, count),
                    [](Bits bits) { return std::uint64_t{bits}; });
  });
  return EachLane(wide, [dtype](std::uint64_t bits) { return Decode<T>(bits, dtype); });
}

template <class T>
__device__ __forceinline__ void StoreConverted(void* data, DType dtype, std::int64_t position,
                                               int count, const Vector<T>& vector) {
  if (IsNumberType<T>(dtype)) return StoreNumbers<T>(data, dtype, position, 1, count, vector);
  const auto wide = EachLane(vector, [dtype](T value) { return Encode(value, dtype); });
  VisitBits(BytesOf(dtype), [&](auto zero) {
    using Bits = decltype(zero);
    StoreVector(data, position, 1, count,
                EachLane(wide, [](std::uint64_t bits) { return static_cast<Bits>(bits); }));
  });
}

}  // namespace greenroom::cuda::on_device
