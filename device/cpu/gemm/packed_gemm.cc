#include "device/cpu/gemm/packed_gemm.h"

#include <algorithm>
#include <memory>
#include <optional>

#include "device/cpu/gemm/panel_format.h"
#include "device/cpu/gemm/split_epilogue.h"
#include "device/cpu/runtime/task_split.h"
#include "graph/kernel_ops/fused_ops.h"

namespace greenroom::cpu {
namespace {

double Nanoseconds(const GemmProblem& p) {
  // A weight takes as long to come from memory as to meet several rows.
  return 100 + static_cast<double>(p.rows + 8) *
                   static_cast<double>(p.matrices * PaddedColumns(p.columns)) *
                   static_cast<double>(p.depth + 8) / 45;
}

// A block of rows stays in the cache while the groups of columns pass by. A task takes one group,
// and all the block or, unless the rows are copied, a piece of it.
class Tasks {
 public:
  struct Task {
    std::int64_t row;
    std::int64_t rows;
    std::int64_t column;
    std::int64_t columns;
    size_t matrix;
  };

  Tasks(const GemmProblem& p, const PanelFormat& format, int threads)
      : row_unit_(format.tile_rows()),
        groups_(Cut::AtMost(p.columns, std::min(format.cached_columns(), 8 * kStrip), kStrip)),
        blocks_(Cut::AtMost(p.rows, MostRows(p), row_unit_)),
        matrices_(p.matrices) {
    // Small tasks at the end even out cores of unequal speed.
    const std::int64_t wanted = threads > 1 ? 12 * threads : 1;
    if (p.depth * p.columns <= kCachedWeights) {
      while (count() < wanted && blocks_.size > 4 * row_unit_) blocks_ = blocks_.Finer(row_unit_);
    }
    // Threads that share a block each copy all of it, which costs more than reading few weights
    // twice.
    if (p.copies_rows() && p.matrices * p.columns <= 6 * p.rows)
      blocks_ = blocks_.SharedBy(threads, 1, row_unit_, 8 * row_unit_);
    if (count() < wanted) groups_ = Cut::AtMost(p.columns, kStrip, kStrip);
    if (p.copies_rows()) {
      blocks_ = blocks_.SharedBy(threads, matrices_ * groups_.count, row_unit_, 4 * row_unit_);
    } else {
      pieces_ =
          std::clamp<std::int64_t>(blocks_.size / (4 * row_unit_), 1, CeilDiv(wanted, count()));
    }
  }

  std::int64_t count() const { return blocks_.count * matrices_ * groups_.count * pieces_; }
  std::int64_t block_rows() const { return std::min(blocks_.size, blocks_.total); }

  Task operator[](std::int64_t task) const {
    const std::int64_t block = task / pieces_ / groups_.count / matrices_;
    const std::int64_t group = task / pieces_ % groups_.count;
    const std::int64_t rows = blocks_.SizeOf(block);
    const auto start = [&](std::int64_t piece) {
      return std::min(rows, CeilDiv(rows, row_unit_) * piece / pieces_ * row_unit_);
    };
    const std::int64_t first = start(task % pieces_);
    return {block * blocks_.size + first, start(task % pieces_ + 1) - first, group * groups_.size,
            groups_.SizeOf(group), static_cast<size_t>(task / pieces_ / groups_.count % matrices_)};
  }

 private:
  static std::int64_t MostRows(const GemmProblem& p) {
    if (p.depth * p.columns <= kCachedWeights) {
      return std::clamp<std::int64_t>((16 << 10) / std::max(p.depth, p.columns), 24,
                                      p.copies_rows() ? 96 : 192);
    }
    if (p.kind() == PanelFormat::Kind::kPaired)
      return std::clamp<std::int64_t>((512 << 10) / p.depth, 1, ScaledRows::kMost);
    // Each block reads all the weights again, but a gathered one takes memory.
    const std::int64_t least =
        p.copies_rows() ? std::clamp<std::int64_t>((256 << 10) / p.depth, 1, p.bfloat16 ? 132 : 54)
                        : 132;
    return std::clamp<std::int64_t>(((p.copies_rows() ? 96 : 160) << 10) / p.depth, least, 264);
  }

