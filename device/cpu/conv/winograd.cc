#include "device/cpu/conv/winograd.h"

#include <array>

#include "device/cpu/conv/winograd_direct.h"
#include "device/cpu/conv/winograd_loops.h"
#include "device/cpu/conv/winograd_tiles.h"
#include "device/cpu/gemm/epilogue.h"
#include "device/cpu/gemm/gemm_blocks.h"
#include "device/cpu/nn/batch_sum.h"
#include "graph/kernel_ops/training_ops.h"

namespace greenroom::cpu {
namespace {

// The output's channels go in slabs. For each, the threads transform its weights, and then take
// blocks of tiles from pixels to points, through the matmuls, and back.
template <class T>
class Convolution final : public Kernel {
 public:
  Convolution(const KernelRequest& request, const Context& context, KernelPlan& plan)
      : tiling_(TilingOf(request)),
        turned_(request.node.op == kernel_op::kConvInputGrad),
        biased_(request.has(2)),
        weights_(request.layouts[1].Transposed(turned_ ? Dims{0, 1, 2, 3} : Dims{1, 0, 2, 3})),
        epilogue_(request.node),
        depth_(tiling_.in[1]),
        slabs_(
            Cut::AtMost(tiling_.out[1], std::clamp<std::int64_t>(kSlabSize / depth_, 64, 256), 64)),
        tiles_(Cut::AtMost(tiling_.count(), 36, 2).SharedBy(context.workers.threads(), 1, 2, 12)),
        // Pieces of the weights are long in the direction in which their elements lie closest.
        piece_rows_(Cut::AtMost(depth_, weights_.strides[0] < weights_.strides[1] ? 64 : 8, 4)),
        piece_columns_(std::min(slabs_.size,
                                weights_.strides[0] < weights_.strides[1] ? kColumnPadding : 128)),
        point_stride_(slabs_.size / kColumnPadding * PanelStride(depth_) | kColumnPadding),
        inputs_(tiles_.size, depth_),
        gemm_(tiles_.size, slabs_.size),
        zeros_(depth_),
        weight_split_(context, piece_rows_.count * CeilDiv(slabs_.size, piece_columns_),
                      6 * static_cast<double>(depth_ * slabs_.size), plan),
        tile_split_(context, tiles_.count, Nanoseconds(tiling_), plan) {
    plan.workspace = Bytes(ScratchOffset(tile_split_.parts()) * sizeof(T));
  }

  Status Launch(const LaunchArgs& args) const override {
    for (std::int64_t slab = 0; slab < slabs_.count; ++slab) {
      weight_split_.Run([&](std::int64_t begin, std::int64_t end) {
        for (std::int64_t piece = begin; piece < end; ++piece) TransformWeights(args, slab, piece);
      });
      tile_split_.RunEach([&](int part, std::int64_t block) { Convolve(args, slab, block, part); });
    }
    return {};
  }

 private:
  static constexpr std::int64_t kSlabSize = 1 << 15;  // For each point.
  static constexpr std::int64_t kPieceSize = 1024;

  // The transformed weights come first in the workspace.
  std::int64_t ScratchOffset(int part) const {
    return kWinogradPoints * point_stride_ + part * (inputs_.size() + gemm_.size() + slabs_.size);
  }

