#include "graph/kernel_ops/quantized_ops.h"

#include <algorithm>
#include <cmath>

namespace greenroom {

bool SuitsIntegerConv(const Dims& weights, std::int64_t groups) {
  if (weights.size() < 3 || weights.size() > 5 || ElementCount(weights) == 0) return false;
  return groups == 1 || (groups == weights[0] && weights[1] == 1 &&
                         ElementCount(weights) / groups <= kernel_op::kMostDepthwiseTaps);
}

std::optional<Result<Tensor>> WeightZeros(DType dtype, const Dims& given, std::int64_t columns) {
  std::vector<std::int32_t> zeros(columns);
  for (size_t i = 0; i < zeros.size(); ++i) {
    const std::int64_t zero = given[given.size() == 1 ? 0 : i];
    zeros[i] = static_cast<std::int32_t>(dtype == DType::kUint8 ? zero - 128 : zero);
  }
  if (std::ranges::count(zeros, 0) == columns) return std::nullopt;
  return Tensor::From({columns}, zeros);
}

Attributes UnclippedAttributes() {
  return {{"low", -HUGE_VALF}, {"high", HUGE_VALF}, {"zero_point", std::int64_t{0}}};
}

}  // namespace greenroom
