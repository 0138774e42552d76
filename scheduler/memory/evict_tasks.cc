#include "scheduler/memory/evict_tasks.h"

#include <algorithm>

namespace greenroom {
namespace {

using Home = BudgetProblem::Home;

void AddOnce(std::vector<size_t>& list, BufferId id) {
  if (std::ranges::count(list, id.index()) == 0) list.push_back(id.index());
}

class PlanApplier {
 public:
  PlanApplier(const TaskGraph& graph, const std::optional<SwapStore>& store)
      : graph_(graph),
        store_(store),
        result_{graph.buffers,   {},
                graph.inputs,    graph.outputs,
                graph.variables, graph.symbols,
                graph.recipes,   graph.ports_on_device},
        first_run_(graph.tasks.size()),
        current_(graph.buffers.size()),
        copy_(graph.buffers.size()),
        writer_(graph.buffers.size()) {
    for (const BufferId id : graph.buffers.ids()) {
      current_[id] = id;
      if (!store || !graph.buffers[id].streamed) continue;
      copy_[id] = id;
      result_.buffers[id].device = store->memory;
    }
  }

  TaskGraph Apply(const BudgetPlan& plan) {
    std::vector<TaskId> unawaited;  // Swaps that a task beside the chain was to wait for.
    TaskId last_kernel;
    for (const auto& [kind, subject, after] : plan.actions) {
      const bool swaps = kind == BudgetPlan::Kind::kSwapIn || kind == BudgetPlan::Kind::kSwapOut;
      Task task = swaps ? Swap(BufferId(subject), kind == BudgetPlan::Kind::kSwapOut)
                        : Instance(TaskId(subject), kind == BudgetPlan::Kind::kRepeat);
      for (const size_t action : after) unawaited.emplace_back(action);
      task.predecessors.insert(task.predecessors.end(), unawaited.begin(), unawaited.end());
      if (last_kernel.valid()) task.predecessors.push_back(last_kernel);
      task.SortPredecessors();
      if (task.device == kPrimaryDevice && !task.transfer && !task.collective) {
        last_kernel = Next();
        unawaited.clear();
      }
      result_.tasks.Add(std::move(task));
    }

    return std::move(result_);
  }

 private:
  TaskId Next() const { return TaskId(result_.tasks.size()); }

  BufferId Another(BufferId id, DeviceId device, Buffer::Origin origin) {
    const Buffer& buffer = graph_.buffers[id];
    return result_.buffers.Add({.name = buffer.name,
                                .device = device,
                                .size = buffer.size,
                                .origin = origin,
                                .open = buffer.open});
  }

  void Read(Operand& operand, Task& task) {
    if (!operand.buffer.valid()) return;
    if (writer_[operand.buffer].valid()) task.predecessors.push_back(writer_[operand.buffer]);
    operand.buffer = current_[operand.buffer];
  }

  Task Instance(TaskId id, bool repeats) {
    Task task = graph_.tasks[id];
    for (TaskId& before : task.predecessors) before = first_run_[before];
    for (Operand& input : task.inputs) Read(input, task);
    const auto write = [&](Operand& operand) {
      if (!operand.buffer.valid()) return;
      if (repeats)
        current_[operand.buffer] =
            Another(operand.buffer, kPrimaryDevice, Buffer::Origin::kRecomputed);
      writer_[operand.buffer] = Next();
      operand.buffer = current_[operand.buffer];
    };
    std::ranges::for_each(task.outputs, write);
    write(task.workspace);
    task.info.repeats = repeats;
    if (repeats)
      task.ends_segment = task.awaited_to_completion = task.fallible = false;  // It passed once.
    if (!repeats) first_run_[id] = Next();
    return task;
  }

