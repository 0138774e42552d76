#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <string>
#include <string_view>

#include "base/status.h"
#include "device/cuda/api.h"

namespace greenroom::cuda {

// Initialises the driver, and returns how many devices it has: at least one.
Result<int> StartDriver(const Api& api);

inline CUdeviceptr DeviceAddress(const void* pointer) {
  return reinterpret_cast<CUdeviceptr>(pointer);
}
inline std::byte* AsPointer(CUdeviceptr address) {
  return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
}

// A reference to one GPU's primary context, which the host's own CUDA code shares. Whatever holds
// a resource of the GPU shares ownership of this, so the context goes last. Thread-safe.
//
// Destructors here ignore the driver's errors: on a lost device, or once the driver has shut down
// at the process's exit, there is nothing left to release.
class Context {
 public:
  struct Properties {
    std::string model;
    int major = 0;
    int minor = 0;
    int multiprocessors = 0;
    bool virtual_memory = false;
  };

  // Makes the context current on this thread, and then restores the host's. Scopes nest. Inside
  // one, a capture that the host has under way neither fails our calls nor is ended by them.
  class Scope {
   public:
    explicit Scope(Context& context);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

    // An error if the device is lost. Only releases should go on then.
    Status status() const { return context_.Check(pushed_, "cuCtxPushCurrent"); }

   private:
    Context& context_;
    const CUresult pushed_;
    CUstreamCaptureMode other_mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
  };

  static Result<std::shared_ptr<Context>> Open(const Api& api, int ordinal);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  const Api& api() const { return api_; }
  int ordinal() const { return ordinal_; }
  const Properties& properties() const { return properties_; }

  // Success, or the error that lost the device.
  Status health() const { return lost_.load(std::memory_order_acquire) ? loss_ : Status(); }

  // Each names `call` in its error. Once the device is lost they all return health().
  Status Check(CUresult result, std::string_view call);
  Status Check(cublasStatus_t result, std::string_view call);
  Status Check(cudnnStatus_t result, std::string_view call);
  // For a call that waits for work. Any failure loses the device, as that work's fate is unknown.
  Status CheckWait(CUresult result, std::string_view call);

  // Waits for every stream of the context, the host's too. That fails during a capture, so each of
  // ours holds the lock that the second gives.
  void Synchronize();
  std::shared_lock<std::shared_mutex> LockForCapture() { return std::shared_lock(captures_); }

 private:
  Context(const Api& api, int ordinal) : api_(api), ordinal_(ordinal) {}

  Status ReadProperties();
  Status LibraryFailure(std::string_view call, const char* error, bool out_of_memory);

  const Api api_;
  const int ordinal_;
  CUdevice device_ = 0;
  CUcontext handle_ = nullptr;
  Properties properties_;

  std::shared_mutex captures_;
  std::mutex loss_mutex_;
  std::atomic<bool> lost_ = false;
  Status loss_;  // Written once, before lost_.
};

}  // namespace greenroom::cuda
