#include "tests/conformance/device_buffer.h"

#include <algorithm>
#include <cstring>

#include "tests/support/expect.h"

namespace greenroom {

HostBytes Pattern(Bytes size, std::uint64_t seed) {
  HostBytes bytes(size.count());
  std::uint64_t state = seed;
  for (size_t i = 0; i < bytes.size(); i += sizeof(state)) {
    state = state * 6364136223846793005U + 1442695040888963407U;
    std::memcpy(&bytes[i], &state, std::min(sizeof(state), bytes.size() - i));
  }
  return bytes;
}

Block MustAllocate(Allocator& allocator, Bytes size) {
  Block block;
  test::Ok(allocator.Allocate({&size, 1}, Lifetime::kTransient, {&block, 1}));
  return block;
}

void Write(Stream& stream, std::byte* to, std::span<const std::byte> bytes) {
  Status status = stream.Copy(to, bytes.data(), Bytes(bytes.size()), CopyDirection::kHostToDevice);
  status.Update(Synchronize(stream));
  test::Ok(status);
}

HostBytes Read(Stream& stream, const std::byte* from, Bytes size) {
  HostBytes bytes(size.count());
  Status status = stream.Copy(bytes.data(), from, size, CopyDirection::kDeviceToHost);
  status.Update(Synchronize(stream));
  test::Ok(status);
  return bytes;
}

DeviceBuffer::~DeviceBuffer() { CHECK(allocator_->Free(block_).ok()); }

}  // namespace greenroom
