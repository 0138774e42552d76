// The caller's tensors as a step's inputs and outputs.
#pragma once

#include <string>
#include <vector>

#include "actors/run/run.h"
#include "base/function_ref.h"
#include "program/program.h"

namespace greenroom {

// Checks `inputs` against the program's, and replaces with copies those that are not dense and
// aligned, and those that are donated and overlap another.
Status ConformInputs(const Program& program, const Sizes& sizes, std::vector<Tensor>& inputs);

// Refuses a buffer that repeats elements, and dense ones that overlap, since one result would
// overwrite another. Each has storage.
Status CheckBuffersApart(const std::vector<Tensor>& buffers,
                         FunctionRef<std::string(size_t output)> name_of);

// Checks the run's own output buffers, and that it does not read a donated input twice. Beside
// DeviceInterop::outputs those only give the types, and are then dropped.
Status CheckBindings(const Program& program, const Sizes& sizes, Run& run);

// For each of the run's output buffers, whether kernels can write straight into it: it is dense,
// aligned and apart from the step's inputs. The others are filled at the end of the step.
std::vector<bool> DirectOutputs(const Program& program, const Run& run);

bool UsesInterop(const DeviceInterop& interop);

// Checks the caller's buffers, and copies into them. The outputs are apart from the buffers, so one
// of those may be an input's.
Status Deliver(const std::vector<Tensor>& outputs, const std::vector<Tensor>& buffers);

}  // namespace greenroom
