#pragma once

#include <memory>
#include <mutex>

#include "device/device.h"

namespace greenroom {

// An open device with the streams that single ops use on it. Results keep it, so that they can be
// read after the device was released.
class OpDevice {
 public:
  OpDevice(std::shared_ptr<Device> device, std::unique_ptr<Stream> stream)
      : device_(std::move(device)),
        allocator_(device_->allocator()),
        alignment_(device_->info().alignment),
        stream_(std::move(stream)) {}

  const Device& device() const { return *device_; }
  Allocator& allocator() const { return *allocator_; }
  Bytes alignment() const { return alignment_; }
  // For the one thread that serves the queue.
  Stream& stream() const { return *stream_; }

  // Copies to the host what ended ops have written, and waits for that. Thread-safe.
  Status Download(void* to, const void* from, Bytes size);

 private:
  const std::shared_ptr<Device> device_;
  const std::shared_ptr<Allocator> allocator_;
  const Bytes alignment_;
  const std::unique_ptr<Stream> stream_;
  std::mutex download_mutex_;
  std::unique_ptr<Stream> download_stream_;
};

}  // namespace greenroom
