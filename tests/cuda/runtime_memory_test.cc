#include <catch2/generators/catch_generators.hpp>
#include <random>

#include "tests/conformance/device_buffer.h"
#include "tests/cuda/emulated_gpus.h"

namespace greenroom::cuda {
namespace {

constexpr Bytes kPage = Bytes::MiB(2);

Result<Block> TryAllocate(Allocator& pool, Bytes size) {
  Block block;
  GR_TRY(pool.Allocate({&size, 1}, Lifetime::kTransient, {&block, 1}));
  return block;
}

TEST_CASE("scattered free pages serve one large request, if memory is mapped") {
  const bool supported = GENERATE(true, false);
  const bool wanted = GENERATE(true, false);
  EmulatedGpus gpus({.memory_capacity = Bytes::MiB(16).count(), .virtual_memory = supported});
  const auto device = gpus.Open({.virtual_memory = wanted});
  Allocator& pool = *device->allocator();
  const auto stream = test::Ok(device->CreateStream());

  // One segment fills the device, and every second page of it stays in use.
  test::Ok(pool.Free(MustAllocate(pool, Bytes::MiB(16))));
  std::vector<Block> pages;
  for (int i = 0; i < 8; ++i) pages.push_back(MustAllocate(pool, kPage));
  for (size_t i = 0; i < 8; i += 2) {
    Write(*stream, pages[i].data, Pattern(kPage, i));
    test::Ok(pool.Free(pages[i + 1]));
  }

  const Result<Block> large = TryAllocate(pool, Bytes::MiB(8));
  REQUIRE(large.ok() == (supported && wanted));
  if (large.ok()) {
    Write(*stream, large->data, Pattern(large->size, 9));
    CHECK((Read(*stream, large->data, large->size) == Pattern(large->size, 9)));
    test::Ok(pool.Free(*large));
  }
  for (size_t i = 0; i < 8; i += 2) {
    CHECK((Read(*stream, pages[i].data, kPage) == Pattern(kPage, i)));
    test::Ok(pool.Free(pages[i]));
  }
  pool.Trim();
  CHECK(test::Ok(device->AvailableMemory()) == Bytes::MiB(16));
}

TEST_CASE("under random requests, live blocks keep their bytes and the pool counts what it holds") {
  constexpr size_t kSmallPage = 128 << 10;
  EmulatedGpus gpus({.memory_capacity = 32 * kSmallPage, .granularity = kSmallPage});
  const auto device = gpus.Open();
  Allocator& pool = *device->allocator();
  const auto stream = test::Ok(device->CreateStream());
  std::mt19937 random(1);
  std::vector<Block> live;
  const auto free_one = [&] {
    std::swap(live[random() % live.size()], live.back());
    const Block block = live.back();
    live.pop_back();
    REQUIRE((Read(*stream, block.data, block.size) == Pattern(block.size, block.serial)));
    test::Ok(pool.Free(block));
  };
  int refusals = 0;
  for (int turn = 0; turn < 300; ++turn) {
    const Result<Block> block =
        TryAllocate(pool, Bytes(1 + random() % (turn % 9 ? 400'000 : 2'500'000)));
    if (block.ok()) {
      Write(*stream, block->data, Pattern(block->size, block->serial));
      live.push_back(*block);
    } else {
      ++refusals;
      for (size_t count = (live.size() + 1) / 2; count > 0; --count) free_one();
    }
    if (turn % 7 == 0) pool.Trim();
    REQUIRE(pool.stats().reserved == Bytes(gpus.counters().live_device_bytes));
  }
  CHECK(refusals > 0);
  while (!live.empty()) free_one();
  pool.Trim();
  CHECK(gpus.counters().live_device_bytes == 0);
}

TEST_CASE("a half-made mapping is rolled back") {
  EmulatedGpus gpus;
  const auto device = gpus.Open();
  Allocator& pool = *device->allocator();
  const std::int64_t handles = gpus.counters().live_handles;
  // Twice, as the pool tries again.
  SECTION("at a page") { gpus.FailAllocation(3, 2); }
  SECTION("at a mapping") { gpus.FailMap(3, 2); }
  SECTION("at the access rights") { gpus.FailSetAccess(1, 2); }
  CHECK_FALSE(TryAllocate(pool, Bytes::MiB(8)).ok());
  CHECK(gpus.counters().live_device_bytes == 0);
  CHECK(gpus.counters().live_handles == handles);
  test::Ok(pool.Free(MustAllocate(pool, Bytes::MiB(8))));
}

TEST_CASE("a full device first gets back what is cached") {
  const bool mapped = GENERATE(true, false);
  EmulatedGpus gpus({.memory_capacity = Bytes::MiB(8).count(), .delay_seed = 3});
  const auto device = gpus.Open({.virtual_memory = mapped});
  Allocator& pool = *device->allocator();
  const Block first = MustAllocate(pool, Bytes::MiB(4));
  test::Ok(pool.Free(MustAllocate(pool, Bytes::MiB(4))));
  if (mapped) CHECK(pool.Trim() == Bytes::MiB(4));
  test::Ok(pool.Free(first));
  const Block whole = MustAllocate(pool, Bytes::MiB(8));
  CHECK(TryAllocate(pool, Bytes(1)).status().code() == StatusCode::kOutOfMemory);
  test::Ok(pool.Free(whole));
}

TEST_CASE("a host's memory takes the place of the driver's, if it is aligned for a GPU") {
  // Lends from another pool, as a framework's allocator does.
  struct Lender final : SegmentSource {
    Lender(Allocator& from, Bytes aligned) : pool(from), aligned_to(aligned) {}
    std::byte* Acquire(Bytes size) override { return (lent = MustAllocate(pool, size)).data; }
    void Release(std::byte* /*segment*/, Bytes /*size*/) override { test::Ok(pool.Free(lent)); }
    Bytes granularity() const override { return Bytes(512); }
    Bytes alignment() const override { return aligned_to; }

    Allocator& pool;
    Bytes aligned_to;
    Block lent;
  };
  EmulatedGpus gpus;
  const auto host = gpus.Open();
  const auto open = [&](Bytes alignment) {
    return MakeBackend(gpus.api()).create(0, {.memory_source = [&](const DeviceName& name) {
                                            CHECK(name.ToString() == "cuda:0");
                                            return std::make_unique<Lender>(*host->allocator(),
                                                                            alignment);
                                          }});
  };
  test::Fails(open(Bytes(64)), StatusCode::kInvalidArgument, {"256 bytes"});
  const auto device = test::Ok(open(Bytes(256)));
  test::Ok(device->allocator()->Free(MustAllocate(*device->allocator(), Bytes::MiB(3))));
  CHECK(host->allocator()->stats().in_use == Bytes::MiB(3));
  device->allocator()->Trim();
  CHECK(host->allocator()->stats().in_use.empty());
}

TEST_CASE("pinned memory rounds to a page, and stops at its cap") {
  EmulatedGpus gpus;
  const auto device = gpus.Open({.pinned_limit = Bytes::MiB(4)});
  Allocator& pool = *device->pinned_allocator();
  const Block pinned = MustAllocate(pool, Bytes::MiB(2) + Bytes(1));
  CHECK(Bytes(gpus.counters().live_pinned_bytes) == Bytes::MiB(2) + Bytes::KiB(4));

  const Bytes size = Bytes::MiB(2);
  Block refused;
  CHECK(pool.Allocate({&size, 1}, Lifetime::kTransient, {&refused, 1}).code() ==
        StatusCode::kOutOfMemory);
  test::Ok(pool.Free(pinned));
  test::Ok(pool.Free(MustAllocate(pool, size)));
}

TEST_CASE("swaps are queued without waiting, and without staging") {
  EmulatedGpus gpus;
  const auto device = gpus.Open();
  const auto stream = test::Ok(device->CreateStream());
  const Block first = MustAllocate(*device->allocator(), kPage);
  const Block second = MustAllocate(*device->allocator(), kPage);
  const Block stored = MustAllocate(*device->pinned_allocator(), kPage);
  Write(*stream, first.data, Pattern(kPage, 1));
  {
    const StreamHold hold(gpus);
    const std::int64_t host_functions = gpus.counters().host_functions;
    test::Ok(stream->SwapOut(stored.data, first.data, kPage));
    test::Ok(stream->SwapIn(second.data, stored.data, kPage));
    CHECK_FALSE(test::Ok(stream->Record())->IsComplete());
    CHECK(gpus.counters().host_functions == host_functions);
  }
  CHECK((Read(*stream, second.data, kPage) == Pattern(kPage, 1)));
  test::Ok(device->pinned_allocator()->Free(stored));
  for (const Block& block : {first, second}) test::Ok(device->allocator()->Free(block));
}

}  // namespace
}  // namespace greenroom::cuda
