#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "session/greenroom.h"

namespace greenroom::runner {

// What `train` adds to the flags of `run`.
struct TrainOptions {
  std::string labels_file;
  std::string loss;                  // Empty to go by the labels' type.
  std::string prediction;            // Empty for the model's first output.
  std::vector<std::string> weights;  // These two are shell patterns.
  std::vector<std::string> frozen;
  Optimizer optimizer{.decay_only_matrices = true};
  double learning_rate = 1e-3;
  std::string schedule = "constant";
  std::int64_t warmup_steps = 0;
  std::optional<std::int64_t> batch_size;
  std::int64_t epochs = 1;
  bool shuffles = false;
  bool training_mode = true;
  std::vector<std::string> evaluation_inputs;  // NAME=FILE
  std::string evaluation_labels_file;
  std::optional<std::int64_t> evaluate_every;
  std::string output_file;
};

// The command line, parsed.
struct Options {
  std::string command;
  std::string model;  // Or, for `plan`, a CSV file.
  std::vector<std::string> folders;

  std::vector<std::string> inputs;  // NAME=FILE
  std::string inputs_folder;
  bool random_inputs = false;
  std::vector<std::string> dims;   // NAME=N or NAME=LOWEST:HIGHEST
  std::vector<std::string> state;  // OUTPUT=INPUT

  bool map_weights = false;
  int planned_ranks = 0;  // For inspect.
  EngineOptions engine;
  CompileOptions compile{.cuda_graphs = true};  // No other thread of this process uses the GPU.
  std::optional<std::int64_t> steps;
  std::optional<double> timeout_seconds;
  std::optional<std::int64_t> log_every;
  std::string checkpoint_file;
  std::optional<std::int64_t> checkpoint_every;
  bool resume = false;
  bool owns_checkpoint = true;   // No earlier rank was given the same file.
  bool prepared_before = false;  // So the remarks on its inputs have been made.
  double collective_timeout_seconds = Communicator::kDefaultTimeout.count();
  std::optional<Bytes> capacity;
  std::optional<double> time_limit_seconds;
  double rtol = 1e-3;
  double atol = 1e-7;

  std::string output_folder;
  std::string output_format = "npy";
  std::string trace_file;
  std::string allocation_trace_file;  // Written by `run` and `bench`, read by `replay`.
  std::string dot_file;
  std::string html_file;
  std::string svg_file;
  std::string plan_file;
  std::string executable_file;
  bool json = false;
  TrainOptions train;

  int rank() const { return compile.communicator != nullptr ? compile.communicator->rank() : 0; }
  int ranks() const { return compile.communicator != nullptr ? compile.communicator->ranks() : 1; }
};

// As Python's `greenroom.__version__`. The build generates its definition.
extern const char kVersion[];

// Nothing, with success, if the command line asked for help or the version and got it.
Result<std::optional<Options>> ParseCommandLine(int argc, const char* const* argv);

}  // namespace greenroom::runner