  void TransformWeights(const LaunchArgs& args, std::int64_t slab, std::int64_t piece) const {
    const std::int64_t row = piece % piece_rows_.count * piece_rows_.size;
    const std::int64_t rows = piece_rows_.SizeOf(piece % piece_rows_.count);
    const std::int64_t first = piece / piece_rows_.count * piece_columns_;
    const std::int64_t columns = std::min(piece_columns_, slabs_.SizeOf(slab) - first);
    if (columns <= 0) return;
    constexpr std::int64_t kStride = kPieceSize + kColumnPadding;
    alignas(64) T taps[kWinogradTaps * kStride];
    const Dims& strides = weights_.strides;
    for (std::int64_t tap = 0; tap < kWinogradTaps; ++tap) {
      const MatrixView<T> matrix{args.in<T>(1) + tap / 3 * strides[2] + tap % 3 * strides[3],
                                 strides[0], strides[1]};
      loops_.pack_panels(matrix.From(row, slab * slabs_.size + first), rows, columns,
                         taps + (turned_ ? kWinogradTaps - 1 - tap : tap) * kStride,
                         rows * kColumnPadding);
    }
    for (std::int64_t column = 0; column < columns; column += kColumnPadding) {
      T* const to = static_cast<T*>(args.workspace) +
                    (first + column) / kColumnPadding * PanelStride(depth_) + row * kColumnPadding;
      transforms_.weights(Spaced<kWinogradTaps>(taps + column * rows, kStride).data(),
                          Spaced<kWinogradPoints>(to, point_stride_).data(), rows * kColumnPadding);
    }
  }

  void Convolve(const LaunchArgs& args, std::int64_t slab, std::int64_t block, int part) const {
    const T* const weights = static_cast<T*>(args.workspace);
    T* const inputs = static_cast<T*>(args.workspace) + ScratchOffset(part);
    T* const products = inputs + inputs_.size();
    T* const discarded = products + gemm_.size();
    const std::int64_t first = block * tiles_.size;
    const std::int64_t count = tiles_.SizeOf(block);
    const std::int64_t channel = slab * slabs_.size;
    const std::int64_t width = slabs_.SizeOf(slab);
    for (std::int64_t i = 0; i < count; ++i) {
      transforms_.input(tiling_.Inputs(first + i, args.in<T>(0), zeros_.data()).data(),
                        inputs_.Row(inputs, i).data(), depth_);
    }
    for (std::int64_t point = 0; point < kWinogradPoints; ++point) {
      loops_.multiply(
          {.rows = count,
           .columns = width,
           .depth = depth_,
           .a = {inputs + point * inputs_.stride, inputs_.row_stride},
           .b = weights + point * point_stride_,
           .b_stride = kColumnPadding,
           .c = products + point * gemm_.stride,
           .c_stride = gemm_.row_stride,
           .start = biased_ && point == kInAllOutputs ? args.in<T>(2) + channel : nullptr,
           .b_panel_stride = PanelStride(depth_)});
    }
    for (std::int64_t i = 0; i < count; ++i) {
      const auto pixels = tiling_.Outputs(first + i, args.out<T>() + channel, discarded);
      if (!transforms_.output(gemm_.Row(products, i).data(), pixels.data(), width))
        Repair(args, first + i, channel, width);
      for (T* const pixel : pixels) {
        if (pixel != discarded) epilogue_.Apply(args, pixel, pixel - args.out<T>(), width);
      }
    }
  }

  [[gnu::noinline]] void Repair(const LaunchArgs& args, std::int64_t tile, std::int64_t channel,
                                std::int64_t width) const {
    const Dims& strides = weights_.strides;
    // Around dy there is no padding, only nothing.
    SumDirectly<T>(
        tiling_.Inputs<const T>(tile, args.in<T>(0), turned_ ? nullptr : zeros_.data()), depth_,
        tiling_.Outputs<T>(tile, args.out<T>() + channel, nullptr), width,
        biased_ ? args.in<T>(2) + channel : nullptr, [&](std::int64_t in, std::int64_t out) {
          const T* const first = args.in<T>(1) + in * strides[0] + (channel + out) * strides[1];
          std::array<T, kWinogradTaps> taps;
          for (std::int64_t tap = 0; tap < kWinogradTaps; ++tap) {
            taps[turned_ ? kWinogradTaps - 1 - tap : tap] =
                first[tap / 3 * strides[2] + tap % 3 * strides[3]];
          }
          return taps;
        });
  }

