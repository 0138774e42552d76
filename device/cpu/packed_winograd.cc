// Winograd's method for constant weights. For each strip of output channels, the points' weights
// lie one after another, so a task reads them in the order of memory.

#include <memory>
#include <vector>

#include "device/cpu/epilogue.h"
#include "device/cpu/packed_convolution.h"
#include "device/cpu/panel_format.h"
#include "device/cpu/task_split.h"
#include "device/cpu/winograd_tiles.h"

namespace greenroom::cpu {
namespace {

constexpr std::int64_t kStrip = PanelFormat::kStrip;

// A task takes a block of tiles through one strip. A thread keeps the block's points for the next.
class PackedWinograd final : public Kernel {
 public:
  PackedWinograd(const KernelRequest& request, const Context& context, KernelPlan& plan)
      : workers_(context.workers),
        tiling_(TilingOf(request)),
        biased_(request.has(2)),
        epilogue_(request.node),
        format_(tiling_.in[1]),
        strips_{tiling_.out[1], kStrip, CeilDiv(tiling_.out[1], kStrip)},
        tiles_(Cut::AtMost(tiling_.count(), format_.depth() * strips_.total <= 8192 ? 24 : 54, 2)
                   .SharedBy(workers_.threads(), strips_.count, 2, 12)),
        inputs_(tiles_.size, format_.depth()),
        products_(tiles_.size, kStrip),
        zeros_(format_.depth()),
        split_(context, tiles_.count * strips_.count, Nanoseconds(tiling_), plan) {
    plan.packings = {{1, Bytes(kWinogradPoints * format_.SizeOf(strips_.total) * sizeof(float)),
                      "winograd in " + format_.Name()}};
    plan.workspace = Bytes(split_.parts() * ScratchSize() * sizeof(float));
  }

  Status Launch(const LaunchArgs& args) const override {
    split_.Run([&](const TaskSplit::Turn& turn) { Run(args, turn); });
    return {};
  }

  Status Pack(size_t /*input*/, const Tensor& constant, void* to) const override {
    const int parts = workers_.threads();
    workers_.ParallelFor(parts, [&](int part) {
      for (std::int64_t strip = part; strip < strips_.count; strip += parts) {
        PackStrip(constant, strip, static_cast<float*>(to));
      }
    });
    return {};
  }

 private:
  std::int64_t ScratchSize() const { return inputs_.size() + products_.size() + kStrip; }
  std::int64_t WeightsAt(std::int64_t strip, std::int64_t point) const {
    return kWinogradPoints * format_.SizeOf(strip * kStrip) +
           point * format_.SizeOf(strips_.SizeOf(strip));
  }

  void PackStrip(const Tensor& weights, std::int64_t strip, float* packed) const {
    constexpr std::int64_t kRows = 4;
    constexpr std::int64_t kStride = kRows * kStrip;
    float taps[kWinogradTaps * kStride];
    float points[kWinogradPoints * kStride];
    const Dims& strides = weights.layout().strides;
    const std::int64_t width = strips_.SizeOf(strip);
    for (std::int64_t row = 0; row < format_.depth(); row += kRows) {
      const std::int64_t rows = std::min(kRows, format_.depth() - row);
      for (std::int64_t tap = 0; tap < kWinogradTaps; ++tap) {
        const MatrixView<float> matrix{
            weights.data<float>() + tap / 3 * strides[2] + tap % 3 * strides[3], strides[1],
            strides[0]};
        loops_.copy(matrix.From(row, strip * kStrip), rows, width, taps + tap * kStride, width);
      }
      transforms_.weights(Spaced<kWinogradTaps>(taps, kStride).data(),
                          Spaced<kWinogradPoints>(points, kStride).data(), rows * width);
      for (std::int64_t point = 0; point < kWinogradPoints; ++point) {
        format_.Fill({points + point * kStride, width}, row, rows, width,
                     packed + WeightsAt(strip, point));
      }
    }
  }

  void Run(const LaunchArgs& args, const TaskSplit::Turn& turn) const {
    float* const inputs = static_cast<float*>(args.workspace) + turn.part * ScratchSize();
    float* const products = inputs + inputs_.size();
    float* const discarded = products + products_.size();
    const std::int64_t block = turn.task / strips_.count;
    const std::int64_t strip = turn.task % strips_.count;
    const std::int64_t first = block * tiles_.size;
    const std::int64_t count = tiles_.SizeOf(block);
    const std::int64_t width = strips_.SizeOf(strip);
    if (turn.previous == TaskSplit::kNone || turn.previous / strips_.count != block) {
      for (std::int64_t i = 0; i < count; ++i) {
        transforms_.input(tiling_.Inputs(first + i, args.in<float>(0), zeros_.data()).data(),
                          inputs_.Row(inputs, i).data(), format_.depth());
      }
    }
    const auto weights = [&](std::int64_t of_strip, std::int64_t point) {
      return std::span(args.in<float>(1) + WeightsAt(of_strip, point),
                       static_cast<size_t>(format_.SizeOf(strips_.SizeOf(of_strip))));
    };
    const std::int64_t next_strip =
        turn.next != TaskSplit::kNone ? turn.next % strips_.count : strip;
    for (std::int64_t point = 0; point < kWinogradPoints; ++point) {
      format_.Multiply(
          {.rows = count,
           .columns = width,
           .depth = format_.depth(),
           .a = inputs + point * inputs_.stride,
           .a_stride = inputs_.row_stride,
           .b = weights(strip, point).data(),
           .c = products + point * products_.stride,
           .c_stride = products_.row_stride,
           .bias = biased_ && point == kInAllOutputs ? args.in<float>(2) + strip * kStrip : nullptr,
           .upcoming =
               point + 1 < kWinogradPoints ? weights(strip, point + 1) : weights(next_strip, 0)});
    }
    for (std::int64_t i = 0; i < count; ++i) {
      const auto pixels = tiling_.Outputs(first + i, args.out<float>() + strip * kStrip, discarded);
      transforms_.output(products_.Row(products, i).data(), pixels.data(), width);
      for (float* const pixel : pixels) {
        if (pixel != discarded) epilogue_.Apply(args, pixel, pixel - args.out<float>(), width);
      }
    }
  }

  WorkerPool& workers_;
  const ProductLoops<float> loops_ = ProductLoops<float>::Get();
  const WinogradLoops<float> transforms_ = WinogradLoops<float>::Get();
  const Tiling tiling_;
  const bool biased_;
  const Epilogue<float> epilogue_;
  const PanelFormat format_;
  const Cut strips_;
  const Cut tiles_;
  const PointMatrices inputs_;
  const PointMatrices products_;
  const std::vector<float> zeros_;
  const TaskSplit split_;
};

}  // namespace

BuiltKernel BuildPackedWinograd(const KernelRequest& request, const Context& context) {
  KernelPlan plan = ChannelsLastPlan(request, "highway packed winograd");
  auto kernel = std::make_unique<PackedWinograd>(request, context, plan);
  return {std::move(kernel), std::move(plan)};
}

}  // namespace greenroom::cpu
