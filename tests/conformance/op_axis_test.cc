// The ops that work along an axis.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "graph/kernel_ops/kernel_ops.h"
#include "tests/conformance/op_checker.h"
#include "tests/support/expect.h"

namespace greenroom {
namespace {

using enum DType;

constexpr std::array kFloats = {kFloat32, kFloat64, kFloat16, kBFloat16};
constexpr std::array kNumbers = {kFloat32, kFloat64, kFloat16, kBFloat16, kInt64, kUint64};

// Calls `visit(dims, axis, view)` for lines that are shorter and longer than a warp's and a block's
// reach, and that lie across few and many others. `turn` varies which shape gets which view.
template <class Visitor>
void ForEachLineShape(size_t turn, const Visitor& visit) {
  const std::vector<std::pair<Dims, std::int64_t>> shapes = {
      {{3, 1}, 1},    {{37, 5}, 1},     {{2, 3, 128}, 2}, {{3, 771}, 1},
      {{2, 2503}, 1}, {{2, 49, 40}, 1}, {{2, 301, 3}, 1}, {{6, 5, 7}, 0}};
  for (const auto& [dims, axis] : shapes) {
    visit(dims, axis, View::kDense);
    visit(dims, axis, kAllViews[1 + turn++ % (kAllViews.size() - 1)]);
  }
}

OpCase Reduce(const Tensor& x, Reduction reduction, const Dims& axes) {
  TensorType output = x.type();
  for (const std::int64_t axis : axes) output.dims[axis] = 1;
  return {kernel_op::kReduce,
          {x},
          output,
          {{"reduction", static_cast<std::int64_t>(reduction)}, {"axes", axes}}};
}

OpCase ArgReduce(const Tensor& x, Reduction reduction, std::int64_t axis, std::int64_t last) {
  Dims dims = x.dims();
  dims[axis] = 1;
  return {kernel_op::kArgReduce,
          {x},
          {kInt64, dims},
          {{"reduction", static_cast<std::int64_t>(reduction)},
           {"axis", axis},
           {"select_last_index", last}}};
}

OpCase Softmax(const Tensor& x, std::int64_t axis, std::int64_t log) {
  return {kernel_op::kSoftmax, {x}, x.type(), {{"axis", axis}, {"log", log}}};
}

// A sum of `count` random terms of up to 1 is about this large on the way.
double SumScale(std::int64_t count) { return std::sqrt(static_cast<double>(count)); }

void CheckReductions(OpChecker& check, const Tensor& x, const Dims& axes) {
  const OpCase sum = Reduce(x, Reduction::kSum, axes);
  const double scale = SumScale(x.size() / ElementCount(sum.output.dims));
  // The terms of a 16-bit sum are added in float32, so only the result's own rounding shows.
  const double terms = SizeOf(x.dtype()) == 2 ? scale * 0x1p-8 : scale;
  check.Close(sum, terms);
  check.Close(Reduce(x, Reduction::kMean, axes),
              std::max(terms / (scale * scale), SizeOf(x.dtype()) == 2 ? 0x1p-14 : 0));
  check.Exact(Reduce(x, Reduction::kMax, axes));
  check.Exact(Reduce(x, Reduction::kMin, axes));
}

TEST_CASE("reductions agree along an axis of any length and stride", "[ops]") {
  OpChecker check;
  Operands operands;
  for (size_t i = 0; i < kNumbers.size(); ++i) {
    ForEachLineShape(i, [&](const Dims& dims, std::int64_t axis, View view) {
      CheckReductions(check, operands.Numbers({kNumbers[i], dims}, view), {axis});
    });
    for (const std::int64_t axis : {0, 1}) {
      check.Close(Reduce(operands.Uniform({kNumbers[i], {9, 11}}, View::kDense, 1, 2.5),
                         Reduction::kProduct, {axis}),
                  0);
    }
  }
}

TEST_CASE("reductions agree over several axes, and over very long ones", "[ops]") {
  OpChecker check;
  Operands operands;
  for (const DType dtype : {kFloat32, kFloat16, kInt64}) {
    for (const Dims& axes : {Dims{2, 3}, Dims{0, 2}, Dims{0, 1, 2, 3}}) {
      for (const View view : {View::kDense, View::kChannelsLast, View::kCropped}) {
        CheckReductions(check, operands.Numbers({dtype, {2, 12, 7, 5}}, view), axes);
      }
    }
    CheckReductions(check, operands.Numbers({dtype, {2, 70'001}}), {1});
    CheckReductions(check, operands.Numbers({dtype, {2, 2100, 33}}), {1});
  }
}

TEST_CASE("the place of an extreme is the first or the last among equals", "[ops]") {
  OpChecker check;
  Operands operands;
  for (size_t i = 0; i < kNumbers.size(); ++i) {
    ForEachLineShape(i, [&](const Dims& dims, std::int64_t axis, View view) {
      // Whole numbers, so that floats tie too.
      const Tensor whole = operands.Uniform({kInt64, dims}, View::kDense, -9, 9);
      const Tensor x = view == View::kDense ? TensorOf({kNumbers[i], dims}, whole.ToDoubles())
                                            : operands.Numbers({kNumbers[i], dims}, view);
      for (const std::int64_t last : {0, 1}) {
        check.Exact(ArgReduce(x, Reduction::kMax, axis, last));
        check.Exact(ArgReduce(x, Reduction::kMin, axis, last));
      }
    });
  }
}

TEST_CASE("the largest or smallest of a line come in order, and equals in theirs", "[ops]") {
  OpChecker check;
  Operands operands;
  const auto compare = [&](const Tensor& x, std::int64_t axis, std::int64_t kept) {
    Dims dims = x.dims();
    dims[axis] = kept;
    for (const std::int64_t largest : {0, 1}) {
      check.Exact({.op = kernel_op::kTopK,
                   .inputs = {x},
                   .output = {x.dtype(), dims},
                   .attributes = {{"axis", axis}, {"largest", largest}},
                   .more_outputs = {{kInt64, dims}}});
    }
  };
  for (size_t i = 0; i < kNumbers.size(); ++i) {
    ForEachLineShape(i, [&](const Dims& dims, std::int64_t axis, View view) {
      compare(operands.Numbers({kNumbers[i], dims}, view), axis,
              view == View::kDense ? dims[axis] : 1 + dims[axis] / 3);
    });
  }
  compare(operands.Numbers({kInt64, {9000}}), 0, 9000);
  const std::vector<double> special = {0.0, -0.0, NAN, -HUGE_VAL, 0.0, -NAN, HUGE_VAL, -1e-40};
  compare(TensorOf({kFloat32, {8}}, special), 0, 8);
}

TEST_CASE("NaN and infinities count alike wherever they stand in a line", "[ops]") {
  OpChecker check;
  Operands operands;
  constexpr std::int64_t kLength = 300;
  for (const double special : {double{NAN}, HUGE_VAL, -HUGE_VAL}) {
    std::vector<double> values = operands.Numbers({kFloat32, {4, kLength}}).ToDoubles();
    values[0] = values[kLength + 130] = values[3 * kLength - 1] = special;
    std::fill(values.end() - kLength, values.end(), special);
    const Tensor x = TensorOf({kFloat32, {4, kLength}}, values);
    CheckReductions(check, x, {1});
    check.Close(Softmax(x, 1, 0), 0);
    for (const std::int64_t last : {0, 1}) {
      check.Exact(ArgReduce(x, Reduction::kMax, 1, last));
      check.Exact(ArgReduce(x, Reduction::kMin, 1, last));
    }
  }
}

TEST_CASE("running sums agree, with and without each element's own term", "[ops]") {
  OpChecker check;
  Operands operands;
  for (size_t i = 0; i < kNumbers.size(); ++i) {
    ForEachLineShape(i, [&](const Dims& dims, std::int64_t axis, View view) {
      const Tensor x = operands.Numbers({kNumbers[i], dims}, view);
      const double scale = SumScale(dims[axis]) * (SizeOf(x.dtype()) == 2 ? 0x1p-8 : 1);
      for (const std::int64_t exclusive : {0, 1}) {
        check.Close({kernel_op::kCumSum, {x}, x.type(), {{"axis", axis}, {"exclusive", exclusive}}},
                    scale);
      }
    });
  }
}

TEST_CASE("softmax and its logarithm agree, on values whose powers would overflow", "[ops]") {
  OpChecker check;
  Operands operands;
  for (size_t i = 0; i < kFloats.size(); ++i) {
    ForEachLineShape(i, [&](const Dims& dims, std::int64_t axis, View view) {
      const Tensor x = operands.Uniform({kFloats[i], dims}, view, 95, 101);
      // Below this, float16 has fewer bits.
      check.Close(Softmax(x, axis, 0), kFloats[i] == kFloat16 ? 0x1p-14 : 0);
      check.Close(Softmax(x, axis, 1));
    });
  }
}

TEST_CASE("layer normalisation agrees, with and without scale and bias", "[ops]") {
  OpChecker check;
  Operands operands;
  for (size_t i = 0; i < kUpTo32BitFloats.size(); ++i) {
    const DType dtype = kUpTo32BitFloats[i];
    ForEachLineShape(2 * i, [&](const Dims& dims, std::int64_t /*axis*/, View view) {
      const Tensor x = operands.Uniform({dtype, dims}, view, -1, 3);
      const TensorType vector{dtype, {dims.back()}};
      const Attributes attributes = {{"epsilon", 0.01F}};
      check.Close({kernel_op::kLayerNorm, {x, std::nullopt, std::nullopt}, x.type(), attributes});
      check.Close({kernel_op::kLayerNorm,
                   {x, operands.Numbers(vector, view), operands.Numbers(vector)},
                   x.type(),
                   attributes});
    });
  }
}

}  // namespace
}  // namespace greenroom