  const GemmLoops<T> loops_ = GemmLoops<T>::Get();
  const WinogradLoops<T> transforms_ = WinogradLoops<T>::Get();
  const Tiling tiling_;
  const bool turned_;
  const bool biased_;
  const Layout weights_;  // As [channels read, channels written, 3, 3].
  const Epilogue<T> epilogue_;
  const std::int64_t depth_;
  const Cut slabs_;
  const Cut tiles_;
  const Cut piece_rows_;
  const std::int64_t piece_columns_;
  const std::int64_t point_stride_;
  const PointMatrices inputs_;
  const PointMatrices gemm_;
  const std::vector<T> zeros_;
  const WorkSplit weight_split_;
  const WorkSplit tile_split_;
};

// A task sums the matmuls of dy's points and x's for one block of the weights.
template <class T>
class WeightProduct {
 public:
  // `threads` share each chunk of the batch.
  WeightProduct(const Tiling& tiling, int threads)
      : tiling_(tiling),
        columns_(Cut::AtMost(tiling.in[1], kSide, kColumnPadding)),
        rows_(Cut::AtMost(tiling.out[1], kSide, 2).SharedBy(threads, columns_.count, 2, 32)),
        gradients_(kDepth, rows_.size),
        inputs_(kDepth, columns_.size),
        sums_(rows_.size, columns_.size),
        zeros_(std::max(rows_.size, columns_.size)) {}

  std::int64_t tasks() const { return rows_.count * columns_.count; }
  std::int64_t workspace() const { return gradients_.size() + inputs_.size() + sums_.size(); }

  void Run(const T* dy, const T* x, WindowAxis::Range images, std::int64_t task, T* gradients,
           T* dw) const {
    T* const inputs = gradients + gradients_.size();
    T* const sums = inputs + inputs_.size();
    const std::int64_t row = task / columns_.count * rows_.size;
    const std::int64_t rows = rows_.SizeOf(task / columns_.count);
    const std::int64_t column = task % columns_.count * columns_.size;
    const std::int64_t columns = columns_.SizeOf(task % columns_.count);
    const Cut depth = Cut::AtMost(images.size() * tiling_.per_image, kDepth);
    for (std::int64_t step = 0; step < depth.count; ++step) {
      for (std::int64_t i = 0; i < depth.SizeOf(step); ++i) {
        const std::int64_t tile = images.begin * tiling_.per_image + step * depth.size + i;
        const auto points = inputs_.Row(inputs, i);
        transforms_.input(tiling_.Inputs(tile, x + column, zeros_.data()).data(), points.data(),
                          columns);
        for (T* const point : points) std::fill(point + columns, point + PaddedColumns(columns), 0);
        transforms_.output_gradient(tiling_.Outputs(tile, dy + row, zeros_.data()).data(),
                                    gradients_.Row(gradients, i).data(), rows);
      }
      for (std::int64_t point = 0; point < kWinogradPoints; ++point) {
        T* const sum = sums + point * sums_.stride;
        loops_.multiply({rows,
                         columns,
                         depth.SizeOf(step),
                         {gradients + point * gradients_.stride, 1, gradients_.row_stride},
                         inputs + point * inputs_.stride,
                         inputs_.row_stride,
                         sum,
                         sums_.row_stride,
                         step > 0 ? sum : nullptr,
                         sums_.row_stride});
      }
    }
    T* const block = dw + row * kWinogradTaps * columns_.total + column;
    for (std::int64_t r = 0; r < rows; ++r) {
      const auto taps =
          Spaced<kWinogradTaps>(block + r * kWinogradTaps * columns_.total, columns_.total);
      if (!transforms_.weight_gradient(sums_.Row(sums, r).data(), taps.data(), columns))
        return SumBlockDirectly(dy + row, x + column, images, rows, columns, inputs, block);
    }
  }

 private:
  static constexpr std::int64_t kSide = 128;
  static constexpr std::int64_t kDepth = 64;

