// Turns a Status into one of greenroom's exception classes. Everything here needs the GIL.
#pragma once

#include <utility>

#include "base/status.h"
#include "python/binding/interpreter.h"

namespace greenroom::python {

void BindExceptions(nb::module_& module);

// `cause`, if there is one, becomes the exception's __cause__.
[[noreturn]] void Raise(const Status& error, nb::handle cause = {});

inline void Check(const Status& status) {
  if (!status.ok()) Raise(status);
}

template <class T>
T Check(Result<T> result) {
  Check(result.status());
  return *std::move(result);
}

}  // namespace greenroom::python