  Task Swap(BufferId id, bool out) {
    const Buffer& buffer = graph_.buffers[id];
    const SwapStore store = store_.value_or(SwapStore());
    const TensorType raw{DType::kUint8, {static_cast<std::int64_t>(buffer.size.count())}};
    Task task{
        .info = {buffer.name, out ? "SwapOut" : "SwapIn", "transfer", raw},
        .device = store.copier,
        .transfer = Transfer{
            buffer.size, out ? CopyDirection::kDeviceToHost : CopyDirection::kHostToDevice, true}};
    if (out) {
      if (!copy_[id].valid()) copy_[id] = Another(id, store.memory, Buffer::Origin::kComputed);
      Read(task.inputs.emplace_back(id), task);
      task.outputs = {{copy_[id]}};
    } else {
      task.inputs = {{copy_[id]}};
      current_[id] = Another(id, kPrimaryDevice, Buffer::Origin::kSwappedIn);
      task.outputs = {{current_[id]}};
      writer_[id] = Next();
    }
    return task;
  }

  const TaskGraph& graph_;
  const std::optional<SwapStore>& store_;
  TaskGraph result_;
  IdVector<TaskId, TaskId> first_run_;
  // These are by the buffers of `graph_`.
  IdVector<BufferId, BufferId> current_;
  IdVector<BufferId, BufferId> copy_;  // In the store.
  IdVector<BufferId, TaskId> writer_;  // Of the current one.
};

}  // namespace

BudgetProblem PoseBudgetProblem(const TaskGraph& graph, Bytes alignment, int threads,
                                const std::optional<SwapStore>& store) {
  BudgetProblem problem;
  if (store) problem.swap_nanoseconds_per_byte = store->nanoseconds_per_byte;
  problem.swaps_out = store && store->is_writable;
  for (const Buffer& buffer : graph.buffers) {
    Home home = buffer.plain() ? Home::kTransient : Home::kFixed;
    if (buffer.kind != Buffer::Kind::kTransient || buffer.device != kPrimaryDevice)
      home = Home::kElsewhere;
    if (buffer.streamed) home = Home::kStored;
    problem.buffers.push_back({buffer.size.RoundedUpTo(alignment), home});
  }
  // An accumulator is cleared by one task and filled by another, so neither can bring it back.
  IdVector<BufferId, int> writers(graph.buffers.size());
  for (const Task& task : graph.tasks) {
    for (const Operand& output : task.outputs) {
      Home& home = problem.buffers[output.buffer.index()].home;
      if (++writers[output.buffer] > 1 && home == Home::kTransient) home = Home::kFixed;
    }
  }
  std::vector<bool> born(graph.buffers.size());
  for (const Task& task : graph.tasks) {
    BudgetProblem::Task& posed = problem.tasks.emplace_back();
    posed.nanoseconds = task.nanoseconds / (task.uses_all_threads ? threads : 1);
    posed.repeatable = task.repeatable && task.groups.empty();
    const auto home = [&](BufferId id) { return problem.buffers[id.index()].home; };
    task.ForEachBuffer([&](BufferId part) {
      const BufferId id = graph.Outermost(part).buffer;
      const bool is_new =
          !born[id.index()] && (home(id) == Home::kTransient || home(id) == Home::kFixed);
      AddOnce(is_new ? posed.writes : posed.reads, id);
    });
    for (const size_t id : posed.writes) born[id] = true;
    for (const Operand& output : task.outputs) {
      posed.repeatable &= home(output.buffer) == Home::kTransient;
      if (graph.buffers[output.buffer].kind == Buffer::Kind::kVariable)
        AddOnce(posed.updates, output.buffer);
    }
    for (const auto& [output, input] : task.reuses) {
      if (home(task.inputs[input].buffer) == Home::kTransient)
        posed.reuses.emplace_back(task.outputs[output].buffer.index(),
                                  task.inputs[input].buffer.index());
    }
  }
  return problem;
}

TaskGraph ApplyBudgetPlan(const TaskGraph& graph, const BudgetPlan& plan,
                          const std::optional<SwapStore>& store) {
  return PlanApplier(graph, store).Apply(plan);
}

}  // namespace greenroom
