// Small values that definitions read from a node or make for it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "graph/ir/op_context.h"

namespace greenroom {

inline ValueId IntegerScalar(OpContext& op, Dim value) {
  return op.emit().Sizes({value}, {DType::kInt64, {}});
}

inline ValueId IntegerList(OpContext& op, const Shape& values) {
  return op.emit().Sizes(values, {DType::kInt64, {std::ssize(values)}});
}

// `x` as floating-point numbers of at least 32 bits. Integers become float64.
inline ValueId AsWideFloat(OpContext& op, ValueId x) {
  Emitter& emit = op.emit();
  return IsFloat(emit.dtype(x)) ? emit.Unrounded(x) : emit.Cast(x, DType::kFloat64);
}

// 0, 1, ..., count - 1, shaped to broadcast along `axis` of a tensor of `rank`.
inline ValueId PositionsAlong(OpContext& op, Dim count, size_t axis = 0, size_t rank = 1) {
  const ValueId range =
      op.Op("Range", {IntegerScalar(op, 0), IntegerScalar(op, count), IntegerScalar(op, 1)});
  return op.emit().Reshape(range, Concatenated({count}, Shape(rank - axis - 1, 1)));
}

// Input `i`, one number that is known at compile time and at least `lowest`, without its fraction.
inline Result<std::int64_t> StaticCount(const OpContext& op, size_t i, std::string_view name,
                                        std::int64_t lowest) {
  constexpr std::int64_t kHighest = std::int64_t{1} << 40;
  GR_ASSIGN(const Tensor data, op.StaticInput(i));
  GR_REQUIRE(data.size() == 1, "{} is {}, not one number", name, data.type().ToString());
  const std::int64_t count = data.ToIntegers()[0];
  GR_REQUIRE(count >= lowest && count <= kHighest, "{} is {}, and must be from {} to {}", name,
             count, lowest, kHighest);
  return count;
}

// The same, but it stays open if it is an open size.
inline Result<Dim> StaticSize(const OpContext& op, size_t i, std::string_view name,
                              std::int64_t lowest) {
  const std::optional<Shape> sizes = op.emit().sizes().Find(op.in(i));
  if (sizes && sizes->size() == 1 && sizes->front() >= lowest) return sizes->front();
  GR_ASSIGN(const std::int64_t count, StaticCount(op, i, name, lowest));
  return Dim(count);
}

// The element type that the attribute `name` numbers.
inline Result<DType> TypeAttribute(OpContext& op, std::string_view name, DType otherwise) {
  const std::int64_t number = op.Int(name, static_cast<std::int64_t>(otherwise));
  const std::optional<DType> dtype = DTypeFromOnnx(number);
  if (dtype && !IsStorageType(*dtype)) return *dtype;
  return Unsupported("{} is ONNX's element type {}, which it cannot give", name, number);
}

}  // namespace greenroom
