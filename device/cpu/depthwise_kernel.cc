// Convolutions with a group for each channel, a line of the output at a time.

#include <algorithm>

#include "device/cpu/depthwise_loops.h"
#include "device/cpu/packed_convolution.h"
#include "device/cpu/split_epilogue.h"
#include "device/cpu/task_split.h"
#include "device/cpu/window_axes.h"

namespace greenroom::cpu {
namespace {

class Depthwise {
 public:
  explicit Depthwise(const KernelRequest& request)
      : axes_(ReadWindowAxes(request.node, request.input(0).dims, request.output().dims)),
        channels_(request.output().dims[1]),
        biased_(request.has(2)),
        epilogue_(request.node, /*can_add=*/false) {}

  // `line` counts on through the batch.
  void Run(const LaunchArgs& args, std::int64_t line) const {
    const WindowAxis& y = axes_[1];
    const WindowAxis& x = axes_[2];
    const WindowAxis::Range down = y.TapsInside(line % y.output);
    const std::int64_t in_line = line / y.output * y.input + y.InputAt(line % y.output, down.begin);
    const std::int64_t at = line * x.output * channels_;
    for (std::int64_t window = 0; window < x.output;) {
      const WindowAxis::Range across = x.TapsInside(window);
      const bool inside = down.size() > 0 && across.size() > 0;
      const std::int64_t pixel = inside ? in_line * x.input + x.InputAt(window, across.begin) : 0;
      const std::int64_t tap = inside ? down.begin * x.taps + across.begin : 0;
      const std::int64_t count = across.size() == x.taps ? whole_.end - window : 1;
      loops_.convolve({.windows = count,
                       .channels = channels_,
                       .taps_down = inside ? down.size() : 0,
                       .taps_across = across.size(),
                       .in = args.in<float>(0) + pixel * channels_,
                       .in_down = y.dilation * x.input * channels_,
                       .in_across = x.dilation * channels_,
                       .in_window = x.stride * channels_,
                       .weights = args.in<float>(1) + tap * channels_,
                       .weights_down = x.taps * channels_,
                       .bias = biased_ ? args.in<float>(2) : nullptr,
                       .clamp = epilogue_.clamp(),
                       .out = args.out<float>() + at + window * channels_,
                       .out_window = channels_});
      window += count;
    }
    epilogue_.Finish(args, at, x.output, channels_, channels_);
  }

 private:
  DepthwiseLoops loops_ = DepthwiseLoops::Get();
  WindowAxes axes_;
  WindowAxis::Range whole_ = axes_[2].WholeWindows();
  std::int64_t channels_;
  bool biased_;
  SplitEpilogue epilogue_;
};

}  // namespace

bool SuitsDepthwise(const KernelRequest& request) {
  const Dims& in = request.input(0).dims;
  return in.size() <= 4 && request.node.Int("group") == in[1] &&
         request.output().dims[1] == in[1] && in[1] >= DepthwiseLoops::Get().lanes;
}

BuiltKernel BuildDepthwise(const KernelRequest& request, const Context& context) {
  const Dims& out = request.output().dims;
  const Dims& weights = request.input(1).dims;
  KernelPlan plan = ChannelsLastPlan(request, "highway depthwise");
  Dims order = AllAxes(weights.size());
  std::ranges::rotate(order, order.begin() + 1);
  plan.inputs[1] = Layout::DenseInOrder(weights, order);
  const std::int64_t count = ElementCount(out);
  const std::int64_t taps = ElementCount(weights) / weights[0];
  const TaskSplit split(context, count / out[1] / out.back(),
                        static_cast<double>(count) * static_cast<double>(taps + 20) / 30, plan);
  return MakeKernel(
      std::move(plan), [split, depthwise = Depthwise(request)](const LaunchArgs& args) {
        split.Run([&](const TaskSplit::Turn& turn) { depthwise.Run(args, turn.task); });
        return Status();
      });
}

}  // namespace greenroom::cpu
