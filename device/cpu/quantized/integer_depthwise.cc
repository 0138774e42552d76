// IntegerConv with a group for each channel, a strip of channels along a line of pixels at a time.

#include "device/cpu/conv/packed_convolution.h"
#include "device/cpu/conv/window_axes.h"
#include "device/cpu/gemm/gemm_blocks.h"
#include "device/cpu/quantized/quantized_kernels.h"
#include "device/cpu/quantized/requantizer.h"

namespace greenroom::cpu {
namespace {

using kernel_op::kMostDepthwiseTaps;

constexpr std::int64_t kMostPixels = 7 * IntegerDepthwiseRun::kPixels;

class IntegerDepthwise {
 public:
  IntegerDepthwise(const KernelRequest& request, int threads)
      : requantizer_(request),
        axes_(ReadWindowAxes(request.node, request.input(0).dims, request.output().dims)),
        channels_(request.output().dims[1]),
        strips_(CeilDiv(channels_, Requantization::kStrip)),
        weight_flip_(request.input(kernel_op::kIntegerWeights).dtype == DType::kUint8 ? 0x80 : 0),
        lines_(Cut::AtMost(request.output().dims[0] * axes_[0].output * axes_[1].output, 14)
                   .SharedBy(threads, strips_, 1, 4)) {
    if (axes_[2].output == 1) axes_[2].stride = 1;
    pixels_ = std::clamp<std::int64_t>(2 * kMostPixels / axes_[2].stride, 1, kMostPixels);
  }

  std::int64_t tasks() const { return lines_.count * strips_; }
  // In words, for each thread.
  std::int64_t workspace() const {
    return IntegerDepthwiseRun::PairWords(axes_[2], height_, pixels_);
  }

  void Run(const LaunchArgs& args, int part, std::int64_t task) const {
    Strip strip;
    strip.first = task % strips_ * Requantization::kStrip;
    strip.count = std::min(Requantization::kStrip, channels_ - strip.first);
    strip.pairs = static_cast<std::int32_t*>(args.workspace) + part * workspace();
    Load(args, strip);
    const std::int64_t block = task / strips_;
    for (std::int64_t i = 0; i < lines_.SizeOf(block); ++i)
      RunLine(args, strip, block * lines_.size + i);
  }

 private:
  struct Strip {
    std::int64_t first;
    std::int64_t count;
    std::int32_t* pairs;
    Requantization how;
    alignas(64) std::int32_t weights[kMostDepthwiseTaps * Requantization::kStrip];
    std::uint8_t padding[Requantization::kStrip];
  };

  void Load(const LaunchArgs& args, Strip& strip) const {
    requantizer_.Read(args, strip.first, strip.count, strip.how);
    const std::uint8_t zero = Requantizer::ZeroOf(args);
    std::ranges::fill(strip.padding, zero);
    const std::int64_t width = axes_[2].taps;
    const std::int64_t count = strip.count;
    std::fill_n(strip.weights, CeilDiv(height_, 2) * width * Requantization::kStrip, 0);
    std::int32_t sums[Requantization::kStrip] = {};
    const auto* from = args.in<std::uint8_t>(kernel_op::kIntegerWeights) + strip.first;
    for (std::int64_t line = 0; line < height_; ++line) {
      const int shift = line % 2 == 0 ? 0 : 16;
      for (std::int64_t tap = 0; tap < width; ++tap, from += channels_) {
        std::int32_t* const to = strip.weights + (line / 2 * width + tap) * Requantization::kStrip;
        for (std::int64_t i = 0; i < count; ++i) {
          const int weight =
              static_cast<std::int8_t>(from[i] ^ weight_flip_) - strip.how.weight_zeros[i];
          to[i] |= (weight & 0xffff) << shift;
          sums[i] += weight;
        }
      }
    }
    for (std::int64_t i = 0; i < Requantization::kStrip; ++i)
      strip.how.offsets[i] = MinusProduct(strip.how.offsets[i], zero ^ flip_, sums[i]);
  }

  void RunLine(const LaunchArgs& args, const Strip& strip, std::int64_t line) const {
    const auto& [z, y, x] = axes_;
    const std::int64_t plane = line / y.output;
    const std::int64_t image = plane / z.output;
    IntegerDepthwiseRun::Line lines[kMostDepthwiseTaps];
    for (std::int64_t tap_z = 0, i = 0; tap_z < z.taps; ++tap_z) {
      const std::int64_t at_z = z.InputAt(plane - image * z.output, tap_z);
      for (std::int64_t tap_y = 0; tap_y < y.taps; ++tap_y, ++i) {
        const std::int64_t at_y = y.InputAt(line - plane * y.output, tap_y);
        const std::int64_t pixel = ((image * z.input + at_z) * y.input + at_y) * x.input;
        lines[i] = {strip.padding, 0};
        if (at_z >= 0 && at_z < z.input && at_y >= 0 && at_y < y.input)
          lines[i] = {args.in<std::uint8_t>(0) + pixel * channels_ + strip.first, channels_};
      }
    }
    alignas(64) std::int32_t sums[kMostPixels * Requantization::kStrip];
    for (std::int64_t first = 0; first < x.output; first += pixels_) {
      const std::int64_t pixels = std::min(pixels_, x.output - first);
      loops_.depthwise({std::span(lines, height_), strip.weights, strip.count, x, first, pixels,
                        strip.padding[0], flip_, strip.pairs},
                       sums);
      loops_.finish(
          strip.how, sums, nullptr, pixels, strip.count,
          requantizer_.OutputAt(args, (line * x.output + first) * channels_ + strip.first),
          channels_);
    }
  }

  IntegerLoops loops_ = IntegerLoops::Get();
  Requantizer requantizer_;
  WindowAxes axes_;
  std::int64_t height_ = axes_[0].taps * axes_[1].taps;  // The lines of a window.
  std::int64_t channels_;
  std::int64_t strips_;
  std::uint8_t flip_ = requantizer_.is_signed() ? 0x80 : 0;
  std::uint8_t weight_flip_;
  Cut lines_;
  std::int64_t pixels_;  // Of a line, at once.
};

}  // namespace

BuiltKernel BuildIntegerDepthwise(const KernelRequest& request, const Context& context) {
  KernelPlan plan = ChannelsLastPlan(request, "highway int8 depthwise");
  const Dims& weights = request.input(kernel_op::kIntegerWeights).dims;
  Dims order = AllAxes(weights.size());
  std::ranges::rotate(order, order.begin() + 1);
  plan.inputs[kernel_op::kIntegerWeights] = Layout::DenseInOrder(weights, order);
  const std::int64_t taps = ElementCount(weights) / weights[0];
  const double nanoseconds =
      500 + static_cast<double>(ElementCount(request.output().dims) * (taps + 4)) / 25;
  const IntegerDepthwise depthwise(request, ThreadsFor(nanoseconds, context.workers));
  const WorkSplit split(context, depthwise.tasks(), nanoseconds, plan);
  plan.workspace = Bytes(split.parts() * depthwise.workspace() * sizeof(std::int32_t));
  return MakeKernel(std::move(plan), [=](const LaunchArgs& args) {
    split.RunEach([&](int part, std::int64_t task) { depthwise.Run(args, part, task); });
    return Status();
  });
}

}  // namespace greenroom::cpu
