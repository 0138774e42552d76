// BlockMatMul and its gradient, which read the same packed weights.

#include <cstring>
#include <span>
#include <vector>

#include "base/errors.h"
#include "device/cpu/gemm/gemm_blocks.h"
#include "device/cpu/gemm/panel_loops.h"
#include "device/cpu/quantized/block_loops.h"
#include "device/cpu/quantized/quantized_kernels.h"
#include "device/cpu/runtime/task_split.h"
#include "graph/kernel_ops/quantized_ops.h"

namespace greenroom::cpu {
namespace {

enum Input : std::uint8_t { kLeft, kCodes, kScales, kZeros };

constexpr std::int64_t kColumns = BlockStrip::kColumns;
constexpr std::int64_t kDequantizedDepth = 128;
constexpr std::int64_t kBlockBytes = 192 << 10;

// Turns `count` rows of `length` items into a strip, in which each is a column.
template <size_t kSize>
void FillStrip(const std::byte* rows, std::int64_t count, std::int64_t length, std::byte* strip) {
  if (count < kColumns) std::memset(strip, 0, length * kColumns * kSize);
  for (std::int64_t i = 0; i < length; ++i) {
    for (std::int64_t column = 0; column < count; ++column)
      std::memcpy(strip + (i * kColumns + column) * kSize, rows + (column * length + i) * kSize,
                  kSize);
  }
}

// Decoding takes as long as reading the weights, and the scales of a model that was trained in
// bfloat16 are exact in that type. A strip of such scales begins with a cache line that has this
// NaN in front, and goes on with their upper halves.
constexpr std::uint32_t kShortScales = 0x7fc0bf16;
constexpr std::int64_t kWordsBeforeShortScales = 16;

void ShortenIfExact(std::span<std::uint32_t> scales) {
  if (scales[0] == kShortScales) ++scales[0];  // Another NaN.
  std::uint32_t all = 0;
  for (const std::uint32_t scale : scales) all |= scale;
  if ((all & 0xffff) != 0) return;
  std::vector<std::uint16_t> halves(scales.size());
  for (size_t i = 0; i < scales.size(); ++i)
    halves[i] = static_cast<std::uint16_t>(scales[i] >> 16);
  std::memcpy(&scales[kWordsBeforeShortScales], halves.data(), scales.size_bytes() / 2);
  scales[0] = kShortScales;
}

class BlockKernel : public Kernel {
 public:
  BlockKernel(const KernelRequest& request, const Context& context, KernelPlan& plan)
      : workers_(context.workers),
        bits_(request.node.Int("bits")),
        block_(request.input(kCodes).dims[2] * 8 / bits_),
        blocks_(request.input(kCodes).dims[1]),
        columns_(request.input(kCodes).dims[0]),
        strips_(CeilDiv(columns_, kColumns)) {
    constexpr const char* kFormats[] = {"strips of words", "strips of scales", "strips of bytes"};
    for (const size_t input : {kCodes, kScales, kZeros}) {
      if (!request.has(input)) continue;
      const Bytes strip(request.input(input).bytes().count() / columns_ * kColumns);
      plan.packings.push_back({input, Bytes(strip.count() * strips_), kFormats[input - kCodes],
                               Packing::Slices{0, kColumns, strip}});
    }
  }

  Status Pack(size_t input, const Tensor& constant, void* to) const override {
    GR_ASSIGN(const Tensor rows, constant.Dense());
    const std::int64_t count = rows.dims()[0];
    const auto size = static_cast<std::int64_t>(rows.type().bytes().count()) / count;
    const int parts = ThreadsFor(static_cast<double>(count * size) / 4, workers_);
    const std::int64_t strips = CeilDiv(count, kColumns);
    workers_.ParallelFor(parts, [&](int part) {
      for (std::int64_t i = strips * part / parts; i < strips * (part + 1) / parts; ++i) {
        const std::int64_t first = i * kColumns;
        (input == kZeros ? FillStrip<1> : FillStrip<4>)(rows.data<std::byte>() + first * size,
                                                        std::min(kColumns, count - first),
                                                        input == kZeros ? size : size / 4,
                                                        static_cast<std::byte*>(to) + first * size);
        if (input == kScales)
          ShortenIfExact({static_cast<std::uint32_t*>(to) + first * blocks_,
                          static_cast<size_t>(kColumns * blocks_)});
      }
    });
    return {};
  }

