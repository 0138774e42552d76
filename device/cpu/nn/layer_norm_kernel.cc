#include "device/cpu/nn/norm_loops.h"
#include "device/cpu/runtime/kernels.h"

namespace greenroom::cpu {
namespace {

template <class T>
BuiltKernel Build(const KernelRequest& request, const Context& context) {
  // Rows are independent, so they may lie in any order.
  const Slabs slabs = Slabs::Around(request.layouts[0], {std::ssize(request.output().dims) - 1},
                                    /*innermost=*/true);
  KernelPlan plan = DensePlan(request, "highway");
  plan.inputs[0] = plan.outputs[0] = slabs.layout;
  plan.reuses = {{0, 0}};
  const std::int64_t length = slabs.length;
  const WorkSplit split(context, slabs.outer,
                        static_cast<double>(slabs.outer) * (30 + 0.4 * static_cast<double>(length)),
                        plan);
  return MakeKernel(std::move(plan),
                    [=, normalize = NormLoops<T>::Get().normalize,
                     epsilon = request.node.Float("epsilon")](const LaunchArgs& args) {
                      split.Run([&](std::int64_t begin, std::int64_t end) {
                        T mean = 0;
                        T rstd = 0;
                        for (std::int64_t row = begin; row < end; ++row) {
                          normalize(args.in<T>(0) + row * length, args.in<T>(1), args.in<T>(2),
                                    epsilon, length, args.out<T>() + row * length, mean, rstd);
                        }
                      });
                      return Status();
                    });
}

}  // namespace

KernelDef LayerNormKernel() { return {TakesWideFloat, BuildFloat<Build<float>, Build<double>>}; }

}  // namespace greenroom::cpu
