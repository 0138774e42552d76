#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "base/bytes.h"
#include "base/status.h"
#include "memory/allocator.h"

namespace greenroom {

enum class CopyDirection : std::uint8_t { kHostToDevice, kDeviceToHost };

// A queue of work on a device. The work runs in order, and perhaps long after the call that queued
// it. One thread at a time calls a stream; it need not be the same one.
class Stream {
 public:
  virtual ~Stream() = default;

  // True if work is over when the call that queues it returns, so that nobody needs events.
  virtual bool synchronous() const = 0;

  // Both sides must stay valid until the copy completes.
  virtual Status Copy(void* to, const void* from, Bytes size, CopyDirection direction) = 0;

  // An event that completes with the work queued so far.
  virtual Result<std::shared_ptr<Event>> Record() = 0;
  // Holds later work back until `event`, from any stream of this device, completes.
  virtual Status Wait(const std::shared_ptr<Event>& event) = 0;

  // Calls `done` exactly once, on any thread, when the work queued so far has ended; also if the
  // device is lost. It gets the first error of that work since the last such call.
  virtual void WhenComplete(std::function<void(Status)> done) = 0;
};

// Blocks until the work queued on `stream` has ended. Not for actors.
Status Synchronize(Stream& stream);

}  // namespace greenroom
