#pragma once

#include "base/status.h"

namespace greenroom {

// Stands around a call into a library that has global state, as oneDNN and ONNX do. Two things that
// the host may do on another thread then wait for the call to end:
//
// - A fork, whose child would otherwise inherit the library's locks while they are held.
// - The process's exit, which destroys the library's static objects. After that, only the exiting
//   thread may make such calls. Another waits for the process to end, and is refused if it does
//   not.
//
// Calls may nest. One must neither call the host's code nor wait for another thread's.
class LibraryCall {
 public:
  // With `first_uses`, the call may make static objects, as building a kernel does.
  explicit LibraryCall(bool first_uses = true);
  LibraryCall(const LibraryCall&) = delete;
  LibraryCall& operator=(const LibraryCall&) = delete;
  ~LibraryCall();

  // An error if the library must not be called.
  Status Check() const;

 private:
  const bool first_uses_;
  bool admitted_ = true;
};

}  // namespace greenroom
