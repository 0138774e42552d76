// Custom ops whose kernels are Python callables.
#pragma once

#include <vector>

#include "graph/ir/custom_op.h"
#include "python/binding/interpreter.h"

namespace greenroom::python {

// Owns the callables of one graph, and the exceptions that they raised. The engine only borrows
// them: references that it held would hide cycles from the garbage collector. So each Python object
// that can reach the graph holds a copy of this, and copies share their contents. Needs the GIL.
class PythonKernels {
 public:
  // Fills in `op.prepare`.
  void Attach(CustomOp& op, nb::callable kernel, std::vector<TensorType> outputs);

  // Raises a run's error, with the exception that caused it, if a kernel raised one.
  [[noreturn]] void Raise(const Status& error) const;

  int Traverse(visitproc visit, void* arg) const;

 private:
  nb::list callables_;
  nb::list failures_;  // Pairs of a message and an exception, oldest first.
};

// For a bound class with a member `kernels`. The lists in it break the cycles.
template <class Holder>
nb::type_slots VisibleToGarbageCollector() {
  static constexpr traverseproc kTraverse = [](PyObject* self, visitproc visit, void* arg) {
    Py_VISIT(Py_TYPE(self));
    return nb::inst_ready(self) ? nb::inst_ptr<Holder>(self)->kernels.Traverse(visit, arg) : 0;
  };
  static const PyType_Slot kSlots[] = {{Py_tp_traverse, reinterpret_cast<void*>(kTraverse)},
                                       {0, nullptr}};
  return {kSlots};
}

}  // namespace greenroom::python
