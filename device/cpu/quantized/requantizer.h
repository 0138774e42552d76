#pragma once

#include <algorithm>

#include "device/cpu/quantized/integer_loops.h"
#include "device/kernel.h"
#include "graph/kernel_ops/quantized_ops.h"

namespace greenroom::cpu {

// Reads the inputs that IntegerMatMul and IntegerConv have beside their factors. Immutable.
class Requantizer {
 public:
  explicit Requantizer(const KernelRequest& request)
      : low_(request.node.Float("low")),
        high_(request.node.Float("high")),
        zero_point_(static_cast<std::int32_t>(request.node.Int("zero_point"))),
        output_(request.output().dtype),
        is_signed_(request.input(kernel_op::kIntegerX).dtype == DType::kInt8),
        has_one_scale_(request.has(kernel_op::kScales) &&
                       ElementCount(request.input(kernel_op::kScales).dims) == 1) {}

  bool is_signed() const { return is_signed_; }
  // The bits of x's zero point.
  static std::uint8_t ZeroOf(const LaunchArgs& args) {
    const auto* const zero = args.in<std::uint8_t>(kernel_op::kXZero);
    return zero != nullptr ? *zero : 0;
  }
  void* OutputAt(const LaunchArgs& args, std::int64_t position) const {
    return args.out<std::byte>() + position * static_cast<std::int64_t>(SizeOf(output_));
  }

  // For `count` columns from `first` on. The caller still has to allow for x's zero point.
  void Read(const LaunchArgs& args, std::int64_t first, std::int64_t count,
            Requantization& how) const {
    const auto read = [&]<class T>(size_t input, T* to, T otherwise) {
      std::fill_n(to, Requantization::kStrip, otherwise);
      if (const T* const from = args.in<T>(input)) std::copy_n(from + first, count, to);
    };
    read(kernel_op::kOffsets, how.offsets, 0);
    read(kernel_op::kWeightZeros, how.weight_zeros, 0);
    read(kernel_op::kIntegerBias, how.bias, -0.0F);
    if (has_one_scale_) {
      std::ranges::fill(how.scales, *args.in<float>(kernel_op::kScales));
    } else {
      read(kernel_op::kScales, how.scales, 1.0F);
    }
    how.low = low_;
    how.high = high_;
    how.zero_point = zero_point_;
    how.output = output_;
  }

 private:
  float low_;
  float high_;
  std::int32_t zero_point_;
  DType output_;
  bool is_signed_;
  bool has_one_scale_;
};

// a - b * c, which wraps as the sums do.
inline std::int32_t MinusProduct(std::int32_t a, std::int64_t b, std::int64_t c) {
  return static_cast<std::int32_t>(a - b * c);
}

}  // namespace greenroom::cpu
