#include "session/replicas.h"

#include "base/errors.h"
#include "device/collective/host_exchange.h"
#include "graph/digest.h"
#include "scheduler/report.h"
#include "session/session.h"

namespace greenroom {

Status BroadcastVariables(Session& session, Communicator& communicator) {
  return CatchExceptions([&]() -> Status {
    std::vector<TensorInfo> variables = session.variables();
    std::erase_if(variables, [&](const TensorInfo& variable) {
      return session.report().sharded.contains(variable.name);
    });
    Digest digest;
    Bytes size;
    for (const auto& [name, type] : variables) {
      digest.Add(name).Add(type);
      size += type.bytes();
    }
    GR_TRY(Agree(communicator, "comparing the ranks' variables",
                 {.exchanges = digest.value(), .bytes = size.count()}));
    const Status status = [&]() -> Status {
      for (const auto& [name, type] : variables) {
        GR_ASSIGN(const Tensor own, session.ReadVariable(name));
        GR_ASSIGN(const Tensor first, TakeFromFirst(communicator, "sending " + Quoted(name), own));
        if (communicator.rank() != 0) GR_TRY(session.WriteVariable(name, first));
      }
      return {};
    }();
    if (!status.ok()) communicator.Break(status);
    return status;
  });
}

}  // namespace greenroom
