#include "device/cpu/gemm/bfloat16_matmul.h"

#include <cstring>

#include "device/cpu/gemm/bfloat16_loops.h"
#include "device/cpu/gemm/gemm_blocks.h"
#include "device/cpu/gemm/matrix_stack.h"
#include "device/cpu/runtime/task_split.h"
#include "device/cpu/simd/conversion_loops.h"

namespace greenroom::cpu {
namespace {

using Halves = MatrixView<std::uint16_t>;

// A block of b and the sums of a task share the second-level cache. A word is two of the depth.
constexpr std::int64_t kMostWords = 192;
constexpr std::int64_t kMostColumns = 192;
constexpr std::int64_t kMostRows = 384;
constexpr std::int64_t kRowsAtOnce = 96;
constexpr std::int64_t kStagedLines = 16;
constexpr std::uint16_t kZeros[kMostColumns] = {};

class Bfloat16MatMul {
 public:
  Bfloat16MatMul(const StackedMatMul& stacked, int threads)
      : p_(stacked),
        depth_(Cut::AtMost(p_.depth, 2 * kMostWords, 32)),
        rows_(Cut::AtMost(p_.rows, kMostRows, 6)),
        columns_(Cut::AtMost(p_.columns, kMostColumns, p_.columns > 64 ? 64 : kColumnPadding)),
        left_stride_(CopiedStride(depth_.size / 2 * loops_.panels.left_words)) {
    columns_ = columns_.SharedBy(threads, p_.matrices * rows_.count, kColumnPadding, 64);
    rows_ = rows_.SharedBy(threads, p_.matrices * columns_.count, 6, 48);
  }

  std::int64_t tasks() const { return p_.matrices * rows_.count * columns_.count; }
  // In words, for each thread.
  std::int64_t workspace() const {
    return (depth_.size / 2 + rows_.size) * columns_.size + kRowsAtOnce * left_stride_;
  }

  void Run(const LaunchArgs& args, const TaskSplit::Turn& turn) const {
    const std::int64_t task = turn.task;
    const std::int64_t column_block = task % columns_.count;
    const std::int64_t row_block = task / columns_.count % rows_.count;
    const std::int64_t matrix = task / columns_.count / rows_.count;
    const std::int64_t column = column_block * columns_.size;
    const std::int64_t first_row = row_block * rows_.size;
    const std::int64_t columns = columns_.SizeOf(column_block);
    const std::int64_t rows = rows_.SizeOf(row_block);
    const Halves a = p_.a.Matrix(args.in<std::uint16_t>(0), matrix).From(first_row, 0);
    const Halves b = p_.b.Matrix(args.in<std::uint16_t>(1), matrix).From(0, column);
    BFloat16* const out =
        args.out<BFloat16>() + (matrix * p_.rows + first_row) * p_.columns + column;
    float* const panels = static_cast<float*>(args.workspace) + turn.part * workspace();
    float* const left = panels + depth_.size / 2 * columns_.size;
    float* const all_sums = left + kRowsAtOnce * left_stride_;

    for (std::int64_t step = 0; step < depth_.count; ++step) {
      const std::int64_t k = step * depth_.size;
      const std::int64_t depth = depth_.SizeOf(step);
      PackRight(b.From(k, 0), depth, columns, panels);
      for (std::int64_t row = 0; row < rows; row += kRowsAtOnce) {
        const std::int64_t count = std::min(kRowsAtOnce, rows - row);
        float* const sums = all_sums + (depth_.count > 1 ? row * columns_.size : 0);
        PackLeft(a.From(row, k), count, depth, left);
        loops_.panels.multiply(
            {.rows = count,
             .columns = Padded(columns),
             .depth = CeilDiv(depth, 2),
             .a = left,
             .a_stride = left_stride_,
             .b = panels,
             .c = sums,
             .c_stride = columns_.size,
             .addend = step > 0 ? sums : nullptr,
             .upcoming = row == 0 ? Upcoming(args, turn.next, step) : std::span<const float>()});
        for (std::int64_t i = 0; step + 1 == depth_.count && i < count; ++i)
          conversions_.to_bfloat16(sums + i * columns_.size, columns, out + (row + i) * p_.columns);
      }
    }
  }

 private:
  // The share of a task's part of b that is fetched during a step of the task before.
  std::span<const float> Upcoming(const LaunchArgs& args, std::int64_t task,
                                  std::int64_t step) const {
    if (task == TaskSplit::kNone || p_.b.row_stride != 1 || p_.b.column_stride != p_.depth)
      return {};
    const std::int64_t block = task % columns_.count;
    const Halves b = p_.b.Matrix(args.in<std::uint16_t>(1), task / columns_.count / rows_.count);
    const std::int64_t share = columns_.SizeOf(block) * p_.depth / depth_.count;
    return {reinterpret_cast<const float*>(b.From(0, block * columns_.size).data + step * share),
            static_cast<size_t>(share / 2)};
  }

  std::int64_t Padded(std::int64_t columns) const {
    return CeilDiv(columns, loops_.panels.lanes) * loops_.panels.lanes;
  }

  // Each word of `to` gets two neighbours of a column. The rows of `from` are contiguous.
  void PairRows(Halves from, std::int64_t depth, std::int64_t columns, float* to,
                std::int64_t stride) const {
    for (std::int64_t k = 0; k < depth; k += 2, to += stride) {
      loops_.interleave(from.From(k, 0).data, k + 1 < depth ? from.From(k + 1, 0).data : kZeros,
                        columns, to);
    }
  }

