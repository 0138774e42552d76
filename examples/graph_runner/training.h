#pragma once

#include <chrono>
#include <cstdint>
#include <vector>

#include "examples/graph_runner/options.h"

namespace greenroom::runner {

// What `run` does around the steps of a model that has variables: it shows the loss and keeps the
// checkpoint. One thread at a time. `options` and `session` must outlive it.
class Training {
 public:
  Training(const Options& options, Session& session, std::int64_t total_steps);

  // Resumes, if the command line says so, and returns how many steps are done already.
  Result<std::int64_t> Start();
  // `done` counts the steps before a resume too.
  Status AfterStep(std::int64_t done, const std::vector<Tensor>& outputs);
  // Saves the last checkpoint. It comes after the outputs are written, so that a run that is killed
  // in between still has a step to resume with, and writes them then.
  Status Finish() { return Save(total_steps_); }

  bool prints_steps() const { return !shown_.empty(); }

 private:
  using Clock = std::chrono::steady_clock;

  Status Save(std::int64_t done);

  const Options& options_;
  Session& session_;
  const std::int64_t total_steps_;
  std::vector<std::pair<size_t, std::string>> shown_;  // Outputs of one element, and their names.
  Clock::time_point next_line_;
  Clock::time_point next_save_;
};

}  // namespace greenroom::runner
