// Which implementation the CUDA device picks. Its fallbacks give right results too, so the
// conformance suite would not notice if they were taken for everything.

#include <string>
#include <utility>
#include <vector>

#include "graph/kernel_ops/kernel_ops.h"
#include "graph/kernel_ops/training_ops.h"
#include "tests/cuda/emulated_gpus.h"

namespace greenroom::cuda {
namespace {

// A float32 product with a bias.
struct Product {
  Product(std::string_view op, const Layout& a, const Layout& b, const Dims& output)
      : layouts{a, b, Layout::Dense({op == kernel_op::kConv ? output[1] : output.back()})} {
    node.op = op;
    for (const Layout& layout : layouts) {
      node.inputs.push_back(graph.AddComputed("input", {DType::kFloat32, layout.dims}));
    }
    node.outputs = {graph.AddComputed("output", {DType::kFloat32, output})};
  }

  Product Then(Opcode activation) && {
    node.expression = {DType::kFloat32, 1, {{activation}}};
    return std::move(*this);
  }

  KernelPlan PlanOn(Device& device) const {
    return test::Ok(device.BuildKernel({graph, node, layouts})).plan;
  }

  Graph graph;
  Node node;
  std::vector<Layout> layouts;
};

// 3 by 3 over 8 by 8, with a stride of 2.
Product Convolution(std::int64_t groups, std::int64_t before, std::int64_t after) {
  Product conv(kernel_op::kConv, Layout::ChannelsLast({1, 16, 8, 8}),
               Layout::Dense({16, 16 / groups, 3, 3}), {1, 16, 4, 4});
  conv.node.attributes = {{"strides", Dims{2, 2}},
                          {"dilations", Dims{1, 1}},
                          {"pads_begin", Dims{before, before}},
                          {"pads_end", Dims{after, after}},
                          {"group", groups}};
  return conv;
}

TEST_CASE("convolutions run on cuDNN unless they are depthwise") {
  const EmulatedGpus gpus;
  const std::unique_ptr<Device> device = gpus.Open();
  const auto choice = [&](const Product& conv) { return conv.PlanOn(*device).implementation; };
  CHECK(choice(Convolution(1, 1, 1).Then(Opcode::kRelu)) == "cuDNN + epilogue");
  CHECK(choice(Convolution(1, 1, 0)) == "cuDNN");
  CHECK(choice(Convolution(16, 1, 1).Then(Opcode::kClip)) == "cuda direct");
  CHECK(choice(Convolution(1, 0, 1)) == "cuDNN");
  // Only the engines on tensor cores fuse an activation that keeps NaN.
  const auto rough = test::Ok(MakeBackend(gpus.api()).create(0, {.allow_tf32_convolutions = true}));
  CHECK(Convolution(1, 1, 1).Then(Opcode::kClip).PlanOn(*rough).implementation == "cuDNN");
}

TEST_CASE("so do their gradients") {
  const EmulatedGpus gpus;
  const std::unique_ptr<Device> device = gpus.Open();
  for (const size_t wanted : {0, 1}) {
    for (const std::int64_t before : {0, 1}) {
      Product conv = Convolution(1, before, 1);
      Node& node = conv.node;
      node.op = wanted == 0 ? kernel_op::kConvInputGrad : kernel_op::kConvWeightGrad;
      const ValueId dy = std::exchange(node.outputs[0], node.inputs[wanted]);
      node.inputs = {dy, node.inputs[1 - wanted]};
      conv.layouts = {Layout::Dense(conv.graph.type(dy).dims), conv.layouts[1 - wanted]};
      CHECK(conv.PlanOn(*device).implementation == "cuDNN");
    }
  }
}

TEST_CASE("cuBLASLt's rough GELU needs leave to use TF32, and the exact one is declined") {
  const EmulatedGpus gpus;
  const std::unique_ptr<Device> device = gpus.Open();
  const auto dense = [](Opcode activation) {
    return Product(kernel_op::kMatMul, Layout::Dense({8, 16}), Layout::Dense({16, 32}), {8, 32})
        .Then(activation);
  };
  CHECK(dense(Opcode::kGeluTanh).PlanOn(*device).implementation == "cuBLASLt + epilogue");
  const auto rough = test::Ok(MakeBackend(gpus.api()).create(0, {.allow_tf32 = true}));
  CHECK(dense(Opcode::kGeluTanh).PlanOn(*rough).implementation == "cuBLASLt");
  const Product exact = dense(Opcode::kGelu);
  CHECK_FALSE(device->Supports(exact.graph, exact.node));
}

TEST_CASE("attention's heads are read where they lie, unless a copy saves many calls") {
  const EmulatedGpus gpus;
  const std::unique_ptr<Device> device = gpus.Open();
  for (const std::int64_t batch : {1, 2, 8}) {
    const Layout tokens = Layout::Dense({batch, 10, 12, 16});
    const Product scores(kernel_op::kMatMul, tokens.Transposed({0, 2, 1, 3}),
                         tokens.Transposed({0, 2, 3, 1}), {batch, 12, 10, 10});
    const KernelPlan plan = scores.PlanOn(*device);
    for (const size_t i : {0, 1})
      CHECK(plan.inputs[i].SameStrides(scores.layouts[i]) == (batch < 8));
  }
}

}  // namespace
}  // namespace greenroom::cuda
