#include "python/binding/exceptions.h"

#include <string>

#include "base/errors.h"

namespace greenroom::python {
namespace {

const char* ClassName(StatusCode code) {
  switch (code) {
    case StatusCode::kInvalidArgument:
      return "InvalidArgumentError";
    case StatusCode::kUnsupported:
      return "UnsupportedError";
    case StatusCode::kOutOfMemory:
      return "OutOfMemoryError";
    case StatusCode::kCancelled:
      return "CancelledError";
    case StatusCode::kDeadlineExceeded:
      return "DeadlineExceededError";
    case StatusCode::kUnavailable:
      return "UnavailableError";
    default:
      return "RunError";
  }
}

nb::object Define(nb::module_& module, const char* name, nb::handle bases, const char* doc) {
  const std::string full_name = std::string("greenroom.") + name;
  nb::object type =
      nb::steal(PyErr_NewExceptionWithDoc(full_name.c_str(), doc, bases.ptr(), nullptr));
  if (!type.is_valid()) throw nb::python_error();
  module.attr(name) = type;
  return type;
}

}  // namespace

void BindExceptions(nb::module_& module) {
  const nb::object base = Define(module, "Error", PyExc_Exception, "Any error of Greenroom's.");
  const auto define = [&](StatusCode code, nb::handle builtin, const char* doc) {
    Define(module, ClassName(code), nb::make_tuple(base, builtin), doc);
  };
  using enum StatusCode;
  define(kInvalidArgument, PyExc_ValueError, "A bad file, graph, input or option.");
  define(kUnsupported, PyExc_NotImplementedError, "It is valid, but this build cannot run it.");
  define(kOutOfMemory, PyExc_MemoryError, "It does not fit the budget, or the device.");
  define(kFailed, PyExc_RuntimeError, "A kernel, a callback or the system failed.");
  define(kCancelled, PyExc_RuntimeError, "The run was cancelled.");
  define(kDeadlineExceeded, PyExc_TimeoutError, "The run took longer than its timeout.");
  define(kUnavailable, PyExc_RuntimeError, "The device or the session is missing or was released.");
}

void Raise(const Status& error, nb::handle cause) {
  RaiseIfMustExit();
  const nb::object type = nb::module_::import_("greenroom._core").attr(ClassName(error.code()));
  const nb::bytes message(error.message().data(), error.message().size());
  const nb::object exception = type(message.attr("decode")("utf-8", "backslashreplace"));
  if (cause.is_valid()) exception.attr("__cause__") = cause;
  PyErr_SetObject(type.ptr(), exception.ptr());
  throw nb::python_error();
}

std::string DescribeException(const nb::python_error& error) {
  const nb::bytes text(nb::str(error.value()).attr("encode")("utf-8", "backslashreplace"));
  return Format("{}: {}", nb::type_name(error.type()).c_str(),
                Printable({text.c_str(), text.size()}));
}

}  // namespace greenroom::python
