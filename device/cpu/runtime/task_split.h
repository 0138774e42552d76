#pragma once

#include <cstdint>

#include "device/cpu/runtime/kernels.h"

namespace greenroom::cpu {

// Shares tasks among threads, for tasks that share operands with their neighbours. Each thread goes
// through a range of its own, and then takes from the far ends of the others', so a slow core holds
// nobody up. A result must not depend on who computes it.
class TaskSplit {
 public:
  static constexpr std::int64_t kNone = -1;
  struct Turn {
    int part;  // Below parts(). The turns of one part never overlap, and can share a workspace.
    std::int64_t task;
    std::int64_t previous;  // This part's last task, or kNone.
    std::int64_t next;      // Its likely next one, or kNone.
  };

  // Notes the cost and the outcome in `plan`.
  TaskSplit(const Context& context, std::int64_t count, double nanoseconds, KernelPlan& plan)
      : workers_(&context.workers),
        count_(count),
        parts_(WorkSplit(context, count, nanoseconds, plan).parts()) {}

  int parts() const { return parts_; }
  void Run(FunctionRef<void(const Turn&)> body) const;

 private:
  WorkerPool* workers_;
  std::int64_t count_;
  int parts_;
};

}  // namespace greenroom::cpu
