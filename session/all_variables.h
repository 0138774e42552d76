#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>

#include "base/function_ref.h"
#include "program/variable_store.h"
#include "session/session.h"

namespace greenroom {

class Communicator;

// The variables of a session and of every graph that was added to it, as of one moment between two
// steps. It lasts for the call that it is passed to.
class AllVariables {
 public:
  // No step of any of those graphs begins until `access` returns.
  static Status With(Session& session, FunctionRef<Status(const AllVariables&)> access);

  // Joins the ranks' parts of a sharded variable. All call it; an error starts with `purpose`.
  Result<Tensor> Gather(std::string_view purpose, const std::string& name) const;

  VariableStore& store;
  std::map<std::string, TensorType> types;  // Whole, where a rank or a cache has only a part.
  std::map<std::string, Dims> sharded;      // The whole shapes of those of which a rank has one.
  std::shared_ptr<Communicator> replicas;   // Who has the other parts.
  std::set<std::string> cached;  // Those with a table behind them, which is reached by rows.
};

}  // namespace greenroom
