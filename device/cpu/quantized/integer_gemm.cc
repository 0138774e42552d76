// IntegerMatMul, and IntegerConv in one group. A block of rows, or of unfolded windows, is made
// unsigned once, and then meets the packed weights a strip of columns at a time.

#include <cstring>
#include <utility>

#include "base/errors.h"
#include "device/cpu/conv/packed_convolution.h"
#include "device/cpu/conv/unfolder.h"
#include "device/cpu/conv/window_axes.h"
#include "device/cpu/gemm/gemm_blocks.h"
#include "device/cpu/quantized/quantized_kernels.h"
#include "device/cpu/quantized/requantizer.h"
#include "device/cpu/runtime/task_split.h"

namespace greenroom::cpu {
namespace {

constexpr std::int64_t kRowsAtOnce = 48;
constexpr std::int64_t kMostBlockRows = 192;
constexpr std::int64_t kBlockWords = 40 << 10;

// A strip is its panels, the sum of each column, and a row that says whether its weights are
// narrow.
class IntegerFormat {
 public:
  IntegerFormat(const PanelLoops& panels, std::int64_t depth)
      : panels_(panels), depth_(depth), words_(CeilDiv(depth, 4)) {}

  std::int64_t words() const { return words_; }
  // In words. The strip that begins with `column` is at SizeOf(column).
  std::int64_t SizeOf(std::int64_t columns) const { return PaddedColumns(columns) * (words_ + 2); }
  std::string Name() const {
    return Format("bytes in {} by {}", panels_.width, panels_.left_words);
  }
  bool IsNarrow(const std::int32_t* strip, std::int64_t columns) const {
    return strip[SizeOf(columns) - 1] != 0;
  }

  // `columns` has a dense row for each, of bytes that are signed after an xor with `flip`.
  void FillStrip(const std::uint8_t* columns, std::int64_t count, std::uint8_t flip,
                 std::int32_t* strip) const {
    const std::int64_t padded = PaddedColumns(count);
    std::fill_n(strip, SizeOf(count), 0);
    int widest = 0;
    for (std::int64_t column = 0; column < count; ++column) {
      const std::uint8_t* const from = columns + column * depth_;
      const auto weight = [=](std::int64_t k) { return ((from[k] ^ flip) ^ 0x80) - 0x80; };
      std::uint32_t sum = depth_ % 2 != 0 ? weight(depth_ - 1) : 0;
      for (std::int64_t pair = 0; pair < depth_ / 2; ++pair) {
        const int both = weight(2 * pair) + weight(2 * pair + 1);
        widest = std::max(widest, std::abs(both));
        sum += both;
      }
      strip[padded * words_ + column] = static_cast<std::int32_t>(sum);
    }
    const bool is_narrow = widest <= 128 || panels_.left_words == 1;
    strip[SizeOf(count) - 1] = is_narrow ? 1 : 0;

    const std::int64_t whole = depth_ / 4;
    for (std::int64_t column = 0; column < count; ++column) {
      const std::int64_t first = column / panels_.width * panels_.width;
      const std::int64_t width = std::min(panels_.width, padded - first);
      const std::uint8_t* const from = columns + column * depth_;
      const auto put = [=, to = strip + first * words_ + column - first](std::int64_t word,
                                                                         size_t size) {
        std::uint32_t bytes = flip * 0x01010101U;
        std::memcpy(&bytes, from + 4 * word, size);
        bytes ^= flip * 0x01010101U;
        if (!is_narrow)
          bytes = (bytes & 0xff0000ff) | (bytes >> 8 & 0xff00) | (bytes << 8 & 0xff0000);
        to[word * width] = static_cast<std::int32_t>(bytes);
      };
      for (std::int64_t word = 0; word < whole; ++word) put(word, 4);
      if (whole < words_) put(whole, depth_ % 4);
    }
  }

 private:
  PanelLoops panels_;
  std::int64_t depth_;
  std::int64_t words_;
};

struct Problem {
  std::int64_t rows;
  std::int64_t depth;
  std::int64_t columns;
  bool convolves;
  std::optional<WindowAxes> windows;  // Unless the rows lie in x as they are.

  double Nanoseconds() const {
    return 200 + static_cast<double>(rows + 8) * static_cast<double>(PaddedColumns(columns)) *
                     static_cast<double>(depth + 32) / 100;
  }
};

class IntegerGemm final : public Kernel {
 public:
  IntegerGemm(const KernelRequest& request, const Context& context, const Problem& problem,
              KernelPlan& plan)
      : p_(problem),
        workers_(context.workers),
        requantizer_(request),
        format_(loops_.any.panels, p_.depth),
        stride_(CopiedStride(format_.words())),
        wide_stride_(loops_.any.panels.left_words > 1 ? CopiedStride(2 * format_.words()) : 0),
        reads_x_(!p_.windows && !requantizer_.is_signed() && p_.depth % 4 == 0 &&
                 p_.depth % 1024 != 0),
        strips_(CeilDiv(p_.columns, Requantization::kStrip)),
        blocks_(Blocks(ThreadsFor(p_.Nanoseconds(), workers_))),
        split_(context, blocks_.count * strips_, p_.Nanoseconds(), plan) {
    plan.packings.push_back(
        {kernel_op::kIntegerWeights, Bytes(format_.SizeOf(p_.columns) * sizeof(float)),
         Format("{} of {}", format_.Name(), p_.convolves ? "filters" : "columns"),
         Packing::Slices{p_.convolves ? 0U : 1U, Requantization::kStrip,
                         Bytes(format_.SizeOf(Requantization::kStrip) * sizeof(float))}});
    plan.workspace = Bytes(split_.parts() * workspace() * sizeof(float));
  }

