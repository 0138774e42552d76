// A forked child has a copy of every object, but none of the other threads: locks that they held
// stay locked, and what they were changing stays half changed. Objects that share anything with
// threads therefore refuse to work in a child, and are not destroyed there.
#pragma once

#include <cstdint>
#include <memory>
#include <utility>

#include "base/status.h"

namespace greenroom {

// Remembers the process that made it. Asking takes no lock and, on Linux 4.14 and later, no system
// call. Thread-safe.
class ForkWitness {
 public:
  // Whether this is a descendant of that process.
  bool forked() const { return process_ != CurrentProcess(); }
  Status Check() const { return forked() ? Refusal() : Status(); }

 private:
  static std::uint64_t CurrentProcess();
  static Status Refusal();

  std::uint64_t process_ = CurrentProcess();
};

// A deleter that does nothing in a forked child.
struct DeleteUnlessForked {
  ForkWitness witness;

  template <class T>
  void operator()(T* object) const {
    if (!witness.forked()) delete object;
  }
};

// Another reference to `object`, which a forked child never gives up.
template <class T>
std::shared_ptr<T> KeptAfterFork(std::shared_ptr<T> object) {
  T* const address = object.get();
  const std::shared_ptr<void> keeper(new std::shared_ptr<T>(std::move(object)),
                                     DeleteUnlessForked());
  return {keeper, address};
}

}  // namespace greenroom
