#include "memory/pool/swap_space.h"
#include "tests/conformance/device_buffer.h"
#include "tests/conformance/device_under_test.h"
#include "tests/support/expect.h"

namespace greenroom {
namespace {

SwapSpace& SwapSpaceOf(Device& device) {
  if (device.info().host_accessible) SKIP("the device's memory is the host's");
  auto* const space = dynamic_cast<SwapSpace*>(&device);
  REQUIRE(space != nullptr);
  return *space;
}

TEST_CASE("swapping holds more bytes than the budget, and returns them unchanged", "[swap]") {
  const Bytes size = Bytes::MiB(2);
  const DeviceUnderTest under_test({.memory_budget = size + size});
  SwapSpace& space = SwapSpaceOf(under_test.device());
  Allocator& pool = *under_test.device().allocator();
  std::vector<HostBytes> contents;
  std::vector<PendingBlock> on_host;
  const auto stream = test::Ok(under_test.device().CreateStream());

  for (std::uint64_t i = 0; i < 5; ++i) {
    const Block block = MustAllocate(pool, size);
    test::Ok(stream->Copy(block.data, contents.emplace_back(Pattern(size, i)).data(), size,
                          CopyDirection::kHostToDevice));
    on_host.push_back(test::Ok(space.SwapOut({block, test::Ok(stream->Record())})));
  }
  CHECK(pool.stats().in_use.empty());
  for (size_t i = on_host.size(); i-- > 0;) {
    const PendingBlock back = test::Ok(space.SwapIn(on_host[i]));
    test::Ok(stream->Wait(back.ready));
    CHECK((Read(*stream, back.block.data, size) == contents[i]));
    test::Ok(pool.Free(back.block));
  }
  CHECK(pool.stats().peak_reserved <= size + size);
}

TEST_CASE("the host can read a block that was swapped out", "[swap]") {
  const Bytes size(768);
  const DeviceUnderTest under_test;
  SwapSpace& space = SwapSpaceOf(under_test.device());
  const Block block = MustAllocate(*under_test.device().allocator(), size);
  Write(*test::Ok(under_test.device().CreateStream()), block.data, Pattern(size, 1));
  const PendingBlock on_host = test::Ok(space.SwapOut({block}));
  test::Ok(on_host.ready->Wait());
  CHECK((HostBytes(on_host.block.data, on_host.block.data + size.count()) == Pattern(size, 1)));
  test::Ok(space.host_allocator()->Free(on_host.block));
}

TEST_CASE("a swap that does not fit leaves the block with its owner", "[swap]") {
  const DeviceUnderTest under_test({.memory_budget = Bytes::MiB(2)});
  SwapSpace& space = SwapSpaceOf(under_test.device());
  const Block block = MustAllocate(*space.host_allocator(), Bytes::MiB(3));
  CHECK(space.SwapIn({block}).status().code() == StatusCode::kOutOfMemory);
  CHECK(space.host_allocator()->Free(block).ok());
}

}  // namespace
}  // namespace greenroom
