// Leaves the interpreter for the engine, and enters it from the engine's threads.
#pragma once

#include <nanobind/nanobind.h>

#include <memory>
#include <stop_token>
#include <utility>

namespace greenroom::python {

namespace nb = nanobind;

// Follows the interpreter's forks and its exit. Called once, when the module is imported.
void WatchInterpreter();

// Whether Python delivers signals to this thread. Needs the GIL.
bool OnMainThread();

// Python ends a daemon thread that outlives it by unwinding its stack, and the process then
// destroys libraries that a kernel may be using. So at exit the runs of other threads than the main
// one are cancelled through this token, and waited for; those threads then get SystemExit.
std::stop_token ExitToken();
bool MustExit();
void RaiseIfMustExit();

// Releases the GIL while it lives.
class Unlocked {
 public:
  Unlocked();
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked();

 private:
  PyThreadState* thread_;
};

template <class Body>
auto WithoutGil(const Body& body) {
  RaiseIfMustExit();
  const Unlocked unlocked;
  return body();
}

// Owns something whose destructor may wait for a thread that needs the GIL. Drop it with the GIL.
template <class T>
std::shared_ptr<T> DestroyedWithoutGil(T value) {
  return {new T(std::move(value)), [](T* owned) {
            if (MustExit()) return;
            const Unlocked unlocked;
            delete owned;
          }};
}

// Calls `body` with the GIL, from any thread, unless the interpreter is gone. Says whether it did.
template <class Body>
bool WithGil(const Body& body) {
  if (Py_IsInitialized() == 0) return false;
  const nb::gil_scoped_acquire gil;
  body();
  return true;
}

}  // namespace greenroom::python
