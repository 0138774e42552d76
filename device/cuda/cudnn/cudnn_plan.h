#pragma once

#include <mutex>
#include <span>
#include <vector>

#include "base/bytes.h"
#include "device/cuda/cudnn/cudnn_graph.h"

namespace greenroom::cuda {

// A graph with the engine that runs it. Thread-safe; the Gpu must outlive it.
class CudnnPlan {
 public:
  // The execution plan is the last of `descriptors`, and the others are what it was made from.
  CudnnPlan(Gpu& gpu, const CudnnGraph& graph, std::vector<BackendDescriptor> descriptors,
            Bytes workspace);
  CudnnPlan(const CudnnPlan&) = delete;
  CudnnPlan& operator=(const CudnnPlan&) = delete;
  ~CudnnPlan();

  Bytes workspace() const { return workspace_; }

  // Unsupported, with nothing queued, if an operand is less aligned than the graph says, or if
  // cuDNN declines only now.
  Status Launch(LaunchTarget& target, std::span<void* const> operands, void* workspace) const;

 private:
  Gpu& gpu_;
  std::vector<BackendDescriptor> descriptors_;
  const Bytes workspace_;
  std::vector<std::int64_t> ids_;  // Of `bound_`.
  std::vector<CudnnGraph::Tensor> bound_;
  mutable std::mutex launching_;  // cuDNN keeps a launch's arguments in the plan.
};

}  // namespace greenroom::cuda
