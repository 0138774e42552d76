// The steps of an RNN, GRU or LSTM, backwards. The forward kernel keeps only h, so the gates are
// computed again, in the memory of their gradients. Threads take whole directions and parts of the
// batch.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "device/cpu/nn/recurrence_parts.h"
#include "device/cpu/signal/signal_kernels.h"

namespace greenroom::cpu {
namespace {

enum GradientInput : std::uint8_t { kY = kExtra + 1, kDy, kDLastH, kDLastC };
enum Output : std::uint8_t { kDGates, kDFirstH, kDFirstC, kBefore, kSide, kDExtra };

// Some gates' weights, packed as the right side of a matmul.
struct Panels {
  std::int64_t first_gate;  // In columns of `projected`.
  bool gives_gates;         // From h; otherwise it takes their gradients back to h.
  std::int64_t depth;
  std::int64_t columns;
  std::int64_t offset;

  std::int64_t end() const {
    return offset + CeilDiv(columns, kColumnPadding) * PanelStride(depth);
  }
};

template <class T>
class RecurrenceGrad final : public Kernel, private RecurrenceShape {
 public:
  RecurrenceGrad(const KernelRequest& request, const Context& context, KernelPlan& plan)
      : RecurrenceShape(request, request.input(kY).dims[3]),
        threshold_(request.node.Float("clip")),
        activators_(Activators<T>(request.node)),
        to_front_{0, true, hidden_, front_, 0},
        from_front_{0, false, front_, hidden_, to_front_.end()},
        // The candidate's weights are square, and only a GRU has any.
        to_candidate_{front_, true, hidden_, width_ - front_, from_front_.end()},
        from_candidate_{front_, false, hidden_, width_ - front_, to_candidate_.end()},
        rows_(CutBatch(batch_, directions_, context)),
        tasks_(context, directions_ * rows_.count,
               static_cast<double>(steps_ * directions_ * batch_) * static_cast<double>(width_) *
                   (4 + static_cast<double>(hidden_) / 25),
               plan) {
    plan.workspace =
        Bytes((directions_ * from_candidate_.end() + tasks_.parts() * ScratchSize()) * sizeof(T));
  }

  Status Launch(const LaunchArgs& args) const override {
    T* const packed = static_cast<T*>(args.workspace);
    const std::int64_t each = from_candidate_.end();
    for (std::int64_t direction = 0; direction < directions_; ++direction)
      PackWeights(args.in<T>(kWeights) + direction * width_ * hidden_, packed + direction * each);
    tasks_.RunEach([&](int part, std::int64_t index) {
      const std::int64_t direction = index / rows_.count;
      const std::int64_t piece = index % rows_.count;
      const T* const extra = args.in<T>(kExtra);
      T* const scratch = packed + directions_ * each + part * ScratchSize();
      Run({.args = args,
           .direction = direction,
           .first = piece * rows_.size,
           .rows = rows_.SizeOf(piece),
           .weights = packed + direction * each,
           .extra = extra != nullptr ? extra + direction * (IsLstm() ? 3 : 1) * hidden_ : nullptr,
           .activate = &activators_[direction * std::ssize(activators_) / directions_],
           .values = scratch,
           .spare = scratch + rows_.size * width_});
    });
    return {};
  }

 private:
  // Some rows of the batch in one direction. The state's gradient lies in the kernel's outputs.
  struct Task {
    const LaunchArgs& args;
    std::int64_t direction;
    std::int64_t first;
    std::int64_t rows;
    const T* weights;
    const T* extra;
    const Activator<T>* activate;
    T* values;  // [rows, width]
    T* spare;   // The same size.
  };

  // One row of a task at one step.
  struct Row {
    bool is_active;
    const T* projected;
    const T* dy;
    T* gates;  // What the activations read, then their slopes, and at last the gradients.
    T* values;
    T* before;
    T* side;  // An LSTM keeps the c that the step began with here.
    T* dh;
    T* dc;
    T* dextra;
  };

  std::int64_t ScratchSize() const { return PaddedColumns(2 * rows_.size * width_); }

  void PackWeights(const T* from, T* to) const {
    for (const Panels& panels : {to_front_, from_front_, to_candidate_, from_candidate_}) {
      if (panels.columns == 0) continue;
      const MatrixView<T> matrix{from + panels.first_gate * hidden_, hidden_};
      loops_.pack_panels(panels.gives_gates ? matrix.Transposed() : matrix, panels.depth,
                         panels.columns, to + panels.offset, PanelStride(panels.depth));
    }
  }

