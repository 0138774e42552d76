// The numbers behind the codes of the storage types: 8- and 4-bit floats, 4- and 2-bit integers.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "base/bytes.h"
#include "base/status.h"
#include "graph/ir/graph.h"
#include "graph/tensor/dtype.h"
#include "graph/tensor/tensor_type.h"

namespace greenroom {

namespace kernel_op {

// (x): from a storage type to its DecodedType.
inline constexpr std::string_view kDecode = "Decode";
// (x): from float32 or float64 to a storage type; saturate and rounding, as in Encoding.
inline constexpr std::string_view kEncode = "Encode";
// (x): as Copy, into another type of the same width.
inline constexpr std::string_view kBitCast = "BitCast";

}  // namespace kernel_op

// The bits that an element of any type takes in an ONNX file.
int BitsOf(DType dtype);

// int8 or bfloat16: an ordinary type that holds every value of the storage type `dtype`.
DType DecodedType(DType dtype);

struct Encoding {
  enum class Rounding : std::uint8_t { kUp, kDown, kNearest };

  // Whether an 8-bit float takes its largest value for what is too large, or else infinity or NaN.
  bool saturate = true;
  Rounding rounding = Rounding::kUp;  // For float8_e8m0fnu; other floats round to nearest even.
};

// `dtype` is a storage type. Bits of `code` above its width are ignored.
double Decode(std::uint8_t code, DType dtype);
// As ONNX's Cast. Towards an integer it truncates and wraps, and NaN is 0 in a type that has none.
std::uint8_t Encode(double value, DType dtype, Encoding encoding = {});

// Refuses a kernel op that would take strings, or the codes of a storage type, for numbers. Every
// node that is emitted passes this check, so kernels need none of their own.
Status CheckStorageTypes(const Graph& graph, const Node& node,
                         std::span<const SymbolicType> outputs);

// The size of a constant, with quantised elements counted as the float32 that they stand for.
Bytes DequantizedSize(const TensorType& type);

}  // namespace greenroom
