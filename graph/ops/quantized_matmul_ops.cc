// Matrix products and convolutions of 8-bit integers.
//
// Where the integer kernels do not take them, they run on the float32 kernels, which are exact
// while every sum stays within 2^24. A product that might pass that is cut along its depth into
// parts that cannot, and those are added as integers.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "base/function_ref.h"
#include "graph/ir/op_context.h"
#include "graph/kernel_ops/quantized_ops.h"
#include "graph/ops/conversions.h"
#include "graph/ops/families.h"
#include "graph/ops/window.h"

namespace greenroom {
namespace {

constexpr float kLargestFactor = 255;  // Less its zero point.
// The most that the magnitudes of the weights behind one sum may add up to.
constexpr float kMostWeight = 0x1p24F / kLargestFactor;
constexpr std::int64_t kMostParts = 256;  // Each is a kernel.

// Weights as [outer, depth, inner]. A sum runs along the depth, and in a convolution over the inner
// axis too.
struct Depth {
  ValueId value;
  std::int64_t depth = 0;
  std::int64_t inner = 0;
  bool sums_inner = false;
};

// The largest total of magnitudes behind one sum, in parts of `length` along the depth.
float HeaviestPart(const Tensor& dense, const Depth& weights, std::int64_t length) {
  float heaviest = 0;
  std::vector<float> totals(weights.sums_inner ? 1 : weights.inner);
  const float* row = dense.data<float>();
  for (std::int64_t i = 0; i < dense.size() / weights.inner; ++i, row += weights.inner) {
    if (weights.sums_inner) {
      for (std::int64_t j = 0; j < weights.inner; ++j) totals[0] += std::abs(row[j]);
    } else {
      for (std::int64_t j = 0; j < weights.inner; ++j) totals[j] += std::abs(row[j]);
    }
    const std::int64_t done = i % weights.depth + 1;
    if (done % length != 0 && done != weights.depth) continue;
    heaviest = std::max(heaviest, std::ranges::max(totals));
    std::ranges::fill(totals, 0.0F);
  }
  return heaviest;
}

// How much of the depth one exact float32 product can take, or nothing if too little.
std::optional<std::int64_t> ExactLength(const Emitter& emit, const Depth& weights) {
  const auto length_of = [&](std::int64_t parts) { return (weights.depth + parts - 1) / parts; };
  if (emit.IsEmpty(emit.dims(weights.value))) return weights.depth;
  const std::int64_t safe = static_cast<std::int64_t>(kMostWeight / kLargestFactor) /
                            (weights.sums_inner ? weights.inner : 1);
  if (weights.depth <= safe) return weights.depth;
  // Real weights are far from the worst case.
  const Tensor* const known = emit.constant(weights.value);
  if (known != nullptr && known->IsDense()) {
    for (std::int64_t parts = 1; parts <= kMostParts && length_of(parts) > safe; parts *= 2) {
      if (HeaviestPart(*known, weights, length_of(parts)) <= kMostWeight) return length_of(parts);
    }
  }
  if (safe == 0 || length_of(kMostParts) > safe) return std::nullopt;
  return safe;
}

// Gives the product of `count` places of the depth from `start` on, in a float type.
using Part = FunctionRef<ValueId(std::int64_t start, std::int64_t count, DType dtype)>;

// The whole product, as integers in float32 or int32.
ValueId AddParts(Emitter& emit, std::int64_t depth, std::optional<std::int64_t> length, Part part) {
  if (!length) return emit.Cast(part(0, depth, DType::kFloat64), DType::kInt32);
  ValueId total = part(0, *length, DType::kFloat32);
  for (std::int64_t start = *length; start < depth; start += *length) {
    const ValueId next = part(start, std::min(*length, depth - start), DType::kFloat32);
    total =
        emit.Elementwise({Opcode::kAdd}, {next, emit.Cast(total, DType::kInt32)}, DType::kInt32);
  }
  return total;
}

Status CheckFactor(const OpContext& op, size_t factor, size_t zero_point, bool allow_floats) {
  const DType dtype = op.dtype(factor);
  const bool is_float8 = IsStorageType(dtype) && BitsOf(dtype) == 8 && dtype != DType::kFloat8E8M0;
  GR_REQUIRE(dtype == DType::kInt8 || dtype == DType::kUint8 || (allow_floats && is_float8),
             "input {} is {}, not int8 or uint8", factor, NameOf(dtype));
  GR_REQUIRE(!op.has(zero_point) || op.dtype(zero_point) == dtype,
             "input {} is {} and its zero point is {}", factor, NameOf(dtype),
             NameOf(op.dtype(zero_point)));
  return {};
}

// Input `i`, a scale or a zero point, in a shape that broadcasts to `target`. A vector lies along
// `axis`, and it may not vary along `fixed_axis`. With no `axis` it must be one number.
Result<ValueId> Parameter(OpContext& op, size_t i, const Shape& target,
                          std::optional<size_t> axis = {}, std::optional<size_t> fixed_axis = {}) {
  if (!op.has(i)) return ValueId();
  Shape dims = op.dims(i);
  if (ElementCount(dims) == 1) return op.emit().Reshape(op.in(i), {});
  if (axis && dims.size() == 1) dims.resize(target.size() - *axis, 1);
  Shape allowed(target.size(), 1);
  if (axis) allowed[*axis] = target[*axis];
  if (fixed_axis) (allowed = target)[*fixed_axis] = 1;
  GR_REQUIRE(BroadcastDims(allowed, dims) == allowed, "input {} is {}, which does not suit {}", i,
             ToString(op.dims(i)), ToString(target));
  return op.emit().Reshape(op.in(i), dims);
}

// The inputs of an integer kernel, if it takes these zero points and `weights` with `columns`.
std::optional<std::vector<ValueId>> IntegerInputs(Emitter& emit, ValueId x, ValueId x_zero,
                                                  ValueId weights, ValueId weight_zeros,
                                                  std::int64_t columns) {
  const Tensor* const zeros = emit.constant(weight_zeros);
  if (!emit.target().has_quantized_kernels || emit.constant(weights) == nullptr ||
      !IsInteger(emit.dtype(x)) || !IsInteger(emit.dtype(weights)) || !emit.dims(x_zero).empty() ||
      (weight_zeros.valid() && zeros == nullptr))
    return std::nullopt;
  auto shifted = WeightZeros(emit.dtype(weights), zeros ? zeros->ToIntegers() : Dims{0}, columns);
  std::vector<ValueId> inputs = {x, weights, x_zero,
                                 shifted ? emit.Constant(*std::move(shifted)) : ValueId()};
  inputs.resize(kernel_op::kIntegerInputs);
  return inputs;
}

// The inputs of QLinearMatMul and QLinearConv.
enum : std::uint8_t { kA, kAScale, kAZero, kB, kBScale, kBZero, kYScale, kYZero, kBias };

// (sums + bias) * a_scale * b_scale / y_scale, quantised.
Result<ValueId> Requantized(OpContext& op, ValueId sums, ValueId bias, ValueId a_scale,
                            ValueId b_scale, ValueId y_scale, ValueId y_zero) {
  for (const size_t i : {kAScale, kBScale, kYScale})
    GR_REQUIRE(IsFloat(op.dtype(i)), "input {}, a scale, is {}", i, NameOf(op.dtype(i)));
  GR_TRY(CheckFactor(op, kYZero, kYZero, IsStorageType(op.dtype(kA))));
  Emitter& emit = op.emit();
  const auto single = [&](ValueId scale) { return emit.Cast(scale, DType::kFloat32); };
  const ValueId factor =
      op.Op("Div", {op.Op("Mul", {single(a_scale), single(b_scale)}), single(y_scale)});
  const DType output = op.dtype(kYZero);
  if (!bias.valid())
    return Quantized(emit, {Opcode::kMul}, {sums, factor}, y_zero, DType::kFloat32, output);
  return Quantized(emit, {Opcode::kAdd, Opcode::kMul}, {sums, bias, factor}, y_zero,
                   DType::kFloat32, output);
}

// The two factors of a matrix product, with a vector as one row or one column.
class Matrices {
 public:
  Matrices(OpContext& op, size_t a, size_t b)
      : op_(op), a_(a), b_(b), a_dims_(op.dims(a)), b_dims_(op.dims(b)) {
    if (a_dims_.size() == 1) a_dims_.insert(a_dims_.begin(), 1);
    if (b_dims_.size() == 1) b_dims_.push_back(1);
  }

