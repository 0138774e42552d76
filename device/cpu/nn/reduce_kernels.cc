// Kernels that work along an axis. The order of their sums does not depend on the thread count.

#include <cmath>

#include "device/cpu/elementwise/element_functions.h"
#include "device/cpu/runtime/kernels.h"
#include "device/cpu/simd/vector_math.h"
#include "graph/kernel_ops/kernel_ops.h"
#include "graph/kernel_ops/signal_ops.h"

namespace greenroom::cpu {
namespace {

constexpr std::int64_t kWidth = 256;

KernelPlan PlanFor(const KernelRequest& request, const Slabs& slabs, std::string implementation) {
  return {std::move(implementation),
          {slabs.layout},
          {Layout::DenseInOrder(request.output().dims, slabs.order)}};
}

double Elements(const Slabs& slabs) { return static_cast<double>(ElementCount(slabs.layout.dims)); }

template <class T>
struct Combiner {
  ElementFunction<T> function;

  void Into(T* total, const T* more, std::int64_t width) const {
    function(total, more, more, total, width, 0, 0);
  }

  // Combines rows of at most kWidth elements, pairwise so that rounding errors grow slowly.
  void Rows(const T* first, std::int64_t rows, std::int64_t stride, std::int64_t width,
            T* total) const {
    if (rows <= 64) {
      std::copy_n(first, width, total);
      for (std::int64_t row = 1; row < rows; ++row) Into(total, first + row * stride, width);
      return;
    }
    T second_half[kWidth];
    Rows(first, rows / 2, stride, width, total);
    Rows(first + rows / 2 * stride, rows - rows / 2, stride, width, second_half);
    Into(total, second_half, width);
  }

