// The built-in op definitions, a file for each family.
#pragma once

#include <vector>

#include "graph/op_def.h"

namespace greenroom {

std::vector<OpDef> ElementwiseOps();
std::vector<OpDef> ViewOps();
std::vector<OpDef> GeneratorOps();
std::vector<OpDef> IndexOps();
std::vector<OpDef> ResizeOps();
std::vector<OpDef> ReduceOps();
std::vector<OpDef> MatrixOps();
std::vector<OpDef> WindowOps();
std::vector<OpDef> NormalizationOps();

}  // namespace greenroom
