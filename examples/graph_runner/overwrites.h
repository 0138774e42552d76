#pragma once

#include "examples/graph_runner/options.h"

namespace greenroom::runner {

// Refuses a command line on which a file to write is, by any name, the model or an input.
Status CheckNoInputIsOverwritten(const Options& options);

}  // namespace greenroom::runner
