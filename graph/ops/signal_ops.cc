// Fourier transforms, their windows, and the mel filter bank.

#include "graph/kernel_ops/signal_ops.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <string>
#include <vector>

#include "graph/ir/op_context.h"
#include "graph/ops/families.h"
#include "graph/ops/operands.h"

namespace greenroom {
namespace {

// The kernel's tables, like the filter bank, lie on the host outside any budget.
constexpr std::int64_t kLargestTable = std::int64_t{1} << 22;

Status CheckSignal(const OpContext& op, const Shape& dims, std::int64_t length) {
  GR_TRY(op.RequireFloat());
  GR_REQUIRE(dims.back() == 1 || dims.back() == 2,
             "the input is {}, and its last axis must be 1 for real or 2 for complex numbers",
             ToString(dims));
  GR_REQUIRE(length >= 1 && length <= kLargestTable, "the length is {}, and must be from 1 to {}",
             length, kLargestTable);
  return {};
}

Result<std::int64_t> DftAxis(OpContext& op) {
  Dims asked = {op.Int("axis", op.opset() < 20 ? 1 : -2)};
  if (op.has(2)) {
    GR_ASSIGN(asked, op.StaticInts(2));
  }
  GR_REQUIRE(asked.size() == 1, "it takes one axis");
  const Shape dims = op.dims(0);
  GR_ASSIGN(const std::int64_t axis, NormalizeAxis(asked[0], dims.size()));
  GR_REQUIRE(axis + 1 < std::ssize(dims), "the last axis of {} holds the parts of its numbers",
             ToString(dims));
  return axis;
}

Status Dft(OpContext& op) {
  Emitter& emit = op.emit();
  const Shape dims = op.dims(0);
  GR_ASSIGN(const std::int64_t axis, DftAxis(op));
  const bool inverse = op.Int("inverse", 0) != 0;
  const bool onesided = op.Int("onesided", 0) != 0;
  GR_ASSIGN(const std::int64_t length,
            op.has(1) ? StaticCount(op, 1, "dft_length", 1)
                      : (inverse && onesided ? 2 * (dims[axis] - 1) : dims[axis]).Fix());
  GR_TRY(CheckSignal(op, dims, length));
  const Shape line = {onesided && !inverse ? length / 2 + 1 : length, onesided && inverse ? 1 : 2};

  Dims order = AllAxes(dims.size());  // With `axis` next to last.
  std::rotate(order.begin() + axis, order.begin() + axis + 1, order.end() - 1);
  Dims back = AllAxes(dims.size());
  std::rotate(back.begin() + axis, back.end() - 2, back.end() - 1);
  const ValueId moved = emit.Transpose(emit.Unrounded(op.in(0)), order);
  const Shape others = DimsBetween(emit.dims(moved), 0, dims.size() - 2);
  const SymbolicType type{emit.dtype(moved), Concatenated({ElementCount(others), 1}, line)};
  const ValueId lines = emit.Reshape(moved, {type.dims[0], dims[axis], dims.back()});
  const Attributes attributes = {
      {"length", length}, {"step", length}, {"inverse", static_cast<std::int64_t>(inverse)}};
  const ValueId y = dims[axis] == 0
                        ? emit.Fill(0, type)
                        : emit.Kernel(kernel_op::kFourier, {lines, {}}, attributes, type);
  return op.Return(
      emit.Transpose(emit.Reshape(emit.Cast(y, op.dtype(0)), Concatenated(others, line)), back));
}

Status Stft(OpContext& op) {
  Emitter& emit = op.emit();
  Shape dims = op.dims(0);
  if (dims.size() == 2) dims.push_back(1);  // As PyTorch exports a real signal.
  GR_REQUIRE(dims.size() == 3, "the signal is {}, not [batch, samples, 1 or 2]", ToString(dims));
  GR_ASSIGN(const std::int64_t step, StaticCount(op, 1, "frame_step", 1));
  GR_ASSIGN(const std::int64_t length,
            op.has(3) ? StaticCount(op, 3, "frame_length", 1)
                      : (op.has(2) ? ElementCount(op.dims(2)) : dims[1]).Fix());
  GR_TRY(CheckSignal(op, dims, length));
  const SymbolicType window{op.dtype(0), {length}};
  GR_REQUIRE(!op.has(2) || op.type(2) == window, "the window is {}, and must be {}",
             op.type(2).ToString(), window.ToString());
  GR_REQUIRE(length <= dims[1], "a frame of {} does not fit a signal of {}", length, dims[1]);
  const std::int64_t bins = op.Int("onesided", 1) != 0 ? length / 2 + 1 : length;
  const ValueId x = emit.Reshape(emit.Unrounded(op.in(0)), dims);
  const ValueId y =
      emit.Kernel(kernel_op::kFourier, {x, op.has(2) ? emit.Unrounded(op.in(2)) : ValueId()},
                  {{"length", length}, {"step", step}, {"inverse", 0}},
                  {emit.dtype(x), {dims[0], (dims[1] - length) / step + 1, bins, 2}});
  return op.Return(emit.Cast(y, op.dtype(0)));
}

// The sum of weights[k] * cos(2 pi k n / period).
OpDef CosineWindow(std::string name, const std::vector<double>& weights) {
  const auto lower = [=](OpContext& op) -> Status {
    Emitter& emit = op.emit();
    GR_ASSIGN(const DType dtype, TypeAttribute(op, "output_datatype", DType::kFloat32));
    GR_ASSIGN(const std::int64_t size, StaticCount(op, 0, "size", 0));
    const std::int64_t period = op.Int("periodic", 1) != 0 ? size : size - 1;
    if (period < 1) return op.Return(emit.Fill(1, {dtype, {size}}));
    const auto number = [&](double value) { return emit.Scalar(value, DType::kFloat64); };
    const ValueId n = emit.Cast(PositionsAlong(op, size), DType::kFloat64);
    ValueId sum = number(weights[0]);
    for (size_t k = 1; k < weights.size(); ++k) {
      const double speed =
          2 * std::numbers::pi * static_cast<double>(k) / static_cast<double>(period);
      const ValueId wave = op.Op("Cos", {op.Op("Mul", {n, number(speed)})});
      sum = op.Op("Add", {sum, op.Op("Mul", {wave, number(weights[k])})});
    }
    return op.Return(emit.Cast(sum, dtype));
  };
  return {std::move(name), 1, 1, lower, 0};
}

Result<double> StaticMel(const OpContext& op, size_t i) {
  GR_ASSIGN(const Tensor data, op.StaticInput(i));
  GR_REQUIRE(data.size() == 1, "input {} is {}, not one number", i, data.type().ToString());
  const double hertz = data.ToDoubles()[0];
  GR_REQUIRE(hertz >= 0 && std::isfinite(hertz), "an edge is at {} Hz", hertz);
  return 2595 * std::log10(1 + hertz / 700);
}

Status MelWeightMatrix(OpContext& op) {
  GR_ASSIGN(const DType dtype, TypeAttribute(op, "output_datatype", DType::kFloat32));
  GR_ASSIGN(const std::int64_t bands, StaticCount(op, 0, "num_mel_bins", 0));
  GR_ASSIGN(const std::int64_t length, StaticCount(op, 1, "dft_length", 1));
  GR_ASSIGN(const std::int64_t rate, StaticCount(op, 2, "sample_rate", 1));
  GR_ASSIGN(const double low, StaticMel(op, 3));
  GR_ASSIGN(const double high, StaticMel(op, 4));
  GR_REQUIRE(low <= high, "the lower edge is above the upper one");
  const std::int64_t bins = length / 2 + 1;
  GR_REQUIRE(bands <= kLargestTable / bins, "the matrix has more than the limit of {} elements",
             kLargestTable);

  Dims corners(static_cast<size_t>(bands + 2));  // Each band is a triangle over three of these.
  const double step = (high - low) / static_cast<double>(corners.size());
  for (size_t i = 0; i < corners.size(); ++i) {
    const double hertz = 700 * (std::pow(10, (low + step * static_cast<double>(i)) / 2595) - 1);
    const double bin = static_cast<double>(length + 1) * hertz / static_cast<double>(rate);
    GR_REQUIRE(bin < static_cast<double>(i + 1 < corners.size() ? bins : bins + 1),
               "a band reaches {:.0f} Hz, beyond half the sample rate of {}", hertz, rate);
    corners[i] = static_cast<std::int64_t>(bin);
  }
  std::vector<double> weights(static_cast<size_t>(bins * bands));
  for (std::int64_t band = 0; band < bands; ++band) {
    const std::int64_t peak = corners[band + 1];
    weights[peak * bands + band] = 1;
    for (std::int64_t bin = corners[band] + 1; bin < corners[band + 2]; ++bin) {
      const std::int64_t foot = corners[bin < peak ? band : band + 2];
      weights[bin * bands + band] =
          static_cast<double>(bin - foot) / static_cast<double>(peak - foot);
    }
  }
  Emitter& emit = op.emit();
  return op.Return(emit.Cast(emit.Constant(Tensor::From({bins, bands}, weights)), dtype));
}

}  // namespace

std::vector<OpDef> SignalOps() {
  return {
      {"DFT", 1, 3, Dft, 1},
      {.name = "STFT",
       .required_inputs = 2,
       .max_inputs = 4,
       .lower = Stft,
       .first_static_input = 1,
       .run_time_input = 2},
      CosineWindow("HannWindow", {0.5, -0.5}),
      CosineWindow("HammingWindow", {25.0 / 46, -21.0 / 46}),
      CosineWindow("BlackmanWindow", {0.42, -0.5, 0.08}),
      {"MelWeightMatrix", 5, 5, MelWeightMatrix, 0},
  };
}

}  // namespace greenroom
