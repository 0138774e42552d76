#pragma once

#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "base/bytes.h"

namespace greenroom {

// One arena's plan, for people: what is where, and when.
struct PlanPicture {
  struct Buffer {
    std::string name;
    size_t lower = 0;  // It is live from this time up to, and not including, `upper`.
    size_t upper = 0;
    Bytes size;
    Bytes offset;
    std::string note;  // Such as the other tensors that share it.
  };

  std::string title;
  Bytes arena;
  Bytes lower_bound;  // The most bytes that are live at once.
  std::vector<Buffer> buffers;
  std::vector<std::string> time_labels;  // What runs at each time, if that is known.
  std::vector<std::pair<std::string, std::string>> facts;  // Further rows for the summary.
};

}  // namespace greenroom