  T Contiguous(const T* first, std::int64_t count) const {
    T lanes[kWidth];
    std::int64_t width = std::min(kWidth, count);
    Rows(first, count / width, width, width, lanes);
    Into(lanes, first + count / width * width, count % width);
    for (; width > 1; width -= width / 2) Into(lanes, lanes + width - width / 2, width / 2);
    return lanes[0];
  }
};

template <class T>
BuiltKernel BuildReduce(const KernelRequest& request, const Context& context) {
  const auto reduction = static_cast<Reduction>(request.node.Int("reduction"));
  const Combiner<T> combiner{FindElementFunction<T>(CombiningOpcode(reduction))};
  const Slabs slabs = Slabs::Around(request.layouts[0], request.node.Ints("axes"));
  KernelPlan plan = PlanFor(request, slabs, std::is_same_v<T, float> ? "highway" : "scalar");
  const std::int64_t strips = CeilDiv(slabs.inner, kWidth);
  const std::int64_t count = slabs.outer * strips;
  const WorkSplit split(context, count, 0.2 * Elements(slabs) + 50 * static_cast<double>(count),
                        plan);
  return MakeKernel(
      std::move(plan), [=, length = slabs.length, inner = slabs.inner](const LaunchArgs& args) {
        split.Run([&](std::int64_t begin, std::int64_t end) {
          for (std::int64_t item = begin; item < end; ++item) {
            const std::int64_t column = item % strips * kWidth;
            const std::int64_t width = std::min(kWidth, inner - column);
            const T* const in = args.in<T>(0) + item / strips * length * inner + column;
            T* const out = args.out<T>() + item / strips * inner + column;
            if (inner == 1) {
              *out = combiner.Contiguous(in, length);
            } else {
              combiner.Rows(in, length, inner, width, out);
            }
            for (std::int64_t i = 0; reduction == Reduction::kMean && i < width; ++i)
              out[i] /= static_cast<T>(length);
          }
        });
        return Status();
      });
}

template <class T>
BuiltKernel BuildArgReduce(const KernelRequest& request, const Context& context) {
  const bool largest = static_cast<Reduction>(request.node.Int("reduction")) == Reduction::kMax;
  const bool last = request.node.Int("select_last_index") != 0;
  const Slabs slabs = Slabs::Around(request.layouts[0], {request.node.Int("axis")});
  KernelPlan plan = PlanFor(request, slabs, "scalar");
  const WorkSplit split(context, slabs.outer * slabs.inner, Elements(slabs), plan);
  return MakeKernel(
      std::move(plan), [=, length = slabs.length, inner = slabs.inner](const LaunchArgs& args) {
        split.Run([&](std::int64_t begin, std::int64_t end) {
          for (std::int64_t item = begin; item < end; ++item) {
            const T* const in = args.in<T>(0) + item / inner * length * inner + item % inner;
            std::int64_t best = 0;
            for (std::int64_t i = 1; i < length; ++i) {
              const T value = in[i * inner];
              const T held = in[best * inner];
              const bool wins = std::isnan(value) ? last || !std::isnan(held)
                                                  : (largest ? value > held : value < held) ||
                                                        (last && value == held);
              if (wins) best = i;
            }
            args.out<std::int64_t>()[item] = best;
          }
        });
        return Status();
      });
}

template <class T>
BuiltKernel BuildCumSum(const KernelRequest& request, const Context& context) {
  // Integers combine as unsigned, so that an overflow wraps. Floats combine as doubles, since each
  // result would otherwise carry the rounding of all those before it.
  using Sum = std::conditional_t<std::is_integral_v<T>, std::uint64_t, double>;
  const bool exclusive = request.node.Int("exclusive") != 0;
  const bool multiplies = request.node.op == kernel_op::kCumProd;
  const Slabs slabs = Slabs::Around(request.layouts[0], {request.node.Int("axis")});
  KernelPlan plan = PlanFor(request, slabs, "scalar");
  const std::int64_t strips = CeilDiv(slabs.inner, kWidth);
  const WorkSplit split(context, slabs.outer * strips, Elements(slabs), plan);
  return MakeKernel(std::move(plan),
                    [=, length = slabs.length, inner = slabs.inner](const LaunchArgs& args) {
                      split.Run([&](std::int64_t begin, std::int64_t end) {
                        for (std::int64_t item = begin; item < end; ++item) {
                          const std::int64_t column = item % strips * kWidth;
                          const std::int64_t width = std::min(kWidth, inner - column);
                          const std::int64_t first = item / strips * length * inner + column;
                          Sum sums[kWidth];
                          std::fill_n(sums, width, multiplies ? 1 : 0);
                          for (std::int64_t row = 0; row < length; ++row) {
                            const T* const in = args.in<T>(0) + first + row * inner;
                            T* const out = args.out<T>() + first + row * inner;
                            for (std::int64_t i = 0; i < width; ++i) {
                              const Sum before = sums[i];
                              const auto next = static_cast<Sum>(in[i]);
                              sums[i] = multiplies ? before * next : before + next;
                              out[i] = static_cast<T>(exclusive ? before : sums[i]);
                            }
                          }
                        }
                      });
                      return Status();
                    });
}

using cpu::SoftmaxRows;

void SoftmaxRows(const double* in, double* out, size_t rows, size_t length, bool log) {
  for (size_t row = 0; row < rows; ++row, in += length, out += length) {
    const double top = *std::max_element(in, in + length);
    double sum = 0;
    for (size_t i = 0; i < length; ++i) sum += std::exp(in[i] - top);
    for (size_t i = 0; i < length; ++i)
      out[i] = log ? in[i] - top - std::log(sum) : std::exp(in[i] - top) / sum;
  }
}

template <class T>
BuiltKernel BuildSoftmax(const KernelRequest& request, const Context& context) {
  const bool log = request.node.Int("log") != 0;
  const Slabs slabs =
      Slabs::Around(request.layouts[0], {request.node.Int("axis")}, /*innermost=*/true);
  KernelPlan plan = PlanFor(request, slabs, std::is_same_v<T, float> ? "highway" : "scalar");
  plan.reuses = {{0, 0}};
  const WorkSplit split(context, slabs.outer,
                        Elements(slabs) + 30 * static_cast<double>(slabs.outer), plan);
  return MakeKernel(std::move(plan), [=, length = slabs.length](const LaunchArgs& args) {
    split.Run([&](std::int64_t begin, std::int64_t end) {
      SoftmaxRows(args.in<T>(0) + begin * length, args.out<T>() + begin * length, end - begin,
                  length, log);
    });
    return Status();
  });
}

}  // namespace

KernelDef ReduceKernel() {
  return {TakesComputeType,
          [](const KernelRequest& request, const Context& context) -> Result<BuiltKernel> {
            return VisitComputeType(request.input(0).dtype,
                                    [&]<class T>(T) { return BuildReduce<T>(request, context); });
          }};
}

KernelDef ArgReduceKernel() {
  return {TakesComputeType,
          [](const KernelRequest& request, const Context& context) -> Result<BuiltKernel> {
            return VisitComputeType(request.input(0).dtype, [&]<class T>(T) {
              return BuildArgReduce<T>(request, context);
            });
          }};
}

KernelDef CumSumKernel() {
  return {TakesComputeType,
          [](const KernelRequest& request, const Context& context) -> Result<BuiltKernel> {
            return VisitComputeType(request.input(0).dtype,
                                    [&]<class T>(T) { return BuildCumSum<T>(request, context); });
          }};
}

KernelDef SoftmaxKernel() {
  return {TakesWideFloat, BuildFloat<BuildSoftmax<float>, BuildSoftmax<double>>};
}

}  // namespace greenroom::cpu