  // c = start + a * panels, for each row of the task.
  void Multiply(const Task& task, MatrixView<T> a, const Panels& panels, MatrixView<T> start, T* c,
                std::int64_t c_stride) const {
    loops_.multiply({.rows = task.rows,
                     .columns = panels.columns,
                     .depth = panels.depth,
                     .a = a,
                     .b = task.weights + panels.offset,
                     .b_stride = kColumnPadding,
                     .c = c,
                     .c_stride = c_stride,
                     .start = start.data,
                     .start_stride = start.row_stride,
                     .b_panel_stride = PanelStride(panels.depth)});
  }
  // From one row to the next, in tensors like `projected` and like y.
  std::int64_t gate_stride() const { return directions_ * width_; }
  std::int64_t h_stride() const { return directions_ * hidden_; }

  std::int64_t Length(const Task& task, std::int64_t row) const {
    const auto* const lengths = task.args.template in<std::int64_t>(kLengths);
    return lengths != nullptr ? lengths[task.first + row] : steps_;
  }
  std::int64_t State(const Task& task, std::int64_t row) const {
    return (task.direction * batch_ + task.first + row) * hidden_;
  }
  std::int64_t Place(const Task& task, std::int64_t step, std::int64_t row) const {
    return (step * batch_ + task.first + row) * directions_ + task.direction;
  }

  Row At(const Task& task, std::int64_t step, std::int64_t row) const {
    const LaunchArgs& args = task.args;
    const std::int64_t place = Place(task, step, row);
    const std::int64_t state = State(task, row);
    return {.is_active = step < Length(task, row),
            .projected = args.in<T>(kProjected) + place * width_,
            .dy = args.in<T>(kDy) + place * hidden_,
            .gates = args.out<T>(kDGates) + place * width_,
            .values = task.values + row * width_,
            .before = args.out<T>(kBefore) + place * hidden_,
            .side = args.out<T>(kSide) + place * hidden_,
            .dh = args.out<T>(kDFirstH) + state,
            .dc = args.out<T>(kDFirstC) + state,
            .dextra = args.out<T>(kDExtra) + 3 * state};
  }

  template <class Body>
  void ForActiveRows(const Task& task, std::int64_t step, const Body& body) const {
    for (std::int64_t i = 0; i < task.rows; ++i) {
      if (const Row row = At(task, step, i); row.is_active) body(row, i);
    }
  }

  // Activates `count` gates from `first` on, and leaves their slopes in their place.
  void Linearize(const Activator<T>& activator, T* gates, T* values, std::int64_t first,
                 std::int64_t count) const {
    gates += first;
    values += first;
    if (!std::isfinite(threshold_)) {
      activator(gates, values, count);
      return activator.Differentiate(gates, values, count);
    }
    for (std::int64_t i = 0; i < count; ++i) {
      const bool is_clipped = std::abs(gates[i]) > threshold_;
      gates[i] = std::clamp(gates[i], -threshold_, threshold_);
      activator(gates + i, values + i, 1);
      activator.Differentiate(gates + i, values + i, 1);
      if (is_clipped) gates[i] = 0;
    }
  }

  void Run(const Task& task) const {
    const LaunchArgs& args = task.args;
    const bool backwards = reverse_ && task.direction + 1 == directions_;
    const auto step_at = [&](std::int64_t taken) { return backwards ? steps_ - 1 - taken : taken; };
    for (std::int64_t i = 0; IsLstm() && i < task.rows; ++i)
      std::copy_n(args.in<T>(kFirstC) + State(task, i), hidden_, At(task, 0, i).dc);
    for (std::int64_t taken = 0; taken < steps_; ++taken)
      Replay(task, step_at(taken), step_at(taken - 1));
    for (std::int64_t i = 0; i < task.rows; ++i) {
      const Row row = At(task, 0, i);
      std::fill_n(row.dh, hidden_, T{0});
      std::fill_n(row.dc, hidden_, T{0});
      std::fill_n(row.dextra, 3 * hidden_, T{0});
      if (!row.is_active) continue;
      std::copy_n(args.in<T>(kDLastH) + State(task, i), hidden_, row.dh);
      if (IsLstm()) std::copy_n(args.in<T>(kDLastC) + State(task, i), hidden_, row.dc);
    }
    for (std::int64_t taken = steps_; taken-- > 0;) Undo(task, step_at(taken));
  }

