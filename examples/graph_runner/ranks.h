// `run --data-parallel`: one process among those that mpirun started.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "examples/graph_runner/options.h"

namespace greenroom::runner {

// Joins the other ranks, adapts `options` to this one, and calls RunCommand.
Status RunAmongRanks(Options options);

// Makes this process the first of `planned_ranks`, which can compile and cannot run.
Options WithPlannedRanks(Options options);

// Every rank's `numbers`, of which all have equally many.
Result<std::vector<std::vector<std::int64_t>>> GatherNumbers(
    Communicator& ranks, std::string_view name, const std::vector<std::int64_t>& numbers);

}  // namespace greenroom::runner
