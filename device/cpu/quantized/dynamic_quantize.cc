#include <cmath>
#include <mutex>

#include "device/cpu/quantized/integer_loops.h"
#include "device/cpu/quantized/quantized_kernels.h"

namespace greenroom::cpu {
namespace {

Result<BuiltKernel> BuildDynamicQuantize(const KernelRequest& request, const Context& context) {
  KernelPlan plan = DensePlan(request, "highway");
  plan.inputs[0] = plan.outputs[0] = Layout::DenseInOrder(
      request.input(0).dims, OutputOrderOr(request, request.layouts[0].MemoryOrder()));
  const std::int64_t count = ElementCount(request.input(0).dims);
  const WorkSplit split(context, count, 50 + 0.3 * static_cast<double>(count), plan);
  return MakeKernel(std::move(plan), [split, loops = IntegerLoops::Get()](const LaunchArgs& args) {
    float lowest = 0;
    float highest = 0;
    std::mutex mutex;
    split.Run([&](std::int64_t begin, std::int64_t end) {
      float low = 0;
      float high = 0;
      loops.extremes(args.in<float>(0) + begin, end - begin, low, high);
      const std::scoped_lock lock(mutex);
      if (low < lowest || std::isnan(low)) lowest = low;
      highest = std::max(highest, high);
    });
    const float scale = highest == lowest ? 1 : (highest - lowest) / 255;
    const float zero = std::fmin(std::fmax(std::nearbyint(-lowest / scale), 0.0F), 255.0F);
    *args.out<float>(1) = scale;
    *args.out<std::uint8_t>(2) = static_cast<std::uint8_t>(zero);
    split.Run([&](std::int64_t begin, std::int64_t end) {
      loops.quantize(args.in<float>(0) + begin, end - begin, scale, zero,
                     args.out<std::uint8_t>() + begin);
    });
    return Status();
  });
}

}  // namespace

KernelDef DynamicQuantizeKernel() { return {Always, BuildDynamicQuantize}; }

}  // namespace greenroom::cpu
