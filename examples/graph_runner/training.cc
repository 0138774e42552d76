#include "examples/graph_runner/training.h"

#include <algorithm>
#include <cstdio>
#include <filesystem>

#include "base/errors.h"
#include "base/file.h"
#include "examples/graph_runner/commands.h"

namespace greenroom::runner {

Training::Training(const Options& options, Session& session, std::int64_t total_steps)
    : options_(options), session_(session), total_steps_(total_steps) {
  if (options.json || options.command != "run" || session.variables().empty()) return;
  for (size_t i = 0; const auto& [name, type] : session.outputs()) {
    if (std::ranges::count(type.dims, 1) == std::ssize(type.dims))
      shown_.emplace_back(i, Printable(name));
    ++i;
  }
}

Result<std::int64_t> Training::Start() {
  const std::string& path = options_.checkpoint_file;
  if (path.empty()) return 0;
  if (session_.variables().empty())
    return InvalidArgument("--checkpoint needs a model with variables, and this one has none");
  // It finds a path that cannot be written before any work is lost, and clears what a kill left.
  if (const Status writable = ReplacementFile::Begin(path).status(); !writable.ok())
    return InvalidArgument("--checkpoint: {}", writable.message());
  std::error_code unreadable;
  if (std::filesystem::equivalent(path, options_.model, unreadable))
    return InvalidArgument("--checkpoint would overwrite the model");
  for (const std::string& input : options_.inputs) {
    if (std::filesystem::equivalent(path, input.substr(input.find('=') + 1), unreadable))
      return InvalidArgument("--checkpoint would overwrite an input");
  }
  const bool exists = std::filesystem::exists(path, unreadable);
  if (exists && !options_.resume)
    Remark(Format("{} will be replaced; --resume would go on from it", Quoted(path)));
  if (!exists && options_.resume)
    Remark(Format("there is no {} yet, so training starts at the beginning", Quoted(path)));
  if (!exists || !options_.resume) return 0;

  GR_ASSIGN(const std::int64_t done, LoadCheckpoint(path, session_));
  if (done > total_steps_) {
    return InvalidArgument("{} is at step {}, past the {} asked for; --steps is the total",
                           Quoted(path), done, total_steps_);
  }
  Remark(Format("resuming after step {} of {}", done, total_steps_));
  return done;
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
    Print(line + "\n");
    std::fflush(stdout);
    next_line_ = now + std::chrono::seconds(10);
  }
  if (done == total_steps_ || !due(options_.checkpoint_every, now >= next_save_)) return {};
  return Save(done);
}

Status Training::Save(std::int64_t done) {
  if (options_.checkpoint_file.empty()) return {};
  const Clock::time_point start = Clock::now();
  GR_TRY(SaveCheckpoint(options_.checkpoint_file, session_, done));
  // So that saving takes about 2% of the time, whatever the model's size and the disk's speed.
  const Clock::time_point end = Clock::now();
  next_save_ = end + std::max<Clock::duration>(50 * (end - start), std::chrono::seconds(1));
  return {};
}

}  // namespace greenroom::runner
