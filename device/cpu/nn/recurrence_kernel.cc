// The steps of an RNN, GRU or LSTM. Threads take whole directions and parts of the batch; where
// there is only one of those, they share each step's matmul. Neither changes a bit.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <memory>
#include <vector>

#include "base/errors.h"
#include "device/cpu/gemm/gemm_blocks.h"
#include "device/cpu/nn/recurrence_parts.h"
#include "device/cpu/signal/signal_kernels.h"
#include "graph/kernel_ops/signal_ops.h"

namespace greenroom::cpu {
namespace {

template <class T>
class Recurrence final : public Kernel, private RecurrenceShape {
 public:
  Recurrence(const KernelRequest& request, const Context& context, KernelPlan& plan)
      : RecurrenceShape(request, request.output().dims[3]),
        packed_(request.constant(kWeights) != nullptr),
        threshold_(request.node.Float("clip")),
        clip_(Opcode::kClip, -threshold_, threshold_),
        rows_(CutBatch(batch_, directions_, context)),
        tasks_(context, directions_ * rows_.count,
               static_cast<double>(steps_ * directions_ * rows_.count) *
                   (StepNanoseconds(rows_.size) + static_cast<double>(rows_.size * (100 + width_))),
               plan),
        workers_(context.workers),
        gemm_threads_(directions_ * rows_.count > 1
                          ? 1
                          : ThreadsFor(3 * StepNanoseconds(batch_), context.workers)),
        activators_(Activators<T>(request.node)) {
    plan.uses_all_threads |= gemm_threads_ > 1;
    const Bytes weights(directions_ * PackedSize() * sizeof(T));
    if (packed_) plan.packings = {{kWeights, weights, Format("recurrence panels {}", front_)}};
    plan.workspace = Bytes(tasks_.parts() * ScratchSize() * sizeof(T));
    if (!packed_) plan.workspace += weights;
  }

  Status Pack(size_t /*input*/, const Tensor& constant, void* to) const override {
    GR_ASSIGN(const Tensor dense, constant.Dense());
    PackWeights(dense.data<T>(), static_cast<T*>(to));
    return {};
  }

  Status Launch(const LaunchArgs& args) const override {
    const auto* const lengths = args.in<std::int64_t>(kLengths);
    for (std::int64_t row = 0; lengths != nullptr && row < batch_; ++row) {
      if (lengths[row] < 0 || lengths[row] > steps_)
        return Failed("sequence_lens has {}, and there are {} steps", lengths[row], steps_);
    }
    T* scratch = static_cast<T*>(args.workspace);
    const T* const weights = packed_ ? args.in<T>(kWeights) : scratch;
    if (!packed_) {
      PackWeights(args.in<T>(kWeights), scratch);
      scratch += directions_ * PackedSize();
    }
    tasks_.RunEach([&](int part, std::int64_t task) {
      Run(args, task / rows_.count, task % rows_.count, weights, scratch + part * ScratchSize());
    });
    return {};
  }

 private:
  // Some rows of the batch in one direction. The state lies in the kernel's outputs.
  struct Task {
    std::int64_t rows;
    const T* weights;
    const T* extra;
    const Activator<T>* activate;
    T* h;
    T* c;
    T* gates;  // [rows, width]
    T* spare;  // [rows, hidden]
    // Every other step reads the weights from their end, which the last one left in the cache.
    bool from_end = false;
  };

  // A matmul of few rows waits for its weights.
  double StepNanoseconds(std::int64_t rows) const {
    return static_cast<double>(width_ * hidden_) * static_cast<double>(rows + 3) / 70;
  }

  // Of one direction's weights, or of their first `columns`.
  std::int64_t PanelsSize(std::int64_t columns) const {
    return CeilDiv(columns, kColumnPadding) * PanelStride(hidden_);
  }
  std::int64_t PackedSize() const { return PanelsSize(front_) + PanelsSize(width_ - front_); }
  std::int64_t ScratchSize() const { return PaddedColumns(rows_.size * (width_ + hidden_)); }

