// Convolutions with a group for each channel, alone or as the rows of a pointwise one.

#include <algorithm>

#include "device/cpu/conv/depthwise_loops.h"
#include "device/cpu/conv/packed_convolution.h"
#include "device/cpu/conv/window_axes.h"
#include "device/cpu/gemm/packed_gemm.h"
#include "device/cpu/gemm/split_epilogue.h"
#include "device/cpu/runtime/task_split.h"

namespace greenroom::cpu {
namespace {

class Depthwise {
 public:
  // The weights are input `weights`, and the bias is the next. It notes their layout in `plan`.
  Depthwise(const KernelRequest& request, size_t weights, KernelPlan& plan)
      : axes_(ReadWindowAxes(request.node, request.input(0).dims, request.output().dims)),
        channels_(request.input(0).dims[1]),
        weights_(weights) {
    const Dims& dims = request.input(weights).dims;
    Dims order = AllAxes(dims.size());
    std::ranges::rotate(order, order.begin() + 1);
    plan.inputs[weights] = Layout::DenseInOrder(dims, order);
  }

  std::int64_t taps() const { return TapCount(axes_); }

  // Writes `count` pixels, `stride` apart. `first` counts on through the batch.
  void Run(const LaunchArgs& args, const Clamp* clamp, std::int64_t first, std::int64_t count,
           float* to, std::int64_t stride) const {
    const WindowAxis& y = axes_[1];
    const WindowAxis& x = axes_[2];
    for (std::int64_t done = 0; done < count;) {
      const std::int64_t line = (first + done) / x.output;
      const std::int64_t window = (first + done) % x.output;
      const WindowAxis::Range down = y.TapsInside(line % y.output);
      const std::int64_t row = line / y.output * y.input + y.InputAt(line % y.output, down.begin);
      DepthwiseRun run{.windows = std::min(x.output - window, count - done),
                       .channels = channels_,
                       .taps_down = down.size(),
                       .in = args.in<float>(0),
                       .in_down = y.dilation * x.input * channels_,
                       .in_across = x.dilation * channels_,
                       .in_window = x.stride * channels_,
                       .weights = args.in<float>(weights_),
                       .weights_down = x.taps * channels_,
                       .bias = args.in<float>(weights_ + 1),
                       .clamp = clamp,
                       .out = to + done * stride,
                       .out_window = stride};
      if (down.size() > 0) {
        run.in += row * x.input * channels_;
        run.weights += down.begin * run.weights_down;
      }
      if (slide_ != nullptr) {
        slide_({run, x.InputAt(window, 0), x.input});
      } else {
        NarrowToSameTaps(window, run);
        loops_.convolve(run);
      }
      done += run.windows;
    }
  }

 private:
  // Keeps those of the run's windows that have the first one's taps inside the image.
  void NarrowToSameTaps(std::int64_t window, DepthwiseRun& run) const {
    const WindowAxis& x = axes_[2];
    const WindowAxis::Range across = x.TapsInside(window);
    run.windows = across.size() == x.taps ? std::min(whole_.end - window, run.windows) : 1;
    run.taps_across = across.size();
    if (across.size() == 0) return;
    run.in += x.InputAt(window, across.begin) * channels_;
    run.weights += across.begin * channels_;
  }

  DepthwiseLoops loops_ = DepthwiseLoops::Get();
  WindowAxes axes_;
  DepthwiseLoops::Slide slide_ =
      axes_[2].dilation == 1 ? loops_.find_slide(axes_[2].taps, axes_[2].stride) : nullptr;
  WindowAxis::Range whole_ = axes_[2].WholeWindows();
  std::int64_t channels_;
  size_t weights_;
};

bool FillsVectors(const Dims& input) {
  return input.size() <= 4 && input[1] >= DepthwiseLoops::Get().lanes;
}

// It pays where the tensor between would leave the cache, and the pointwise weights stay there.
bool SupportsSeparable(const Graph& graph, const Node& node) {
  const Dims& in = graph.type(node.inputs[0]).dims;
  const Dims& out = graph.type(node.outputs[0]).dims;
  return InputType(graph, node) == DType::kFloat32 && FillsVectors(in) &&
         Epilogue<float>::Supports(node) && in[1] * out[1] <= kCachedWeights &&
         ElementCount(out) / out[1] * in[1] >= 96 << 10;
}

Result<BuiltKernel> BuildSeparable(const KernelRequest& request, const Context& context) {
  const Dims& out = request.output().dims;
  const size_t weights = request.node.inputs.size() - 2;
  KernelPlan plan = ChannelsLastPlan(request, "highway separable");
  const Depthwise depthwise(request, weights, plan);
  const Clamp clamp{request.node.Float("low"), request.node.Float("high")};
  GemmProblem problem{.rows = ElementCount(out) / out[1],
                      .depth = request.input(0).dims[1],
                      .columns = out[1],
                      .order = kTapsThenChannels,
                      .gather = [=](const LaunchArgs& args, std::int64_t first, std::int64_t count,
                                    float* to, std::int64_t stride) {
                        depthwise.Run(args, &clamp, first, count, to, stride);
                      }};
  return BuildPackedGemm(request, context, std::move(problem), std::move(plan));
}

}  // namespace

bool SuitsDepthwise(const KernelRequest& request) {
  const Dims& in = request.input(0).dims;
  return request.node.Int("group") == in[1] && request.output().dims[1] == in[1] &&
         FillsVectors(in);
}

BuiltKernel BuildDepthwise(const KernelRequest& request, const Context& context) {
  const Dims& out = request.output().dims;
  KernelPlan plan = ChannelsLastPlan(request, "highway depthwise");
  const Depthwise depthwise(request, 1, plan);
  const std::int64_t count = ElementCount(out);
  const std::int64_t channels = out[1];
  const std::int64_t width = out.back();
  const TaskSplit lines(
      context, count / channels / width,
      static_cast<double>(count) * static_cast<double>(depthwise.taps() + 20) / 30, plan);
  const SplitEpilogue epilogue(request.node, /*can_add=*/false);
  return MakeKernel(std::move(plan), [=](const LaunchArgs& args) {
    lines.Run([&](const TaskSplit::Turn& turn) {
      const std::int64_t at = turn.task * width * channels;
      depthwise.Run(args, epilogue.clamp(), turn.task * width, width, args.out<float>() + at,
                    channels);
      epilogue.Finish(args, at, width, channels, channels);
    });
    return Status();
  });
}

KernelDef SeparableConvolutionKernel() { return {SupportsSeparable, BuildSeparable}; }

}  // namespace greenroom::cpu
