#include "device/cpu/gemm/tiled_matmul.h"

#include "device/cpu/gemm/epilogue.h"
#include "device/cpu/gemm/gemm_blocks.h"
#include "device/cpu/gemm/gemm_loops.h"
#include "device/cpu/gemm/matrix_stack.h"
#include "device/cpu/runtime/task_split.h"
#include "graph/kernel_ops/kernel_ops.h"

namespace greenroom::cpu {
namespace {

// An operand of this many elements is as good as packed, because the cache holds it all.
constexpr std::int64_t kSmallOperand = 8192;
// The epilogue works on a strip of at most this many elements, in the first-level cache.
constexpr std::int64_t kStripSize = 3072;
// While the tiles of so many rows meet a block of b, they have turns to fetch each line of another.
constexpr std::int64_t kRowsPerLine = 192;

template <class T>
class TiledMatMul {
 public:
  TiledMatMul(const KernelRequest& request, int threads)
      : biased_(request.has(2)), epilogue_(request.node) {
    const StackedMatMul stacked(request.layouts[0], request.layouts[1], request.output().dims);
    a_ = stacked.a;
    b_ = stacked.b;
    matrices_ = stacked.matrices;
    ChooseBlocks(stacked.rows, stacked.columns, stacked.depth, threads);
  }

  std::int64_t tasks() const { return matrices_ * rows_.count * columns_.count; }
  // Whether the output is written only after the epilogue has read the same element's operands.
  bool writes_once() const { return depth_.count == 1; }
  // In elements, for each thread.
  std::int64_t workspace() const {
    return PackedSize() + (copies_a_ ? kCopiedRows * CopiedStride(depth_.size) : 0);
  }

  void Run(const LaunchArgs& args, const TaskSplit::Turn& turn) const {
    const std::int64_t task = turn.task;
    const std::int64_t column_block = task % columns_.count;
    const std::int64_t row_block = task / columns_.count % rows_.count;
    const std::int64_t matrix = task / columns_.count / rows_.count;
    const std::int64_t column = column_block * columns_.size;
    const std::int64_t first_row = row_block * rows_.size;
    const std::int64_t rows = rows_.SizeOf(row_block);
    const MatrixView<T> a = a_.Matrix(args.in<T>(0), matrix).From(first_row, 0);
    const MatrixView<T> b = b_.Matrix(args.in<T>(1), matrix).From(0, column);
    const std::int64_t origin = (matrix * rows_.total + first_row) * columns_.total + column;
    T* const packed = static_cast<T*>(args.workspace) + turn.part * workspace();
    T* const copied = packed + PackedSize();
    Fetch<T> next_copy;

    for (std::int64_t step = 0; step < depth_.count; ++step) {
      const std::int64_t k = step * depth_.size;
      BlockGemm<T> block{.columns = columns_.SizeOf(column_block),
                         .depth = depth_.SizeOf(step),
                         .b = b.From(k, 0).data,
                         .b_stride = b.row_stride,
                         .c_stride = columns_.total,
                         .start = biased_ ? args.in<T>(2) + column : nullptr,
                         .fetches_ahead = fetches_a_};
      if (packs_b_) {
        block.b = packed;
        block.b_stride = kColumnPadding;
        block.b_panel_stride = PanelStride(depth_.size);
        loops_.pack_panels(b.From(k, 0), block.depth, block.columns, packed, block.b_panel_stride);
      }
      if (fetches_b_) {
        const bool is_last = step + 1 == depth_.count;
        next_copy = FetchOfB(args, is_last ? turn.next : task, is_last ? 0 : step + 1);
        block.next_copy = &next_copy;
      }
      for (std::int64_t row = 0; row < rows; row += kCopiedRows) {
        const std::int64_t at = origin + row * columns_.total;
        block.rows = std::min(kCopiedRows, rows - row);
        block.a = a.From(row, k);
        if (copies_a_) {
          loops_.copy(block.a, block.rows, block.depth, copied, CopiedStride(depth_.size));
          block.a = {copied, CopiedStride(depth_.size)};
          const bool down = row + kCopiedRows < rows;
          const std::int64_t next_k = down ? k : k + block.depth;
          next_copy = {a.From(down ? row + kCopiedRows : 0, next_k).data,
                       std::min(depth_.size, depth_.total - next_k), std::min(kCopiedRows, rows),
                       a.column_stride};
          if (a.row_stride == 1) block.next_copy = &next_copy;
        }
        block.c = args.out<T>() + at;
        if (step > 0) {
          block.start = block.c;
          block.start_stride = block.c_stride;
        }
        if (epilogue_.empty() || step + 1 < depth_.count) {
          loops_.multiply(block);
        } else {
          MultiplyWithEpilogue(args, block, at);
        }
      }
    }
  }

 private:
  // Paced so that the block has come by the end of the one before.
  Fetch<T> FetchOfB(const LaunchArgs& args, std::int64_t task, std::int64_t step) const {
    if (task == TaskSplit::kNone) return {};
    const std::int64_t block = task % columns_.count;
    const MatrixView<T> b = b_.Matrix(args.in<T>(1), task / columns_.count / rows_.count)
                                .From(step * depth_.size, block * columns_.size);
    const std::int64_t depth = depth_.SizeOf(step);
    const std::int64_t columns = columns_.SizeOf(block);
    const std::int64_t at_once = std::min<std::int64_t>(CeilDiv(kRowsPerLine, rows_.size), 8);
    return b.column_stride == 1 ? Fetch<T>{b.data, depth, columns, b.row_stride, at_once}
                                : Fetch<T>{b.data, columns, depth, b.column_stride, at_once};
  }

