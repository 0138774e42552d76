// The largest or smallest elements along an axis, in order.

#include <cmath>
#include <numeric>

#include "device/cpu/elementwise/element_functions.h"
#include "device/cpu/runtime/kernels.h"

namespace greenroom::cpu {
namespace {

// NaN is above every number, and level with itself.
template <class T>
bool IsAbove(T a, T b) {
  return std::isnan(a) ? !std::isnan(b) : a > b;
}

template <class T>
BuiltKernel Build(const KernelRequest& request, const Context& context) {
  const std::int64_t axis = request.node.Int("axis");
  const bool largest = request.node.Int("largest") != 0;
  const std::int64_t k = request.output().dims[axis];
  const Slabs slabs = Slabs::Around(request.layouts[0], {axis});
  const Layout output = Layout::DenseInOrder(request.output().dims, slabs.order);
  KernelPlan plan{"scalar", {slabs.layout}, {output, output}};
  const std::int64_t lines = slabs.outer * slabs.inner;
  const std::int64_t length = slabs.length;
  const WorkSplit split(
      context, lines, static_cast<double>(lines) * static_cast<double>(2 * length + 50 * k), plan);
  plan.workspace = Bytes(split.parts() * length * sizeof(std::int64_t));
  return MakeKernel(std::move(plan), [=, inner = slabs.inner](const LaunchArgs& args) {
    split.RunEach([&](int part, std::int64_t line) {
      const T* const in = args.in<T>(0) + line / inner * length * inner + line % inner;
      std::int64_t* const order = static_cast<std::int64_t*>(args.workspace) + part * length;
      std::iota(order, order + length, 0);
      std::partial_sort(order, order + k, order + length, [&](std::int64_t i, std::int64_t j) {
        if (IsAbove(in[i * inner], in[j * inner])) return largest;
        return IsAbove(in[j * inner], in[i * inner]) ? !largest : i < j;
      });
      const std::int64_t first = line / inner * k * inner + line % inner;
      for (std::int64_t i = 0; i < k; ++i) {
        args.out<T>(0)[first + i * inner] = in[order[i] * inner];
        args.out<std::int64_t>(1)[first + i * inner] = order[i];
      }
    });
    return Status();
  });
}

}  // namespace

KernelDef TopKKernel() {
  return {TakesComputeType,
          [](const KernelRequest& request, const Context& context) -> Result<BuiltKernel> {
            return VisitComputeType(request.input(0).dtype,
                                    [&]<class T>(T) { return Build<T>(request, context); });
          }};
}

}  // namespace greenroom::cpu
