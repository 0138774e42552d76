#include "device/cuda/kernels/kernels.h"

#include <algorithm>

namespace greenroom::cuda {

bool TakesFloats(const Graph& graph, const Node& node) {
  return IsFloat(graph.type(node.inputs[0]).dtype);
}

bool ComputesInFloat32(const Graph& graph, const Node& node) {
  return AccumulatesInFloat32(graph.type(node.inputs[0]).dtype);
}

bool TakesOneFloatType(const Graph& graph, const Node& node) {
  const DType dtype = graph.type(node.inputs[0]).dtype;
  return AccumulatesInFloat32(dtype) && std::ranges::all_of(node.inputs, [&](ValueId input) {
           return !input.valid() || graph.type(input).dtype == dtype;
         });
}

double RoughNanoseconds(Bytes moved, double products) {
  constexpr double kLaunchNanoseconds = 2000;
  constexpr double kBytesPerNanosecond = 1500;
  constexpr double kMultiplyAddsPerNanosecond = 8000;
  return kLaunchNanoseconds + std::max(static_cast<double>(moved.count()) / kBytesPerNanosecond,
                                       products / kMultiplyAddsPerNanosecond);
}

double RoughNanoseconds(const KernelRequest& request, double products) {
  Bytes moved = request.output().bytes();
  for (size_t i = 0; i < request.node.inputs.size(); ++i) {
    if (request.has(i)) moved += request.input(i).bytes();
  }
  return RoughNanoseconds(moved, products);
}

KernelPlan DensePlan(const KernelRequest& request, std::string implementation) {
  KernelPlan plan{.implementation = std::move(implementation),
                  .nanoseconds = RoughNanoseconds(request)};
  for (const Layout& input : request.layouts) plan.inputs.push_back(Layout::Dense(input.dims));
  for (size_t i = 0; i < request.node.outputs.size(); ++i) {
    plan.outputs.push_back(Layout::Dense(request.output(i).dims));
  }
  return plan;
}

Opcode CombiningOpcode(Reduction reduction) {
  if (reduction == Reduction::kMax) return Opcode::kMax;
  if (reduction == Reduction::kMin) return Opcode::kMin;
  return reduction == Reduction::kProduct ? Opcode::kMul : Opcode::kAdd;
}

}  // namespace greenroom::cuda
