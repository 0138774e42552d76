#include "session/replicas.h"

#include "base/errors.h"
#include "device/collective/host_exchange.h"
#include "graph/ir/digest.h"
#include "session/all_variables.h"
#include "session/session.h"

namespace greenroom {

Status BroadcastVariables(Session& session, Communicator& communicator) {
  return AllVariables::With(session, [&](const AllVariables& all) -> Status {
    std::map<std::string, TensorType> variables = all.types;
    for (const auto& [name, whole] : all.sharded) variables.erase(name);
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
        GR_ASSIGN(const Tensor own, all.store.Read(name));
        GR_ASSIGN(const Tensor first, TakeFromFirst(communicator, "sending " + Quoted(name), own));
        if (communicator.rank() != 0) GR_TRY(all.store.Write(name, first));
      }
      return {};
    }();
    if (!status.ok()) communicator.Break(status);
    return status;
  });
}

}  // namespace greenroom
