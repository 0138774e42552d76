#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "base/bytes.h"
#include "base/function_ref.h"
#include "base/status.h"
#include "memory/pool/allocator.h"

namespace greenroom {

enum class CopyDirection : std::uint8_t { kHostToDevice, kDeviceToHost, kDeviceToDevice };

// A point in a stream's work. Thread-safe.
class Event {
 public:
  virtual ~Event() = default;
  // Whether the work before it has ended, well or badly.
  virtual bool IsComplete() const = 0;
  virtual Status Wait() const = 0;
};

// Work that a stream has captured, with its addresses and arguments frozen.
class Recording {
 public:
  virtual ~Recording() = default;
};

// A queue of work on a device. The work runs in order, and perhaps long after the call that queued
// it. One thread at a time calls a stream; it need not be the same one.
class Stream {
 public:
  virtual ~Stream() = default;

  // True if work is over when the call that queues it returns, so that nobody needs events.
  virtual bool synchronous() const = 0;

  // Both sides must stay valid until the copy completes. It never waits for the device.
  virtual Status Copy(void* to, const void* from, Bytes size, CopyDirection direction) = 0;

  // Move a tensor from where kernels use it to the swap store, and back. The store is the device's
  // pinned memory or the host's, or for the CPU a file. Otherwise they are as Copy.
  virtual Status SwapOut(void* stored, const void* resident, Bytes size) {
    return Copy(stored, resident, size, CopyDirection::kDeviceToHost);
  }
  virtual Status SwapIn(void* resident, const void* stored, Bytes size) {
    return Copy(resident, stored, size, CopyDirection::kHostToDevice);
  }

  // An event that completes with the work queued so far.
  virtual Result<std::shared_ptr<Event>> Record() = 0;
  // Holds later work back until `event`, from any stream of this device, completes.
  virtual Status Wait(const std::shared_ptr<Event>& event) = 0;

  // Calls `done` exactly once, on any thread, when the work queued so far has ended; also if the
  // device is lost. It gets the first error of that work since the last such call.
  virtual void WhenComplete(std::function<void(Status)> done) = 0;

  // Calls `launches`, which launches kernels here; a profiler shows them under `name`. It lets a
  // back end prepare the calling thread once for all of them.
  virtual Status Launch(const std::string& /*name*/, FunctionRef<Status()> launches) {
    return launches();
  }
  // As Launch, but the kernels are recorded and do not run. Null, without calling `launches`, if
  // the stream cannot record. A failure leaves the stream usable.
  virtual Result<std::unique_ptr<Recording>> Capture(FunctionRef<Status()> /*launches*/) {
    return nullptr;
  }
  // Queues a recording of this stream's. It must live until that work completes.
  virtual Status Replay(const std::string& /*name*/, const Recording& /*recording*/) {
    return {StatusCode::kUnsupported, "the stream cannot replay"};
  }

  // The back end's own handle, such as a cudaStream_t, for a custom kernel. Null if it has none.
  virtual void* handle() const { return nullptr; }

  // For a host that uses the same device; the handles are the back end's own, such as a
  // cudaStream_t and a cudaEvent_t. The first two hold later work back until the host's work so far
  // on `stream`, or its `event`, completes. The third records the host's `event` here, and the
  // last holds the host's later work on `stream` back until the work that is queued here completes.
  virtual Status WaitForHostStream(void* /*stream*/) { return NoHandles(); }
  virtual Status WaitForHostEvent(void* /*event*/) { return NoHandles(); }
  virtual Status RecordHostEvent(void* /*event*/) { return NoHandles(); }
  virtual Status HoldHostStream(void* /*stream*/) { return NoHandles(); }

 private:
  static Status NoHandles() {
    return {StatusCode::kUnsupported, "the device has no streams or events to share with the host"};
  }
};

// Blocks until the work queued on `stream` has ended. Not for actors.
Status Synchronize(Stream& stream);

}  // namespace greenroom