  // Call this first.
  Result<ValueId> Multiply(size_t a_zero, size_t b_zero, bool allow_floats) const {
    GR_TRY(CheckFactor(op_, a_, a_zero, allow_floats));
    GR_TRY(CheckFactor(op_, b_, b_zero, allow_floats));
    GR_REQUIRE(
        !a_dims_.empty() && !b_dims_.empty() && a_dims_.back() == b_dims_[b_dims_.size() - 2],
        "{} cannot be multiplied by {}", op_.type(a_).ToString(), op_.type(b_).ToString());
    GR_ASSIGN(const ValueId row_zeros, PerRow(a_zero));
    GR_ASSIGN(const ValueId column_zeros, PerColumn(b_zero));
    Emitter& emit = op_.emit();
    const std::int64_t depth = a_dims_.back().Fix();
    const ValueId left = emit.Reshape(op_.in(a_), a_dims_);
    const ValueId right = emit.Reshape(op_.in(b_), b_dims_);
    if (b_dims_.size() == 2 && depth > 0) {
      if (auto inputs =
              IntegerInputs(emit, left, row_zeros, right, column_zeros, b_dims_[1].hint())) {
        Shape dims = a_dims_;
        dims.back() = b_dims_[1];
        return emit.Kernel(kernel_op::kIntegerMatMul, *std::move(inputs), UnclippedAttributes(),
                           {DType::kInt32, dims});
      }
    }
    const ValueId a = Dequantized(emit, left, row_zeros, {}, DType::kFloat32);
    const ValueId b = Dequantized(emit, right, column_zeros, {}, DType::kFloat32);
    const auto part = [&](std::int64_t start, std::int64_t count, DType dtype) {
      return op_.Op("MatMul", {emit.Cast(emit.Slice(a, a_dims_.size() - 1, start, count), dtype),
                               emit.Cast(emit.Slice(b, b_dims_.size() - 2, start, count), dtype)});
    };
    const ValueId known =
        Dequantized(emit, right, column_zeros, {}, DType::kFloat32, Weights::kFold);
    const bool whole = IsInteger(op_.dtype(a_)) && IsInteger(op_.dtype(b_));
    const ValueId sums =
        AddParts(emit, depth,
                 whole ? ExactLength(emit, {known, depth, b_dims_.back().hint()}) : depth, part);
    GR_TRY(emit.status());
    return sums;
  }

