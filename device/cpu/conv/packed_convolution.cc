#include "device/cpu/conv/packed_convolution.h"

#include <algorithm>

#include "device/cpu/conv/window_axes.h"
#include "device/cpu/gemm/gemm_loops.h"
#include "device/cpu/gemm/packed_gemm.h"
#include "graph/kernel_ops/fused_ops.h"

namespace greenroom::cpu {
namespace {

// An input of so few channels is a picture, which is not worth a copy to channels last.
constexpr std::int64_t kMostPlanes = 4;
constexpr const char* kPlanes = "planes";

// Copies each window to a row. An image is `planes` arrays of pixels, which have `channels` each.
class Unfolder {
 public:
  Unfolder(const WindowAxes& axes, std::int64_t planes, std::int64_t channels)
      : axes_(axes), planes_(planes), channels_(channels) {}

  void operator()(const LaunchArgs& args, std::int64_t first, std::int64_t count, float* to,
                  std::int64_t stride) const {
    const auto& [z, y, x] = axes_;
    for (std::int64_t row = first; row < first + count;) {
      const std::int64_t line = row / x.output;
      const std::int64_t begin = row % x.output;
      const Range windows{begin, std::min(x.output, begin + first + count - row)};
      const std::int64_t image = line / y.output / z.output;
      float* part = to + (row - first) * stride;
      for (std::int64_t plane = image * planes_; plane < (image + 1) * planes_; ++plane) {
        for (std::int64_t tap_z = 0; tap_z < z.taps; ++tap_z) {
          const std::int64_t at_z = z.InputAt(line / y.output % z.output, tap_z);
          for (std::int64_t tap_y = 0; tap_y < y.taps; ++tap_y, part += x.taps * channels_) {
            const std::int64_t at_y = y.InputAt(line % y.output, tap_y);
            if (at_z < 0 || at_z >= z.input || at_y < 0 || at_y >= y.input) {
              Clear(windows.size(), x.taps * channels_, part, stride);
              continue;
            }
            const std::int64_t pixel = ((plane * z.input + at_z) * y.input + at_y) * x.input;
            UnfoldLine(args.in<float>(0) + pixel * channels_, windows, part, stride);
          }
        }
      }
      row += windows.size();
    }
  }

 private:
  using Range = WindowAxis::Range;

  static Range Within(Range range, Range bounds) {
    const std::int64_t begin = std::clamp(range.begin, bounds.begin, bounds.end);
    return {begin, std::clamp(range.end, begin, bounds.end)};
  }

  static void Clear(std::int64_t rows, std::int64_t length, float* to, std::int64_t stride) {
    for (std::int64_t row = 0; row < rows; ++row) std::fill_n(to + row * stride, length, 0.0F);
  }

  // `to` is in the row of the first of `windows`.
  void UnfoldLine(const float* line, Range windows, float* to, std::int64_t stride) const {
    const WindowAxis& x = axes_[2];
    const auto copy = [&](Range some, std::int64_t tap, std::int64_t taps) {
      if (some.size() == 0) return;
      loops_.copy({line + x.InputAt(some.begin, tap) * channels_, x.stride * channels_},
                  some.size(), taps * channels_,
                  to + (some.begin - windows.begin) * stride + tap * channels_, stride);
    };
    // The taps of these windows are one stretch of the line.
    const Range whole = Within(whole_, windows);
    copy(whole, 0, x.taps);
    for (const Range edge : {Range{windows.begin, whole.begin}, Range{whole.end, windows.end}}) {
      if (edge.size() == 0) continue;
      Clear(edge.size(), x.taps * channels_, to + (edge.begin - windows.begin) * stride, stride);
      if (x.dilation > 1) {
        for (std::int64_t tap = 0; tap < x.taps; ++tap) {
          copy(Within(x.WindowsInside(tap), edge), tap, 1);
        }
        continue;
      }
      for (std::int64_t window = edge.begin; window < edge.end; ++window) {
        const Range taps = x.TapsInside(window);
        if (taps.size() > 0) copy({window, window + 1}, taps.begin, taps.size());
      }
    }
  }

  GemmLoops<float> loops_ = GemmLoops<float>::Get();
  WindowAxes axes_;
  std::int64_t planes_;
  std::int64_t channels_;
  Range whole_ = axes_[2].dilation == 1 ? axes_[2].WholeWindows() : Range{0, 0};
};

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
  if (!pointwise) problem.gather = Unfolder(axes, planar ? in[1] : 1, planar ? 1 : in[1]);
  return BuildPackedGemm(request, context, std::move(problem), std::move(plan));
}

}  // namespace greenroom::cpu
