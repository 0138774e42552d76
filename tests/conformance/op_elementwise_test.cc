#include <cmath>
#include <cstdint>
#include <limits>
#include <vector>

#include "graph/kernel_ops/kernel_ops.h"
#include "tests/conformance/op_checker.h"
#include "tests/support/expect.h"

namespace greenroom {
namespace {

using enum DType;
using enum Opcode;

#define GR_OPCODE(name, operands, formula) k##name,
constexpr std::array kForFloats = {GR_NUMERIC_OPS(GR_OPCODE) GR_FLOAT_OPS(GR_OPCODE)};
constexpr std::array kForIntegers = {GR_NUMERIC_OPS(GR_OPCODE) GR_INTEGER_OPS(GR_OPCODE)};
#undef GR_OPCODE

OpCase Elementwise(const std::vector<Tensor>& inputs, std::vector<Instruction> code, DType output) {
  Dims dims;
  for (const Tensor& input : inputs) dims = BroadcastDims(dims, input.dims()).value();
  return {.op = kernel_op::kElementwise,
          .inputs = {inputs.begin(), inputs.end()},
          .output = {output, dims},
          .expression = {ComputeTypeFor(inputs.back().dtype()), inputs.size(), std::move(code)}};
}

// `opcode` on every combination of `values`.
OpCase OnAllOf(Opcode opcode, const Tensor& values) {
  std::vector<Tensor> inputs;
  for (Dims dims = values.dims(); inputs.size() < OperandCount(opcode); dims.push_back(1)) {
    inputs.push_back(values.View(Layout::Dense(dims)));
  }
  return Elementwise(inputs, {{opcode, {0, 1, 2}, -0.25F, 0.75F}}, values.dtype());
}

TEST_CASE("every opcode agrees on floats, also on zeros, infinities and NaN", "[ops]") {
  OpChecker check;
  Operands operands;
  const std::vector<double> edges = {0, -0.0, 1,    -1, 0.5, 1.5,      2.5,       -2.5,
                                     3, -7,   1e-3, 30, -30, HUGE_VAL, -HUGE_VAL, NAN};
  for (const DType dtype : {kFloat32, kFloat64, kFloat16, kBFloat16}) {
    for (const Opcode opcode : kForFloats) {
      check.Close(OnAllOf(opcode, TensorOf({dtype, {std::ssize(edges)}}, edges)));
      check.Close(OnAllOf(opcode, operands.Uniform({dtype, {13}}, View::kDense, -4, 4)));
    }
  }
}

TEST_CASE("every opcode agrees on integers, also on overflow, and a divisor of zero fails",
          "[ops]") {
  OpChecker check;
  using Limits = std::numeric_limits<std::int64_t>;
  const std::vector<std::int64_t> edges = {
      0, 1, -1, 2, -2, 3, 7, -7, 64, 1'000'000'007, Limits::min(), Limits::max()};
  for (const DType dtype : {kInt64, kUint64}) {
    const Tensor values =
        test::Ok(Tensor::FromBytes({dtype, {std::ssize(edges)}}, std::as_bytes(std::span(edges))));
    const Tensor nonzero = values.View(values.layout().Sliced(0, 1, std::ssize(edges) - 1, 1));
    for (const Opcode opcode : kForIntegers) {
      OpCase op = OnAllOf(opcode, values);
      if (op.expression.DividesIntegers(op.expression.code[0])) {
        test::Fails(check.Run(op), StatusCode::kFailed, {"integer division by zero"});
        op = OnAllOf(opcode, test::Ok(nonzero.Clone()));
      }
      check.Exact(op);
    }
  }
}

TEST_CASE("an opcode with no meaning in the compute type is declined", "[ops]") {
  const OpChecker check;
  Operands operands;
  CHECK_FALSE(check.Supports(OnAllOf(kBitwiseAnd, operands.Numbers({kFloat32, {4}}))));
  CHECK_FALSE(check.Supports(OnAllOf(kExp, operands.Numbers({kInt64, {4}}))));
}

TEST_CASE("every type converts to every other, also out of range", "[ops]") {
  OpChecker check;
  // The second is just above a tie of float16, and rounding through float32 would make it one.
  const std::vector<double> values = {0,        1 + 0x1p-11 + 0x1p-40,
                                      -1,       0.4,
                                      -2.7,     127,
                                      128,      -129,
                                      255,      65'519,
                                      65'520,   3e9,
                                      -3e9,     1e19,
                                      -1e19,    1e30,
                                      1e300,    6e-8,
                                      HUGE_VAL, -HUGE_VAL,
                                      NAN};
  for (const DType from : kAllTypes) {
    for (const DType to : kAllTypes) {
      check.Exact(Elementwise({TensorOf({from, {std::ssize(values)}}, values)}, {{kIdentity}}, to));
    }
  }
}

TEST_CASE("elementwise operands are read through any view, and broadcast", "[ops]") {
  OpChecker check;
  Operands operands;
  const std::vector<std::pair<Dims, Dims>> shapes = {{{}, {}},
                                                     {{1031}, {1}},
                                                     {{3, 8, 5, 4}, {3, 8, 5, 4}},
                                                     {{2, 6, 3, 7}, {6, 1, 1}},
                                                     {{5, 1, 9}, {4, 1}}};
  for (const DType dtype : kOneTypeOfEachSize) {
    for (const auto& [first, second] : shapes) {
      for (size_t i = 0; i < kAllViews.size(); ++i) {
        check.Exact(
            Elementwise({operands.Numbers({dtype, first}, kAllViews[i]),
                         operands.Numbers({dtype, second}, kAllViews[2 * i % kAllViews.size()])},
                        {{kSub}}, dtype));
      }
    }
  }
}

TEST_CASE("elementwise operands may have many axes, or more elements than a grid", "[ops]") {
  OpChecker check;
  Operands operands;
  for (const Dims& dims : {Dims(11, 2), Dims{3, 1'500'001}}) {
    check.Exact(Elementwise(
        {operands.Numbers({kFloat32, dims}), operands.Numbers({kFloat32, dims}, View::kTransposed),
         operands.Numbers({kFloat32, {}})},
        {{kMul, {0, 1}}, {kAdd, {3, 2}}}, kFloat32));
  }
}

TEST_CASE("a chain rounds after each step, and keeps values until their last use", "[ops]") {
  OpChecker check;
  Operands operands;
  std::mt19937 random(5);
  constexpr std::array kExactOpcodes = {kAdd, kSub, kMul, kDiv, kMax, kNeg, kAbs, kWhere, kLess};
  for (size_t trial = 0; trial < 60; ++trial) {
    std::vector<Tensor> inputs;
    while (inputs.size() <= trial % 4) inputs.push_back(operands.Numbers({kFloat32, {3, 23}}));
    // Operands are inputs or one of the last four results, so at most eight values are live.
    std::vector<Instruction> code(trial % 2 == 0 ? 1 + trial % 7
                                                 : Expression::kMaxRegisters - inputs.size());
    for (size_t i = 0; i < code.size(); ++i) {
      code[i].opcode = kExactOpcodes[random() % kExactOpcodes.size()];
      for (std::uint8_t& operand : code[i].operands) {
        const size_t back = 1 + random() % 6;
        operand = static_cast<std::uint8_t>(
            back <= std::min<size_t>(i, 4) ? inputs.size() + i - back : random() % inputs.size());
      }
    }
    check.Exact(Elementwise(inputs, std::move(code), kFloat32));
  }
}

TEST_CASE("a chain with many live values is right or declined", "[ops]") {
  OpChecker check;
  Operands operands;
  for (std::uint8_t count = 2; count <= 16; ++count) {
    std::vector<Tensor> inputs = {operands.Numbers({kFloat32, {9}})};
    std::vector<Instruction> code;
    for (std::uint8_t i = 1; i < count; ++i) {
      inputs.push_back(operands.Numbers({kFloat32, {9}}));
      code.push_back({kSub, {i, static_cast<std::uint8_t>(i == 1 ? 0 : count + i - 2)}});
    }
    const OpCase op = Elementwise(inputs, std::move(code), kFloat32);
    if (count <= 8 || check.Supports(op)) check.Exact(op);
  }
}

TEST_CASE("an elementwise kernel may overwrite its first input", "[ops]") {
  OpChecker check;
  Operands operands;
  for (const Instruction& update : {Instruction{kIdentity, {1}}, Instruction{kSub}}) {
    OpCase op = Elementwise({operands.Numbers({kFloat32, {37, 21}}),
                             operands.Numbers({kFloat32, {37, 21}}, View::kTransposed)},
                            {update}, kFloat32);
    op.in_place = 1;
    check.Exact(op);
  }
}

}  // namespace
}  // namespace greenroom