 protected:
  BlockStrip StripAt(const LaunchArgs& args, std::int64_t column) const {
    const auto* const zeros = args.in<std::uint8_t>(kZeros);
    const auto* const scales = args.in<std::uint32_t>(kScales) + column * blocks_;
    return {args.in<std::int32_t>(kCodes) + column * blocks_ * block_ * bits_ / 32,
            reinterpret_cast<const float*>(scales),
            zeros != nullptr ? zeros + column * blocks_ : nullptr,
            block_,
            bits_,
            *scales == kShortScales
                ? reinterpret_cast<const std::uint16_t*>(scales + kWordsBeforeShortScales)
                : nullptr};
  }

  const BlockLoops loops_ = BlockLoops::Get();
  const PanelLoops panels_ = PanelLoops::Get();
  WorkerPool& workers_;
  const std::int64_t bits_;
  const std::int64_t block_;
  const std::int64_t blocks_;
  const std::int64_t columns_;
  const std::int64_t strips_;
};

// A task takes a strip of columns and a block of rows. It multiplies integers if it may round the
// left side, and otherwise turns a part of its strip into floats at a time.
class BlockMatMul final : public BlockKernel {
 public:
  BlockMatMul(const KernelRequest& request, const Context& context, KernelPlan& plan)
      : BlockKernel(request, context, plan),
        depth_(request.input(kLeft).dims.back()),
        chunks_(request.node.Int("quantizes_left") != 0 && block_ % Chunk::kLength == 0
                    ? CeilDiv(depth_, Chunk::kLength)
                    : 0),
        rows_(Cut::AtMost(ElementCount(request.output().dims) / columns_,
                          std::max<std::int64_t>(kBlockBytes / depth_ / (chunks_ > 0 ? 1 : 2), 48),
                          24)),
        rounding_(context, rows_.total, static_cast<double>(rows_.total * chunks_) * 15, plan),
        split_(context, rows_.count * strips_, Nanoseconds(), plan) {
    plan.workspace = Bytes(rows_.total * chunks_ * sizeof(Chunk));
  }

  Status Launch(const LaunchArgs& args) const override {
    auto* const chunks = static_cast<Chunk*>(args.workspace);
    rounding_.Run([&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t row = begin; chunks_ > 0 && row < end; ++row)
        loops_.quantize(args.in<float>(kLeft) + row * depth_, depth_, bits_,
                        chunks + row * chunks_);
    });
    split_.Run([&](const TaskSplit::Turn& turn) { Run(args, turn.task); });
    return {};
  }

 private:
  double Nanoseconds() const {
    return 200 + static_cast<double>(rows_.total + 4) * static_cast<double>(strips_ * kColumns) *
                     static_cast<double>(depth_) / (chunks_ > 0 ? 130 : 40);
  }

  void Run(const LaunchArgs& args, std::int64_t task) const {
    const std::int64_t column = task % strips_ * kColumns;
    const std::int64_t columns = std::min(kColumns, columns_ - column);
    const std::int64_t row = task / strips_ * rows_.size;
    const std::int64_t rows = rows_.SizeOf(task / strips_);
    const BlockStrip strip = StripAt(args, column);
    float* const c = args.out<float>() + row * columns_ + column;
    if (chunks_ > 0) {
      return loops_.multiply(static_cast<const Chunk*>(args.workspace) + row * chunks_, rows,
                             chunks_, strip, columns, c, columns_);
    }
    alignas(64) float panels[kDequantizedDepth * kColumns];
    // A last panel is only as wide as its columns need, so a strip that is not whole goes by
    // vectors.
    const std::int64_t width =
        columns == kColumns ? std::min(panels_.width, kColumns) : panels_.lanes;
    for (std::int64_t k = 0; k < depth_; k += kDequantizedDepth) {
      const std::int64_t depth = std::min(kDequantizedDepth, depth_ - k);
      loops_.dequantize(strip, k, depth, width, panels);
      const std::int64_t step = columns == kColumns ? kColumns : width;
      for (std::int64_t first = 0; first < columns; first += step) {
        panels_.multiply({.rows = rows,
                          .columns = std::min(step, columns - first),
                          .depth = depth,
                          .a = args.in<float>(kLeft) + row * depth_ + k,
                          .a_stride = depth_,
                          .b = panels + first * depth,
                          .c = c + first,
                          .c_stride = columns_,
                          .addend = k > 0 ? c + first : nullptr});
      }
    }
  }

