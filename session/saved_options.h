#pragma once

#include "graph/ir/model.h"
#include "scheduler/compile_options.h"

namespace greenroom {

// If `model` is a saved executable: `options`, with the saved ones wherever they are silent.
CompileOptions WithSavedOptions(const Model& model, CompileOptions options);

}  // namespace greenroom
