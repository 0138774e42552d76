#include "session/all_variables.h"

#include <mutex>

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

}  // namespace greenroom
