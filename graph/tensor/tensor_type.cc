#include "graph/tensor/tensor_type.h"

#include <algorithm>

#include "base/errors.h"

namespace greenroom {

std::int64_t ElementCount(const Dims& dims) {
  std::int64_t count = 1;
  for (const std::int64_t dim : dims) count *= dim;
  return count;
}

std::string ToString(const Dims& dims) {
  std::vector<std::string> parts;
  for (const std::int64_t dim : dims) {
    if (parts.size() > kMaxRank) return "[" + Join(parts) + ", ...]";
    parts.push_back(std::to_string(dim));
  }
  return "[" + Join(parts) + "]";
}

Status TensorType::Check() const {
  if (dims.size() > kMaxRank) {
    return InvalidArgument("a tensor has rank {}, and the limit is {}", dims.size(), kMaxRank);
  }
  // A zero counts as one, so that the strides of an empty tensor cannot overflow either.
  std::uint64_t size = SizeOf(dtype);
  for (const std::int64_t dim : dims) {
    if (dim < 0) return InvalidArgument("{} has a negative dimension", ToString());
    if (__builtin_mul_overflow(size, std::max<std::uint64_t>(dim, 1), &size) ||
        Bytes(size) > kMaxTensorBytes) {
      return InvalidArgument("the size of {} overflows the limit of {} for one tensor", ToString(),
                             kMaxTensorBytes.ToString());
    }
  }
  return {};
}

Bytes TensorType::bytes() const { return Bytes(ElementCount(dims) * SizeOf(dtype)); }

std::string TensorType::ToString() const {
  return std::string(NameOf(dtype)) + greenroom::ToString(dims);
}

}  // namespace greenroom
