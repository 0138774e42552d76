// The ops of graph/kernel_ops/training_ops.h, and a whole step that is made of them.

#include <cmath>
#include <cstdint>
#include <vector>

#include "graph/kernel_ops/training_ops.h"
#include "tests/conformance/op_checker.h"
#include "tests/conformance/op_windows.h"
#include "tests/conformance/small_trainer.h"
#include "tests/support/expect.h"

namespace greenroom {
namespace {

using enum DType;

TEST_CASE("a convolution's gradients agree, also on operands that are not aligned", "[training]") {
  OpChecker check;
  Operands operands;
  std::vector<Convolution> convolutions = VariedConvolutions();
  // Long sums for few weights, and an input whose last rows no window reaches.
  convolutions.push_back({{{3, 2, 23, 21}, {2, 2}, {1, 1}, {0, 0}, {1, 1}}, 4});
  convolutions.push_back({{{1, 4, 9, 8}, {2, 2}, {3, 3}, {0, 0}, {0, 0}}, 4});
  for (const DType dtype : kUpTo32BitFloats) {
    for (const Convolution& convolution : convolutions) {
      const auto& [window, channels, groups] = convolution;
      const TensorType input{dtype, window.input};
      const TensorType weights{dtype, convolution.Weights()};
      const TensorType output{dtype, window.Output(channels)};
      for (const Tensor& dy :
           {operands.Numbers(output), MisalignedChannelsLast(operands, output)}) {
        check.Close({kernel_op::kConvInputGrad,
                     {dy, operands.Numbers(weights)},
                     input,
                     window.With("group", groups)},
                    SumOf(ElementCount(window.taps) * channels));
        check.Close({kernel_op::kConvWeightGrad,
                     {dy, operands.Numbers(input)},
                     weights,
                     window.With("group", groups)},
                    SumOf(dy.size() / channels));
      }
    }
  }
}

TEST_CASE("the pools' gradients agree, also among ties, infinities and NaN", "[training]") {
  OpChecker check;
  Operands operands;
  std::vector<Window> windows = VariedPools();
  windows.push_back({{1, 4, 7, 8}, {2, 2}, {3, 3}, {0, 0}, {0, 0}});
  for (const DType dtype : kUpTo32BitFloats) {
    for (const Window& window : windows) {
      const TensorType input{dtype, window.input};
      const Tensor dy = operands.Numbers({dtype, window.Output(window.input[1])});
      std::vector<double> ties =
          operands.Uniform({kInt8, window.input}, View::kDense, 0, 9).ToDoubles();
      for (double& value : ties) value = value < 5 ? -HUGE_VAL : (value == 8 ? NAN : value);
      const Attributes plain = window.With("count_include_pad", 0);
      for (const Tensor& x : {TensorOf(input, ties), MisalignedChannelsLast(operands, input)}) {
        check.Exact({kernel_op::kMaxPoolIndices, {x}, {kInt64, dy.dims()}, plain});
        check.Close({kernel_op::kMaxPoolGrad, {dy, x}, input, plain});
      }
      for (const std::int64_t counts : {0, 1}) {
        check.Close(
            {kernel_op::kAveragePoolGrad, {dy}, input, window.With("count_include_pad", counts)});
      }
    }
  }
}

// The forward op on `x`, and then its gradient at the statistics that the CPU finds.
void CheckNorm(OpChecker& check, Operands& operands, const Tensor& x, bool over_batch) {
  const std::int64_t columns = over_batch ? x.dims()[1] : x.dims().back();
  const TensorType vector{kFloat32, {columns}};
  TensorType statistic = over_batch ? vector : TensorType{kFloat32, x.dims()};
  if (!over_batch) statistic.dims.back() = 1;
  const Tensor scale = operands.Numbers(vector, View::kOddOffset);
  const OpCase forward{
      .op = over_batch ? kernel_op::kBatchNormTraining : kernel_op::kLayerNormTraining,
      .inputs = {x, scale, operands.Numbers(vector)},
      .output = x.type(),
      .attributes = {{"epsilon", 1e-2F}},
      .more_outputs = std::vector(over_batch ? 3 : 2, statistic)};
  check.Close(forward, 1 + std::abs(x.ToDoubles()[0]));
  const std::vector<Tensor> saved = check.Reference(forward);
  check.Close({.op = over_batch ? kernel_op::kBatchNormGrad : kernel_op::kLayerNormGrad,
               .inputs = {operands.Numbers(x.type()), x, scale, saved[1], saved[2]},
               .output = x.type(),
               .more_outputs = {vector, vector}},
              4 * SumOf(x.size() / columns) * (1 + std::abs(x.ToDoubles()[0])));
}

TEST_CASE("batch norm, layer norm and their gradients agree", "[training]") {
  OpChecker check;
  Operands operands;
  for (const bool over_batch : {true, false}) {
    for (const Dims& dims :
         {Dims{1, 1}, Dims{7, 5}, Dims{3, 36, 9, 11}, Dims{700, 33}, Dims{2, 1, 9001}}) {
      for (const View view : {View::kOddOffset, View::kChannelsLast}) {
        CheckNorm(check, operands, operands.Numbers({kFloat32, dims}, view), over_batch);
      }
    }
    for (const DType dtype : {kFloat16, kBFloat16}) {
      CheckNorm(check, operands, operands.Numbers({dtype, {5, 12, 6}}), over_batch);
    }
    // The squares of these would swamp their variance.
    CheckNorm(check, operands, operands.Uniform({kFloat32, {600, 40}}, View::kDense, 299, 301),
              over_batch);
  }
}

TEST_CASE("cross entropy and its gradient agree, and a bad target fails", "[training]") {
  OpChecker check;
  Operands operands;
  for (const DType dtype : kUpTo32BitFloats) {
    for (const Dims& dims : {Dims{1, 1}, Dims{37, 10}, Dims{5, 2503}}) {
      const Tensor logits = operands.Uniform({dtype, dims}, View::kOddOffset, -9, 9);
      const TensorType rows{kFloat32, {dims[0]}};
      Dims targets =
          operands.Uniform({kInt64, rows.dims}, View::kDense, 0, static_cast<double>(dims[1]))
              .ToIntegers();
      const std::int64_t ignored = dims[0] == 5 ? -100 : 3;
      if (dims[0] > 1) targets[1] = ignored;
      OpCase forward{.op = kernel_op::kCrossEntropy,
                     .inputs = {logits, test::Ok(Tensor::From(rows.dims, targets))},
                     .output = rows,
                     .attributes = {{"ignore_index", ignored}},
                     .more_outputs = {rows}};
      OpCase backward{
          kernel_op::kCrossEntropyGrad,
          {logits, forward.inputs[1], check.Reference(forward)[1], operands.Numbers(rows)},
          logits.type(),
          forward.attributes};
      check.Close(forward);
      check.Close(backward);
      for (const std::int64_t bad : {dims[1], std::int64_t{-1}}) {
        targets.back() = bad;
        for (OpCase* op : {&forward, &backward}) {
          op->inputs[1] = test::Ok(Tensor::From(rows.dims, targets));
          test::Fails(check.Run(*op), StatusCode::kFailed,
                      {std::to_string(bad) + " is out of range"});
        }
      }
    }
  }
}

TEST_CASE("a row under a large finite mask has the gradient of an even guess", "[training]") {
  OpChecker check;
  const TensorType row{kFloat32, {1}};
  for (const double mask : {-1e4, -1e9, -3e38}) {
    const Tensor logits = TensorOf({kFloat32, {1, 4}}, std::vector(4, mask));
    const Tensor target = test::Ok(Tensor::From({1}, Dims{2}));
    const Attributes attributes = {{"ignore_index", -100}};
    const std::vector<Tensor> saved = test::Ok(check.Run({.op = kernel_op::kCrossEntropy,
                                                          .inputs = {logits, target},
                                                          .output = row,
                                                          .attributes = attributes,
                                                          .more_outputs = {row}}));
    CHECK(std::abs(saved[0].ToDoubles()[0] - std::log(4)) < 1e-6);
    const std::vector<double> gradient =
        test::Ok(check.Run({kernel_op::kCrossEntropyGrad,
                            {logits, target, saved[1], test::Filled({1}, 1)},
                            logits.type(),
                            attributes}))[0]
            .ToDoubles();
    for (size_t i = 0; i < 4; ++i) CHECK(std::abs(gradient[i] - (i == 2 ? -0.75 : 0.25)) < 1e-6);
  }
}

TEST_CASE("draws are the same on every device and in every layout", "[training]") {
  OpChecker check;
  Operands operands;
  for (const Dims& dims : {Dims{}, Dims{1031}, Dims{3, 6, 5, 7}}) {
    check.Exact({kernel_op::kRandomUniform, {Key()}, {kFloat32, dims}, {{"stream", 0xffff'ffffL}}});
    for (const DType dtype : kUpTo32BitFloats) {
      for (const View view : kAllViews) {
        check.Exact({kernel_op::kDropout,
                     {operands.Numbers({dtype, dims}, view), Key()},
                     {dtype, dims},
                     {{"ratio", view == View::kCropped ? 1.0F : 0.3F}, {"stream", 2}}});
      }
    }
  }
}

TEST_CASE("the optimizer updates agree, whatever the order of each variable's axes", "[training]") {
  OpChecker check;
  Operands operands;
  for (const DType dtype : {kFloat32, kFloat64, kFloat16, kBFloat16}) {
    for (const Dims& dims : {Dims{}, Dims{1031}, Dims{4, 6, 3, 3}}) {
      for (const size_t variables : {2, 3}) {
        const TensorType type{dtype, dims};
        OpCase op{.op = variables == 3 ? kernel_op::kAdamUpdate : kernel_op::kMomentumUpdate,
                  .output = type,
                  .in_place = variables,
                  .more_outputs = std::vector(variables - 1, type)};
        const View view = dtype == kFloat64 ? View::kDense : View::kChannelsLast;
        for (size_t i = 0; i < variables; ++i) {
          op.inputs.emplace_back(operands.Uniform(type, view, i == 2 ? 0 : -1, 1));
        }
        op.inputs.emplace_back(operands.Numbers(type, View::kOddOffset));
        const auto rates = variables == 3 ? static_cast<int>(kernel_op::AdamRate::kCount)
                                          : static_cast<int>(kernel_op::MomentumRate::kCount);
        op.inputs.emplace_back(operands.Uniform({dtype == kFloat64 ? dtype : kFloat32, {rates}},
                                                View::kDense, 0.1, 1));
        check.Close(op);
        op.inputs[1] = operands.Numbers(type, View::kTransposed);
        check.Close(op);
      }
    }
  }
}

TEST_CASE("a whole training step runs on the device, and learns as the CPU does", "[training]") {
  const DeviceUnderTest under_test;
  const test::TrainingRun expected = test::TrainSmallModel(under_test.engine(), {.fusion = false});
  const test::TrainingRun actual =
      test::TrainSmallModel(under_test.engine(), {.device = under_test.name()});
  CHECK(expected.losses.back() < expected.losses.front() / 2);
  for (const auto member : {&test::TrainingRun::losses, &test::TrainingRun::state}) {
    REQUIRE((actual.*member).size() == (expected.*member).size());
    for (size_t i = 0; i < (expected.*member).size(); ++i) {
      CAPTURE(i);
      REQUIRE(std::abs((actual.*member)[i] - (expected.*member)[i]) < 1e-5);
    }
  }
}

}  // namespace
}  // namespace greenroom