  Result<ValueId> PerRow(size_t i) const {
    return Parameter(op_, i, a_dims_, a_dims_.size() - 2, a_dims_.size() - 1);
  }
  Result<ValueId> PerColumn(size_t i) const {
    return Parameter(op_, i, b_dims_, b_dims_.size() - 1, b_dims_.size() - 2);
  }

  // Returns `product` without the axes that vectors were given.
  Status Return(ValueId product) const {
    Emitter& emit = op_.emit();
    GR_TRY(emit.status());
    Shape dims = emit.dims(product);
    if (op_.dims(a_).size() == 1) dims.erase(dims.end() - 2);
    if (op_.dims(b_).size() == 1) dims.pop_back();
    return op_.Return(emit.Reshape(product, dims));
  }

 private:
  OpContext& op_;
  size_t a_;
  size_t b_;
  Shape a_dims_;
  Shape b_dims_;
};

Status MatMulInteger(OpContext& op) {
  const Matrices matrices(op, 0, 1);
  GR_ASSIGN(const ValueId sums, matrices.Multiply(2, 3, /*allow_floats=*/false));
  return matrices.Return(op.emit().Cast(sums, DType::kInt32));
}

Status QLinearMatMul(OpContext& op) {
  const Matrices matrices(op, kA, kB);
  GR_ASSIGN(const ValueId sums, matrices.Multiply(kAZero, kBZero, /*allow_floats=*/true));
  GR_ASSIGN(const ValueId a_scale, matrices.PerRow(kAScale));
  GR_ASSIGN(const ValueId b_scale, matrices.PerColumn(kBScale));
  const Shape dims = op.emit().dims(sums);
  GR_ASSIGN(const ValueId y_scale, Parameter(op, kYScale, dims));
  GR_ASSIGN(const ValueId y_zero, Parameter(op, kYZero, dims));
  GR_ASSIGN(const ValueId y, Requantized(op, sums, {}, a_scale, b_scale, y_scale, y_zero));
  return matrices.Return(y);
}

Result<ValueId> ConvolveIntegers(OpContext& op, std::vector<ValueId> inputs, std::int64_t group) {
  Emitter& emit = op.emit();
  const Shape image = emit.dims(inputs[kernel_op::kIntegerX]);
  const Dims weights = emit.dims(inputs[kernel_op::kIntegerWeights]).Fix();
  const Dims kernel = DimsBetween(weights, 2);
  GR_REQUIRE(op.Ints("kernel_shape", kernel) == kernel, "kernel_shape differs from the weights' {}",
             ToString(kernel));
  GR_ASSIGN(Window window, ReadWindow(op, image, kernel));
  GR_ASSIGN(const Shape spatial, Slide(window, /*round_up=*/false));
  Attributes attributes = window.ToAttributes();
  attributes.merge(UnclippedAttributes());
  attributes["group"] = group;
  return emit.Kernel(kernel_op::kIntegerConv, std::move(inputs), std::move(attributes),
                     {DType::kInt32, Concatenated({image[0], weights[0]}, spatial)}, window.Pads());
}

// The arguments are the positions of inputs. Padding counts as the zero point.
Result<ValueId> Convolve(OpContext& op, size_t x, size_t x_zero, size_t w, size_t w_zero) {
  GR_TRY(CheckFactor(op, x, x_zero, /*allow_floats=*/false));
  GR_TRY(CheckFactor(op, w, w_zero, /*allow_floats=*/false));
  const Shape x_dims = op.dims(x);
  const Dims w_dims = op.dims(w).Fix();
  const std::int64_t group = op.Int("group", 1);
  GR_REQUIRE(x_dims.size() >= 3 && w_dims.size() == x_dims.size() && group >= 1 &&
                 x_dims[1] % group == 0 && x_dims[1] / group == w_dims[1],
             "weights of {} in {} groups do not fit an input of {}", ToString(w_dims), group,
             ToString(x_dims));
  GR_ASSIGN(const ValueId image_zero, Parameter(op, x_zero, x_dims));
  GR_ASSIGN(const ValueId filter_zeros, Parameter(op, w_zero, w_dims, 0));
  Emitter& emit = op.emit();
  if (auto inputs =
          SuitsIntegerConv(w_dims, group)
              ? IntegerInputs(emit, op.in(x), image_zero, op.in(w), filter_zeros, w_dims[0])
              : std::nullopt)
    return ConvolveIntegers(op, *std::move(inputs), group);
  const ValueId image = Dequantized(emit, op.in(x), image_zero, {}, DType::kFloat32);
  const ValueId filters = Dequantized(emit, op.in(w), filter_zeros, {}, DType::kFloat32);

  Attributes attributes = op.ReadAllAttributes();
  attributes["direct"] = std::int64_t{1};
  const std::int64_t depth = w_dims[1];
  const auto image_with = [&](const Shape& channels) {
    return Concatenated(Concatenated(Shape{x_dims[0]}, channels), DimsBetween(x_dims, 2));
  };
  const auto part = [&](std::int64_t start, std::int64_t count, DType dtype) {
    ValueId channels = image;
    if (count < depth) {
      channels = emit.Slice(emit.Reshape(image, image_with({group, depth})), 2, start, count);
      channels = emit.Reshape(channels, image_with({group * count}));
    }
    return op.Op(
        "Conv",
        {emit.Cast(channels, dtype), emit.Cast(emit.Slice(filters, 1, start, count), dtype)},
        attributes);
  };
  const ValueId known =
      Dequantized(emit, op.in(w), filter_zeros, {}, DType::kFloat32, Weights::kFold);
  const Depth weights{known, depth, ElementCount(DimsBetween(w_dims, 2)), /*sums_inner=*/true};
  const ValueId sums = AddParts(emit, depth, ExactLength(emit, weights), part);
  GR_TRY(emit.status());
  return sums;
}

Status ConvInteger(OpContext& op) {
  GR_ASSIGN(const ValueId sums, Convolve(op, 0, 2, 1, 3));
  return op.Return(op.emit().Cast(sums, DType::kInt32));
}

Status QLinearConv(OpContext& op) {
  GR_ASSIGN(const ValueId sums, Convolve(op, kA, kAZero, kB, kBZero));
  const Shape dims = op.emit().dims(sums);
  GR_REQUIRE(!op.has(kBias) || op.type(kBias) == (SymbolicType{DType::kInt32, {dims[1]}}),
             "the bias is {}, not int32[{}]", op.type(kBias).ToString(), dims[1]);
  GR_ASSIGN(const ValueId bias, Parameter(op, kBias, dims, 1));
  GR_ASSIGN(const ValueId x_scale, Parameter(op, kAScale, dims));
  GR_ASSIGN(const ValueId w_scale, Parameter(op, kBScale, dims, 1));
  GR_ASSIGN(const ValueId y_scale, Parameter(op, kYScale, dims));
  GR_ASSIGN(const ValueId y_zero, Parameter(op, kYZero, dims));
  GR_ASSIGN(const ValueId y, Requantized(op, sums, bias, x_scale, w_scale, y_scale, y_zero));
  return op.Return(y);
}

}  // namespace

std::vector<OpDef> QuantizedMatMulOps() {
  return {
      {"MatMulInteger", 2, 4, MatMulInteger},
      {"QLinearMatMul", 8, 8, QLinearMatMul},
      {"ConvInteger", 2, 4, ConvInteger},
      {"QLinearConv", 8, 9, QLinearConv},
  };
}

}  // namespace greenroom
