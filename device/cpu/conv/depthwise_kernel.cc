// Convolutions with a group for each channel, alone or as the rows of a pointwise one.

#include <algorithm>
#include <optional>

#include "device/cpu/conv/depthwise_loops.h"
#include "device/cpu/conv/expansion.h"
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
        channels_(request.input(weights).dims[0]),
        weights_(weights) {
    const Dims& dims = request.input(weights).dims;
    Dims order = AllAxes(dims.size());
    std::ranges::rotate(order, order.begin() + 1);
    plan.inputs[weights] = Layout::DenseInOrder(dims, order);
  }

  const WindowAxes& axes() const { return axes_; }
  std::int64_t taps() const { return TapCount(axes_); }

  // The rows are pixels, which count on through the batch. With `expansion`, the input is its
  // result, and the scratch its ring.
  void Run(const LaunchArgs& args, const Clamp* clamp, const GatheredRows& rows,
           const Expansion* expansion = nullptr) const {
    const auto [first, count, to, stride, ring, is_first] = rows;
    if (expansion != nullptr && is_first) expansion->Clear(ring);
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
        if (expansion == nullptr) {
          run.in += row * x.input * channels_;
        } else {
          for (std::int64_t tap = 0; tap < down.size(); ++tap)
            expansion->Require(args, row + tap, ring);
          const std::int64_t slot = row % expansion->slots();
          run.in = ring + slot * expansion->line_size();
          run.first_wrapped = expansion->slots() - slot;
          run.ring = expansion->slots() * expansion->line_size();
        }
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

bool Expands(const Node& node) { return node.attributes.contains("expansion_low"); }
size_t DepthwiseWeights(const Node& node) { return node.inputs.size() - (Expands(node) ? 4 : 2); }

// It pays where a tensor between would leave the cache, and the pointwise weights stay there.
bool SupportsSeparable(const Graph& graph, const Node& node) {
  Dims wide = graph.type(node.inputs[0]).dims;
  const std::int64_t narrow =
      std::exchange(wide[1], graph.type(node.inputs[DepthwiseWeights(node)]).dims[0]);
  const Dims& out = graph.type(node.outputs[0]).dims;
  if (InputType(graph, node) != DType::kFloat32 || !FillsVectors(wide) ||
      !Epilogue<float>::Supports(node) || wide[1] * out[1] > kCachedWeights)
    return false;
  if (!Expands(node)) return ElementCount(out) / out[1] * wide[1] >= 96 << 10;
  // Each thread computes the lines at the edges of its share again.
  return wide.size() == 4 && node.Ints("dilations")[0] == 1 &&
         wide[2] >= 8 * node.Ints("kernel_shape")[0] && narrow * wide[1] <= kCachedWeights &&
         ElementCount(wide) >= 256 << 10;
}

Result<BuiltKernel> BuildSeparable(const KernelRequest& request, const Context& context) {
  const Dims& out = request.output().dims;
  const size_t weights = DepthwiseWeights(request.node);
  KernelPlan plan = ChannelsLastPlan(request, "highway separable");
  const Depthwise depthwise(request, weights, plan);
  const Clamp clamp{request.node.Float("low"), request.node.Float("high")};
  GemmProblem problem{.rows = ElementCount(out) / out[1],
                      .depth = request.input(weights).dims[0],
                      .columns = out[1],
                      .order = kTapsThenChannels};
  std::optional<Expansion> expansion;
  if (Expands(request.node)) {
    problem.gather_scratch =
        expansion.emplace(request, weights + 2, depthwise.axes(), plan).ring_size();
    problem.pack_for_gather = [packer = *expansion, &workers = context.workers](
                                  const Tensor& constant, float* to) {
      packer.Pack(constant, workers, to);
    };
  }
  problem.gather = [=](const LaunchArgs& args, const GatheredRows& rows) {
    depthwise.Run(args, &clamp, rows, expansion ? &*expansion : nullptr);
  };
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
      depthwise.Run(args, epilogue.clamp(),
                    {turn.task * width, width, args.out<float>() + at, channels});
      epilogue.Finish(args, at, width, channels, channels);
    });
    return Status();
  });
}

KernelDef SeparableConvolutionKernel() { return {SupportsSeparable, BuildSeparable}; }

}  // namespace greenroom::cpu
