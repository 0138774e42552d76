#include "device/cpu/conv/packed_convolution.h"

#include <algorithm>

#include "device/cpu/conv/unfolder.h"
#include "device/cpu/conv/window_axes.h"
#include "device/cpu/gemm/packed_gemm.h"
#include "graph/kernel_ops/fused_ops.h"

namespace greenroom::cpu {
namespace {

// An input of so few channels is a picture, which is not worth a copy to channels last.
constexpr std::int64_t kMostPlanes = 4;
constexpr const char* kPlanes = "planes";

Layout PlanesThenTaps(const Layout& weights) {
  Dims order = AllAxes(weights.rank());
  std::ranges::rotate(order, order.begin() + 1);
  return weights.Transposed(order);
}

}  // namespace

Layout TapsThenChannels(const Layout& weights) {
  Dims order = AllAxes(weights.rank());
  std::swap(order[0], order[1]);
  std::ranges::rotate(order, order.begin() + 2);
  return weights.Transposed(order);
}

BuiltKernel BuildPackedConvolution(const KernelRequest& request, const Context& context) {
  const Dims& in = request.input(0).dims;
  const Dims& out = request.output().dims;
  const WindowAxes axes = ReadWindowAxes(request.node, in, out);
  const bool pointwise = std::ranges::all_of(axes, [](const WindowAxis& axis) {
    return axis.taps == 1 && axis.stride == 1 && axis.padding == 0 && axis.input == axis.output;
  });
  const bool planar = request.planned != nullptr
                          ? request.planned->packings[0].format.find(kPlanes) != std::string::npos
                          : !pointwise && in[1] <= kMostPlanes && request.layouts[0].IsDense();
  const bool rounds = request.node.attributes.contains(kernel_op::kRoundsToBfloat16);
  const char* const name = pointwise ? "highway packed" : "highway unfolded";
  KernelPlan plan = ChannelsLastPlan(request, rounds ? "highway bfloat16" : name);
  if (planar) plan.inputs[0] = Layout::Dense(in);

  GemmProblem problem{.rows = out[0] * OutputCount(axes),
                      .depth = in[1] * TapCount(axes),
                      .columns = out[1],
                      .order = planar ? WeightOrder{PlanesThenTaps, kPlanes} : kTapsThenChannels,
                      .row_stride = in[1],
                      .bfloat16 = rounds};
  if (!pointwise) {
    constexpr std::int64_t kElement = sizeof(float);
    const Unfolder unfolder(axes, planar ? in[1] : 1, (planar ? 1 : in[1]) * kElement);
    problem.gather = [unfolder](const LaunchArgs& args, const GatheredRows& rows) {
      unfolder.Unfold(args.inputs[0], 0, {rows.first, rows.first + rows.count}, rows.to,
                      rows.stride * kElement);
    };
  }
  return BuildPackedGemm(request, context, std::move(problem), std::move(plan));
}

}  // namespace greenroom::cpu
