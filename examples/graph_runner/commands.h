#pragma once

#include <string_view>

#include "examples/graph_runner/options.h"

namespace greenroom::runner {

Status RunCommand(const Options& options);  // Also `bench`.
Status CheckCommand(const Options& options);
Status PlanCommand(const Options& options);
Status ReplayCommand(const Options& options);

// Results go to standard output, and remarks to standard error.
void Print(std::string_view text);
void Remark(std::string_view line);

}  // namespace greenroom::runner