  Status Launch(const LaunchArgs& args) const override {
    split_.Run([&](const TaskSplit::Turn& turn) { Run(args, turn); });
    return {};
  }

  Status Pack(size_t /*input*/, const Tensor& weights, void* to) const override {
    const Dims order = p_.convolves
                           ? Layout::ChannelsLast(Dims(weights.dims().size(), 2)).MemoryOrder()
                           : Dims{1, 0};
    GR_ASSIGN(const Tensor columns, weights.View(weights.layout().Transposed(order)).Dense());
    const std::int64_t count = columns.dims()[0];
    const int parts = ThreadsFor(static_cast<double>(columns.size()), workers_);
    workers_.ParallelFor(parts, [&](int part) {
      for (std::int64_t first = part * Requantization::kStrip; first < count;
           first += parts * Requantization::kStrip) {
        format_.FillStrip(columns.data<std::uint8_t>() + first * p_.depth,
                          std::min(Requantization::kStrip, count - first),
                          weights.dtype() == DType::kUint8 ? 0x80 : 0,
                          static_cast<std::int32_t*>(to) + format_.SizeOf(first));
      }
    });
    return {};
  }

 private:
  // Each block reads all the weights again, and each thread that works on it makes its own copy.
  Cut Blocks(int threads) const {
    const std::int64_t unit = loops_.any.panels.tile_rows;
    const std::int64_t most =
        std::clamp(kBlockWords / std::max(stride_, wide_stride_), kRowsAtOnce + 6, kMostBlockRows);
    return Cut::AtMost(p_.rows, most, unit).SharedBy(threads, strips_, unit, 2 * unit);
  }
  // A thread's workspace begins with it. A block's rows follow, for narrow weights and for others.
  struct alignas(64) Prepared {
    std::int64_t blocks[2];  // Those that the two copies hold.
    std::int32_t row_sums[kMostBlockRows + 16];
  };
  // In words, for each thread. It ends with one window.
  std::int64_t workspace() const {
    return PaddedColumns(kPreparedWords + blocks_.size * (stride_ + wide_stride_) +
                         format_.words());
  }
  static constexpr std::int64_t kPreparedWords = sizeof(Prepared) / sizeof(float);

  // Returns the first row, and how far apart the rows are.
  std::pair<const float*, std::int64_t> Prepare(const LaunchArgs& args, std::int64_t block,
                                                bool is_narrow, Prepared& prepared) const {
    const std::uint8_t flip = requantizer_.is_signed() ? 0x80 : 0;
    const auto* const x = args.in<std::uint8_t>(kernel_op::kIntegerX);
    float* const rows = reinterpret_cast<float*>(&prepared) + kPreparedWords;
    float* const left = is_narrow ? rows : rows + blocks_.size * stride_;
    const std::int64_t stride = is_narrow ? stride_ : wide_stride_;
    const bool copies = !is_narrow || !reads_x_;
    const bool sums = args.inputs[kernel_op::kWeightZeros] != nullptr;
    if (std::exchange(prepared.blocks[is_narrow ? 0 : 1], block) != block && (copies || sums)) {
      auto* const window =
          reinterpret_cast<std::uint8_t*>(rows + blocks_.size * (stride_ + wide_stride_));
      const auto unfold = [&](std::int64_t row, std::int64_t count, void* to) {
        Unfolder(*p_.windows, 1, channels_)
            .Unfold(x, Requantizer::ZeroOf(args), {row, row + count}, to,
                    to == window ? p_.depth : 4 * stride);
      };
      // What lies between a window's end and its last word's meets weights of zero.
      const bool is_ready = p_.windows && is_narrow && flip == 0;
      if (is_ready) unfold(block * blocks_.size, blocks_.SizeOf(block), left);
      for (std::int64_t i = 0; (sums || !is_ready) && i < blocks_.SizeOf(block); ++i) {
        const std::int64_t row = block * blocks_.size + i;
        float* const to = left + i * stride;
        std::uint8_t* const unfolded = is_ready ? reinterpret_cast<std::uint8_t*>(to) : window;
        if (p_.windows && !is_ready) unfold(row, 1, window);
        const std::uint8_t* const bytes = p_.windows ? unfolded : x + row * p_.depth;
        if (copies && !is_ready)
          (is_narrow ? loops_.narrow : loops_.any).make_left(bytes, p_.depth, flip, to);
        if (sums) prepared.row_sums[i] = loops_.sum_bytes(bytes, p_.depth, flip);
      }
    }
    if (copies) return {left, stride};
    return {reinterpret_cast<const float*>(x + block * blocks_.size * p_.depth), format_.words()};
  }

