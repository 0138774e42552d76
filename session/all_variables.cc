#include "session/all_variables.h"

#include <mutex>

#include "session/state.h"

namespace greenroom {

Status AllVariables::With(Session& session, FunctionRef<Status(const AllVariables&)> access) {
  GR_TRY(session.state_->ReachVariables(nullptr));
  Family& family = *session.state_->family;
  return CatchExceptions([&] {
    std::unique_lock lock(family.compiling);
    AllVariables all{family.variables, family.variables.Types(), family.sharded, family.replicas};
    lock.unlock();
    for (const auto& [name, whole] : all.sharded) all.types[name].dims = whole;
    return family.variables.WithStepsPaused([&] { return access(all); });
  });
}

}  // namespace greenroom
