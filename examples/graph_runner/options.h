#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "session/greenroom.h"

namespace greenroom::runner {

// The command line, parsed.
struct Options {
  std::string command;
  std::string model;
  std::vector<std::string> folders;

  std::vector<std::string> inputs;  // NAME=FILE
  std::string inputs_folder;
  bool random_inputs = false;
  std::vector<std::string> dims;  // NAME=N

  EngineOptions engine;
  CompileOptions compile;
  std::optional<std::int64_t> steps;
  std::optional<double> timeout_seconds;
  double rtol = 1e-3;
  double atol = 1e-7;

  std::string output_folder;
  std::string output_format = "npy";
  std::string trace_file;
  std::string dot_file;
  bool json = false;
};

// Nothing, with success, if the command line asked for help and got it.
Result<std::optional<Options>> ParseCommandLine(int argc, const char* const* argv);

}  // namespace greenroom::runner
