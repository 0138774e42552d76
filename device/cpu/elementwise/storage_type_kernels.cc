// Conversions from and to the storage types.

#include "device/cpu/elementwise/storage_type_kernels.h"

#include <array>
#include <cstdint>

#include "graph/kernel_ops/storage_types.h"
#include "graph/tensor/element.h"

namespace greenroom::cpu {
namespace {

// Both operands lie as the input does, if that has no gaps.
KernelPlan PlanInInputOrder(const KernelRequest& request, std::string implementation) {
  const Layout& input = request.layouts[0];
  const Layout layout = Layout::DenseInOrder(input.dims, input.MemoryOrder());
  return {std::move(implementation), {layout}, {layout}};
}

Result<BuiltKernel> BuildDecode(const KernelRequest& request, const Context& context) {
  const bool whole = request.output().dtype == DType::kInt8;
  std::array<std::uint16_t, 256> table{};
  for (size_t code = 0; code < table.size(); ++code) {
    const double value = Decode(static_cast<std::uint8_t>(code), request.input(0).dtype);
    table[code] = whole ? Convert<std::uint8_t>(value) : Convert<BFloat16>(value).bits;
  }
  KernelPlan plan = PlanInInputOrder(request, "table");
  const std::int64_t count = ElementCount(request.output().dims);
  const WorkSplit split(context, count, 0.5 * static_cast<double>(count), plan);
  return MakeKernel(std::move(plan), [=](const LaunchArgs& args) {
    const auto* const codes = args.in<std::uint8_t>(0);
    const auto look_up = [&]<class T>(T* out) {
      split.Run([&](std::int64_t begin, std::int64_t end) {
        std::transform(codes + begin, codes + end, out + begin,
                       [&](std::uint8_t code) { return static_cast<T>(table[code]); });
      });
    };
    whole ? look_up(args.out<std::uint8_t>()) : look_up(args.out<std::uint16_t>());
    return Status();
  });
}

Result<BuiltKernel> BuildEncode(const KernelRequest& request, const Context& context) {
  const bool single = request.input(0).dtype == DType::kFloat32;
  const DType dtype = request.output().dtype;
  const Encoding encoding{request.node.Int("saturate") != 0,
                          static_cast<Encoding::Rounding>(request.node.Int("rounding"))};
  KernelPlan plan = PlanInInputOrder(request, "scalar");
  const std::int64_t count = ElementCount(request.output().dims);
  const WorkSplit split(context, count, 15 * static_cast<double>(count), plan);
  return MakeKernel(std::move(plan), [=](const LaunchArgs& args) {
    split.Run([&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t i = begin; i < end; ++i) {
        const double value = single ? args.in<float>(0)[i] : args.in<double>(0)[i];
        args.out<std::uint8_t>()[i] = Encode(value, dtype, encoding);
      }
    });
    return Status();
  });
}

}  // namespace

KernelDef DecodeKernel() { return {Always, BuildDecode}; }
KernelDef EncodeKernel() { return {TakesWideFloat, BuildEncode}; }

}  // namespace greenroom::cpu
