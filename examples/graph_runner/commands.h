#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "examples/graph_runner/options.h"
#include "memory/plan/plan_picture.h"
#include "memory/pool/allocation_trace.h"

namespace greenroom::runner {

struct Prepared;

Status RunCommand(const Options& options);  // Also `bench`.
// The same from the compiled session on. `allocations` is for --allocation-trace.
Status RunPrepared(const Engine& engine, const Options& options, Prepared& prepared,
                   const AllocationRecorder* allocations = nullptr);
Status TrainCommand(Options options);
Status CheckCommand(const Options& options);
Status PlanCommand(const Options& options);
Status ReplayCommand(const Options& options);
Status SweepCommand(const Options& options);

// Whether `plan` takes the file for a model, and not for a table of buffers.
Result<bool> IsModelFile(const std::string& path);

// The plans of a session, at least one, with the model's name in their titles.
Result<std::vector<PlanPicture>> ArenasOf(const Session& session, const Options& options);

// Results go to standard output, and remarks to standard error.
void Print(std::string_view text);
void Remark(std::string_view line);

}  // namespace greenroom::runner
