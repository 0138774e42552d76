#include <array>
#include <thread>
#include <utility>

#include "device/registry.h"
#include "tests/conformance/device_buffer.h"
#include "tests/conformance/device_under_test.h"
#include "tests/support/expect.h"

namespace greenroom {
namespace {

TEST_CASE("blocks are aligned, and each keeps its own bytes", "[memory]") {
  const DeviceUnderTest under_test;
  Allocator& pool = *under_test.device().allocator();
  const auto stream = test::Ok(under_test.device().CreateStream());
  const std::array sizes = {Bytes(1), Bytes(255), Bytes(257), Bytes::KiB(300), Bytes(3'000'001)};
  std::array<Block, sizes.size()> blocks;
  test::Ok(pool.Allocate(sizes, Lifetime::kTransient, blocks));
  for (size_t i = 0; i < sizes.size(); ++i) {
    CHECK(reinterpret_cast<std::uintptr_t>(blocks[i].data) %
              under_test.device().info().alignment.count() ==
          0);
    Write(*stream, blocks[i].data, Pattern(sizes[i], i));
  }
  for (size_t i = 0; i < sizes.size(); ++i) {
    CHECK((Read(*stream, blocks[i].data, sizes[i]) == Pattern(sizes[i], i)));
    test::Ok(pool.Free(blocks[i]));
  }
  CHECK(pool.stats().in_use.empty());
}

TEST_CASE("freed memory is reused, and a trim gives it back", "[memory]") {
  const DeviceUnderTest under_test;
  Allocator& pool = *under_test.device().allocator();
  for (int i = 0; i < 5; ++i) test::Ok(pool.Free(MustAllocate(pool, Bytes::MiB(3))));
  CHECK(pool.stats().system_allocations == 1);
  CHECK(pool.Trim() == pool.Footprint(Bytes::MiB(3)));
  CHECK(pool.stats().reserved.empty());
  CHECK(test::Ok(under_test.device().AvailableMemory()) > Bytes::MiB(3));
}

TEST_CASE("the budget bounds what is held, and a request is granted whole or not", "[memory]") {
  const DeviceUnderTest under_test({.memory_budget = Bytes::MiB(16)});
  Allocator& pool = *under_test.device().allocator();
  const std::array sizes = {Bytes::MiB(10), Bytes::MiB(7)};
  std::array<Block, 2> blocks;
  CHECK(pool.Allocate(sizes, Lifetime::kTransient, blocks).code() == StatusCode::kOutOfMemory);
  CHECK(pool.stats().in_use.empty());
  // Each fits only after the cached segment before it is released.
  for (const int size : {10, 12, 16}) test::Ok(pool.Free(MustAllocate(pool, Bytes::MiB(size))));
  CHECK(pool.stats().peak_reserved == Bytes::MiB(16));
}

TEST_CASE("blocks fit a budget that is the sum of their footprints", "[memory]") {
  const std::array sizes = {Bytes(1), Bytes::KiB(257), Bytes::MiB(2) + Bytes(1), Bytes(70'000)};
  Bytes budget;
  {
    const DeviceUnderTest probe;
    for (const Bytes size : sizes) budget += probe.device().allocator()->Footprint(size);
  }
  const DeviceUnderTest under_test({.memory_budget = budget});
  Allocator& pool = *under_test.device().allocator();
  std::array<Block, sizes.size()> blocks;
  test::Ok(pool.Allocate(sizes, Lifetime::kPersistent, blocks));
  CHECK(pool.stats().peak_reserved <= budget);
  for (const Block& block : blocks) test::Ok(pool.Free(block));
}

TEST_CASE("a second free is refused", "[memory]") {
  const DeviceUnderTest under_test;
  Allocator& pool = *under_test.device().allocator();
  const Block block = MustAllocate(pool, Bytes(100));
  test::Ok(pool.Free(block));
  CHECK(pool.Free(block).code() == StatusCode::kInvalidArgument);
}

TEST_CASE("a block can be freed on another thread after its device is gone", "[memory]") {
  const DeviceUnderTest under_test;
  test::Ok(under_test.engine().ReleaseAllDevices());
  auto device =
      test::Ok(under_test.engine().registry().Open(test::Ok(DeviceName::Parse(under_test.name()))));
  std::shared_ptr<Allocator> pool = device->allocator();
  const Block block = MustAllocate(*pool, Bytes::MiB(1));
  const std::weak_ptr<Device> watch = std::exchange(device, nullptr);
  test::Ok(under_test.engine().ReleaseAllDevices());
  REQUIRE(watch.expired());

  Status freed;
  std::thread([&] {
    freed = pool->Free(block);
    pool.reset();
  }).join();
  CHECK(freed.ok());
}

}  // namespace
}  // namespace greenroom
