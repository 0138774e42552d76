#pragma once

#include <dlfcn.h>

#include <string>
#include <vector>

#include "base/errors.h"

namespace greenroom {

// A library that stays loaded for as long as the process lives.
class SharedLibrary {
 public:
  // The first of `paths` that loads.
  static Result<SharedLibrary> Open(const std::vector<std::string>& paths, int flags) {
    std::string reason;
    for (const std::string& path : paths) {
      if (void* const handle = dlopen(path.c_str(), RTLD_NOW | flags)) return SharedLibrary(handle);
      const char* const error = dlerror();  // NOLINT(concurrency-mt-unsafe)
      if (reason.empty() && error != nullptr) reason = Printable(error);
    }
    return Unavailable("{}", reason);
  }

  // Sets `target` to a function or to the address of a variable. The first failure is kept. The
  // process's own symbol comes first, for a program that links the library holds its variables.
  template <class T>
  void Find(const char* name, T*& target) {
    void* address = dlsym(RTLD_DEFAULT, name);
    if (address == nullptr) address = dlsym(handle_, name);
    if (address == nullptr) status_.Update(Unavailable("it has no {}", name));
    target = reinterpret_cast<T*>(address);
  }
  const Status& status() const { return status_; }

 private:
  explicit SharedLibrary(void* handle) : handle_(handle) {}

  void* handle_;
  Status status_;
};

}  // namespace greenroom