  std::int64_t row_unit_;
  Cut groups_;
  Cut blocks_;
  std::int64_t matrices_;
  std::int64_t pieces_ = 1;
};

class PackedGemm final : public Kernel {
 public:
  PackedGemm(const KernelRequest& request, const Context& context, GemmProblem problem,
             KernelPlan& plan)
      : p_(std::move(problem)),
        workers_(context.workers),
        format_(p_.depth, p_.kind()),
        copies_rows_(p_.copies_rows()),
        paired_(format_.kind() == PanelFormat::Kind::kPaired),
        epilogue_(request.node, /*can_add=*/true),
        tasks_(p_, format_, ThreadsFor(Nanoseconds(p_), workers_)),
        split_(context, tasks_.count(), Nanoseconds(p_), plan),
        stride_(copies_rows_ ? CopiedStride(std::max(format_.left_size(), p_.gather ? p_.depth : 0))
                             : p_.row_stride) {
    for (std::int64_t matrix = 0; matrix < p_.matrices; ++matrix) {
      plan.packings.push_back(PanelPacking(request, WeightsInput(matrix), p_.order, format_));
    }
    if (copies_rows_) plan.workspace = Bytes(split_.parts() * ScratchSize() * sizeof(float));
    if (epilogue_.adds()) plan.reuses = {{0, kernel_op::kFirstEpilogueInput}};
  }

  Status Launch(const LaunchArgs& args) const override {
    split_.Run([&](const TaskSplit::Turn& turn) { Run(args, turn); });
    return {};
  }

  Status Pack(size_t input, const Tensor& constant, void* to) const override {
    if (input >= WeightsInput(p_.matrices)) {
      p_.pack_for_gather(constant, static_cast<float*>(to));
      return {};
    }
    if (!p_.bfloat16 || constant.dims().size() == 2) {
      PackPanels(constant, p_.order, format_, workers_, static_cast<float*>(to));
      return {};
    }
    // Pairs are made from one whole matrix.
    GR_ASSIGN(const Tensor matrix, constant.View(p_.order.arrange(constant.layout())).Dense());
    PackPanels(matrix, {}, format_, workers_, static_cast<float*>(to));
    return {};
  }

 private:
  // The bias follows.
  static size_t WeightsInput(size_t matrix) { return 1 + 2 * matrix; }

  std::span<const float> Weights(const LaunchArgs& args, const Tasks::Task& task) const {
    return {args.in<float>(WeightsInput(task.matrix)) + format_.SizeOf(task.column),
            static_cast<size_t>(format_.SizeOf(task.columns))};
  }

  // A thread's copy of a block of rows, and after it the ScaledRows of a paired matmul.
  std::int64_t BlockSize() const {
    return tasks_.block_rows() * stride_ +
           (paired_ ? CopiedStride(sizeof(ScaledRows) / sizeof(float)) : 0);
  }

  std::int64_t ScratchSize() const { return BlockSize() + PaddedColumns(p_.gather_scratch); }

  struct Left {
    const float* rows;  // The task's first.
    const ScaledRows* scaled = nullptr;
  };

  Left LeftOf(const LaunchArgs& args, const TaskSplit::Turn& turn, const Tasks::Task& task) const {
    if (!copies_rows_) return {args.in<float>(0) + task.row * stride_};
    float* const block = static_cast<float*>(args.workspace) + turn.part * ScratchSize();
    auto* const scaled =
        paired_ ? reinterpret_cast<ScaledRows*>(block + tasks_.block_rows() * stride_) : nullptr;
    const float size =
        paired_ ? format_.WeightSize(args.in<float>(WeightsInput(task.matrix)), p_.columns) : 0;
    if (turn.previous != TaskSplit::kNone && tasks_[turn.previous].row == task.row &&
        (!paired_ || scaled->size == size))
      return {block, scaled};

    if (p_.gather) {
      p_.gather(args, {task.row, task.rows, block, stride_, block + BlockSize(),
                       turn.previous == TaskSplit::kNone});
    }
    const MatrixView<float> from =
        p_.gather ? MatrixView<float>{block, stride_}
                  : MatrixView<float>{args.in<float>(0) + task.row * p_.row_stride, p_.row_stride};
    if (paired_) format_.ScaleLeft(from, task.rows, size, block, stride_, *scaled);
    for (std::int64_t i = 0; p_.bfloat16 && i < task.rows; ++i)
      format_.RoundLeft(from.From(i, 0).data, block + i * stride_);
    return {block, scaled};
  }

