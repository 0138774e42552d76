// The CPU's kernels, and what they are built from.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <utility>

#include "base/worker_pool.h"
#include "device/kernel.h"
#include "device/slabs.h"

namespace greenroom::cpu {

class Onednn;

struct Context {
  WorkerPool& workers;
  std::shared_ptr<Onednn> onednn;
};

struct KernelDef {
  bool (*supports)(const Graph& graph, const Node& node);
  Result<BuiltKernel> (*build)(const KernelRequest& request, const Context& context);
};

KernelDef CopyKernel();
KernelDef ConcatKernel();
KernelDef ElementwiseKernel();
KernelDef ConvolutionKernel();
KernelDef MatMulKernel();
KernelDef PoolKernel();
KernelDef LayerNormKernel();
KernelDef SoftmaxKernel();
KernelDef ReduceKernel();
KernelDef ArgReduceKernel();
KernelDef CumSumKernel();
KernelDef GatherKernel();
KernelDef GatherElementsKernel();
KernelDef GatherNdKernel();
KernelDef ScatterElementsKernel();
KernelDef ScatterNdKernel();
KernelDef TopKKernel();
KernelDef ConvWeightGradKernel();
KernelDef BatchNormKernel();
KernelDef LayerNormGradKernel();
KernelDef AttentionKernel();
KernelDef AttentionGradKernel();
KernelDef CrossEntropyKernel();
KernelDef EmbeddingGradKernel();
KernelDef RandomUniformKernel();
KernelDef DropoutKernel();
KernelDef UpdateKernel();

inline bool Always(const Graph& /*graph*/, const Node& /*node*/) { return true; }
inline DType InputType(const Graph& graph, const Node& node) {
  return graph.type(node.inputs[0]).dtype;
}

inline bool TakesWideFloat(const Graph& graph, const Node& node) {
  return InputType(graph, node) == DType::kFloat32 || InputType(graph, node) == DType::kFloat64;
}

// Chooses between the builders of a kernel that TakesWideFloat.
template <auto kForFloat, auto kForDouble>
Result<BuiltKernel> BuildFloat(const KernelRequest& request, const Context& context) {
  return (request.input(0).dtype == DType::kFloat32 ? kForFloat : kForDouble)(request, context);
}

// A plan in which every operand is row-major.
inline KernelPlan DensePlan(const KernelRequest& request, std::string implementation) {
  KernelPlan plan{std::move(implementation)};
  for (const Layout& input : request.layouts) plan.inputs.push_back(Layout::Dense(input.dims));
  for (size_t i = 0; i < request.node.outputs.size(); ++i) {
    plan.outputs.push_back(Layout::Dense(request.output(i).dims));
  }
  return plan;
}

constexpr std::int64_t CeilDiv(std::int64_t count, std::int64_t size) {
  return (count + size - 1) / size;
}

// How many threads are worth waking for work that takes `nanoseconds` on one.
inline int ThreadsFor(double nanoseconds, const WorkerPool& workers) {
  constexpr double kLeastPerThread = 6'000;
  return static_cast<int>(std::clamp<double>(nanoseconds / kLeastPerThread, 1, workers.threads()));
}

// Shares `count` items of work among threads, in the same ranges on every launch.
class WorkSplit {
 public:
  // Notes the cost and the outcome in `plan`.
  WorkSplit(const Context& context, std::int64_t count, double nanoseconds, KernelPlan& plan)
      : workers_(&context.workers),
        count_(count),
        parts_(
            static_cast<int>(std::min<std::int64_t>(ThreadsFor(nanoseconds, *workers_), count))) {
    plan.nanoseconds += nanoseconds;
    plan.uses_all_threads |= parts_ > 1 && parts_ == workers_->threads();
  }

  // Calls `body(begin, end)` for each range.
  template <class Body>
  void Run(const Body& body) const {
    if (parts_ <= 1) return body(std::int64_t{0}, count_);
    workers_->ParallelFor(
        parts_, [&](int part) { body(count_ * part / parts_, count_ * (part + 1) / parts_); });
  }

  // Calls `body(part, item)` for each item, for those that are large or uneven. They go to
  // whichever part is free, so a result must not depend on that. Calls with one `part`, which is
  // below parts(), never overlap, and can share a workspace.
  template <class Body>
  void RunEach(const Body& body) const {
    if (parts_ <= 1) {
      for (std::int64_t item = 0; item < count_; ++item) body(0, item);
      return;
    }
    std::atomic<std::int64_t> next = 0;
    workers_->ParallelFor(parts_, [&](int part) {
      for (std::int64_t item = next++; item < count_; item = next++) body(part, item);
    });
  }
  int parts() const { return parts_; }

 private:
  WorkerPool* workers_;
  std::int64_t count_;
  int parts_;
};

// A kernel whose launch is `launch`, a callable that holds all it needs by value.
template <class Function>
BuiltKernel MakeKernel(KernelPlan plan, Function launch) {
  class Adapter final : public Kernel {
   public:
    explicit Adapter(Function function) : function_(std::move(function)) {}
    Status Launch(const LaunchArgs& args) const override { return function_(args); }

   private:
    Function function_;
  };
  return {std::make_unique<Adapter>(std::move(launch)), std::move(plan)};
}

}  // namespace greenroom::cpu