  // Finds what the step began with, and what its first gates read. An LSTM's c runs along in `dc`.
  void Replay(const Task& task, std::int64_t step, std::int64_t previous) const {
    const LaunchArgs& args = task.args;
    for (std::int64_t i = 0; i < task.rows; ++i) {
      const Row row = At(task, step, i);
      std::fill_n(row.side, hidden_, T{0});
      std::fill_n(row.before, hidden_, T{0});
      if (!row.is_active) continue;
      const bool is_first = previous < 0 || previous >= Length(task, i);
      std::copy_n(is_first ? args.in<T>(kFirstH) + State(task, i)
                           : args.in<T>(kY) + Place(task, previous, i) * hidden_,
                  hidden_, row.before);
    }
    const Row top = At(task, step, 0);
    Multiply(task, {top.before, h_stride()}, to_front_, {top.projected, gate_stride()}, top.gates,
             gate_stride());
    if (!IsLstm()) return;
    ForActiveRows(task, step, [&](Row row, std::int64_t) {
      std::copy_n(row.dc, hidden_, row.side);
      std::copy_n(row.gates, width_, task.spare);
      row.gates = task.spare;
      ReplayLstm(task, row, row.dc);
    });
  }

  void ReplayLstm(const Task& task, const Row& row, T* c) const {
    const std::int64_t n = hidden_;
    const auto gate = [&](std::int64_t first, const T* seen) {
      for (std::int64_t i = 0; task.extra != nullptr && i < n; ++i)
        row.gates[first + i] += task.extra[first + i] * seen[i];
      Linearize(task.activate[0], row.gates, row.values, first, n);
    };
    gate(0, row.side);
    gate(2 * n, row.side);
    if (cell_ == Cell::kLstmCoupled)
      std::transform(row.values, row.values + n, row.values + 2 * n, [](T x) { return 1 - x; });
    Linearize(task.activate[1], row.gates, row.values, 3 * n, n);
    for (std::int64_t i = 0; i < n; ++i)
      c[i] = row.values[2 * n + i] * row.side[i] + row.values[i] * row.values[3 * n + i];
    gate(n, c);
  }

  void Undo(const Task& task, std::int64_t step) const {
    ForActiveRows(task, step, [&](const Row& row, std::int64_t) {
      for (std::int64_t i = 0; i < hidden_; ++i) row.dh[i] += row.dy[i];
      if (IsLstm()) return UndoLstm(task, row);
      Linearize(task.activate[0], row.gates, row.values, 0, front_);
      if (IsGru()) return;
      for (std::int64_t i = 0; i < hidden_; ++i) row.gates[i] *= std::exchange(row.dh[i], 0);
    });
    if (cell_ == Cell::kGru) UndoGru(task, step);
    if (cell_ == Cell::kGruLinearBeforeReset) UndoLinearGru(task, step);
    ClearIdleRows(task, step);
    const Row top = At(task, step, 0);
    Multiply(task, {top.gates, gate_stride()}, from_front_, {top.dh, hidden_}, top.dh, hidden_);
  }

  // The matmuls take all rows, and those beyond their length must add nothing.
  void ClearIdleRows(const Task& task, std::int64_t step) const {
    for (std::int64_t i = 0; i < task.rows; ++i) {
      const Row row = At(task, step, i);
      if (row.is_active) continue;
      std::fill_n(row.gates, width_, T{0});
      std::fill_n(row.side, hidden_, T{0});
    }
  }

