#include "python/binding/bindings.h"
#include "python/binding/exceptions.h"

// NOLINTNEXTLINE(performance-unnecessary-value-param): the macro declares it.
NB_MODULE(_core, module) {
  namespace python = greenroom::python;
  // Daemon threads hold objects until the process ends, which is no leak.
  nanobind::set_leak_warnings(false);
  python::WatchInterpreter();
  python::BindExceptions(module);
  python::BindTensor(module);
  python::BindSizes(module);
  python::BindPages(module);
  python::BindCache(module);
  python::BindGraphs(module);
  python::BindCommunicators(module);
  python::BindSessions(module);
  python::BindTables(module);
}
