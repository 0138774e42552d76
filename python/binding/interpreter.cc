#include "python/binding/interpreter.h"

#include <chrono>
#include <thread>

namespace greenroom::python {
namespace {

// Facts about the one interpreter. The GIL guards them.
struct Interpreter {
  unsigned long main_thread = 0;  // NOLINT(google-runtime-int): Python's type for it.
  int threads_in_engine = 0;
  std::stop_source exiting;
};

// Never destroyed: other threads may go on while the process exits.
Interpreter& TheInterpreter() {
  static auto* const interpreter = new Interpreter;
  return *interpreter;
}

void StopOtherThreads() {
  WithoutGil([exiting = TheInterpreter().exiting] { std::stop_source(exiting).request_stop(); });
  while (TheInterpreter().threads_in_engine > 0) {
    WithoutGil([] { std::this_thread::sleep_for(std::chrono::milliseconds(1)); });
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  }
}

void ForgetOtherThreads() { TheInterpreter() = {.main_thread = PyThread_get_thread_ident()}; }

}  // namespace

void WatchInterpreter() {
  const nb::object main_thread = nb::module_::import_("threading").attr("main_thread")();
  TheInterpreter().main_thread = nb::cast<size_t>(main_thread.attr("ident"));
  nb::module_::import_("atexit").attr("register")(nb::cpp_function(StopOtherThreads));
  nb::module_::import_("os").attr("register_at_fork")(nb::arg("after_in_child") =
                                                          nb::cpp_function(ForgetOtherThreads));
}

bool OnMainThread() { return PyThread_get_thread_ident() == TheInterpreter().main_thread; }

std::stop_token ExitToken() { return TheInterpreter().exiting.get_token(); }

bool MustExit() { return TheInterpreter().exiting.stop_requested() && !OnMainThread(); }

void RaiseIfMustExit() {
  if (!MustExit()) return;
  PyErr_SetNone(PyExc_SystemExit);
  throw nb::python_error();
}

Unlocked::Unlocked() {
  ++TheInterpreter().threads_in_engine;
  thread_ = PyEval_SaveThread();
}

Unlocked::~Unlocked() {
  PyEval_RestoreThread(thread_);
  --TheInterpreter().threads_in_engine;
}

}  // namespace greenroom::python
