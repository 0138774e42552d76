// Checks on the files that a command is going to write.
#pragma once

#include <string>

#include "examples/graph_runner/options.h"

namespace greenroom::runner {

// Refuses a command line on which a file to write is, by any name, the model or an input.
Status CheckNoInputIsOverwritten(const Options& options);

// Refuses, before any work is done, a path that no file could be written to. An empty one passes.
Status CheckWritable(const std::string& path);

}  // namespace greenroom::runner
