#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/logger.h"
#include "graph/ir/model.h"

namespace greenroom {

// Stands around a compilation. The session copies the model's weights into the pool, and those that
// the host keeps would then be resident twice. So they move to a nameless file, from which this and
// any later compilation read them. Nothing that holds them can tell.
class KeptWeights {
 public:
  // The file is in `swap_directory`, or else in $TMPDIR or /var/tmp. If it cannot be written, the
  // weights stay where they are, with a warning.
  KeptWeights(const Model& model, const std::string& swap_directory, const Logger& logger);
  KeptWeights(const KeptWeights&) = delete;
  KeptWeights& operator=(const KeptWeights&) = delete;
  // Takes what the compilation has read of them out of the resident memory.
  ~KeptWeights();

 private:
  std::vector<std::shared_ptr<void>> blocks_;
};

}  // namespace greenroom
