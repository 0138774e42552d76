#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <stop_token>
#include <vector>

#include "base/status.h"
#include "graph/tensor.h"

namespace greenroom {

struct RunOptions {
  // By default one step on direct inputs, or a step for each batch of a queue until its data ends.
  std::optional<std::int64_t> steps;

  // A run that is late or cancelled launches nothing more. The kernel that is running finishes.
  std::optional<std::chrono::steady_clock::time_point> deadline;
  std::stop_token cancellation;

  // Called after each step, counted from 0, on any thread. An error or an exception ends the run.
  // It may read and write variables, but must not wait for a run, release a device or destroy the
  // session.
  std::function<Status(std::int64_t step, const std::vector<Tensor>& outputs)> on_step;
};

}  // namespace greenroom
