// Winograd's method for constant weights. For each strip of output channels, the points' weights
// lie one after another, so a task reads them in the order of memory.

#include <algorithm>
#include <array>
#include <cmath>
#include <memory>
#include <vector>

#include "device/cpu/conv/packed_convolution.h"
#include "device/cpu/conv/winograd_direct.h"
#include "device/cpu/conv/winograd_tiles.h"
#include "device/cpu/gemm/epilogue.h"
#include "device/cpu/gemm/panel_format.h"
#include "device/cpu/runtime/task_split.h"

namespace greenroom::cpu {
namespace {

using Taps = std::array<float, kWinogradTaps>;

// Taps whose points are not all finite could not be worked out from those. They are packed as they
// are, in the first nine points, with NaN in the rest. Every tile then gets a NaN, and is repaired.
void KeepLostTaps(const float* taps, float* points, std::int64_t stride, std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) {
    const auto own = Spaced<kWinogradPoints>(points + i, stride);
    if (std::ranges::all_of(own, [](const float* point) { return std::isfinite(*point); }))
      continue;
    for (std::int64_t point = 0; point < kWinogradPoints; ++point)
      *own[point] = point < kWinogradTaps ? taps[point * stride + i] : NAN;
  }
}

// Undoes the transform of the weights. What is within its rounding of 0 was 0, which matters beside
// an infinity.
Taps TapsOf(const std::array<const float*, kWinogradPoints>& points) {
  Taps taps;
  constexpr float kInverse[3][4] = {{1, 0, 0, 0}, {0, 1, -1, 0}, {0, 0, 0, 1}};
  for (size_t tap = 0; tap < taps.size(); ++tap) {
    float sum = 0;
    float size = 0;
    for (size_t point = 0; point < points.size(); ++point) {
      const float term =
          kInverse[tap / 3][point / 4] * kInverse[tap % 3][point % 4] * *points[point];
      sum += term;
      size += std::abs(term);
    }
    taps[tap] = std::abs(sum) <= 0x1p-22F * size ? 0 : sum;
    if (std::isnan(*points.back())) taps[tap] = *points[tap];
  }
  return taps;
}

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
        gemm_(tiles_.size, kStrip),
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
  std::int64_t ScratchSize() const { return inputs_.size() + gemm_.size() + kStrip; }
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
      if (!loops_.all_finite({points, kStride}, kWinogradPoints, rows * width))
        KeepLostTaps(taps, points, kStride, rows * width);
      for (std::int64_t point = 0; point < kWinogradPoints; ++point) {
        format_.Fill({points + point * kStride, width}, row, rows, width,
                     packed + WeightsAt(strip, point));
      }
    }
  }

  void Run(const LaunchArgs& args, const TaskSplit::Turn& turn) const {
    float* const inputs = static_cast<float*>(args.workspace) + turn.part * ScratchSize();
    float* const products = inputs + inputs_.size();
    float* const discarded = products + gemm_.size();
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
           .c = products + point * gemm_.stride,
           .c_stride = gemm_.row_stride,
           .bias = biased_ && point == kInAllOutputs ? args.in<float>(2) + strip * kStrip : nullptr,
           .upcoming =
               point + 1 < kWinogradPoints ? weights(strip, point + 1) : weights(next_strip, 0)});
    }
    for (std::int64_t i = 0; i < count; ++i) {
      const auto pixels = tiling_.Outputs(first + i, args.out<float>() + strip * kStrip, discarded);
      if (!transforms_.output(gemm_.Row(products, i).data(), pixels.data(), width))
        Repair(args, first + i, strip);
      for (float* const pixel : pixels) {
        if (pixel != discarded) epilogue_.Apply(args, pixel, pixel - args.out<float>(), width);
      }
    }
  }

  [[gnu::noinline]] void Repair(const LaunchArgs& args, std::int64_t tile,
                                std::int64_t strip) const {
    const std::int64_t width = strips_.SizeOf(strip);
    const float* const weights = args.in<float>(1) + WeightsAt(strip, 0);
    SumDirectly<float>(tiling_.Inputs(tile, args.in<float>(0), zeros_.data()), format_.depth(),
                       tiling_.Outputs<float>(tile, args.out<float>() + strip * kStrip, nullptr),
                       width, biased_ ? args.in<float>(2) + strip * kStrip : nullptr,
                       [&](std::int64_t in, std::int64_t out) {
                         return TapsOf(Spaced<kWinogradPoints>(
                             weights + format_.PositionOf(width, in, out), format_.SizeOf(width)));
                       });
  }

  WorkerPool& workers_;
  const GemmLoops<float> loops_ = GemmLoops<float>::Get();
  const WinogradLoops<float> transforms_ = WinogradLoops<float>::Get();
  const Tiling tiling_;
  const bool biased_;
  const Epilogue<float> epilogue_;
  const PanelFormat format_;
  const Cut strips_;
  const Cut tiles_;
  const PointMatrices inputs_;
  const PointMatrices gemm_;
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
