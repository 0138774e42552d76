#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/logger.h"
#include "graph/ir/model.h"

namespace greenroom {

// A session copies the model's weights into the pool, and those that the host keeps, or that the
// session keeps to compile from, would then be resident twice. So they move to a nameless file,
// from which compilations read them. Nothing that holds them can tell. Thread-safe.
class KeptWeights {
 public:
  enum class Keeper : std::uint8_t { kHost, kSession };

  // The file is in `swap_directory`, or else in $TMPDIR or /var/tmp. If it cannot be written, the
  // weights stay where they are, and the log says so.
  KeptWeights(const Model& model, Keeper keeper, const std::string& swap_directory,
              const Logger& logger);

  // Takes what a compilation has read of them out of the resident memory.
  void DropPages() const;

 private:
  std::vector<std::weak_ptr<void>> blocks_;
};

}  // namespace greenroom
