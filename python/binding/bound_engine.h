#pragma once

#include <memory>

#include "python/binding/interpreter.h"
#include "session/engine.h"

namespace greenroom::python {

// Python's `Engine`.
struct BoundEngine {
  std::shared_ptr<Engine> engine;
};

// Adds the methods that run single ops, and the class of their results.
void BindSingleOps(nb::module_& module, nb::class_<BoundEngine>& engine);

}  // namespace greenroom::python
