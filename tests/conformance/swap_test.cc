#include "tests/conformance/device_buffer.h"
#include "tests/conformance/device_under_test.h"
#include "tests/support/expect.h"

namespace greenroom {
namespace {

std::shared_ptr<Allocator> PinnedMemoryOf(Device& device) {
  if (device.info().host_accessible) SKIP("the device's memory is the host's");
  REQUIRE(device.pinned_allocator() != nullptr);
  return device.pinned_allocator();
}

TEST_CASE("swapping holds more bytes than the budget, and returns them unchanged", "[swap]") {
  const Bytes size = Bytes::MiB(2);
  const DeviceUnderTest under_test({.memory_budget = size});
  const std::shared_ptr<Allocator> pinned = PinnedMemoryOf(under_test.device());
  Allocator& pool = *under_test.device().allocator();
  const auto stream = test::Ok(under_test.device().CreateStream());
  const Block resident = MustAllocate(pool, size);
  std::vector<HostBytes> contents;
  std::vector<Block> stored;

  for (std::uint64_t i = 0; i < 5; ++i) {
    test::Ok(stream->Copy(resident.data, contents.emplace_back(Pattern(size, i)).data(), size,
                          CopyDirection::kHostToDevice));
    stored.push_back(MustAllocate(*pinned, size));
    test::Ok(stream->SwapOut(stored.back().data, resident.data, size));
  }
  for (size_t i = 0; i < stored.size(); ++i) {
    test::Ok(stream->SwapIn(resident.data, stored[i].data, size));
    CHECK((Read(*stream, resident.data, size) == contents[i]));
    // The host can read what was swapped out.
    CHECK((HostBytes(stored[i].data, stored[i].data + size.count()) == contents[i]));
    test::Ok(pinned->Free(stored[i]));
  }
  test::Ok(pool.Free(resident));
}

}  // namespace
}  // namespace greenroom
