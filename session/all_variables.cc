#include "session/all_variables.h"

#include <mutex>

#include "device/collective/host_exchange.h"
#include "session/state.h"

namespace greenroom {

Status AllVariables::With(Session& session, FunctionRef<Status(const AllVariables&)> access) {
  GR_TRY(session.state_->ReachVariables(nullptr));
  WeightStore& weights = *session.state_->weights;
  return CatchExceptions([&] {
    std::unique_lock lock(weights.compiling);
    AllVariables all{weights.variables, weights.variables.Types(), weights.sharded,
                     weights.replicas};
    lock.unlock();
    for (const auto& [name, whole] : all.sharded) all.types[name].dims = whole;
    for (const auto& [name, whole] : weights.variables.TableTypes()) {
      all.types[name] = whole;
      all.cached.insert(name);
    }
    return weights.variables.WithStepsPaused([&] { return access(all); });
  });
}

Result<Tensor> AllVariables::Gather(std::string_view purpose, const std::string& name) const {
  const Result<Tensor> own = store.Read(name);
  Result<Tensor> joined = own.ok() ? GatherShards(*replicas, purpose, *own, sharded.at(name)) : own;
  if (!joined.ok()) replicas->Break(joined.status());
  return joined;
}

}  // namespace greenroom
