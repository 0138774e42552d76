// The pool on a source that maps pages, and allocation traces.
#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <fstream>
#include <iterator>
#include <map>
#include <random>
#include <set>

#include "device/cpu/cpu_backend.h"
#include "memory/pool/allocation_trace.h"
#include "memory/pool/caching_pool.h"
#include "tests/support/expect.h"

namespace greenroom::test {
namespace {

constexpr Bytes kPage = Bytes::KiB(64);
using Kind = AllocationEvent::Kind;

// Addresses with no memory, which holds the pool to the rules of a Pager.
class PageLedger final : public SegmentSource, public Pager {
 public:
  Bytes granularity() const override { return kPage; }
  Bytes alignment() const override { return Bytes(64); }
  Pager* pager() override { return this; }
  Bytes range_size() const override { return Bytes::MiB(512); }

  std::byte* Reserve(Bytes size) override {
    std::byte* const segment = next_;
    next_ += size.count();  // With no gap, so that a merge across segments would show.
    segments_.emplace(segment, size);
    return segment;
  }
  std::byte* Acquire(Bytes size) override {
    if (mapped() + size > capacity) return nullptr;
    std::byte* const segment = Reserve(size);
    Map(segment, size);
    return segment;
  }
  void Release(std::byte* segment, Bytes size) override {
    REQUIRE(segments_.at(segment) == size);
    segments_.erase(segment);
    pages_.erase(pages_.lower_bound(segment), pages_.lower_bound(segment + size.count()));
  }
  bool Map(std::byte* pages, Bytes size) override {
    if (mapped() + size > capacity) return false;
    const Bytes before = mapped();
    for (std::byte* page : PagesOf(pages, size)) pages_.insert(page);
    REQUIRE(mapped() == before + size);
    return true;
  }
  void Unmap(std::byte* pages, Bytes size) override {
    const Bytes before = mapped();
    for (std::byte* page : PagesOf(pages, size)) pages_.erase(page);
    REQUIRE(mapped() + size == before);
  }

  Bytes mapped() const { return Bytes(pages_.size() * kPage.count()); }
  bool Backs(const Block& block) const {
    return std::ranges::all_of(PagesOf(block.data, block.size),
                               [&](std::byte* page) { return pages_.contains(page); });
  }

  Bytes capacity = Bytes::Unlimited();

 private:
  std::vector<std::byte*> PagesOf(std::byte* begin, Bytes size) const {
    const auto& [segment, width] = *std::prev(segments_.upper_bound(begin));
    if (Bytes(begin - segment) + size > width) FAIL("a range leaves its segment");
    std::vector<std::byte*> pages;
    std::byte* page = begin - (begin - segment) % kPage.count();
    for (; page < begin + size.count(); page += kPage.count()) pages.push_back(page);
    return pages;
  }

