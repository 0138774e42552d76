#pragma once

#include <memory>

#include "base/status.h"
#include "memory/pool/allocator.h"

namespace greenroom {

// A block, and the event after which no earlier work uses it. A null event has passed.
struct PendingBlock {
  Block block;
  std::shared_ptr<Event> ready;
};

// Moves blocks between a device and the host, while the device computes. A Device whose memory is
// not the host's implements this too. Thread-safe.
//
// A swap returns at once, unless it must wait for earlier frees to have room for its result. It
// takes the block that it is given, and frees it when the copy ends; if it fails, the caller keeps
// the block.
class SwapSpace {
 public:
  virtual ~SwapSpace() = default;

  // Host memory that the device copies to and from directly. It may outlive the device.
  virtual std::shared_ptr<Allocator> host_allocator() const = 0;

  // From a block of the device's allocator to a new one of host_allocator().
  virtual Result<PendingBlock> SwapOut(const PendingBlock& on_device) = 0;
  // From a block of host_allocator() to a new, transient one of the device's allocator.
  virtual Result<PendingBlock> SwapIn(const PendingBlock& on_host) = 0;
};

}  // namespace greenroom
