#include "examples/graph_runner/training.h"

#include <algorithm>
#include <cstdio>
#include <filesystem>

#include "base/errors.h"
#include "base/file.h"
#include "examples/graph_runner/commands.h"
#include "examples/graph_runner/progress_bar.h"
#include "examples/graph_runner/ranks.h"
#include "scheduler/report/report.h"

namespace greenroom::runner {

Training::Training(const Options& options, Session& session, std::int64_t batches,
                   bool has_collector)
    : options_(options),
      session_(session),
      batches_(batches),
      has_collector_(has_collector),
      sharded_(!session.report().sharded.empty()) {
  if (options.json || options.rank() != 0 || options.command == "bench" ||
      session.variables().empty())
    return;
  for (size_t i = 0; const auto& [name, type] : session.outputs()) {
    if (std::ranges::count(type.dims, 1) == std::ssize(type.dims))
      shown_.emplace_back(i, Printable(name));
    ++i;
  }
}

Status Training::Start() {
  if (!options_.checkpoint_file.empty()) {
    if (session_.variables().empty())
      return InvalidArgument("--checkpoint needs a model with variables, and this one has none");
    if (options_.owns_checkpoint) GR_TRY(CheckCheckpointPath());
    if (options_.rank() == 0 || sharded_) GR_TRY(Resume());
  }
  if (options_.ranks() > 1) GR_TRY(JoinOtherRanks());

  // What is left of one pass.
  const std::int64_t left = std::max<std::int64_t>(batches_, options_.ranks()) - start_.batches;
  total_steps_ =
      options_.steps.value_or(start_.step + (left + options_.ranks() - 1) / options_.ranks());
  if (start_.step > total_steps_) {
    return InvalidArgument("{} is at step {}, past the {} asked for; --steps is the total",
                           Quoted(options_.checkpoint_file), start_.step, total_steps_);
  }
  if (options_.rank() != 0) return {};
  if (start_.step > 0) Remark(Format("resuming after step {} of {}", start_.step, total_steps_));
  if (const std::int64_t odd = left % options_.ranks(); odd > 0 && !options_.steps)
    Remark(Format(
        "the last {} batches are too few for all ranks, so the others take the first again", odd));
  if ((options_.compile.shard_optimizer || options_.compile.shard_weights) &&
      options_.ranks() > 1 && !sharded_)
    Remark("the model has no variable that can be sharded");
  return {};
}

Status Training::CheckCheckpointPath() const {
  const std::string& path = options_.checkpoint_file;
  // It finds a path that cannot be written before any work is lost, and clears what a kill left.
  if (const Status writable = ReplacementFile::Begin(path).status(); !writable.ok())
    return InvalidArgument("--checkpoint: {}", writable.message());
  return {};
}

Status Training::Resume() {
  const std::string& path = options_.checkpoint_file;
  std::error_code unreadable;
  const bool exists = std::filesystem::exists(path, unreadable);
  if (exists && options_.resume) {
    GR_ASSIGN(start_, ResumeFromCheckpoint(path, session_));
  } else if (options_.rank() == 0 && exists) {
    Remark(Format("{} will be replaced; --resume would go on from it", Quoted(path)));
  } else if (options_.rank() == 0 && options_.resume) {
    Remark(Format("there is no {} yet, so training starts at the beginning", Quoted(path)));
  }
  return {};
}

Status Training::JoinOtherRanks() {
  Communicator& ranks = *options_.compile.communicator;
  GR_TRY(BroadcastVariables(session_, ranks));
  constexpr std::ptrdiff_t kSettings = 2;  // They follow the position.
  GR_ASSIGN(const auto all,
            GatherNumbers(
                ranks, "comparing the ranks' options",
                {start_.step, start_.batches, batches_, options_.steps.value_or(0),
                 options_.checkpoint_file.empty() ? 0 : 1, options_.checkpoint_every.value_or(0)}));
  for (size_t rank = 1; rank < all.size(); ++rank) {
    if (!std::equal(all[0].begin() + kSettings, all[0].end(), all[rank].begin() + kSettings)) {
      return InvalidArgument(
          "ranks 0 and {} differ in --steps, in their checkpoint flags or in the length of their "
          "data",
          rank);
    }
    if (sharded_ && all[rank] != all[0]) {
      return InvalidArgument(
          "rank 0 resumes at step {} and rank {} at step {}; with sharded variables, all must be "
          "able to read the checkpoint",
          all[0][0], rank, all[rank][0]);
    }
  }
  start_ = {all[0][0], all[0][1]};
  return {};
}

Training::Stretch Training::NextStretch(std::int64_t done) const {
  const auto next = [&](std::optional<std::int64_t> every) {
    return every ? std::min((done / *every + 1) * *every, total_steps_) : total_steps_;
  };
  const std::int64_t evaluation = next(options_.train.evaluate_every);
  Stretch stretch{evaluation};
  if (has_collector_) {
    // A checkpoint holds one rank's sums, so it follows a step that has averaged them.
    const std::int64_t exchange = std::min(next(options_.train.optimizer.accumulation_steps),
                                           next(options_.checkpoint_every));
    stretch.collects = exchange > done + 1;
    stretch.end = std::min(evaluation, stretch.collects ? exchange - 1 : exchange);
  }
  stretch.evaluates = stretch.end == evaluation && evaluation < total_steps_;
  return stretch;
}

Status Training::AfterStep(std::int64_t done, const std::vector<Tensor>& outputs) {
  if (!prints_steps() && options_.checkpoint_file.empty()) return {};
  const Clock::time_point now = Clock::now();
  const auto due = [&](std::optional<std::int64_t> every, bool otherwise) {
    return every ? done % *every == 0 : otherwise;
  };
  constexpr std::int64_t kLines = 100;
  const bool round = done % ((total_steps_ + kLines - 1) / kLines) == 0;
  if (prints_steps() &&
      (due(options_.log_every, round || now >= next_line_) || done == total_steps_)) {
    std::string line = Format("step {}", done);
    for (const auto& [index, name] : shown_) {
      if (outputs[index].size() == 1)
        line += Format("  {} {:.7g}", name, outputs[index].ToDoubles()[0]);
    }
    ProgressBar::Erase();
    Print(line + "\n");
    std::fflush(stdout);
    next_line_ = now + std::chrono::seconds(10);
  }
  if (done == total_steps_ || options_.checkpoint_file.empty() || NextStretch(done - 1).collects)
    return {};
  GR_ASSIGN(const bool is_time, options_.checkpoint_every ? false : IsTimeToSave(now));
  return due(options_.checkpoint_every, is_time) ? Save(done) : Status();
}

Result<bool> Training::IsTimeToSave(Clock::time_point now) const {
  if (!sharded_) return now >= next_save_;
  GR_ASSIGN(const auto all, GatherNumbers(*options_.compile.communicator, "timing a checkpoint",
                                          {now >= next_save_ ? 1 : 0}));
  return all[0][0] != 0;
}

Status Training::Save(std::int64_t done) {
  if (options_.checkpoint_file.empty() || !(options_.owns_checkpoint || sharded_)) return {};
  const Clock::time_point start = Clock::now();
  const TrainingPosition position{done, start_.batches + (done - start_.step) * options_.ranks()};
  GR_TRY(SaveCheckpoint(options_.checkpoint_file, session_, position));
  // So that saving takes about 2% of the time, whatever the model's size and the disk's speed.
  const Clock::time_point end = Clock::now();
  next_save_ = end + std::max<Clock::duration>(50 * (end - start), std::chrono::seconds(1));
  return {};
}

}  // namespace greenroom::runner
