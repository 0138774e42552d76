#include "examples/graph_runner/output_paths.h"

#include <unistd.h>

#include <filesystem>
#include <string>
#include <utility>

#include "base/errors.h"
#include "examples/graph_runner/commands.h"

namespace greenroom::runner {

Status CheckNoInputIsOverwritten(const Options& options) {
  // A table of buffers may be replaced by itself with offsets.
  GR_ASSIGN(const bool plans_model, options.plan_file.empty() ? false : IsModelFile(options.model));
  const std::string plan_file = plans_model ? options.plan_file : "";
  const std::pair<const char*, std::string> written[] = {
      {"--checkpoint", options.checkpoint_file},
      {"--trace", options.trace_file},
      {"--allocation-trace", options.allocation_trace_file},
      {"--dot", options.dot_file},
      {"--html", options.html_file},
      {"--svg", options.svg_file},
      {"--output", plan_file},
      {"--output", options.executable_file},
      {"--output", options.train.output_file}};
  const TrainOptions& train = options.train;
  std::vector<std::string> inputs = {"=" + train.labels_file, "=" + train.evaluation_labels_file};
  for (const auto* const list : {&options.inputs, &train.evaluation_inputs})
    inputs.insert(inputs.end(), list->begin(), list->end());
  if (!train.output_file.empty() && train.output_file == options.checkpoint_file)
    return InvalidArgument("--output would overwrite the checkpoint");
  std::error_code missing;
  for (const auto& [flag, path] : written) {
    if (std::filesystem::equivalent(path, options.model, missing))
      return InvalidArgument("{} would overwrite the model", flag);
    for (const std::string& input : inputs) {
      if (std::filesystem::equivalent(path, input.substr(input.find('=') + 1), missing))
        return InvalidArgument("{} would overwrite an input", flag);
    }
  }
  return {};
}

Status CheckWritable(const std::string& path) {
  namespace fs = std::filesystem;
  std::error_code unreadable;
  if (path.empty()) return {};
  if (fs::is_directory(path, unreadable)) return InvalidArgument("{} is a folder", Quoted(path));
  const fs::path folder = fs::absolute(path).parent_path();
  if (access(path.c_str(), W_OK) == 0 ||
      (fs::is_directory(folder, unreadable) && access(folder.c_str(), W_OK) == 0))
    return {};
  return InvalidArgument("cannot write {}: its folder is missing or read-only", Quoted(path));
}

}  // namespace greenroom::runner
