// Cross entropy from logits, and its gradient. Neither stores the probabilities.

#include <cmath>

#include "base/errors.h"
#include "device/cpu/nn/softmax_loops.h"
#include "device/cpu/runtime/kernels.h"
#include "graph/kernel_ops/training_ops.h"

namespace greenroom::cpu {
namespace {

template <class T>
struct Rows {
  SoftmaxLoops<T> loops;
  std::int64_t classes;
  std::int64_t stride;
  std::int64_t ignored;

  void Loss(const LaunchArgs& args, std::int64_t row, std::int64_t target) const {
    const T* const logits = args.in<T>(0) + row * stride;
    T top;
    T sum;
    loops.sum_exponentials(logits, classes, top, sum);
    args.out<T>(0)[row] = target == ignored ? 0 : std::log(sum) - (logits[target] - top);
    args.out<T>(1)[row] = std::log(sum) + top;
  }

  void Gradient(const LaunchArgs& args, std::int64_t row, std::int64_t target) const {
    T* const out = args.out<T>() + row * classes;
    if (target == ignored) {
      // Probabilities that are NaN stay so when the separate ops multiply them by zero.
      std::fill_n(out, classes, 0 * args.in<T>(2)[row]);
      return;
    }
    const T* const logits = args.in<T>(0) + row * stride;
    T origin = args.in<T>(2)[row];
    T sum = 1;
    if (std::abs(origin) > kernel_op::kLargestTrustedLse)
      loops.sum_exponentials(logits, classes, origin, sum);
    const T dloss = args.in<T>(3)[row];
    const T of_target = std::expm1(logits[target] - origin - std::log(sum)) * dloss;
    loops.scale_probabilities(logits, classes, origin, dloss / sum, out);
    out[target] = of_target;
  }
};

template <class T>
BuiltKernel BuildCrossEntropy(const KernelRequest& request, const Context& context) {
  const bool gradient = request.node.op == kernel_op::kCrossEntropyGrad;
  KernelPlan plan = DensePlan(request, "highway");
  if (request.layouts[0].strides[1] == 1) plan.inputs[0] = request.layouts[0];
  if (gradient) plan.reuses = {{0, 0}};
  const std::int64_t count = plan.inputs[0].dims[0];
  const Rows<T> rows{SoftmaxLoops<T>::Get(), plan.inputs[0].dims[1], plan.inputs[0].strides[0],
                     request.node.Int("ignore_index")};
  const WorkSplit split(context, count, static_cast<double>(count * (80 + rows.classes)) / 2, plan);
  return MakeKernel(std::move(plan), [=](const LaunchArgs& args) -> Status {
    const auto* const targets = args.in<std::int64_t>(1);
    for (const std::int64_t target : std::span(targets, count)) {
      if (target != rows.ignored && (target < 0 || target >= rows.classes)) {
        return Failed("target {} is out of range for {} classes", target, rows.classes);
      }
    }
    split.Run([&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t row = begin; row < end; ++row) {
        gradient ? rows.Gradient(args, row, targets[row]) : rows.Loss(args, row, targets[row]);
      }
    });
    return {};
  });
}

}  // namespace

KernelDef CrossEntropyKernel() {
  return {TakesWideFloat, BuildFloat<BuildCrossEntropy<float>, BuildCrossEntropy<double>>};
}

}  // namespace greenroom::cpu
