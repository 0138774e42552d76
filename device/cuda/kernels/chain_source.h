#pragma once

#include <span>
#include <string>

#include "graph/ir/expression.h"

namespace greenroom::cuda {

// Whether each opcode has a meaning in the compute type, and the inputs fit in the parameters.
bool CanCompile(const Expression& expression);

// The kernel `Chain` in CUDA C++, for Gpu::Chain. It names types and no size or stride, so one
// compilation serves every shape.
std::string ChainSource(const Expression& expression, std::span<const DType> inputs, DType output);

}  // namespace greenroom::cuda
