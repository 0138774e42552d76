// Conversions between float32 and the narrow types in which weights and activations are kept.
#pragma once

#include <cstdint>
#include <type_traits>

#include "graph/tensor/element.h"

namespace greenroom::cpu {

// Vectorised for this processor. Each gives what Convert does, for contiguous elements.
struct ConversionLoops {
  static ConversionLoops Get();

  void (*from_bfloat16)(const BFloat16* from, std::int64_t count, float* to);
  void (*to_bfloat16)(const float* from, std::int64_t count, BFloat16* to);
  void (*from_float16)(const Float16* from, std::int64_t count, float* to);
  void (*to_float16)(const float* from, std::int64_t count, Float16* to);
  void (*from_int8)(const std::int8_t* from, std::int64_t count, float* to);
  void (*from_uint8)(const std::uint8_t* from, std::int64_t count, float* to);
  // To int8 or uint8. If it returns false, some number was beyond int32, and its byte is wrong.
  bool (*to_bytes)(const float* from, std::int64_t count, std::uint8_t* to);
};

// Returns false, and may have written anything, if these types or numbers have no such loop.
template <class From, class To>
bool ConvertInVectors(const ConversionLoops& loops, const From* from, std::int64_t count, To* to) {
  if constexpr (std::is_same_v<To, float> && std::is_same_v<From, BFloat16>) {
    loops.from_bfloat16(from, count, to);
  } else if constexpr (std::is_same_v<To, float> && std::is_same_v<From, Float16>) {
    loops.from_float16(from, count, to);
  } else if constexpr (std::is_same_v<From, float> && std::is_same_v<To, Float16>) {
    loops.to_float16(from, count, to);
  } else if constexpr (std::is_same_v<To, float> && std::is_same_v<From, std::int8_t>) {
    loops.from_int8(from, count, to);
  } else if constexpr (std::is_same_v<To, float> && std::is_same_v<From, std::uint8_t>) {
    loops.from_uint8(from, count, to);
  } else if constexpr (std::is_same_v<From, float> && std::is_same_v<To, BFloat16>) {
    loops.to_bfloat16(from, count, to);
  } else if constexpr (std::is_same_v<From, float> && std::is_integral_v<To> && sizeof(To) == 1) {
    return loops.to_bytes(from, count, reinterpret_cast<std::uint8_t*>(to));
  } else {
    return false;
  }
  return true;
}

}  // namespace greenroom::cpu
