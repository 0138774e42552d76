// The integer kernels, with this processor's vectors and the baseline's, against the float kernels.
// Those are exact here, and are what runs when the weights are not constants.

#include <catch2/generators/catch_generators.hpp>
#include <random>

#include "graph/graph_builder.h"
#include "tests/support/op_trial.h"

namespace greenroom::test {
namespace {

class Draw {
 public:
  std::int64_t Size(std::int64_t lowest, std::int64_t highest) {
    return std::uniform_int_distribution(lowest, highest)(random_);
  }
  DType Byte() { return Size(0, 1) == 0 ? DType::kInt8 : DType::kUint8; }

  Tensor Codes(DType dtype, const Dims& dims) {
    Tensor codes = Ok(Tensor::Allocate({dtype, dims}));
    for (std::int64_t i = 0; i < codes.size(); ++i)
      codes.data<std::uint8_t>()[i] = static_cast<std::uint8_t>(random_());
    return codes;
  }

  // Those of the first 64 columns have 7 bits, for which some processors have a shorter way.
  Tensor Weights(DType dtype, std::int64_t depth, std::int64_t columns) {
    Tensor codes = Codes(dtype, {depth, columns});
    for (std::int64_t i = 0; i < codes.size(); ++i) {
      if (i % columns < 64)
        codes.data<std::uint8_t>()[i] =
            static_cast<std::uint8_t>(Size(-64, 64) + (dtype == DType::kInt8 ? 0 : 128));
    }
    return codes;
  }

  // Whole numbers. Each 32 in a row have 127 as their largest, so rounding to int8 keeps them.
  Tensor Whole(const Dims& dims) {
    std::vector<float> values(ElementCount(dims));
    for (std::int64_t i = 0; i < std::ssize(values); ++i)
      values[i] = static_cast<float>(i % dims.back() % 32 == 0 ? 127 : Size(-127, 127));
    return Floats(dims, values);
  }

 private:
  std::mt19937 random_{1};
};

void Compare(const Engine& engine, const std::string& op, const std::vector<Tensor>& operands,
             const Attributes& attributes, std::string_view kernel) {
  std::vector<Numbers> results;
  for (const bool constant : {true, false}) {
    GraphBuilder g;
    std::vector<GraphBuilder::Ref> refs;
    std::vector<Tensor> inputs;
    for (const Tensor& operand : operands) {
      const bool is_fed = refs.empty() || !constant;
      if (is_fed) inputs.push_back(operand);
      refs.push_back(is_fed ? g.Input(std::to_string(refs.size()), operand.dtype(), operand.dims())
                            : g.Constant(operand));
    }
    g.Output("y", g.Op(op, refs, attributes));
    Session session = Ok(engine.Compile(Ok(g.Build())));
    CHECK((session.Describe().find(kernel) != std::string::npos) == constant);
    results.push_back(Ok(session.Run(inputs))[0].ToDoubles());
  }
  INFO(op << " of " << operands[0].type().ToString() << " and " << operands[1].type().ToString());
  CHECK(bool{results[0] == results[1]});
}

TEST_CASE("integer matmuls are exact for all signs, zero points and remainders") {
  const OpTrial trial(/*baseline=*/GENERATE(false, true));
  Draw draw;
  for (int i = 0; i < 12; ++i) {
    const std::int64_t depth = i % 2 == 0 ? draw.Size(1, 200) : 4 * draw.Size(1, 50);
    const std::int64_t columns = draw.Size(1, 140);
    const DType left = draw.Byte();
    const DType right = draw.Byte();
    Compare(
        trial.engine(), "MatMulInteger",
        {draw.Codes(left, {draw.Size(1, i % 3 == 0 ? 250 : 9), depth}),
         draw.Weights(right, depth, columns), draw.Codes(left, {}), draw.Codes(right, {columns})},
        {}, "IntegerMatMul");
  }
}

TEST_CASE("integer convolutions pad with the zero point, depthwise ones too") {
  const OpTrial trial(/*baseline=*/GENERATE(false, true));
  Draw draw;
  for (int i = 0; i < 12; ++i) {
    const std::int64_t channels = draw.Size(2, 70);
    const std::int64_t group = i % 2 == 0 ? 1 : channels;
    const Dims filters = {group > 1 ? group : draw.Size(1, 70), channels / group, draw.Size(1, 3),
                          draw.Size(1, 3)};
    const DType left = draw.Byte();
    const DType right = draw.Byte();
    Compare(trial.engine(), "ConvInteger",
            {draw.Codes(left, {draw.Size(1, 2), channels, 5, draw.Size(5, 40)}),
             draw.Codes(right, filters), draw.Codes(left, {}), draw.Codes(right, {})},
            {{"group", group},
             {"pads", Dims{draw.Size(0, 2), draw.Size(0, 3), draw.Size(0, 2), draw.Size(0, 3)}},
             {"strides", Dims{draw.Size(1, 2), draw.Size(1, 3)}},
             {"dilations", Dims{draw.Size(1, 2), draw.Size(1, 2)}}},
            "IntegerConv");
  }
}

TEST_CASE("matmuls with weights in blocks are exact where nothing rounds") {
  const OpTrial trial(/*baseline=*/GENERATE(false, true));
  Draw draw;
  for (std::int64_t i = 0; i < 16; ++i) {
    const std::int64_t bits = i % 2 == 0 ? 4 : 8;
    const std::int64_t block = 16 << draw.Size(0, 2);
    const std::int64_t depth = draw.Size(1, 200);
    const std::int64_t columns = draw.Size(1, 150);
    const std::int64_t blocks = (depth + block - 1) / block;
    std::vector<Tensor> operands = {draw.Whole({draw.Size(1, 20), depth}),
                                    draw.Codes(DType::kUint8, {columns, blocks, block * bits / 8}),
                                    Filled({columns, blocks}, 0.5)};
    if (i % 4 < 2)
      operands.push_back(draw.Codes(DType::kUint8, {columns, (blocks * bits + 7) / 8}));
    const Attributes attributes = {{"K", depth},
                                   {"N", columns},
                                   {"bits", bits},
                                   {"block_size", block},
                                   {"accuracy_level", i < 12 ? std::int64_t{4} : 0}};
    Compare(trial.engine(), "com.microsoft.MatMulNBits", operands, attributes, "BlockMatMul");
    operands[0] = draw.Whole({draw.Size(1, 20), columns});
    Compare(trial.engine(), "ai.greenroom.MatMulNBitsGrad", operands, attributes,
            "BlockMatMulGrad");
  }
}

}  // namespace
}  // namespace greenroom::test
