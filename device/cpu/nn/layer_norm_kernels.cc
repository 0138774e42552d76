// Layer normalisation and its gradient. In training, the forward kernel also gives its statistics.

#include <algorithm>
#include <functional>

#include "device/cpu/nn/norm_loops.h"
#include "device/cpu/runtime/kernels.h"
#include "device/cpu/runtime/row_chunks.h"

namespace greenroom::cpu {
namespace {

// Rows are independent, so they may lie in any order, which the statistics then share.
Slabs RowsOf(const Layout& x) {
  return Slabs::Around(x, {std::ssize(x.dims) - 1}, /*innermost=*/true);
}

template <class T>
BuiltKernel BuildLayerNormForward(const KernelRequest& request, const Context& context) {
  const Slabs slabs = RowsOf(request.layouts[0]);
  KernelPlan plan = DensePlan(request, "highway");
  plan.inputs[0] = plan.outputs[0] = slabs.layout;
  const bool gives_statistics = request.node.outputs.size() > 1;
  if (gives_statistics)
    plan.outputs[1] = plan.outputs[2] = Layout::DenseInOrder(request.output(1).dims, slabs.order);
  plan.reuses = {{0, 0}};
  const std::int64_t length = slabs.length;
  const WorkSplit split(context, slabs.outer,
                        static_cast<double>(slabs.outer) * (30 + 0.4 * static_cast<double>(length)),
                        plan);
  return MakeKernel(std::move(plan),
                    [=, normalize = NormLoops<T>::Get().normalize,
                     epsilon = request.node.Float("epsilon")](const LaunchArgs& args) {
                      split.Run([&](std::int64_t begin, std::int64_t end) {
                        for (std::int64_t row = begin; row < end; ++row) {
                          T mean = 0;
                          T rstd = 0;
                          normalize(args.in<T>(0) + row * length, args.in<T>(1), args.in<T>(2),
                                    epsilon, length, args.out<T>() + row * length, mean, rstd);
                          if (!gives_statistics) continue;
                          args.out<T>(1)[row] = mean;
                          args.out<T>(2)[row] = rstd;
                        }
                      });
                      return Status();
                    });
}

template <class T>
BuiltKernel BuildLayerNormGradient(const KernelRequest& request, const Context& context) {
  const Slabs slabs = RowsOf(request.layouts[1]);
  KernelPlan plan = DensePlan(request, "highway");
  plan.inputs[0] = plan.inputs[1] = plan.outputs[0] = slabs.layout;
  plan.inputs[3] = plan.inputs[4] = Layout::DenseInOrder(request.input(3).dims, slabs.order);
  plan.reuses = {{0, 0}, {0, 1}};
  const std::int64_t length = slabs.length;
  const RowChunks chunks(slabs.outer, length);
  const WorkSplit split(context, chunks.count(),
                        static_cast<double>(slabs.outer) * (30 + 0.6 * static_cast<double>(length)),
                        plan);
  // A chunk of many rows is summed in runs, so that its error stays that of a short one.
  constexpr std::int64_t kRun = 512;
  const std::int64_t levels = slabs.outer > kRun * chunks.count() ? 2 : 1;
  plan.workspace = Bytes(levels * 2 * chunks.count() * length * sizeof(T));
  return MakeKernel(std::move(plan), [=, loops = NormLoops<T>::Get()](const LaunchArgs& args) {
    T* const partials = static_cast<T*>(args.workspace);
    const auto sum_rows = [&](std::int64_t begin, std::int64_t end, T* sums) {
      std::fill_n(sums, 2 * length, 0);
      for (std::int64_t row = begin; row < end; ++row) {
        loops.normalize_gradient(args.in<T>(0) + row * length, args.in<T>(1) + row * length,
                                 args.in<T>(2), args.in<T>(3)[row], args.in<T>(4)[row], length,
                                 args.out<T>() + row * length, sums, sums + length);
      }
    };
    split.Run([&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t chunk = begin; chunk < end; ++chunk) {
        T* const sums = partials + 2 * chunk * length;
        const std::int64_t last = chunks.Begin(chunk + 1);
        sum_rows(chunks.Begin(chunk), std::min(chunks.Begin(chunk) + kRun, last), sums);
        for (std::int64_t row = chunks.Begin(chunk) + kRun; row < last; row += kRun) {
          T* const more = sums + 2 * chunks.count() * length;
          sum_rows(row, std::min(row + kRun, last), more);
          std::transform(sums, sums + 2 * length, more, sums, std::plus());
        }
      }
    });
    chunks.AddPartials(partials, 2 * length);
    std::copy_n(partials, length, args.out<T>(1));
    std::copy_n(partials + length, length, args.out<T>(2));
    return Status();
  });
}

}  // namespace

KernelDef LayerNormKernel() {
  return {TakesWideFloat, BuildFloat<BuildLayerNormForward<float>, BuildLayerNormForward<double>>};
}

KernelDef LayerNormGradKernel() {
  return {TakesWideFloat,
          BuildFloat<BuildLayerNormGradient<float>, BuildLayerNormGradient<double>>};
}

}  // namespace greenroom::cpu
