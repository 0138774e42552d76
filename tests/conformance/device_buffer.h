// Bytes on a device, and how a test gets them there and back.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "device/device.h"

namespace greenroom {

using HostBytes = std::vector<std::byte>;

// Different for each seed, and with no short period, so that a misplaced piece shows.
HostBytes Pattern(Bytes size, std::uint64_t seed);

Block MustAllocate(Allocator& allocator, Bytes size);
// These two wait for the stream.
void Write(Stream& stream, std::byte* to, std::span<const std::byte> bytes);
HostBytes Read(Stream& stream, const std::byte* from, Bytes size);

// A block that is freed with this object, by when no stream may be using it.
class DeviceBuffer {
 public:
  DeviceBuffer(const Device& device, Bytes size)
      : allocator_(device.allocator()), block_(MustAllocate(*allocator_, size)) {}
  DeviceBuffer(const DeviceBuffer&) = delete;
  DeviceBuffer& operator=(const DeviceBuffer&) = delete;
  ~DeviceBuffer();

  std::byte* data() const { return block_.data; }

 private:
  const std::shared_ptr<Allocator> allocator_;
  const Block block_;
};

}  // namespace greenroom
