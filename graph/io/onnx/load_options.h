#pragma once

#include <set>
#include <string>

namespace greenroom {

struct LoadOptions {
  // How many threads read the weights, the caller included. The others end with the call.
  int threads = 1;
  // Maps large weights from their file instead of reading them; see docs/optimizations.md. The file
  // must not change while the model or a session of it lives: shortening it raises SIGBUS.
  bool map_weights = false;
  // An input that has an initializer is a constant with that value, unless it is named here. Other
  // names are passed over. Model::defaulted_inputs lists such inputs.
  std::set<std::string> given_inputs;
};

}  // namespace greenroom
