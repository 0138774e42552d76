#include "device/cuda/kernels/kernels.h"

#include <algorithm>

namespace greenroom::cuda {

bool TakesOneFloatType(const Graph& graph, const Node& node) {
  const DType dtype = graph.type(node.inputs[0]).dtype;
  return AccumulatesInFloat32(dtype) && std::ranges::all_of(node.inputs, [&](ValueId input) {
           return !input.valid() || graph.type(input).dtype == dtype;
         });
}

double RoughNanoseconds(Bytes moved, double products) {
  constexpr double kLaunchNanoseconds = 2000;
  constexpr double kBytesPerNanosecond = 1500;
  constexpr double kProductsPerNanosecond = 8000;
  return kLaunchNanoseconds + std::max(static_cast<double>(moved.count()) / kBytesPerNanosecond,
                                       products / kProductsPerNanosecond);
}

double RoughNanoseconds(const KernelRequest& request, double products) {
  Bytes moved = request.output().bytes();
  for (size_t i = 0; i < request.node.inputs.size(); ++i) {
    if (request.has(i)) moved += request.input(i).bytes();
  }
  return RoughNanoseconds(moved, products);
}

}  // namespace greenroom::cuda