  std::byte* next_ = std::bit_cast<std::byte*>(std::uintptr_t{1} << 40);
  std::map<std::byte*, Bytes> segments_;
  std::set<std::byte*> pages_;
};

struct PagedPool : CachingPool {
  explicit PagedPool(Bytes limit = Bytes::Unlimited()) : PagedPool(new PageLedger, limit) {}
  PagedPool(PageLedger* source, Bytes limit)
      : CachingPool(std::unique_ptr<SegmentSource>(source), limit), ledger(*source) {}
  PageLedger& ledger;
};

Block Take(Allocator& pool, Bytes size, Lifetime lifetime = Lifetime::kTransient) {
  Block block;
  Ok(pool.Allocate({&size, 1}, lifetime, {&block, 1}));
  return block;
}

TEST_CASE("blocks that were taken one by one merge, and serve a larger one with no new memory") {
  PagedPool pool;
  std::vector<Block> blocks;
  for (int i = 0; i < 8; ++i) blocks.push_back(Take(pool, Bytes::MiB(10)));
  for (const Block& block : blocks) Ok(pool.Free(block));
  const MemoryStats before = pool.stats();
  CHECK(before.largest_hole == Bytes::MiB(80));
  Take(pool, Bytes::MiB(80));
  CHECK(pool.stats().system_allocations == before.system_allocations);
}

TEST_CASE("a short cycle of requests settles, even if its holes exceed the slack") {
  PagedPool pool;
  std::array<Block, 2> outputs;
  std::uint64_t settled = 0;
  // Two graphs take turns, and the caller holds the latest output of each.
  for (int step = 0; step < 40; ++step) {
    if (step == 20) settled = pool.stats().system_allocations;
    const std::array sizes = {Bytes::MiB(step % 2 == 0 ? 100 : 160),
                              Bytes::MiB(step % 2 == 0 ? 70 : 9)};
    std::array<Block, 2> blocks;
    Ok(pool.Allocate(sizes, Lifetime::kTransient, blocks));
    Ok(pool.Free(blocks[0]));
    if (step > 1) Ok(pool.Free(outputs[step % 2]));
    outputs[step % 2] = blocks[1];
  }
  CHECK(pool.stats().system_allocations == settled);
}

TEST_CASE("under random requests, live blocks stay mapped and the pool stays near the live peak") {
  for (unsigned seed = 0; seed < 9; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    const Bytes scarce = Bytes::MiB(150);
    PagedPool pool(seed % 3 == 1 ? scarce : Bytes::Unlimited());
    if (seed % 3 == 2) pool.ledger.capacity = scarce;
    std::vector<Block> live;
    for (int turn = 0; turn < 600; ++turn) {
      const Bytes size(random() % (1U << (16 + random() % 11)));
      const Lifetime lifetime = random() % 16 == 0 ? Lifetime::kPersistent : Lifetime::kTransient;
      Block block;
      if (pool.Allocate({&size, 1}, lifetime, {&block, 1}).ok()) {
        REQUIRE(pool.ledger.Backs(block));
        live.push_back(block);
      } else {
        // Each live block pins less than two pages that it does not fill.
        REQUIRE(pool.stats().in_use + size + Bytes(2 * kPage.count() * (live.size() + 1)) > scarce);
      }
      while (live.size() > 20 + random() % 40) {
        std::swap(live[random() % live.size()], live.back());
        REQUIRE(pool.ledger.Backs(live.back()));
        Ok(pool.Free(live.back()));
        live.pop_back();
      }
      if (turn % 250 == 249) pool.Trim();
      REQUIRE(pool.stats().reserved == pool.ledger.mapped());
    }
    const MemoryStats stats = pool.stats();
    REQUIRE(stats.peak_in_use > Bytes::MiB(100));
    CHECK(stats.peak_reserved <=
          (seed % 3 == 0 ? Bytes(stats.peak_in_use.count() * 11 / 10) : scarce));
    for (const Block& block : live) Ok(pool.Free(block));
    pool.Trim();
    CHECK(pool.ledger.mapped().empty());
  }
}

TEST_CASE("host memory keeps its bytes when the pages around it go and come back") {
  const auto device = Ok(CpuBackend().create(0, {.workers = std::make_shared<WorkerPool>(1)}));
  Allocator& pool = *device->allocator();
  const auto filled = [&](int value) {
    const Block block = Take(pool, Bytes(300'000));
    std::memset(block.data, value, block.size.count());
    return block;
  };
  std::vector<Block> blocks;
  for (int i = 0; i < 9; ++i) blocks.push_back(filled(i));
  for (int i = 1; i < 9; i += 2) Ok(pool.Free(blocks[i]));
  CHECK(pool.Trim() > Bytes(4 * 290'000));
  for (int i = 1; i < 9; i += 2) blocks[i] = filled(i);
  for (int i = 0; i < 9; ++i) {
    CHECK(std::count(blocks[i].data, blocks[i].data + 300'000, std::byte(i)) == 300'000);
    Ok(pool.Free(blocks[i]));
  }
}

TEST_CASE("a recording starts with the live blocks, is bounded, and survives its file") {
  PagedPool pool;
  const Block weights = Take(pool, Bytes::MiB(1), Lifetime::kPersistent);
  const auto recorder = std::make_shared<AllocationRecorder>(3);
  pool.Record(recorder);
  const Block block = Take(pool, Bytes(100));
  Ok(pool.Free(block));
  Ok(pool.Free(weights));
  pool.Record(nullptr);
  Take(pool, Bytes(1));

  const AllocationTrace trace = Ok(ParseAllocationTrace(FormatAllocationTrace(recorder->trace())));
  CHECK(trace.dropped == 1);
  CHECK(trace.events == std::vector<AllocationEvent>{
                            {Kind::kAllocate, Lifetime::kPersistent, weights.serial, Bytes::MiB(1)},
                            {Kind::kAllocate, Lifetime::kTransient, block.serial, Bytes(100)},
                            {Kind::kFree, Lifetime::kTransient, block.serial}});
}

TEST_CASE("a version 1 trace is read, written again, and replayed") {
  const std::string path = "tests/allocations_v1.json";
  const AllocationTrace trace = Ok(ReadAllocationTrace(path));
  std::ifstream file(path);
  CHECK(FormatAllocationTrace(trace) == std::string(std::istreambuf_iterator<char>(file), {}));

  PagedPool pool;
  const ReplayReport report = Ok(ReplayAllocations(trace, pool));
  CHECK(report.allocations == 7);
  CHECK(report.peak_live == Bytes::MiB(6) + Bytes(1000));
  CHECK(report.peak_reserved == Bytes::MiB(6) + CachingPool::kSmallSegment);
  CHECK(report.system_allocations == 4);
  CHECK(report.late_system_allocations == 0);
  CHECK(pool.stats().in_use.empty());

  PagedPool tight(Bytes::MiB(6));
  Fails(ReplayAllocations(trace, tight), StatusCode::kOutOfMemory, {"event 5", "2 MiB"});
  CHECK(tight.stats().in_use.empty());
  Fails(ReplayAllocations({{{Kind::kFree}}}, pool), StatusCode::kInvalidArgument, {"not live"});
}

TEST_CASE("a profiler's trace gives one device's events in the order of time") {
  const auto event = [](int time, int address, int bytes, int device_type = 1) {
    return R"({"name": "[memory]", "ts": )" + std::to_string(time) + R"(.5, "args": {"Addr": )" +
           std::to_string(address) + R"(, "Bytes": )" + std::to_string(bytes) +
           R"(, "Device Id": 0, "Device Type": )" + std::to_string(device_type) + "}},";
  };
  const AllocationTrace trace = Ok(ParseAllocationTrace(
      R"({"deviceProperties": [{"id": 0}], "traceEvents": [)" + event(3, 64, -500) +
      event(1, 32, -7) + event(2, 64, 500) + event(2, 64, 90, 0) + event(4, 96, 10) +
      event(5, 96, 20) + R"({"name": "aten::add", "args": {"Input Dims": [[2], []]}}]})"));
  CHECK(trace.device == "cuda:0");
  constexpr Lifetime kLifetime = Lifetime::kTransient;
  CHECK(trace.events == std::vector<AllocationEvent>{{Kind::kAllocate, kLifetime, 64, Bytes(500)},
                                                     {Kind::kFree, kLifetime, 64},
                                                     {Kind::kAllocate, kLifetime, 96, Bytes(10)},
                                                     {Kind::kFree, kLifetime, 96},
                                                     {Kind::kAllocate, kLifetime, 96, Bytes(20)}});
}

TEST_CASE("a bad trace is refused with its cause") {
  const std::string head = R"({"format": "greenroom-allocations", "version": 1, "events": [)";
  const std::vector<std::pair<std::string, std::string_view>> cases = {
      {"", "not JSON"},
      {"{}", "neither"},
      {R"({"traceEvents": []})", "profile_memory=True"},
      {"\x1f\x8b", "gunzip"},
      {std::string(100'000, '['), "deep"},
      {head + "\n{\"free\": 1},\n{\"fr", "line 3"},
      {head + R"({"free": 1}, 7]})", "event 2: an event must be an object"},
      {head + R"({"allocate": 1, "bytes": -4}]})", R"(event 1: "bytes")"},
      {head + R"({"allocate": 1, "bytes": 18446744073709551615}]})", "larger than"},
      {head + R"({"allocate": 1, "free": 1}]})", "one of"}};
  for (const auto& [text, cause] : cases) {
    Fails(ParseAllocationTrace(text), StatusCode::kInvalidArgument, {cause});
  }
  Fails(ParseAllocationTrace(R"({"format": "greenroom-allocations", "version": 2, "events": [0]})"),
        StatusCode::kUnsupported, {"version 2"});
}

}  // namespace
}  // namespace greenroom::test