  const std::int64_t depth_;
  const std::int64_t chunks_;  // In a row of the left side, if that is rounded.
  const Cut rows_;
  const WorkSplit rounding_;
  const TaskSplit split_;
};

// A task takes a stretch of the weights' depth and a block of rows, and meets a few strips at a
// time.
class BlockMatMulGrad final : public BlockKernel {
 public:
  BlockMatMulGrad(const KernelRequest& request, const Context& context, KernelPlan& plan)
      : BlockKernel(request, context, plan),
        depth_(request.output().dims.back()),
        stretches_(CeilDiv(depth_, kStretch)),
        rows_(Cut::AtMost(ElementCount(request.output().dims) / depth_, 264, 24)),
        split_(context, rows_.count * stretches_,
               200 + static_cast<double>((rows_.total + 20) * columns_ * depth_) / 40, plan) {}

  Status Launch(const LaunchArgs& args) const override {
    split_.Run([&](const TaskSplit::Turn& turn) { Run(args, turn.task); });
    return {};
  }

 private:
  static constexpr std::int64_t kStretch = 64;

  // As panels of `columns` rows.
  void Turn(const LaunchArgs& args, std::int64_t first, std::int64_t columns, std::int64_t start,
            std::int64_t length, float* panels) const {
    const std::int64_t padded = CeilDiv(length, panels_.lanes) * panels_.lanes;
    alignas(64) float strip[kStretch * kColumns];
    std::fill(strip + length * kColumns, strip + padded * kColumns, 0.0F);
    for (std::int64_t done = 0; done < columns; done += kColumns) {
      loops_.dequantize(StripAt(args, first + done), start, length, kColumns, strip);
      for (std::int64_t panel = 0; panel < padded; panel += panels_.width) {
        const std::int64_t width = std::min(panels_.width, padded - panel);
        for (std::int64_t i = 0; i < std::min(kColumns, columns - done); ++i) {
          float* const row = panels + panel * columns + (done + i) * width;
          for (std::int64_t k = 0; k < width; ++k) row[k] = strip[(panel + k) * kColumns + i];
        }
      }
    }
  }

  void Run(const LaunchArgs& args, std::int64_t task) const {
    const std::int64_t start = task % stretches_ * kStretch;
    const std::int64_t length = std::min(kStretch, depth_ - start);
    const std::int64_t row = task / stretches_ * rows_.size;
    float* const c = args.out<float>() + row * depth_ + start;
    alignas(64) float panels[kDequantizedDepth * kStretch];
    for (std::int64_t first = 0; first < columns_; first += kDequantizedDepth) {
      const std::int64_t columns = std::min(kDequantizedDepth, columns_ - first);
      Turn(args, first, columns, start, length, panels);
      panels_.multiply({.rows = rows_.SizeOf(task / stretches_),
                        .columns = length,
                        .depth = columns,
                        .a = args.in<float>(kLeft) + row * columns_ + first,
                        .a_stride = columns_,
                        .b = panels,
                        .c = c,
                        .c_stride = depth_,
                        .addend = first > 0 ? c : nullptr});
    }
  }

  const std::int64_t depth_;
  const std::int64_t stretches_;
  const Cut rows_;
  const TaskSplit split_;
};

Result<BuiltKernel> BuildBlockMatMul(const KernelRequest& request, const Context& context) {
  KernelPlan plan = DensePlan(request, Format("highway int{} blocks", request.node.Int("bits")));
  std::unique_ptr<Kernel> kernel;
  if (request.node.op == kernel_op::kBlockMatMul) {
    kernel = std::make_unique<BlockMatMul>(request, context, plan);
  } else {
    kernel = std::make_unique<BlockMatMulGrad>(request, context, plan);
  }
  return BuiltKernel{std::move(kernel), std::move(plan)};
}

}  // namespace

KernelDef BlockMatMulKernel() { return {Always, BuildBlockMatMul}; }

}  // namespace greenroom::cpu
