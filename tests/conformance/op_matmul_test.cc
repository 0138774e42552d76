// Matrix products, convolutions with their epilogues, and the pools, which share their windows.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "graph/kernel_ops/kernel_ops.h"
#include "tests/conformance/op_checker.h"
#include "tests/conformance/op_windows.h"
#include "tests/support/expect.h"

namespace greenroom {
namespace {

using enum DType;
using enum Opcode;

struct Epilogue {
  bool bias = false;
  size_t operands = 0;
  std::vector<Instruction> code;
};

// Those that every device fuses into both kinds of product.
std::vector<Epilogue> UsualEpilogues() {
  return {{true},
          {false, 0, {{kRelu}}},
          {true, 0, {{kRelu}}},
          {true, 0, {{kGeluTanh}}},
          {false, 1, {{kAdd, {1, 0}}}},
          {true, 1, {{kAdd}}},
          {true, 1, {{kAdd}, {kRelu, {2}}}}};
}

std::vector<Epilogue> OtherEpilogues() {
  return {{true, 0, {{kClip, {0}, -0.1F, 0.3F}}},
          {true, 0, {{kSigmoid}}},
          {true, 1, {{kRelu}, {kAdd, {2, 1}}}},
          {false, 2, {{kMul, {0, 1}}, {kHardSwish, {3}}, {kAdd, {2, 4}}}}};
}

OpCase With(OpCase op, const Epilogue& epilogue, Operands& operands, View view = View::kDense) {
  const std::int64_t channels =
      op.op == kernel_op::kMatMul ? op.output.dims.back() : op.output.dims[1];
  if (epilogue.bias) op.inputs[2] = operands.Numbers({op.output.dtype, {channels}}, view);
  for (size_t i = 0; i < epilogue.operands; ++i)
    op.inputs.emplace_back(operands.Numbers(op.output, view));
  if (!epilogue.code.empty()) op.expression = {kFloat32, 1 + epilogue.operands, epilogue.code};
  return op;
}

// Scaled so that a sum of `depth` products is less than about 1.
Tensor Weights(Operands& operands, const TensorType& type, std::int64_t depth, View view) {
  const double bound = 1 / std::sqrt(static_cast<double>(depth));
  return operands.Uniform(type, view, -bound, bound);
}

OpCase MatMul(const Tensor& a, const Tensor& b) {
  Dims dims = BroadcastDims(Dims(a.dims().begin(), a.dims().end() - 2),
                            Dims(b.dims().begin(), b.dims().end() - 2))
                  .value();
  dims.insert(dims.end(), {a.dims()[a.dims().size() - 2], b.dims().back()});
  return {kernel_op::kMatMul, {a, b, std::nullopt}, {a.dtype(), dims}};
}

OpCase MatMul(Operands& operands, DType dtype, const Dims& a, const Dims& b,
              View view_a = View::kDense, View view_b = View::kDense) {
  const Tensor left = operands.Numbers({dtype, a}, view_a);
  return MatMul(left, Weights(operands, {dtype, b}, a.back(), view_b));
}

TEST_CASE("matrix products agree for any views, batches and broadcasts", "[ops]") {
  OpChecker check;
  Operands operands;
  const std::vector<std::pair<Dims, Dims>> shapes = {{{1, 1}, {1, 1}},
                                                     {{1, 70}, {70, 9}},
                                                     {{13, 7}, {7, 1}},
                                                     {{5, 1}, {1, 6}},
                                                     {{24, 32}, {32, 40}},
                                                     {{2, 3, 5, 17}, {17, 11}},
                                                     {{3, 5, 8}, {3, 8, 6}},
                                                     {{1, 5, 8}, {4, 8, 6}},
                                                     {{2, 3, 4, 8}, {2, 1, 8, 5}},
                                                     {{5, 1, 3, 4}, {1, 6, 4, 2}},
                                                     {{4, 5, 3, 6}, {4, 5, 6, 2}}};
  size_t turn = 0;
  for (const DType dtype : kUpTo32BitFloats) {
    for (const auto& [a, b] : shapes) {
      for (size_t i = 0; i < kAllViews.size(); ++i) {
        check.Close(
            MatMul(operands, dtype, a, b, kAllViews[i], kAllViews[(i + turn) % kAllViews.size()]));
      }
      ++turn;
    }
  }
}

TEST_CASE("attention's heads are multiplied as views of one projection", "[ops]") {
  OpChecker check;
  Operands operands;
  for (const DType dtype : kUpTo32BitFloats) {
    for (const std::int64_t batch : {1, 2, 5}) {
      const Tensor projection =
          operands.Uniform({dtype, {batch, 10, 3 * 4, 8}}, View::kDense, -0.5, 0.5);
      const auto heads = [&](std::int64_t first, const Dims& order) {
        return projection.View(projection.layout().Sliced(2, first, 4, 1).Transposed(order));
      };
      check.Close(MatMul(heads(0, {0, 2, 1, 3}), heads(4, {0, 2, 3, 1})));
      check.Close(MatMul(operands.Numbers({dtype, {batch, 4, 10, 10}}), heads(8, {0, 2, 1, 3})));
    }
  }
}

TEST_CASE("a matrix product's epilogue agrees, or is declined if it is unusual", "[ops]") {
  OpChecker check;
  Operands operands;
  const std::vector<std::pair<Dims, Dims>> shapes = {{{2, 8, 24}, {24, 16}},
                                                     {{7, 5}, {5, 3}},
                                                     {{3, 4, 8}, {3, 8, 8}},
                                                     {{2, 1, 3, 4}, {1, 3, 4, 5}}};
  for (const DType dtype : kUpTo32BitFloats) {
    for (const auto& [a, b] : shapes) {
      const OpCase product = MatMul(operands, dtype, a, b);
      for (const Epilogue& epilogue : UsualEpilogues()) {
        for (const View view : {View::kDense, View::kOddOffset, View::kTransposed}) {
          check.Close(With(product, epilogue, operands, view));
        }
      }
      for (const Epilogue& epilogue : OtherEpilogues()) {
        const OpCase op = With(product, epilogue, operands);
        if (check.Supports(op)) check.Close(op);
      }
    }
  }
}

OpCase Conv(const Convolution& convolution, Operands& operands, DType dtype, View view) {
  const auto& [window, channels, groups] = convolution;
  const Dims weights = convolution.Weights();
  return {
      kernel_op::kConv,
      {operands.Numbers({dtype, window.input}, view),
       Weights(operands, {dtype, weights}, ElementCount(weights) / channels, view), std::nullopt},
      {dtype, window.Output(channels)},
      window.With("group", groups)};
}

TEST_CASE("convolutions agree in one to three axes, with groups, dilation and any padding",
          "[ops]") {
  OpChecker check;
  Operands operands;
  for (const DType dtype : kUpTo32BitFloats) {
    for (const Convolution& convolution : VariedConvolutions()) {
      for (const View view : {View::kDense, View::kChannelsLast, View::kCropped}) {
        check.Close(Conv(convolution, operands, dtype, view));
      }
      OpCase op = With(Conv(convolution, operands, dtype, View::kDense), {.bias = true}, operands);
      check.Close(op);
      op.inputs[0] = MisalignedChannelsLast(operands, op.inputs[0]->type());
      check.Close(op);
    }
  }
}

TEST_CASE("transposed convolutions agree, with and without an epilogue", "[ops]") {
  OpChecker check;
  Operands operands;
  for (Convolution convolution : VariedConvolutions()) {
    auto& [window, channels, groups] = convolution;
    const Dims input = window.Output(channels);
    // The padding at the end says how far the last window passes the output, or falls short of it.
    for (size_t i = 0; i < window.taps.size(); ++i) {
      window.after[i] = (input[2 + i] - 1) * window.strides[i] +
                        (window.taps[i] - 1) * window.dilations[i] + 1 - window.before[i] -
                        window.input[2 + i];
    }
    const Tensor weights = Weights(operands, {kFloat32, convolution.Weights()},
                                   ElementCount(window.taps) * channels, View::kDense);
    const OpCase op{kernel_op::kConvTranspose,
                    {operands.Numbers({kFloat32, input}), weights, std::nullopt},
                    {kFloat32, window.input},
                    window.With("group", groups)};
    check.Close(op);
    check.Close(With(op, {true, 0, {{kRelu}}}, operands));
  }
}

TEST_CASE("a convolution's epilogue agrees", "[ops]") {
  OpChecker check;
  Operands operands;
  const std::vector<Convolution> convolutions = {
      {{{2, 8, 6, 5}, {3, 3}, {1, 1}, {1, 1}, {1, 1}}, 16},
      {{{1, 8, 6, 5}, {3, 3}, {1, 1}, {1, 1}, {1, 1}}, 8, 8},
      {{{1, 3, 9}, {2}, {1}, {0}, {0}}, 5},
      {{{1, 2, 3, 4, 3}, {2, 2, 2}, {1, 1, 1}, {0, 0, 0}, {0, 0, 0}}, 3}};
  for (const DType dtype : kUpTo32BitFloats) {
    for (const Convolution& convolution : convolutions) {
      const OpCase product = Conv(convolution, operands, dtype, View::kChannelsLast);
      for (const std::vector<Epilogue>& epilogues : {UsualEpilogues(), OtherEpilogues()}) {
        for (const Epilogue& epilogue : epilogues) {
          check.Close(With(product, epilogue, operands, View::kChannelsLast));
          check.Close(With(product, epilogue, operands, View::kOddOffset));
        }
      }
    }
  }
}

TEST_CASE("pools agree in one to three axes, whether or not they count padding", "[ops]") {
  OpChecker check;
  Operands operands;
  for (const DType dtype : kUpTo32BitFloats) {
    for (const Window& window : VariedPools()) {
      const TensorType input{dtype, window.input};
      const TensorType output{dtype, window.Output(window.input[1])};
      // Mostly negative, so that padding taken for zero would win.
      for (const Tensor& x : {operands.Uniform(input, View::kDense, -1, 0.1),
                              operands.Uniform(input, View::kChannelsLast, -1, 0.1),
                              MisalignedChannelsLast(operands, input)}) {
        check.Exact({kernel_op::kMaxPool, {x}, output, window.With("count_include_pad", 0)});
        for (const std::int64_t counts : {0, 1}) {
          check.Close(
              {kernel_op::kAveragePool, {x}, output, window.With("count_include_pad", counts)});
        }
      }
    }
  }
}

TEST_CASE("a fused ReLU keeps a NaN", "[ops]") {
  OpChecker check;
  Operands operands;
  for (const DType dtype : kUpTo32BitFloats) {
    std::vector products = {MatMul(operands, dtype, {8, 16}, {16, 32})};
    for (const std::int64_t groups : {1, 2, 8}) {
      products.push_back(Conv({{{1, 8, 6, 5}, {3, 3}, {1, 1}, {1, 1}, {1, 1}}, 8, groups}, operands,
                              dtype, View::kChannelsLast));
    }
    for (OpCase product : products) {
      const TensorType type = product.inputs[0]->type();
      product.inputs[0] = TensorOf(type, std::vector<double>(ElementCount(type.dims), NAN));
      for (const bool bias : {false, true}) {
        const OpCase op = With(product, {bias, 0, {{kRelu}}}, operands);
        if (!check.Supports(op) && dtype != kFloat32) continue;
        INFO(op.ToString());
        CHECK(std::ranges::all_of(test::Ok(check.Run(op))[0].ToDoubles(),
                                  [](double y) { return std::isnan(y); }));
      }
    }
  }
}

}  // namespace
}  // namespace greenroom
