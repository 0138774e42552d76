#include "graph/kernel_ops/storage_types.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/errors.h"
#include "graph/kernel_ops/kernel_ops.h"
#include "graph/kernel_ops/tabular_ops.h"
#include "graph/tensor/element.h"

namespace greenroom {
namespace {

constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

// A float with a sign. The codes are those of magnitudes.
struct FloatFormat {
  int mantissa_bits;
  int bias;
  int sign;
  int largest;
  int overflow;
  int nan;

  // The code of the negative zero is then the only NaN.
  bool has_one_zero() const { return nan == sign; }
};

FloatFormat FormatOf(DType dtype) {
  if (dtype == DType::kFloat8E4M3Fn) return {3, 7, 0x80, 0x7e, 0x7f, 0x7f};
  if (dtype == DType::kFloat8E4M3Fnuz) return {3, 8, 0x80, 0x7f, 0x80, 0x80};
  if (dtype == DType::kFloat8E5M2) return {2, 15, 0x80, 0x7b, 0x7c, 0x7e};
  if (dtype == DType::kFloat8E5M2Fnuz) return {2, 16, 0x80, 0x7f, 0x80, 0x80};
  return {1, 1, 0x8, 0x7, 0x7, 0};
}

double DecodeFloat(int code, const FloatFormat& format) {
  if (format.has_one_zero() && code == format.nan) return kNaN;
  const double sign = (code & format.sign) != 0 ? -1 : 1;
  code &= format.sign - 1;
  if (code > format.largest)
    return code == format.overflow && code != format.nan ? sign * HUGE_VAL : kNaN;
  const int exponent = std::max(code >> format.mantissa_bits, 1);
  const int steps = code - ((exponent - 1) << format.mantissa_bits);
  return sign * std::ldexp(steps, exponent - format.bias - format.mantissa_bits);
}

int EncodeFloat(double value, const FloatFormat& format, bool saturate) {
  const int sign = std::signbit(value) ? format.sign : 0;
  if (std::isnan(value)) return sign | format.nan;
  const double magnitude = std::min(std::abs(value), 0x1p20);  // Too large for every format.
  const int exponent = std::max(std::ilogb(std::max(magnitude, 0x1p-20)), 1 - format.bias);
  // A mantissa that rounds up to 2 carries into the exponent.
  int code = ((exponent + format.bias - 1) << format.mantissa_bits) +
             static_cast<int>(std::rint(std::ldexp(magnitude, format.mantissa_bits - exponent)));
  if (code > format.largest) code = saturate ? format.largest : format.overflow;
  return code == 0 && format.has_one_zero() ? 0 : sign | code;
}

// float8_e8m0fnu is a power of two, with no sign and no zero.
constexpr int kPowerBias = 127;
constexpr int kPowerNaN = 255;

int EncodePower(double value, Encoding encoding) {
  if (std::isnan(value)) return kPowerNaN;
  int exponent = 0;
  const double mantissa = 2 * std::frexp(std::clamp(std::abs(value), 0x1p-200, 0x1p200), &exponent);
  const bool up = (encoding.rounding == Encoding::Rounding::kUp && mantissa > 1) ||
                  (encoding.rounding == Encoding::Rounding::kNearest && mantissa >= 1.5);
  const int code = exponent + kPowerBias - (up ? 0 : 1);
  const int held = std::clamp(code, 0, kPowerNaN - 1);
  return held == code || encoding.saturate ? held : kPowerNaN;
}

bool OnlyMoves(const Node& node) {
  return IsView(node) || node.op == kernel_op::kCopy || node.op == kernel_op::kConcat ||
         node.op == kernel_op::kGather || node.op == kernel_op::kGatherElements ||
         node.op == kernel_op::kGatherNd;
}

bool Converts(const Node& node) {
  return node.op == kernel_op::kDecode || node.op == kernel_op::kEncode ||
         node.op == kernel_op::kBitCast;
}

bool ReadsStrings(const Node& node) {
  return node.op == kernel_op::kLookup || node.op == kernel_op::kStringEqual ||
         node.op == kernel_op::kParseNumber;
}

}  // namespace

int BitsOf(DType dtype) {
  using enum DType;
  if (dtype == kInt4 || dtype == kUint4 || dtype == kFloat4E2M1) return 4;
  return dtype == kInt2 || dtype == kUint2 ? 2 : 8 * static_cast<int>(SizeOf(dtype));
}

DType DecodedType(DType dtype) {
  return BitsOf(dtype) < 8 && dtype != DType::kFloat4E2M1 ? DType::kInt8 : DType::kBFloat16;
}

double Decode(std::uint8_t code, DType dtype) {
  if (dtype == DType::kFloat8E8M0)
    return code == kPowerNaN ? kNaN : std::ldexp(1, code - kPowerBias);
  if (DecodedType(dtype) != DType::kInt8) return DecodeFloat(code, FormatOf(dtype));
  const int codes = 1 << BitsOf(dtype);
  const int low = code % codes;
  const bool is_signed = dtype == DType::kInt4 || dtype == DType::kInt2;
  return is_signed && low >= codes / 2 ? low - codes : low;
}

std::uint8_t Encode(double value, DType dtype, Encoding encoding) {
  if (dtype == DType::kFloat8E8M0) return static_cast<std::uint8_t>(EncodePower(value, encoding));
  if (DecodedType(dtype) == DType::kInt8)
    return static_cast<std::uint8_t>(Convert<std::uint8_t>(value) % (1 << BitsOf(dtype)));
  return static_cast<std::uint8_t>(EncodeFloat(value, FormatOf(dtype), encoding.saturate));
}

Status CheckStorageTypes(const Graph& graph, const Node& node,
                         std::span<const SymbolicType> outputs) {
  const auto check = [&](DType dtype) {
    if (dtype == DType::kString && !OnlyMoves(node) && !ReadsStrings(node))
      return Unsupported("it does not take strings");
    if (!IsStorageType(dtype) || OnlyMoves(node) || Converts(node)) return Status();
    return Unsupported("it does not compute in {}; cast to or from a wider type", NameOf(dtype));
  };
  for (const ValueId input : node.inputs) {
    if (input.valid()) GR_TRY(check(graph.type(input).dtype));
  }
  for (const SymbolicType& output : outputs) GR_TRY(check(output.dtype));
  return {};
}

Bytes DequantizedSize(const TensorType& type) {
  const bool quantized = IsStorageType(type.dtype) || IsInteger(type.dtype);
  return std::max(type.bytes(), Bytes(quantized ? ElementCount(type.dims) * sizeof(float) : 0));
}

}  // namespace greenroom
