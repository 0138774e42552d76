#include "examples/graph_runner/overwrites.h"

#include <filesystem>
#include <string>
#include <utility>

#include "base/errors.h"

namespace greenroom::runner {

Status CheckNoInputIsOverwritten(const Options& options) {
  // A table of buffers may be replaced by itself with offsets.
  const std::string plan_file = options.model.ends_with(".onnx") ? options.plan_file : "";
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

}  // namespace greenroom::runner
