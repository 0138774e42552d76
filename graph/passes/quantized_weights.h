// Reads quantised operands back from the nodes that dequantise them.
#pragma once

#include <cstdint>
#include <optional>

#include "graph/passes/patterns.h"

namespace greenroom {

// (codes - zeros) * scales, of int8 or uint8 codes. The other two are float32 constants.
struct Dequantization {
  ValueId codes;
  Tensor zeros;
  Tensor scales;

  static std::optional<Dequantization> Of(const Patterns& patterns, ValueId value);
  bool is_per_tensor() const { return zeros.size() == 1 && scales.size() == 1; }
};

// The same for constant codes, through any views of the result. All three have one shape.
struct QuantizedWeights {
  Tensor codes;
  Tensor zeros;
  Tensor scales;

  static std::optional<QuantizedWeights> Of(const Patterns& patterns, ValueId value);
  // Whether zeros and scales vary along `axis` alone.
  bool IsPerChannel(size_t axis) const;
  // The values of one of those two along `axis`.
  static std::vector<double> Along(const Tensor& parameters, size_t axis);
};

// The constant inputs of a BlockMatMul.
struct BlockWeights {
  Tensor codes;
  Tensor scales;
  Tensor zeros;
  std::int64_t bits;

  // For a matrix that is quantised by tensor, by column, or in blocks down its columns.
  static Result<std::optional<BlockWeights>> Of(const Patterns& patterns, ValueId matrix);
};

}  // namespace greenroom
