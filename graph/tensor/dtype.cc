#include "graph/tensor/dtype.h"

#include <array>

namespace greenroom {
namespace {

struct Traits {
  std::string_view name;
  size_t size = 0;
};

// Indexed by ONNX's number; the gaps are complex numbers.
constexpr std::array<Traits, 27> kTraits = {{
    {},
    {"float32", 4},
    {"uint8", 1},
    {"int8", 1},
    {"uint16", 2},
    {"int16", 2},
    {"int32", 4},
    {"int64", 8},
    {"string", sizeof(void*)},
    {"bool", 1},
    {"float16", 2},
    {"float64", 8},
    {"uint32", 4},
    {"uint64", 8},
    {},
    {},
    {"bfloat16", 2},
    {"float8_e4m3fn", 1},
    {"float8_e4m3fnuz", 1},
    {"float8_e5m2", 1},
    {"float8_e5m2fnuz", 1},
    {"uint4", 1},
    {"int4", 1},
    {"float4_e2m1fn", 1},
    {"float8_e8m0fnu", 1},
    {"uint2", 1},
    {"int2", 1},
}};

}  // namespace

std::optional<DType> DTypeFromOnnx(std::int64_t number) {
  const auto index = static_cast<size_t>(number);
  if (index >= kTraits.size() || kTraits[index].size == 0) return std::nullopt;
  if (static_cast<DType>(number) == DType::kString) return std::nullopt;
  return static_cast<DType>(number);
}

size_t SizeOf(DType dtype) { return kTraits[static_cast<size_t>(dtype)].size; }
std::string_view NameOf(DType dtype) { return kTraits[static_cast<size_t>(dtype)].name; }

bool IsFloat(DType dtype) {
  using enum DType;
  return dtype == kFloat32 || dtype == kFloat64 || dtype == kFloat16 || dtype == kBFloat16;
}

bool IsUnsigned(DType dtype) {
  using enum DType;
  return dtype == kUint8 || dtype == kUint16 || dtype == kUint32 || dtype == kUint64;
}

}  // namespace greenroom
