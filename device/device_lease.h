#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/status.h"
#include "device/device.h"
#include "memory/pool/allocator.h"

namespace greenroom {

// Memory that goes back to `allocator` with its last owner, and keeps the allocator alive until
// then.
std::shared_ptr<std::byte> OwnBlock(std::shared_ptr<Allocator> allocator, const Block& block);
// The block of OwnBlock that `memory` shares the ownership of, if there is one.
std::optional<Block> BlockOf(const std::shared_ptr<std::byte>& memory);

// What one graph keeps on one device: its persistent memory, and the hooks that save state from it.
// Whoever touches that memory does so between Enter and Leave, so that Close can drain them.
// Thread-safe.
class DeviceLease {
 public:
  DeviceLease(DeviceName name, std::shared_ptr<Device> device);
  DeviceLease(const DeviceLease&) = delete;
  DeviceLease& operator=(const DeviceLease&) = delete;
  ~DeviceLease();

  // The same device, as the user of another type of memory, such as the host's pinned memory. The
  // caller closes it.
  std::shared_ptr<DeviceLease> WithOtherMemory(std::string_view type,
                                               std::shared_ptr<Allocator> allocator) const;
  bool has_devices_memory() const { return allocator_ == device_->allocator(); }

  const DeviceName& name() const { return name_; }
  Device& device() const { return *device_; }
  const std::shared_ptr<Allocator>& allocator() const { return allocator_; }

  // Fails once draining has begun.
  Status Enter();
  void Leave();

  // Call these between Enter and Leave.
  Result<std::shared_ptr<std::byte>> AllocatePersistent(Bytes size);
  // Becomes one of the owners of another graph's memory.
  void Hold(std::shared_ptr<std::byte> memory);
  // `interrupt` runs when draining begins, to end work that would otherwise wait for ever.
  void AddInterruptHook(std::function<void()> interrupt);
  // `write_back` runs after the work has drained, while the memory is still there.
  void AddWriteBackHook(std::function<Status()> write_back);

  // All that it is an owner of.
  std::vector<std::shared_ptr<std::byte>> held();

  // Admits no more work, and waits for what is under way.
  void Drain();
  // Drains, runs the hooks and lets go of the memory, even if a hook fails. A second call waits for
  // the first.
  Status Close();

 private:
  const DeviceName name_;
  const std::shared_ptr<Device> device_;
  std::shared_ptr<Allocator> allocator_;

  std::mutex close_mutex_;  // Held while hooks run, so that their owner can wait for them.
  std::mutex mutex_;
  std::condition_variable changed_;
  size_t users_ = 0;
  bool closing_ = false;
  std::vector<std::shared_ptr<std::byte>> held_;
  std::vector<std::function<void()>> interrupts_;
  std::vector<std::function<Status()>> write_backs_;
};

}  // namespace greenroom
