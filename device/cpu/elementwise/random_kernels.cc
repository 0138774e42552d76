// Kernels that draw from the counter-based generator.

#include "device/cpu/elementwise/element_functions.h"
#include "device/cpu/runtime/kernels.h"
#include "device/cpu/simd/stream_loops.h"

namespace greenroom::cpu {
namespace {

constexpr double kNanosecondsPerDraw = 0.8;

std::uint32_t StreamOf(const Node& node) { return static_cast<std::uint32_t>(node.Int("stream")); }

Result<BuiltKernel> BuildUniform(const KernelRequest& request, const Context& context) {
  KernelPlan plan = DensePlan(request, "highway");
  const std::int64_t count = ElementCount(request.output().dims);
  const WorkSplit split(context, count, kNanosecondsPerDraw * static_cast<double>(count), plan);
  return MakeKernel(std::move(plan), [split, draw = StreamLoops<float>::Get().draw,
                                      stream = StreamOf(request.node)](const LaunchArgs& args) {
    const RandomStream random = RandomStream::Of(args.in<std::int64_t>(0), stream);
    split.Run([&](std::int64_t begin, std::int64_t end) {
      draw(random, begin, end - begin, args.out<float>() + begin);
    });
    return Status();
  });
}

template <class T>
BuiltKernel BuildDropout(const KernelRequest& request, const Context& context) {
  KernelPlan plan = DensePlan(request, "highway");
  plan.reuses = {{0, 0}};
  const std::int64_t count = ElementCount(request.output().dims);
  const WorkSplit split(context, count, kNanosecondsPerDraw * static_cast<double>(count), plan);
  const ElementFunction<T> multiply = FindElementFunction<T>(Opcode::kMul);
  return MakeKernel(
      std::move(plan), [=, loops = StreamLoops<T>::Get(), ratio = request.node.Float("ratio"),
                        stream = StreamOf(request.node)](const LaunchArgs& args) {
        const RandomStream random = RandomStream::Of(args.in<std::int64_t>(1), stream);
        split.Run([&](std::int64_t begin, std::int64_t end) {
          constexpr std::int64_t kTile = 1024;
          alignas(64) T factors[kTile];
          for (std::int64_t at = begin; at < end; at += kTile) {
            const std::int64_t length = std::min(end - at, std::int64_t{kTile});
            loops.dropout_factors(random, at, length, ratio, factors);
            multiply(args.in<T>(0) + at, factors, factors, args.out<T>() + at, length, 0, 0);
          }
        });
        return Status();
      });
}

}  // namespace

KernelDef RandomUniformKernel() { return {Always, BuildUniform}; }

KernelDef DropoutKernel() {
  return {TakesWideFloat, BuildFloat<BuildDropout<float>, BuildDropout<double>>};
}

}  // namespace greenroom::cpu