  void Run(const LaunchArgs& args, const TaskSplit::Turn& turn) const {
    const Tasks::Task task = tasks_[turn.task];
    if (task.rows == 0) return;
    const std::int64_t at = task.row * p_.columns + task.column;
    const float* const bias = args.in<float>(WeightsInput(task.matrix) + 1);
    const Left left = LeftOf(args, turn, task);
    format_.Multiply({.rows = task.rows,
                      .columns = task.columns,
                      .depth = p_.depth,
                      .a = left.rows,
                      .a_stride = stride_,
                      .b = Weights(args, task).data(),
                      .c = args.out<float>(task.matrix) + at,
                      .c_stride = p_.columns,
                      .bias = bias != nullptr ? bias + task.column : nullptr,
                      .addend = epilogue_.addend(args, at),
                      .clamp = epilogue_.clamp(),
                      .upcoming = turn.next != TaskSplit::kNone ? Weights(args, tasks_[turn.next])
                                                                : std::span<const float>()},
                     left.scaled);
    epilogue_.Finish(args, at, task.rows, task.columns, p_.columns);
  }

  const GemmProblem p_;
  WorkerPool& workers_;
  const PanelFormat format_;
  const bool copies_rows_;
  const bool paired_;
  const SplitEpilogue epilogue_;
  const Tasks tasks_;
  const TaskSplit split_;
  const std::int64_t stride_;  // Of the rows that the matmul reads.
};

}  // namespace

BuiltKernel BuildPackedGemm(const KernelRequest& request, const Context& context,
                            GemmProblem problem, KernelPlan plan) {
  auto kernel = std::make_unique<PackedGemm>(request, context, std::move(problem), plan);
  return {std::move(kernel), std::move(plan)};
}

// Panels pad the columns to a whole vector, which would multiply the size of a tall, narrow matrix.
bool SuitsPackedMatMul(const Graph& graph, const Node& node) {
  const Tensor* const weights = graph.constant(node.inputs[1]);
  return weights != nullptr && weights->dtype() == DType::kFloat32 && weights->dims().size() == 2 &&
         (weights->dims()[1] >= 8 || weights->dims()[0] <= 4096);
}

BuiltKernel BuildPackedMatMul(const KernelRequest& request, const Context& context) {
  const Dims& weights = request.input(1).dims;
  GemmProblem problem{.rows = ElementCount(request.output().dims) / weights[1],
                      .depth = weights[0],
                      .columns = weights[1],
                      .row_stride = weights[0],
                      .matrices = std::ssize(request.node.outputs),
                      .bfloat16 = request.node.attributes.contains(kernel_op::kRoundsToBfloat16)};
  KernelPlan plan = DensePlan(request, problem.bfloat16 ? "highway bfloat16" : "highway packed");
  const std::optional<Layout> flat = request.layouts[0].Reshaped({problem.rows, problem.depth});
  if (flat && (flat->strides[1] == 1 || problem.depth == 1)) {
    plan.inputs[0] = request.layouts[0];
    problem.row_stride = flat->strides[0];
  }
  return BuildPackedGemm(request, context, std::move(problem), std::move(plan));
}

KernelDef MatMulsKernel() {
  return {SuitsPackedMatMul, [](const KernelRequest& request, const Context& context) {
            return Result<BuiltKernel>(BuildPackedMatMul(request, context));
          }};
}

}  // namespace greenroom::cpu
