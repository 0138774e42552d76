#include "device/cpu/quantized/integer_loops.h"
#include "device/cpu/quantized/quantized_kernels.h"
#include "graph/kernel_ops/quantized_ops.h"

namespace greenroom::cpu {
namespace {

Result<BuiltKernel> BuildIntegerAdd(const KernelRequest& request, const Context& context) {
  KernelPlan plan = DensePlan(request, "highway int8");
  plan.inputs[0] = plan.inputs[1] = plan.outputs[0] = Layout::DenseInOrder(
      request.input(0).dims, OutputOrderOr(request, request.layouts[0].MemoryOrder()));
  const DType output = request.output().dtype;
  if (output != DType::kFloat32) plan.reuses = {{0, 0}, {0, 1}};
  const std::int64_t count = ElementCount(request.output().dims);
  const WorkSplit split(context, count, 50 + 0.1 * static_cast<double>(count), plan);
  const auto flip = [&](size_t side) -> std::uint8_t {
    return request.input(side).dtype == DType::kInt8 ? 0x80 : 0;
  };
  return MakeKernel(
      std::move(plan),
      [split, output, flips = std::array{flip(0), flip(1)}, low = request.node.Float("low"),
       high = request.node.Float("high"), zero_point = request.node.Int("zero_point"),
       loops = IntegerLoops::Get()](const LaunchArgs& args) {
        const Requantization how{.low = low,
                                 .high = high,
                                 .zero_point = static_cast<std::int32_t>(zero_point),
                                 .output = output};
        split.Run([&](std::int64_t begin, std::int64_t end) {
          const auto side = [&](size_t i) {
            return Addend{args.in<std::uint8_t>(i) + begin, flips[i],
                          args.in<float>(kernel_op::kXZero)[i] + static_cast<float>(flips[i]),
                          args.in<float>(kernel_op::kScales)[i]};
          };
          loops.add(side(0), side(1), how, end - begin,
                    args.out<std::byte>() + begin * static_cast<std::int64_t>(SizeOf(output)));
        });
        return Status();
      });
}

}  // namespace

KernelDef IntegerAddKernel() { return {Always, BuildIntegerAdd}; }

}  // namespace greenroom::cpu
