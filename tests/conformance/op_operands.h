// Seeded tensors in the layouts that views leave behind.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <random>
#include <span>

#include "graph/tensor/tensor.h"

namespace greenroom {

enum class View : std::uint8_t {
  kDense,
  kOddOffset,     // Dense, from an element that is not aligned for vectors.
  kTransposed,    // The axes nested in reverse.
  kChannelsLast,  // Dense below rank 3.
  kCropped,       // Cut out of a larger tensor along every axis.
  kReversed,      // Every second element of the last axis, backwards.
  kBroadcast,     // The first axis repeats one element.
};

inline constexpr std::array kAllViews = {View::kDense,        View::kOddOffset, View::kTransposed,
                                         View::kChannelsLast, View::kCropped,   View::kReversed,
                                         View::kBroadcast};
inline constexpr std::array kUpTo32BitFloats = {DType::kFloat32, DType::kFloat16, DType::kBFloat16};
inline constexpr std::array kComputeTypes = {DType::kFloat32, DType::kFloat64, DType::kInt64,
                                             DType::kUint64};
inline constexpr std::array kAllTypes = {
    DType::kFloat32, DType::kFloat64, DType::kFloat16, DType::kBFloat16, DType::kBool,
    DType::kInt8,    DType::kInt16,   DType::kInt32,   DType::kInt64,    DType::kUint8,
    DType::kUint16,  DType::kUint32,  DType::kUint64};
inline constexpr std::array kOneTypeOfEachSize = {DType::kUint8, DType::kFloat16, DType::kFloat32,
                                                  DType::kInt64};

// How long a buffer has to be to hold `layout`.
std::int64_t ElementsSpanned(const Layout& layout);

// `values`, in row-major order, converted to `type`.
Tensor TensorOf(const TensorType& type, std::span<const double> values);

// The size of a sum of so many terms of random sign.
inline double SumOf(std::int64_t terms) { return std::sqrt(static_cast<double>(terms)); }

// For the ops that draw.
Tensor Key();

// Gives the same tensors in the same order on every platform.
class Operands {
 public:
  // Uniform between the bounds. Integers are truncated, and negative ones wrap in unsigned types.
  Tensor Uniform(const TensorType& type, View view = View::kDense, double low = -1,
                 double high = 1);
  // Fractions for floats, and up to a hundred for integers.
  Tensor Numbers(const TensorType& type, View view = View::kDense);

 private:
  std::mt19937_64 random_{1};
};

}  // namespace greenroom