  void PackWeights(const T* from, T* to) const {
    for (std::int64_t direction = 0; direction < directions_; ++direction, to += PackedSize()) {
      const MatrixView<T> matrix{from + direction * width_ * hidden_, 1, hidden_};
      loops_.pack_panels(matrix, hidden_, front_, to, PanelStride(hidden_));
      if (front_ == width_) continue;
      loops_.pack_panels(matrix.From(0, front_), hidden_, width_ - front_, to + PanelsSize(front_),
                         PanelStride(hidden_));
    }
  }

  // The gates from `first` on, which is 0 or front_, become start + a * their weights.
  void Multiply(const Task& task, const T* a, std::int64_t first, const T* start,
                std::int64_t start_stride) const {
    const std::int64_t columns = first == 0 ? front_ : width_ - front_;
    const auto multiply = [&](std::int64_t begin, std::int64_t count) {
      loops_.multiply({.rows = task.rows,
                       .columns = count,
                       .depth = hidden_,
                       .a = {a, hidden_},
                       .b = task.weights + PanelsSize(first) + PanelsSize(begin),
                       .b_stride = kColumnPadding,
                       .c = task.gates + first + begin,
                       .c_stride = width_,
                       .start = start != nullptr ? start + begin : nullptr,
                       .start_stride = start_stride,
                       .b_panel_stride = PanelStride(hidden_)});
    };
    constexpr std::int64_t kTile = 4 * kColumnPadding;
    const Cut cut = Cut::AtMost(columns, CeilDiv(columns, gemm_threads_), kTile);
    const auto share = [&](int part) {
      const Cut tiles{cut.SizeOf(part), kTile, CeilDiv(cut.SizeOf(part), kTile)};
      for (std::int64_t i = 0; i < tiles.count; ++i) {
        const std::int64_t tile = task.from_end ? tiles.count - 1 - i : i;
        multiply(part * cut.size + tile * kTile, tiles.SizeOf(tile));
      }
    };
    if (cut.count == 1) return share(0);
    workers_.ParallelFor(static_cast<int>(cut.count), share);
  }

  void Activate(const Activator<T>& activator, T* gates, std::int64_t count) const {
    if (std::isfinite(threshold_)) clip_(gates, gates, gates, count);
    activator(gates, gates, count);
  }

  void Run(const LaunchArgs& args, std::int64_t direction, std::int64_t piece, const T* weights,
           T* scratch) const {
    const std::int64_t first = piece * rows_.size;
    const std::int64_t state = (direction * batch_ + first) * hidden_;
    const T* const extra = args.in<T>(kExtra);
    Task task{
        .rows = rows_.SizeOf(piece),
        .weights = weights + direction * PackedSize(),
        .extra = extra != nullptr ? extra + direction * (IsLstm() ? 3 : 1) * hidden_ : nullptr,
        .activate = &activators_[direction * std::ssize(activators_) / directions_],
        .h = args.out<T>(1) + state,
        .c = IsLstm() ? args.out<T>(2) + state : nullptr,
        .gates = scratch,
        .spare = scratch + rows_.size * width_};
    const auto* const lengths = args.in<std::int64_t>(kLengths);
    const auto length = [&](std::int64_t row) {
      return lengths != nullptr ? lengths[first + row] : steps_;
    };
    std::int64_t longest = 0;
    for (std::int64_t row = 0; row < task.rows; ++row) {
      longest = std::max(longest, length(row));
      for (size_t i = 0; i + 1 < args.outputs.size(); ++i) {
        const std::int64_t at = state + row * hidden_;
        std::copy_n(args.in<T>(kFirstH + i) + at, hidden_, args.out<T>(1 + i) + at);
        if (length(row) == 0) std::fill_n(args.out<T>(1 + i) + at, hidden_, T{0});
      }
    }

    const bool backwards = reverse_ && direction + 1 == directions_;
    for (std::int64_t taken = 0; taken < steps_; ++taken) {
      const std::int64_t step = backwards ? steps_ - 1 - taken : taken;
      task.from_end = taken % 2 == 1;
      const std::int64_t place = (step * batch_ + first) * directions_ + direction;
      const T* const projected = args.in<T>(kProjected) + place * width_;
      if (step < longest) Multiply(task, task.h, 0, projected, directions_ * width_);
      if (step < longest && IsGru()) ResetGru(task, projected);
      for (std::int64_t row = 0; row < task.rows; ++row) {
        T* const y = args.out<T>() + (place + row * directions_) * hidden_;
        if (step < length(row)) {
          Update(task, row, projected + row * directions_ * width_);
          std::copy_n(task.h + row * hidden_, hidden_, y);
        } else {
          std::fill_n(y, hidden_, T{0});
        }
      }
    }
  }

