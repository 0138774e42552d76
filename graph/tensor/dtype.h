#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>

namespace greenroom {

// Element types, numbered as in ONNX.
enum class DType : std::uint8_t {
  kFloat32 = 1,
  kUint8 = 2,
  kInt8 = 3,
  kUint16 = 4,
  kInt16 = 5,
  kInt32 = 6,
  kInt64 = 7,
  kString = 8,  // See Tensor::FromStrings. Kernels move and compare them, and nothing else.
  kBool = 9,
  kFloat16 = 10,
  kFloat64 = 11,
  kUint32 = 12,
  kUint64 = 13,
  kBFloat16 = 16,
  // Storage types.
  kFloat8E4M3Fn = 17,
  kFloat8E4M3Fnuz = 18,
  kFloat8E5M2 = 19,
  kFloat8E5M2Fnuz = 20,
  kUint4 = 21,
  kInt4 = 22,
  kFloat4E2M1 = 23,
  kFloat8E8M0 = 24,
  kUint2 = 25,
  kInt2 = 26,
};

// Only the types of numbers.
std::optional<DType> DTypeFromOnnx(std::int64_t number);
size_t SizeOf(DType dtype);
std::string_view NameOf(DType dtype);  // As NumPy spells it.

// Elements of a storage type are moved and converted, and nothing computes with them: the three
// functions below are false for it. Each takes the low bits of one byte.
inline bool IsStorageType(DType dtype) { return dtype > DType::kBFloat16; }
bool IsFloat(DType dtype);
bool IsUnsigned(DType dtype);
inline bool IsInteger(DType dtype) {
  return !IsFloat(dtype) && dtype != DType::kBool && dtype != DType::kString &&
         !IsStorageType(dtype);
}

template <class T>
  requires std::is_arithmetic_v<T> && (sizeof(T) <= 8)
constexpr DType DTypeOf() {
  using enum DType;
  if (std::is_same_v<T, bool>) return kBool;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? kFloat32 : kFloat64;
  if (sizeof(T) == 1) return std::is_signed_v<T> ? kInt8 : kUint8;
  if (sizeof(T) == 2) return std::is_signed_v<T> ? kInt16 : kUint16;
  if (sizeof(T) == 4) return std::is_signed_v<T> ? kInt32 : kUint32;
  return std::is_signed_v<T> ? kInt64 : kUint64;
}

}  // namespace greenroom
