// Turns a Status into one of greenroom's exception classes. Everything here needs the GIL.
#pragma once

#include <string>
#include <utility>

#include "base/status.h"
#include "python/binding/interpreter.h"

namespace greenroom::python {

void BindExceptions(nb::module_& module);

// `cause`, if there is one, becomes the exception's __cause__.
[[noreturn]] void Raise(const Status& error, nb::handle cause = {});

// The other way: an exception's type and text, for the message of a Status.
std::string DescribeException(const nb::python_error& error);

inline void Check(const Status& status) {
  if (!status.ok()) Raise(status);
}

template <class T>
T Check(Result<T> result) {
  Check(result.status());
  return *std::move(result);
}

}  // namespace greenroom::python
