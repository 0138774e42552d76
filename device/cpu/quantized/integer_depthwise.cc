// IntegerConv with a group for each channel, a strip of channels along a line of pixels at a time.

#include "device/cpu/conv/packed_convolution.h"
#include "device/cpu/conv/window_axes.h"
#include "device/cpu/gemm/gemm_blocks.h"
#include "device/cpu/quantized/quantized_kernels.h"
#include "device/cpu/quantized/requantizer.h"

namespace greenroom::cpu {
namespace {

using kernel_op::kMostDepthwiseTaps;

constexpr std::int64_t kStrip = Requantization::kStrip;
constexpr std::int64_t kPixelsAtOnce = 32;

class IntegerDepthwise {
 public:
  IntegerDepthwise(const KernelRequest& request, int threads)
      : requantizer_(request),
        axes_(ReadWindowAxes(request.node, request.input(0).dims, request.output().dims)),
        taps_(TapCount(axes_)),
        channels_(request.output().dims[1]),
        strips_(CeilDiv(channels_, kStrip)),
        weight_flip_(request.input(kernel_op::kIntegerWeights).dtype == DType::kUint8 ? 0x80 : 0),
        lines_(Cut::AtMost(request.output().dims[0] * axes_[0].output * axes_[1].output, 14)
                   .SharedBy(threads, strips_, 1, 4)) {}

  std::int64_t tasks() const { return lines_.count * strips_; }

  void Run(const LaunchArgs& args, std::int64_t task) const {
    Strip strip;
    strip.first = task % strips_ * kStrip;
    strip.count = std::min(kStrip, channels_ - strip.first);
    Load(args, strip);
    const std::int64_t block = task / strips_;
    for (std::int64_t i = 0; i < lines_.SizeOf(block); ++i)
      RunLine(args, strip, block * lines_.size + i);
  }

 private:
  struct Strip {
    std::int64_t first;
    std::int64_t count;
    Requantization how;
    alignas(64) std::int32_t weights[kMostDepthwiseTaps * kStrip];
    std::uint8_t padding[kStrip];
  };

  void Load(const LaunchArgs& args, Strip& strip) const {
    requantizer_.Read(args, strip.first, strip.count, strip.how);
    const std::uint8_t zero = Requantizer::ZeroOf(args);
    std::ranges::fill(strip.padding, zero);
    std::int32_t sums[kStrip] = {};
    for (std::int64_t tap = 0; tap < taps_; ++tap) {
      const auto* const from =
          args.in<std::uint8_t>(kernel_op::kIntegerWeights) + tap * channels_ + strip.first;
      std::int32_t* const to = strip.weights + tap * kStrip;
      std::fill(to + strip.count, to + kStrip, 0);
      for (std::int64_t i = 0; i < strip.count; ++i) {
        const int weight =
            static_cast<std::int8_t>(from[i] ^ weight_flip_) - strip.how.weight_zeros[i];
        to[i] = weight & 0xffff;
        sums[i] += weight;
      }
    }
    const int number = requantizer_.is_signed() ? static_cast<std::int8_t>(zero) + 0 : zero;
    for (std::int64_t i = 0; i < kStrip; ++i)
      strip.how.offsets[i] = MinusProduct(strip.how.offsets[i], number, sums[i]);
  }

  void RunLine(const LaunchArgs& args, const Strip& strip, std::int64_t line) const {
    const auto& [z, y, x] = axes_;
    const std::int64_t image = line / y.output / z.output;
    const std::uint8_t* lines[kMostDepthwiseTaps];  // Null in the padding.
    for (std::int64_t tap_z = 0, i = 0; tap_z < z.taps; ++tap_z) {
      const std::int64_t at_z = z.InputAt(line / y.output % z.output, tap_z);
      for (std::int64_t tap_y = 0; tap_y < y.taps; ++tap_y) {
        const std::int64_t at_y = y.InputAt(line % y.output, tap_y);
        const std::int64_t pixel = ((image * z.input + at_z) * y.input + at_y) * x.input;
        lines[i++] = at_z < 0 || at_z >= z.input || at_y < 0 || at_y >= y.input
                         ? nullptr
                         : args.in<std::uint8_t>(0) + pixel * channels_ + strip.first;
      }
    }
    const WindowAxis::Range whole = x.WholeWindows();
    alignas(64) std::int32_t sums[kPixelsAtOnce * kStrip];
    for (std::int64_t first = 0; first < x.output; first += kPixelsAtOnce) {
      const std::int64_t end = std::min(x.output, first + kPixelsAtOnce);
      for (std::int64_t at = first, pixels = 0; at < end; at += pixels) {
        pixels = at >= whole.begin && at < whole.end ? std::min(end, whole.end) - at : 1;
        Sum(strip, lines, at, pixels, sums + (at - first) * kStrip);
      }
      loops_.finish(
          strip.how, sums, nullptr, end - first, strip.count,
          requantizer_.OutputAt(args, (line * x.output + first) * channels_ + strip.first),
          channels_);
    }
  }

  // The same taps of all `pixels` windows are inside the line.
  void Sum(const Strip& strip, const std::uint8_t* const* lines, std::int64_t first,
           std::int64_t pixels, std::int32_t* sums) const {
    const WindowAxis& x = axes_[2];
    const std::uint8_t* inputs[kMostDepthwiseTaps];
    std::int64_t steps[kMostDepthwiseTaps];
    for (std::int64_t tap = 0; tap < taps_; ++lines) {
      for (std::int64_t tap_x = 0; tap_x < x.taps; ++tap_x, ++tap) {
        const std::int64_t at = x.InputAt(first, tap_x);
        const bool is_inside = *lines != nullptr && at >= 0 && at < x.input;
        inputs[tap] = is_inside ? *lines + at * channels_ : strip.padding;
        steps[tap] = is_inside ? x.stride * channels_ : 0;
      }
    }
    loops_.depthwise(
        {taps_, inputs, steps, strip.weights, strip.count, pixels, requantizer_.is_signed()}, sums);
  }

  IntegerLoops loops_ = IntegerLoops::Get();
  Requantizer requantizer_;
  WindowAxes axes_;
  std::int64_t taps_;
  std::int64_t channels_;
  std::int64_t strips_;
  std::uint8_t weight_flip_;
  Cut lines_;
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
  return MakeKernel(std::move(plan), [=](const LaunchArgs& args) {
    split.RunEach([&](int /*part*/, std::int64_t task) { depthwise.Run(args, task); });
    return Status();
  });
}

}  // namespace greenroom::cpu
