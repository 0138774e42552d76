// ONNX's random ops. Each node takes a new key for every run, and the rest is a pure function of
// that key, which any device computes alike and a budget may compute again.

#include <atomic>
#include <bit>
#include <cstring>
#include <memory>
#include <numbers>
#include <random>
#include <string>
#include <vector>

#include "graph/ir/custom_op.h"
#include "graph/ir/op_context.h"
#include "graph/ir/run_counter.h"
#include "graph/kernel_ops/training_ops.h"
#include "graph/ops/families.h"
#include "graph/ops/operands.h"

namespace greenroom {
namespace {

// A seed, and the number of runs before this one. `Seed` is the type of the op's attribute.
template <class Seed = float>
ValueId NewKey(OpContext& op) {
  std::uint64_t seed = 0;
  if (const std::optional<Seed> given = op.Find<Seed>("seed")) {
    std::memcpy(&seed, &*given, sizeof(Seed));
  } else {
    std::random_device entropy;
    seed = std::uint64_t{entropy()} << 32 | entropy();
  }
  const Tensor none = Tensor::Scalar(0, DType::kUint64);
  Tensor runs = op.Find<Tensor>(kRunCounter).value_or(none);
  if (runs.type() != none.type() || !runs.IsDense()) runs = none;
  const auto launch = [seed, runs](const CustomLaunch& call) {
    const std::uint64_t run =
        std::atomic_ref(*runs.data<std::uint64_t>()).fetch_add(1, std::memory_order_relaxed);
    auto* const key = static_cast<std::uint64_t*>(call.outputs[0]);
    key[0] = seed ^ (run >> 32 << 32);  // The generator counts with the low half alone.
    key[1] = run;
    return Status();
  };
  const CustomKernel kernel{.outputs = {{DType::kInt64, {2}}}, .launch = launch};
  return op.emit().Custom("random key", {},
                          std::make_shared<BoundCustomKernel>("cpu", false, kernel))[0];
}

// The `index`-th draws from [0, 1) of `key`: 24 bits each, or 48 for float64.
ValueId Draws(OpContext& op, ValueId key, std::int64_t index, const SymbolicType& type) {
  Emitter& emit = op.emit();
  const auto bits = [&](std::int64_t stream) {
    return emit.Kernel(kernel_op::kRandomUniform, {key}, {{"stream", stream}},
                       {DType::kFloat32, type.dims});
  };
  if (type.dtype != DType::kFloat64) return bits(2 * index);
  const ValueId low =
      op.Op("Mul", {emit.Cast(bits(2 * index + 1), type.dtype), emit.Scalar(0x1p-24, type.dtype)});
  return op.Op("Add", {emit.Cast(bits(2 * index), type.dtype), low});
}

// x * factor + shift
ValueId ScaleAndShift(OpContext& op, ValueId x, double factor, double shift) {
  Emitter& emit = op.emit();
  if (factor != 1) x = op.Op("Mul", {x, emit.Scalar(factor, emit.dtype(x))});
  return shift == 0 ? x : op.Op("Add", {x, emit.Scalar(shift, emit.dtype(x))});
}

ValueId Uniform(OpContext& op, const SymbolicType& type) {
  const double low = op.Float("low", 0);
  ValueId draws = Draws(op, NewKey(op), 0, type);
  // Only as many bits as a 16-bit type holds, or the last ones would round up to 1.
  if (SizeOf(type.dtype) == 2) {
    const double steps = type.dtype == DType::kFloat16 ? 0x1p11 : 0x1p8;
    draws = ScaleAndShift(op, op.Op("Floor", {ScaleAndShift(op, draws, steps, 0)}), 1 / steps, 0);
  }
  return ScaleAndShift(op, draws, op.Float("high", 1) - low, low);
}

// By Box and Muller's transform.
ValueId Normal(OpContext& op, const SymbolicType& type) {
  const ValueId key = NewKey(op);
  const ValueId log = op.Op("Log", {ScaleAndShift(op, Draws(op, key, 0, type), -1, 1)});
  const ValueId radius = op.Op("Sqrt", {ScaleAndShift(op, log, -2, 0)});
  const ValueId angle = ScaleAndShift(op, Draws(op, key, 1, type), 2 * std::numbers::pi, 0);
  return ScaleAndShift(op, op.Op("Mul", {radius, op.Op("Cos", {angle})}), op.Float("scale", 1),
                       op.Float("mean", 0));
}

using Distribution = ValueId (*)(OpContext& op, const SymbolicType& type);

Status Sample(OpContext& op, Distribution distribution) {
  const std::optional<Shape> dims =
      op.has(0) ? std::optional(op.dims(0)) : std::optional<Shape>(op.Find<Dims>("shape"));
  GR_REQUIRE(dims, "it needs a shape");
  GR_ASSIGN(const DType dtype, TypeAttribute(op, "dtype", op.dtype(0)));
  GR_REQUIRE(IsFloat(dtype), "it gives floating-point numbers, not {}", NameOf(dtype));
  return op.Return(op.emit().Cast(distribution(op, {dtype, *dims}), dtype));
}

Status Bernoulli(OpContext& op) {
  GR_TRY(op.RequireFloat());
  GR_ASSIGN(const DType dtype, TypeAttribute(op, "dtype", op.dtype(0)));
  const ValueId chance = op.emit().Unrounded(op.in(0));
  const ValueId draws = Draws(op, NewKey(op), 0, op.emit().type(chance));
  return op.Return(op.emit().Cast(op.Op("Less", {draws, chance}), dtype));
}

// What it drops: nothing, unless it is in training mode.
Result<double> DropoutRatio(OpContext& op) {
  op.Ignore("ratio");  // As an attribute it is of the opsets that have no training mode.
  if (!op.has(2)) return 0.0;
  GR_ASSIGN(const Tensor training, op.StaticInput(2));
  if (training.ToIntegers() == Dims{0}) return 0.0;
  if (!op.has(1)) return 0.5;
  GR_ASSIGN(const Tensor given, op.StaticInput(1));
  GR_REQUIRE(given.size() == 1, "the ratio is {}, not one number", given.type().ToString());
  const double ratio = given.ToDoubles()[0];
  GR_REQUIRE(ratio >= 0 && ratio < 1, "the ratio is {}, and must be at least 0 and below 1", ratio);
  return ratio;
}

Status Dropout(OpContext& op) {
  Emitter& emit = op.emit();
  GR_ASSIGN(const double ratio, DropoutRatio(op));
  if (ratio == 0) {
    op.Ignore("seed");
    op.Ignore(kRunCounter);
    const DType mask = op.opset() < 10 ? op.dtype(0) : DType::kBool;
    return op.Return({op.in(0), emit.Fill(1, {mask, op.dims(0)})});
  }
  GR_TRY(op.RequireFloat());
  const ValueId draws = Draws(op, NewKey<std::int64_t>(op), 0, {DType::kFloat32, op.dims(0)});
  const ValueId kept = op.Op("GreaterOrEqual", {draws, emit.Scalar(ratio, DType::kFloat32)});
  const ValueId x = emit.Unrounded(op.in(0));
  const ValueId y =
      ScaleAndShift(op, op.Op("Mul", {x, emit.Cast(kept, emit.dtype(x))}), 1 / (1 - ratio), 0);
  return op.Return({emit.Cast(y, op.dtype(0)), kept});
}

Status Multinomial(OpContext& op) {
  GR_TRY(op.RequireFloat());
  const Shape dims = op.dims(0);
  GR_REQUIRE(dims.size() == 2 && dims[1] > 0, "the input is {}, not [batch, classes]",
             ToString(dims));
  GR_ASSIGN(const DType dtype, TypeAttribute(op, "dtype", DType::kInt32));
  GR_REQUIRE(dtype == DType::kInt32 || dtype == DType::kInt64, "it gives int32 or int64, not {}",
             NameOf(dtype));
  Emitter& emit = op.emit();
  const std::int64_t classes = dims[1].Fix();
  const Shape shape = {dims[0], op.Int("sample_size", 1)};
  const ValueId chances = op.Op("Softmax", {emit.Cast(op.in(0), DType::kFloat64)});
  const ValueId sums = op.Op("CumSum", {chances, IntegerScalar(op, 1)});
  const ValueId targets = op.Op("Mul", {Draws(op, NewKey(op), 0, {DType::kFloat64, shape}),
                                        emit.Slice(sums, 1, classes - 1, 1)});
  // A binary search for the number of sums that each target reaches. None reaches the last.
  ValueId reached = emit.Fill(0, {DType::kInt64, shape});
  for (auto step = static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(classes)));
       step > 0; step /= 2) {
    const ValueId ahead = op.Op("Add", {reached, IntegerScalar(op, step - 1)});
    const ValueId probe = op.Op("Min", {ahead, IntegerScalar(op, classes - 1)});
    const ValueId sum = op.Op("GatherElements", {sums, probe}, {{"axis", 1}});
    reached = op.Op("Where", {op.Op("LessOrEqual", {sum, targets}),
                              op.Op("Add", {probe, IntegerScalar(op, 1)}), reached});
  }
  return op.Return(emit.Cast(reached, dtype));
}

}  // namespace

std::vector<OpDef> RandomOps() {
  const auto normal = [](OpContext& op) { return Sample(op, Normal); };
  const auto uniform = [](OpContext& op) { return Sample(op, Uniform); };
  std::vector<OpDef> defs = {
      {"RandomNormal", 0, 0, normal},     {"RandomNormalLike", 1, 1, normal},
      {"RandomUniform", 0, 0, uniform},   {"RandomUniformLike", 1, 1, uniform},
      {"Multinomial", 1, 1, Multinomial}, {"Bernoulli", 1, 1, Bernoulli},
      {"Dropout", 1, 3, Dropout, 1},
  };
  for (OpDef& def : defs) def.kind = OpDef::Kind::kOpaque;
  return defs;
}

}  // namespace greenroom
