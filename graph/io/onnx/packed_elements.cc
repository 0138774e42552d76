#include "graph/io/onnx/packed_elements.h"

#include <algorithm>
#include <cstdint>

#include "graph/kernel_ops/storage_types.h"

namespace greenroom {

TensorType PackedType(const TensorType& type) {
  const int bits = BitsOf(type.dtype);
  if (bits >= 8) return type;
  return {DType::kUint8, {(ElementCount(type.dims) * bits + 7) / 8}};
}

Result<Tensor> Packed(const Tensor& tensor) {
  const int bits = BitsOf(tensor.dtype());
  if (bits >= 8) return tensor.Dense();
  GR_ASSIGN(const Tensor dense, tensor.Dense());
  GR_ASSIGN(Tensor packed, Tensor::Allocate(PackedType(tensor.type())));
  const auto* const codes = dense.data<std::uint8_t>();
  auto* const bytes = packed.data<std::uint8_t>();
  std::fill_n(bytes, packed.size(), 0);
  const std::int64_t count = dense.size();
  const int mask = (1 << bits) - 1;
  for (std::int64_t i = 0; i < count; ++i)
    bytes[i * bits / 8] |= static_cast<std::uint8_t>((codes[i] & mask) << (i * bits % 8));
  return packed;
}

Result<Tensor> Unpacked(const Tensor& packed, const TensorType& type) {
  const int bits = BitsOf(type.dtype);
  if (bits >= 8) return packed;
  GR_ASSIGN(Tensor tensor, Tensor::Allocate(type));
  const auto* const bytes = packed.data<std::uint8_t>();
  auto* const codes = tensor.data<std::uint8_t>();
  const std::int64_t count = tensor.size();
  const int mask = (1 << bits) - 1;
  for (std::int64_t i = 0; i < count; ++i)
    codes[i] = static_cast<std::uint8_t>((bytes[i * bits / 8] >> (i * bits % 8)) & mask);
  return tensor;
}

}  // namespace greenroom
