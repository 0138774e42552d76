#pragma once

#include <vector>

#include "graph/model.h"

namespace greenroom {

// The types of `model`'s outputs, found by lowering it; none if that fails. Where an input has an
// open dimension, only their element types and ranks are given.
std::vector<InputSpec> OutputSpecs(const Model& model);

}  // namespace greenroom
