// The C++ type behind each DType, and conversions between them that are defined for every value.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "graph/tensor/dtype.h"

namespace greenroom {

using Float16 = _Float16;

struct BFloat16 {
  std::uint16_t bits;
};

// Unlike bool, it may hold any byte that a user's buffer does.
struct Boolean {
  std::uint8_t byte;
};

// Rounds to nearest even between floats, truncates towards an integer, and wraps between integers.
// NaN becomes the integer 0.
template <class To, class From>
To Convert(From value) {
  if constexpr (std::is_same_v<From, Boolean>) {
    return Convert<To>(static_cast<std::uint8_t>(value.byte != 0));
  } else if constexpr (std::is_same_v<From, BFloat16>) {
    return Convert<To>(std::bit_cast<float>(std::uint32_t{value.bits} << 16));
  } else if constexpr (std::is_same_v<From, Float16>) {
    return Convert<To>(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, Boolean>) {
    return {static_cast<std::uint8_t>(value != 0)};
  } else if constexpr (std::is_same_v<To, BFloat16>) {
    const auto wide = static_cast<float>(value);
    const auto bits = std::bit_cast<std::uint32_t>(wide);
    const std::uint32_t rounded =
        std::isnan(wide) ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1);
    return {static_cast<std::uint16_t>(rounded >> 16)};
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    using Wide = std::numeric_limits<std::int64_t>;
    if (value > -0x1p63 && value < 0x1p63) return static_cast<To>(static_cast<std::int64_t>(value));
    if (std::is_unsigned_v<To> && value > 0 && value < 0x1p64) {
      return static_cast<To>(static_cast<std::uint64_t>(value));
    }
    if (std::isnan(value)) return 0;
    return value < 0 ? static_cast<To>(Wide::min()) : std::numeric_limits<To>::max();
  } else {
    return static_cast<To>(value);  // NOLINT(bugprone-signed-char-misuse): int8 is a number.
  }
}

// Returns `visit(T())` for the T that stores `dtype`. For a storage type that is a byte, which
// holds a code of graph/kernel_ops/storage_types.h and not a number.
template <class Visitor>
decltype(auto) VisitElementType(DType dtype, const Visitor& visit) {
  // clang-format off
  switch (dtype) {  // NOLINTBEGIN(bugprone-branch-clone)
    case DType::kFloat64: return visit(double{});
    case DType::kFloat16: return visit(Float16{});
    case DType::kBFloat16: return visit(BFloat16{});
    case DType::kBool: return visit(Boolean{});
    case DType::kInt8: return visit(std::int8_t{});
    case DType::kInt16: return visit(std::int16_t{});
    case DType::kInt32: return visit(std::int32_t{});
    case DType::kInt64: return visit(std::int64_t{});
    case DType::kUint16: return visit(std::uint16_t{});
    case DType::kUint32: return visit(std::uint32_t{});
    case DType::kUint64: return visit(std::uint64_t{});
    case DType::kFloat32: return visit(float{});
    default: break;
  }  // NOLINTEND(bugprone-branch-clone)
  // clang-format on
  return visit(std::uint8_t{});
}

}  // namespace greenroom