  // A matmul for each tap and each stretch of a line of pixels, whose x is copied to `copy`.
  void SumBlockDirectly(const T* dy, const T* x, WindowAxis::Range images, std::int64_t rows,
                        std::int64_t columns, T* copy, T* block) const {
    const Dims& in = tiling_.in;
    const Dims& out = tiling_.out;
    const std::int64_t stride = kWinogradTaps * columns_.total;
    for (std::int64_t tap = 0; tap < kWinogradTaps; ++tap) {
      T* const sums = block + tap * columns_.total;
      for (std::int64_t r = 0; r < rows; ++r) std::fill_n(sums + r * stride, columns, 0);
      const std::int64_t shift = tap % 3 - tiling_.left;
      const std::int64_t end = std::min(out[3], in[3] - shift);
      for (std::int64_t line = images.begin * out[2]; line < images.end * out[2]; ++line) {
        const std::int64_t x_row = line % out[2] + tap / 3 - tiling_.top;
        if (x_row < 0 || x_row >= in[2]) continue;
        const T* const x_line = x + (line / out[2] * in[2] + x_row) * in[3] * in[1];
        for (std::int64_t at = std::max<std::int64_t>(0, -shift); at < end; at += kDepth) {
          const std::int64_t count = std::min(kDepth, end - at);
          loops_.Pack({x_line + (at + shift) * in[1], in[1]}, count, columns, copy,
                      inputs_.row_stride);
          loops_.multiply({rows,
                           columns,
                           count,
                           {dy + (line * out[3] + at) * out[1], 1, out[1]},
                           copy,
                           inputs_.row_stride,
                           sums,
                           stride,
                           sums,
                           stride});
        }
      }
    }
  }

  GemmLoops<T> loops_ = GemmLoops<T>::Get();
  WinogradLoops<T> transforms_ = WinogradLoops<T>::Get();
  Tiling tiling_;
  Cut columns_;
  Cut rows_;
  PointMatrices gradients_;
  PointMatrices inputs_;
  PointMatrices sums_;
  std::vector<T> zeros_;
};

template <class T>
BuiltKernel BuildWinogradOf(const KernelRequest& request, const Context& context) {
  if (request.node.op == kernel_op::kConvWeightGrad) {
    const Tiling tiling = TilingOf(request);
    return BuildBatchSum<T>(request, context, "highway winograd", Nanoseconds(tiling),
                            WeightProduct<T>(tiling, ThreadsPerChunk(request, context)));
  }
  const Layout output = Layout::ChannelsLast(request.output().dims);
  KernelPlan plan = DensePlan(request, "highway winograd");
  plan.inputs[0] = Layout::ChannelsLast(request.input(0).dims);
  plan.inputs[1] = request.layouts[1];
  plan.outputs[0] = output;
  for (size_t i = kernel_op::kFirstEpilogueInput; i < plan.inputs.size(); ++i)
    plan.inputs[i] = output;
  auto kernel = std::make_unique<Convolution<T>>(request, context, plan);
  return {std::move(kernel), std::move(plan)};
}

}  // namespace

bool SuitsWinograd(const KernelRequest& request) {
  const Node& node = request.node;
  if (node.attributes.contains("direct")) return false;
  if (node.op == kernel_op::kConvTranspose || node.Int("group") != 1 ||
      node.Ints("kernel_shape") != Dims{3, 3} || node.Ints("strides") != Dims{1, 1} ||
      node.Ints("dilations") != Dims{1, 1}) {
    return false;
  }
  // With fewer channels or tiles, the transforms cost more than they save.
  const Tiling tiling = TilingOf(request);
  const bool transforms_once = node.op == kernel_op::kConv && request.constant(1) != nullptr;
  const bool has_tiles =
      tiling.count() >= (transforms_once ? 16 : 48) && std::min(tiling.out[2], tiling.out[3]) >= 4;
  // Packed weights have to serve every size.
  const bool planned = transforms_once && request.planned != nullptr;
  return std::min(tiling.in[1], tiling.out[1]) >= 32 &&
         (planned ? request.planned->implementation.ends_with("winograd") : has_tiles);
}

Result<BuiltKernel> BuildWinograd(const KernelRequest& request, const Context& context) {
  return BuildFloat<BuildWinogradOf<float>, BuildWinogradOf<double>>(request, context);
}

}  // namespace greenroom::cpu
