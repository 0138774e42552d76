#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/status.h"
#include "graph/tensor/dtype.h"

namespace greenroom {

using Dims = std::vector<std::int64_t>;

inline constexpr size_t kMaxRank = 32;
inline constexpr Bytes kMaxTensorBytes(std::uint64_t{1} << 46);

// `dims` must have passed TensorType::Check.
std::int64_t ElementCount(const Dims& dims);
std::string ToString(const Dims& dims);  // "[2, 3]"

struct TensorType {
  DType dtype = DType::kFloat32;
  Dims dims;

  // Refuses a negative dimension, and a rank or a size past the limits above.
  Status Check() const;
  Bytes bytes() const;
  std::string ToString() const;  // "float32[2, 3]"

  friend bool operator==(const TensorType&, const TensorType&) = default;
};

}  // namespace greenroom