  void Run(const LaunchArgs& args, const TaskSplit::Turn& turn) const {
    const std::int64_t block = turn.task / strips_;
    const std::int64_t column = turn.task % strips_ * Requantization::kStrip;
    const std::int64_t columns = std::min(Requantization::kStrip, p_.columns - column);
    const auto* const weights = args.in<std::int32_t>(kernel_op::kIntegerWeights);
    const std::int32_t* const strip = weights + format_.SizeOf(column);
    const bool is_narrow = format_.IsNarrow(strip, columns);
    auto& prepared =
        *reinterpret_cast<Prepared*>(static_cast<float*>(args.workspace) + turn.part * workspace());
    if (turn.previous == TaskSplit::kNone || turn.previous / strips_ != block)
      std::ranges::fill(prepared.blocks, TaskSplit::kNone);
    const auto [left, stride] = Prepare(args, block, is_narrow, prepared);
    const std::int32_t* const row_sums =
        args.inputs[kernel_op::kWeightZeros] != nullptr ? prepared.row_sums : nullptr;

    const std::int32_t* const column_sums = strip + PaddedColumns(columns) * format_.words();
    const std::int64_t zero = Requantizer::ZeroOf(args) ^ (requantizer_.is_signed() ? 0x80 : 0);
    Requantization how;
    requantizer_.Read(args, column, columns, how);
    for (std::int64_t i = 0; i < columns; ++i) {
      how.offsets[i] = MinusProduct(how.offsets[i], zero,
                                    MinusProduct(column_sums[i], p_.depth, how.weight_zeros[i]));
    }

    std::span<const float> upcoming;
    if (const std::int64_t next = turn.next % strips_ * Requantization::kStrip;
        turn.next != TaskSplit::kNone) {
      upcoming = {
          reinterpret_cast<const float*>(weights + format_.SizeOf(next)),
          static_cast<size_t>(format_.SizeOf(std::min(Requantization::kStrip, p_.columns - next)))};
    }
    alignas(64) std::int32_t sums[(kRowsAtOnce + 16) * Requantization::kStrip];
    const Cut pieces =
        Cut::AtMost(blocks_.SizeOf(block), kRowsAtOnce + 6, loops_.any.panels.tile_rows);
    for (std::int64_t piece = 0; piece < pieces.count; ++piece) {
      const std::int64_t row = piece * pieces.size;
      (is_narrow ? loops_.narrow : loops_.any)
          .panels.multiply(
              {.rows = pieces.SizeOf(piece),
               .columns = PaddedColumns(columns),
               .depth = format_.words(),
               .a = left + row * stride,
               .a_stride = stride,
               .b = reinterpret_cast<const float*>(strip),
               .c = reinterpret_cast<float*>(sums),
               .c_stride = Requantization::kStrip,
               .upcoming = piece + 1 == pieces.count ? upcoming : decltype(upcoming)()});
      loops_.finish(how, sums, row_sums != nullptr ? row_sums + row : nullptr, pieces.SizeOf(piece),
                    columns,
                    requantizer_.OutputAt(args, (block * blocks_.size + row) * p_.columns + column),
                    p_.columns);
    }
  }

  const IntegerLoops loops_ = IntegerLoops::Get();
  const Problem p_;
  const std::int64_t channels_ = p_.windows ? p_.depth / TapCount(*p_.windows) : p_.depth;
  WorkerPool& workers_;
  const Requantizer requantizer_;
  const IntegerFormat format_;
  const std::int64_t stride_;  // Of a block's rows, in words.
  const std::int64_t wide_stride_;
  const bool
      reads_x_;  // Its rows serve narrow weights as they lie, and do not collide in the cache.
  const std::int64_t strips_;
  const Cut blocks_;
  const TaskSplit split_;
};

Result<BuiltKernel> BuildIntegerGemm(const KernelRequest& request, const Context& context) {
  const bool convolves = request.node.op == kernel_op::kIntegerConv;
  if (convolves && request.node.Int("group") > 1) return BuildIntegerDepthwise(request, context);
  const Dims& out = request.output().dims;
  const std::int64_t columns = convolves ? out[1] : out.back();
  Problem problem{ElementCount(out) / columns,
                  ElementCount(request.input(kernel_op::kIntegerWeights).dims) / columns, columns,
                  convolves};
  if (convolves) {
    const WindowAxes axes = ReadWindowAxes(request.node, request.input(0).dims, out);
    const bool pointwise = std::ranges::all_of(axes, [](const WindowAxis& axis) {
      return axis.taps == 1 && axis.stride == 1 && axis.padding == 0 && axis.input == axis.output;
    });
    if (!pointwise) problem.windows = axes;
  }
  KernelPlan plan = (convolves ? ChannelsLastPlan : DensePlan)(request, "highway int8");
  auto kernel = std::make_unique<IntegerGemm>(request, context, problem, plan);
  return BuiltKernel{std::move(kernel), std::move(plan)};
}

}  // namespace

KernelDef IntegerGemmKernel() { return {Always, BuildIntegerGemm}; }

}  // namespace greenroom::cpu
