// One call into the emulated driver or its libraries: the checks that all of them share, and how a
// function `void Name(Call&, arguments...)` becomes an entry of the table.
#pragma once

#include <bit>
#include <cstdint>
#include <memory>
#include <mutex>
#include <type_traits>
#include <utility>
#include <vector>

#include "device/cuda/api.h"
#include "tests/emulated_cuda/machine.h"

namespace greenroom::cuda::emulated {

// Thrown to end a call with an error.
struct Refusal {
  int code;
  bool from_driver;  // A library reports such a code as a failed execution.
  const char* why;   // The violation to report; null if the caller is not at fault.
};

template <class Code>
[[noreturn]] void Refuse(Code code, const char* why = nullptr) {
  throw Refusal{static_cast<int>(code), std::is_same_v<Code, CUresult>, why};
}

template <class Code>
void Require(bool condition, Code code, const char* why) {
  if (!condition) Refuse(code, why);
}

inline void RequireValue(bool condition, const char* why) {
  Require(condition, CUDA_ERROR_INVALID_VALUE, why);
}

template <class T, class Code = CUresult>
T& Out(T* pointer, Code code = CUDA_ERROR_INVALID_VALUE) {
  Require(pointer != nullptr, code, "the pointer for the result is null");
  return *pointer;
}

// It holds the machine's mutex, except while it waits.
class Call {
 public:
  // Returns the code that `body` was refused with, or `result`.
  static int Run(const char* name, int execution_failed, void (*body)(Call&, const void*),
                 const void* arguments);

  // This thread's contexts, as devices; the last one is current.
  std::vector<int>& ContextStack() const;
  // Refuses a thread without a context, and a context that is lost.
  int Device() const;
  // For calls that release something: on a lost context they do so, and return its error.
  int DeviceEvenIfLost();
  void RefuseIfLost(int device) const;

  // Default streams too.
  StreamState& Stream(CUstream handle) const;
  // The same for a call that adds work, which the stream's own context must make.
  StreamState& OwnStream(CUstream handle) const;
  // Queues the work, or adds it to the stream's capture.
  void Submit(StreamState& stream, Work work) const;
  // The same for a kernel, unless a failure is injected.
  void Launch(StreamState& stream, const char* name, std::function<void()> body) const;

  // `clock` is a copy, since a stream's own moves on while the mutex is given up.
  void Await(Clock clock);
  void SynchronizeDevice(int device);

  // Handles are never reused, so a stale one is always caught.
  template <class Handle>
  Handle Add(std::shared_ptr<Object> object) const {
    return std::bit_cast<Handle>(AddObject(std::move(object)));
  }
  template <class T, class Handle, class Code = CUresult>
  std::shared_ptr<T> Find(Handle handle, Code code = CUDA_ERROR_INVALID_HANDLE) const {
    auto object = std::dynamic_pointer_cast<T>(FindObject(std::bit_cast<std::uintptr_t>(handle)));
    Require(object != nullptr, code, "a handle is null, destroyed or of another kind");
    return object;
  }
  template <class T, class Handle, class Code = CUresult>
  std::shared_ptr<T> Remove(Handle handle, Code code = CUDA_ERROR_INVALID_HANDLE) const {
    std::shared_ptr<T> object = Find<T>(handle, code);
    machine.objects.erase(std::bit_cast<std::uintptr_t>(handle));
    return object;
  }

  Machine& machine;
  CUresult result = CUDA_SUCCESS;

 private:
  explicit Call(Machine& live) : machine(live), lock_(live.mutex) {}

  std::uintptr_t AddObject(std::shared_ptr<Object> object) const;
  std::shared_ptr<Object> FindObject(std::uintptr_t handle) const;

  std::unique_lock<std::mutex> lock_;
};

template <class Code, class Body>
Code RunCall(const char* name, const Body& body) {
  int execution_failed = 0;
  if (std::is_same_v<Code, cublasStatus_t>) execution_failed = CUBLAS_STATUS_EXECUTION_FAILED;
  if (std::is_same_v<Code, cudnnStatus_t>) execution_failed = CUDNN_STATUS_EXECUTION_FAILED;
  return static_cast<Code>(Call::Run(
      name, execution_failed,
      [](Call& call, const void* erased) { (*static_cast<const Body*>(erased))(call); }, &body));
}

#define GR_BIND(name, function)                                    \
  api.name = [](auto... arguments) {                               \
    return RunCall<decltype(Api().name(arguments...))>(            \
        #name, [&](Call& call) { function(call, arguments...); }); \
  }

void BindContextCalls(Api& api);
void BindMemoryCalls(Api& api);
void BindStreamCalls(Api& api);
void BindGraphCalls(Api& api);
void BindLaunchCalls(Api& api);
void BindCublasCalls(Api& api);
void BindCudnnCalls(Api& api);
void BindNvrtcCalls(Api& api);

}  // namespace greenroom::cuda::emulated
