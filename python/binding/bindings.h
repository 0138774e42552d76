// The parts of the module greenroom._core. python/greenroom/_core.pyi documents what they define.
#pragma once

#include "python/binding/interpreter.h"

namespace greenroom::python {

void BindTensor(nb::module_& module);
void BindSizes(nb::module_& module);
void BindPages(nb::module_& module);
void BindCache(nb::module_& module);
void BindGraphs(nb::module_& module);
void BindCommunicators(nb::module_& module);
void BindSessions(nb::module_& module);
void BindTables(nb::module_& module);

}  // namespace greenroom::python
