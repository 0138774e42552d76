#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "actors/system/runtime.h"
#include "base/logger.h"
#include "session/eager/op_cache.h"
#include "session/eager/op_queue.h"
#include "session/engine.h"

namespace greenroom {

// An engine's eager mode: builds each op once, as a graph of one node, and queues its calls. What
// it is given must outlive it. Thread-safe.
class SingleOps {
 public:
  SingleOps(ActorRuntime& runtime, DeviceRegistry& registry, const Logger& logger,
            const EngineOptions& options);
  SingleOps(const SingleOps&) = delete;
  SingleOps& operator=(const SingleOps&) = delete;
  ~SingleOps();

  struct Call {
    std::string_view op;
    std::vector<OpTensor> inputs;
    const Attributes& attributes;
    const OpOptions& options;
  };

  Result<std::vector<TensorType>> Build(const Call& call);
  Result<std::vector<OpTensor>> Run(Call call);
  Status Drain() { return queue_->Drain(); }

  void ClearCache() { cache_.Clear(); }
  OpStats stats() const;

 private:
  // With `cached` unset, it builds the op anew.
  Result<std::shared_ptr<const BuiltOp>> Find(const Call& call, bool cached);
  // `values` are those of the last inputs, which decide shapes.
  Result<std::shared_ptr<const BuiltOp>> Compile(const Call& call, const DeviceName& device,
                                                 std::span<const Tensor> values);
  Result<std::shared_ptr<OpDevice>> DeviceOf(const std::shared_ptr<DeviceLease>& lease);
  const CustomOp* FindCustom(std::string_view name) const;  // Null if the host gave none.
  Status Conform(OpTensor& input, const BuiltOp& op) const;

  ActorRuntime& runtime_;
  DeviceRegistry& registry_;
  const Logger& logger_;
  std::map<std::string, CustomOp, std::less<>> custom_ops_;
  const std::shared_ptr<OpQueue> queue_;
  OpCache cache_;
  std::mutex devices_mutex_;
  std::map<DeviceName, std::weak_ptr<OpDevice>> devices_;
};

}  // namespace greenroom
