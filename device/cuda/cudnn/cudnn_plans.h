#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "base/disk_cache.h"
#include "device/cuda/cudnn/cudnn_plan.h"

namespace greenroom::cuda {

// What an engine may do. None may be nondeterministic, or less exact than a sum of products.
struct EngineRules {
  enum class Compiling : std::uint8_t {
    kNever,
    kForTheShape,  // It takes some tenths of a second, and the result is kept on disk.
    kForAllShapes
  };

  bool tensor_cores = false;
  Compiling compiling = Compiling::kNever;
  Bytes most_workspace = Bytes::Unlimited();
};

// Chooses engines for one GPU, and remembers recent choices, so that layers of one shape share a
// plan. It goes by cuDNN's heuristic rather than by timing, so every process chooses alike.
// Thread-safe.
class CudnnPlans {
 public:
  CudnnPlans(Gpu& gpu, DiskCache disk, std::string model)
      : gpu_(gpu), disk_(std::move(disk)), model_(std::move(model)) {}

  // Null if no engine takes the graph. The context must be current.
  Result<std::shared_ptr<const CudnnPlan>> Find(const CudnnGraph& graph, const EngineRules& rules,
                                                cudnnHandle_t handle);

 private:
  static constexpr size_t kMostPlans = 1024;

  class Search;

  Gpu& gpu_;
  const DiskCache disk_;
  const std::string model_;

  std::mutex mutex_;  // Held during a search, which fills the kernel caches.
  std::map<std::string, std::vector<BackendDescriptor>> kernel_caches_;  // Each after its graph.
  std::map<std::string, std::shared_ptr<const CudnnPlan>> plans_;
};

}  // namespace greenroom::cuda
