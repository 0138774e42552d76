#pragma once

#include <chrono>
#include <cstdint>
#include <vector>

#include "examples/graph_runner/options.h"

namespace greenroom::runner {

// What `run` and `train` do around the steps of a model that has variables: it shows the loss,
// keeps the checkpoint and knows the place in the data. One thread at a time. `options` and
// `session` must outlive it.
class Training {
 public:
  // The data has `batches` batches, or none. `has_collector` is as in Prepared.
  Training(const Options& options, Session& session, std::int64_t batches, bool has_collector);

  // Resumes, if the command line says so, and gives all ranks the same variables.
  Status Start();
  // These two are known from then on.
  const TrainingPosition& start() const { return start_; }
  std::int64_t total_steps() const { return total_steps_; }

  // Steps that one run can take.
  struct Stretch {
    std::int64_t end = 0;
    bool collects = false;   // They are the collector's.
    bool evaluates = false;  // After them.
  };

  // For these two, `done` counts the steps before a resume too.
  Stretch NextStretch(std::int64_t done) const;
  Status AfterStep(std::int64_t done, const std::vector<Tensor>& outputs);
  // Saves the last checkpoint. It comes after the outputs are written, so that a run that is killed
  // in between still has a step to resume with, and writes them then.
  Status Finish() { return Save(total_steps_); }

 private:
  using Clock = std::chrono::steady_clock;

  bool prints_steps() const { return !shown_.empty(); }
  Status CheckCheckpointPath() const;
  Status Resume();
  Status JoinOtherRanks();
  Result<bool> IsTimeToSave(Clock::time_point now) const;
  Status Save(std::int64_t done);

  const Options& options_;
  Session& session_;
  const std::int64_t batches_;
  const bool has_collector_;
  const bool sharded_;  // Every rank then takes part in saving and in resuming.
  TrainingPosition start_;
  std::int64_t total_steps_ = 0;
  std::vector<std::pair<size_t, std::string>> shown_;  // Outputs of one element, and their names.
  Clock::time_point next_line_;
  Clock::time_point next_save_;
};

}  // namespace greenroom::runner