  void ChooseBlocks(std::int64_t rows, std::int64_t columns, std::int64_t depth, int threads) {
    const bool large_a = rows * depth > kSmallOperand;
    copies_a_ = a_.column_stride != 1 && large_a;
    fetches_a_ = a_.column_stride == 1 && large_a;
    packs_b_ = b_.column_stride != 1 || columns % kColumnPadding != 0 ||
               (depth * columns > kSmallOperand && rows > 6);
    constexpr std::int64_t kBlock = kPackedBlockBytes / sizeof(T);
    // Layouts must not decide the cuts of the depth, so the shape of a weight's gradient stands in
    // for its transposed a.
    const bool wide = depth > rows || depth >= 4 * (kBlock / 128);
    depth_ = Cut::AtMost(depth, wide ? kBlock / kWideBlockColumns / 8 * 8 : kBlock / 128, 8);
    const std::int64_t widest = std::min(kWideBlockColumns, kBlock / depth_.size);
    columns_ = Cut::AtMost(columns, widest / 64 * 64, columns > 64 ? 64 : kColumnPadding);
    rows_ = Cut::AtMost(rows, rows, 6);
    while (!SharesEvenly(tasks(), threads) && std::max(rows_.size, columns_.size) > 48) {
      if (rows_.size >= columns_.size) {
        rows_ = rows_.Finer(6);
      } else {
        columns_ = columns_.Finer(kColumnPadding);
      }
    }
    fetches_b_ = packs_b_ && !copies_a_ && rows <= 2 * kRowsPerLine && depth * columns > kBlock &&
                 (b_.column_stride == 1 || b_.row_stride == 1);
  }

  std::int64_t PackedSize() const {
    return packs_b_ ? columns_.size / kColumnPadding * PanelStride(depth_.size) : 0;
  }

  // `at` is the position of `block.c` in the output.
  void MultiplyWithEpilogue(const LaunchArgs& args, const BlockGemm<T>& block,
                            std::int64_t at) const {
    alignas(64) T strip[kStripSize];
    const std::int64_t width = block.columns;
    const std::int64_t height = kStripSize / width / 6 * 6;
    BlockGemm<T> part = block;
    part.c = strip;
    part.c_stride = width;
    for (std::int64_t row = 0; row < block.rows; row += height) {
      part.rows = std::min(height, block.rows - row);
      part.a = block.a.From(row, 0);
      if (block.start != nullptr) part.start = block.start + row * block.start_stride;
      const std::int64_t first = at + row * block.c_stride;
      if (fetches_a_) {
        part.upcoming[0] = {args.out<T>() + first, block.c_stride};
        if (args.inputs.size() > kernel_op::kFirstEpilogueInput) {
          part.upcoming[1] = {args.in<T>(kernel_op::kFirstEpilogueInput) + first, block.c_stride};
        }
      }
      loops_.multiply(part);
      const std::int64_t runs = width == block.c_stride ? 1 : part.rows;
      for (std::int64_t i = 0; i < runs; ++i) {
        epilogue_.Apply(args, strip + i * width, first + i * block.c_stride,
                        runs == 1 ? part.rows * width : width);
      }
    }
  }

  GemmLoops<T> loops_ = GemmLoops<T>::Get();
  bool biased_;
  Epilogue<T> epilogue_;
  MatrixStack a_;
  MatrixStack b_;
  std::int64_t matrices_;
  Cut rows_;
  Cut columns_;
  Cut depth_;
  bool copies_a_;
  bool fetches_a_;
  bool packs_b_;
  bool fetches_b_;  // With few rows, waiting for a weight would take as long as multiplying by it.
};

template <class T>
BuiltKernel BuildTiledMatMulOf(const KernelRequest& request, const Context& context) {
  const double nanoseconds = 100 + static_cast<double>(ElementCount(request.output().dims)) *
                                       static_cast<double>(request.input(0).dims.back() + 8) / 40;
  const TiledMatMul<T> product(request, ThreadsFor(nanoseconds, context.workers));
  KernelPlan plan = DensePlan(request, "highway");
  std::copy_n(request.layouts.begin(), 2, plan.inputs.begin());
  for (size_t i = kernel_op::kFirstEpilogueInput; i < plan.inputs.size(); ++i) {
    if (product.writes_once()) plan.reuses.push_back({0, i});
  }
  const TaskSplit split(context, product.tasks(), nanoseconds, plan);
  plan.workspace = Bytes(split.parts() * product.workspace() * sizeof(T));
  return MakeKernel(std::move(plan), [=](const LaunchArgs& args) {
    split.Run([&](const TaskSplit::Turn& turn) { product.Run(args, turn); });
    return Status();
  });
}

}  // namespace

Result<BuiltKernel> BuildTiledMatMul(const KernelRequest& request, const Context& context) {
  return BuildFloat<BuildTiledMatMulOf<float>, BuildTiledMatMulOf<double>>(request, context);
}

}  // namespace greenroom::cpu