  // Activates the update and reset gates, and takes the candidate's matmul.
  void ResetGru(const Task& task, const T* projected) const {
    for (std::int64_t row = 0; row < task.rows; ++row) {
      T* const gates = task.gates + row * width_;
      Activate(task.activate[0], gates, front_);
      if (cell_ == Cell::kGru)
        multiply_(gates + hidden_, task.h + row * hidden_, task.spare + row * hidden_, hidden_);
    }
    if (cell_ == Cell::kGru)
      return Multiply(task, task.spare, front_, projected + front_, directions_ * width_);
    Multiply(task, task.h, front_, task.extra, 0);
  }

  void Update(const Task& task, std::int64_t row, const T* projected) const {
    const std::int64_t n = hidden_;
    T* const gates = task.gates + row * width_;
    T* const h = task.h + row * n;
    if (IsLstm()) return UpdateLstm(task, gates, h, task.c + row * n);
    if (!IsGru()) {
      Activate(task.activate[0], gates, n);
      std::copy_n(gates, n, h);
      return;
    }
    T* const candidate = gates + front_;
    if (cell_ == Cell::kGruLinearBeforeReset) {
      multiply_(gates + n, candidate, candidate, n);
      add_(projected + front_, candidate, candidate, n);
    }
    Activate(task.activate[1], candidate, n);
    multiply_(gates, h, h, n);
    multiply_(gates, candidate, gates, n);
    subtract_(candidate, gates, candidate, n);
    add_(candidate, h, h, n);
  }

  void UpdateLstm(const Task& task, T* gates, T* h, T* c) const {
    const std::int64_t n = hidden_;
    T* const input = gates;
    T* const output = gates + n;
    T* const forget = gates + 2 * n;
    T* const candidate = gates + 3 * n;
    const auto peep = [&](T* gate) {
      multiply_(task.extra + (gate - gates), c, task.spare, n);
      add_(gate, task.spare, gate, n);
      Activate(task.activate[0], gate, n);
    };
    if (task.extra == nullptr) {
      Activate(task.activate[0], gates, 3 * n);
    } else {
      peep(input);
      peep(forget);
    }
    if (cell_ == Cell::kLstmCoupled)
      std::transform(input, output, forget, [](T x) { return 1 - x; });
    Activate(task.activate[1], candidate, n);
    multiply_(forget, c, c, n);
    multiply_(input, candidate, candidate, n);
    add_(c, candidate, c, n);
    if (task.extra != nullptr) peep(output);
    task.activate[2](c, h, n);  // As in ONNX Runtime, only the gates are clipped.
    multiply_(output, h, h, n);
  }

  const bool packed_;
  const float threshold_;
  const ElementLoop<T> clip_;
  const Cut rows_;
  const WorkSplit tasks_;
  WorkerPool& workers_;
  const int gemm_threads_;
  const GemmLoops<T> loops_ = GemmLoops<T>::Get();
  const ElementLoop<T> add_{Opcode::kAdd};
  const ElementLoop<T> subtract_{Opcode::kSub};
  const ElementLoop<T> multiply_{Opcode::kMul};
  const std::vector<Activator<T>> activators_;
};

template <class T>
BuiltKernel BuildRecurrence(const KernelRequest& request, const Context& context) {
  KernelPlan plan = DensePlan(request, "highway");
  auto kernel = std::make_unique<Recurrence<T>>(request, context, plan);
  return {std::move(kernel), std::move(plan)};
}

}  // namespace

KernelDef RecurrenceKernel() {
  return {TakesWideFloat, BuildFloat<BuildRecurrence<float>, BuildRecurrence<double>>};
}

}  // namespace greenroom::cpu
