#pragma once

#include "graph/ir/attributes.h"
#include "graph/ir/model.h"
#include "python/binding/python_kernels.h"

namespace greenroom::python {

// Python's `Model`.
struct BoundModel {
  Model model;
  PythonKernels kernels;
};

// From None or a mapping.
Attributes ToAttributes(nb::handle attributes);

// From a str or an os.PathLike.
std::string ToPath(nb::handle path);

}  // namespace greenroom::python