  void UndoLstm(const Task& task, const Row& row) const {
    const std::int64_t n = hidden_;
    T* const c = task.spare;
    T* const squashed = c + n;
    T* const slope = c + 2 * n;
    ReplayLstm(task, row, c);
    std::copy_n(c, n, slope);
    task.activate[2](c, squashed, n);
    task.activate[2].Differentiate(slope, squashed, n);
    const auto peephole = [&](std::int64_t i) { return task.extra != nullptr ? task.extra[i] : 0; };
    const bool coupled = cell_ == Cell::kLstmCoupled;
    for (std::int64_t i = 0; i < n; ++i) {
      const std::int64_t output = n + i;
      const std::int64_t forget = 2 * n + i;
      const std::int64_t candidate = 3 * n + i;
      const T dh = std::exchange(row.dh[i], 0);
      row.gates[output] *= dh * squashed[i];
      const T dc =
          row.dc[i] + dh * row.values[output] * slope[i] + row.gates[output] * peephole(output);
      row.gates[i] *= dc * (row.values[candidate] - (coupled ? row.side[i] : 0));
      row.gates[forget] *= coupled ? 0 : dc * row.side[i];
      row.gates[candidate] *= dc * row.values[i];
      row.dc[i] = dc * row.values[forget] + row.gates[i] * peephole(i) +
                  row.gates[forget] * peephole(forget);
      row.dextra[i] += row.gates[i] * row.side[i];
      row.dextra[output] += row.gates[output] * c[i];
      row.dextra[forget] += row.gates[forget] * row.side[i];
    }
  }

  // The new h lies between the candidate and the old one, as the update gate says.
  void UndoGruUpdate(const Task& task, const Row& row) const {
    Linearize(task.activate[1], row.gates, row.values, front_, hidden_);
    for (std::int64_t i = 0; i < hidden_; ++i) {
      row.gates[front_ + i] *= row.dh[i] * (1 - row.values[i]);
      row.gates[i] *= row.dh[i] * (row.before[i] - row.values[front_ + i]);
      row.dh[i] *= row.values[i];
    }
  }

  void UndoGru(const Task& task, std::int64_t step) const {
    const std::int64_t n = hidden_;
    const Row top = At(task, step, 0);
    ForActiveRows(task, step, [&](const Row& row, std::int64_t) {
      for (std::int64_t i = 0; i < n; ++i) row.side[i] = row.values[n + i] * row.before[i];
    });
    Multiply(task, {top.side, h_stride()}, to_candidate_, {top.projected + front_, gate_stride()},
             top.gates + front_, gate_stride());
    ForActiveRows(task, step, [&](const Row& row, std::int64_t) { UndoGruUpdate(task, row); });
    Multiply(task, {top.gates + front_, gate_stride()}, from_candidate_, {}, task.spare, n);
    ForActiveRows(task, step, [&](const Row& row, std::int64_t index) {
      const T* const dside = task.spare + index * n;
      for (std::int64_t i = 0; i < n; ++i) {
        row.gates[n + i] *= dside[i] * row.before[i];
        row.dh[i] += dside[i] * row.values[n + i];
      }
    });
  }

  void UndoLinearGru(const Task& task, std::int64_t step) const {
    const std::int64_t n = hidden_;
    const Row top = At(task, step, 0);
    Multiply(task, {top.before, h_stride()}, to_candidate_, {task.extra, 0}, top.side, h_stride());
    ForActiveRows(task, step, [&](const Row& row, std::int64_t) {
      for (std::int64_t i = 0; i < n; ++i)
        row.gates[front_ + i] = row.projected[front_ + i] + row.values[n + i] * row.side[i];
      UndoGruUpdate(task, row);
      for (std::int64_t i = 0; i < n; ++i) {
        row.gates[n + i] *= row.gates[front_ + i] * row.side[i];
        row.side[i] = row.gates[front_ + i] * row.values[n + i];
        row.dextra[i] += row.side[i];
      }
    });
    ClearIdleRows(task, step);
    Multiply(task, {top.side, h_stride()}, from_candidate_, {top.dh, n}, top.dh, n);
  }

  const T threshold_;
  const std::vector<Activator<T>> activators_;
  const Panels to_front_;
  const Panels from_front_;
  const Panels to_candidate_;
  const Panels from_candidate_;
  const Cut rows_;
  const WorkSplit tasks_;
  const GemmLoops<T> loops_ = GemmLoops<T>::Get();
};

template <class T>
BuiltKernel BuildRecurrenceGradient(const KernelRequest& request, const Context& context) {
  KernelPlan plan = DensePlan(request, "highway");
  auto kernel = std::make_unique<RecurrenceGrad<T>>(request, context, plan);
  return {std::move(kernel), std::move(plan)};
}

}  // namespace

KernelDef RecurrenceGradKernel() {
  return {TakesWideFloat,
          BuildFloat<BuildRecurrenceGradient<float>, BuildRecurrenceGradient<double>>};
}

}  // namespace greenroom::cpu