  // The same if its columns are contiguous, and so are words already.
  void TurnColumns(Halves from, std::int64_t depth, std::int64_t columns, float* to,
                   std::int64_t stride) const {
    const std::int64_t words = CeilDiv(depth, 2);
    if (depth % 2 == 0 && from.column_stride % 2 == 0 &&
        reinterpret_cast<std::uintptr_t>(from.data) % sizeof(float) == 0) {
      return copies_.copy({reinterpret_cast<const float*>(from.data), 1, from.column_stride / 2},
                          words, columns, to, stride);
    }
    for (std::int64_t column = 0; column < columns; ++column) {
      float staged[kMostWords];
      staged[words - 1] = 0;
      std::memcpy(staged, from.From(0, column).data, depth * sizeof(BFloat16));
      copies_.copy({staged, 1, 0}, words, 1, to + column, stride);
    }
  }

  void PackRight(Halves b, std::int64_t depth, std::int64_t columns, float* to) const {
    const std::int64_t words = CeilDiv(depth, 2);
    // Few enough rows that the panels share their cache lines while those are near.
    const std::int64_t at_once = b.column_stride == 1 ? kStagedLines : depth;
    for (std::int64_t k = 0; k < depth; k += at_once) {
      const std::int64_t count = std::min(at_once, depth - k);
      for (std::int64_t i = 0; b.column_stride == 1 && i < at_once; ++i)
        Prefetch(b.From(k + at_once + i, 0).data, columns);
      for (std::int64_t column = 0; column < columns; column += loops_.panels.width) {
        const std::int64_t used = std::min(loops_.panels.width, columns - column);
        const std::int64_t width = Padded(used);
        float* const part = to + column * words + k / 2 * width;
        if (used < width) std::fill_n(part, CeilDiv(count, 2) * width, 0.0F);
        if (b.column_stride == 1) {
          PairRows(b.From(k, column), count, used, part, width);
        } else {
          TurnColumns(b.From(k, column), count, used, part, width);
        }
      }
    }
  }

  void PackLeft(Halves a, std::int64_t rows, std::int64_t depth, float* to) const {
    if (a.column_stride == 1) {
      for (std::int64_t row = 0; row < rows; ++row) {
        Prefetch(a.From(row + 2, 0).data, depth);
        WriteLeft(a.From(row, 0).data, depth, to + row * left_stride_);
      }
      return;
    }
    constexpr std::int64_t kRows = 2 * kStagedLines;
    alignas(64) float paired[kMostWords * kRows];
    alignas(64) float turned[kRows * kMostWords];
    for (std::int64_t row = 0; row < rows; row += kRows) {
      const std::int64_t count = std::min(kRows, rows - row);
      PairRows(a.From(row, 0).Transposed(), depth, count, paired, kRows);
      copies_.copy({paired, 1, kRows}, count, CeilDiv(depth, 2), turned, kMostWords);
      for (std::int64_t i = 0; i < count; ++i)
        WriteLeft(turned + i * kMostWords, depth, to + (row + i) * left_stride_);
    }
  }

  void WriteLeft(const void* row, std::int64_t depth, float* to) const {
    const std::int64_t left_words = loops_.panels.left_words;
    to[CeilDiv(depth, 2) * left_words - 1] = 0;
    if (left_words == 1) {
      std::memcpy(to, row, depth * sizeof(BFloat16));
    } else {
      conversions_.from_bfloat16(static_cast<const BFloat16*>(row), depth, to);
    }
  }

  Bfloat16Loops loops_ = Bfloat16Loops::Get();
  GemmLoops<float> copies_ = GemmLoops<float>::Get();
  ConversionLoops conversions_ = ConversionLoops::Get();
  StackedMatMul p_;
  Cut depth_;
  Cut rows_;
  Cut columns_;
  std::int64_t left_stride_;
};

bool HasContiguousLines(const Layout& layout) {
  return layout.dims.back() == 1 || layout.strides.back() == 1 ||
         layout.strides[layout.rank() - 2] == 1;
}

}  // namespace

BuiltKernel BuildBfloat16MatMul(const KernelRequest& request, const Context& context) {
  KernelPlan plan = DensePlan(request, "highway bfloat16");
  for (const size_t i : {0, 1}) {
    if (HasContiguousLines(request.layouts[i])) plan.inputs[i] = request.layouts[i];
  }
  const Dims& out = request.output().dims;
  StackedMatMul stacked(plan.inputs[0], plan.inputs[1], out);
  if (stacked.a.column_stride != 1 && stacked.a.row_stride != 1 && stacked.rows > 1)
    stacked = {plan.inputs[0] = Layout::Dense(request.input(0).dims), plan.inputs[1], out};
  const double nanoseconds =
      100 + static_cast<double>(ElementCount(out)) * static_cast<double>(stacked.depth + 8) / 40;
  const Bfloat16MatMul matmul(stacked, ThreadsFor(nanoseconds, context.workers));
  const TaskSplit split(context, matmul.tasks(), nanoseconds, plan);
  plan.workspace = Bytes(split.parts() * matmul.workspace() * sizeof(float));
  return MakeKernel(std::move(plan), [=](const LaunchArgs& args) {
    split.Run([&](const TaskSplit::Turn& turn) { matmul.Run(args, turn); });
    return Status();
  });
}

}  // namespace greenroom::cpu
