#include <algorithm>
#include <cstdlib>
#include <random>

#include "memory/pool/caching_pool.h"
#include "tests/support/expect.h"

namespace greenroom::test {
namespace {

class HeapSource final : public SegmentSource {
 public:
  explicit HeapSource(Bytes capacity) : left_(capacity) {}
  std::byte* Acquire(Bytes size) override {
    if (size > left_) return nullptr;
    left_ -= size;
    return static_cast<std::byte*>(std::aligned_alloc(4096, size.count()));
  }
  void Release(std::byte* segment, Bytes size) override {
    left_ += size;
    std::free(segment);
  }
  Bytes granularity() const override { return Bytes(4096); }
  Bytes alignment() const override { return Bytes(64); }

 private:
  Bytes left_;
};

struct Pool : CachingPool {
  explicit Pool(Bytes limit = Bytes::Unlimited(), Bytes capacity = Bytes::MiB(1024))
      : CachingPool(std::make_unique<HeapSource>(capacity), limit) {}

  Block Take(Bytes size, Lifetime lifetime = Lifetime::kTransient) {
    Block block;
    Ok(Allocate({&size, 1}, lifetime, {&block, 1}));
    return block;
  }
};

TEST_CASE("the pool takes the best fit, splits it, and merges it again") {
  Pool pool;
  const Block large = pool.Take(Bytes::MiB(8));
  const Block small = pool.Take(Bytes::MiB(4));
  Ok(pool.Free(large));
  Ok(pool.Free(small));
  const Block first = pool.Take(Bytes::MiB(1));
  const Block second = pool.Take(Bytes::MiB(2));
  CHECK(first.data == small.data);
  CHECK(second.data == small.data + Bytes::MiB(1).count());
  Ok(pool.Free(first));
  Ok(pool.Free(second));
  CHECK(pool.Take(Bytes::MiB(4)).data == small.data);
  CHECK(pool.stats().system_allocations == 2);
  CHECK(pool.stats().largest_hole == Bytes::MiB(8));
  CHECK(pool.stats().peak_in_use == Bytes::MiB(12));
}

TEST_CASE("small and persistent blocks do not pin a large segment") {
  Pool pool;
  Ok(pool.Free(pool.Take(Bytes::MiB(32))));
  pool.Take(Bytes(100));
  pool.Take(Bytes::MiB(2), Lifetime::kPersistent);
  CHECK(pool.Trim() == Bytes::MiB(32));
  CHECK(pool.stats().persistent == Bytes::MiB(2));
}

TEST_CASE("a contiguous allocation lies end to end, and is freed piece by piece") {
  Pool pool;
  const std::vector sizes = {Bytes(100), Bytes::KiB(512), Bytes(64)};
  std::vector<Block> blocks(3);
  Ok(pool.AllocateContiguous(sizes, Lifetime::kTransient, blocks));
  CHECK(blocks[1].data == blocks[0].data + 128);
  CHECK(blocks[2].data == blocks[1].data + sizes[1].count());
  for (const size_t i : {1, 2, 0}) Ok(pool.Free(blocks[i]));
  pool.Trim();
  CHECK(pool.stats().reserved.empty());
}

TEST_CASE("before it fails, the pool releases idle segments") {
  Pool pool(Bytes::Unlimited(), /*capacity=*/Bytes::MiB(4));
  const Block first = pool.Take(Bytes::MiB(2));
  Ok(pool.Free(pool.Take(Bytes::MiB(2))));
  Ok(pool.Free(first));
  CHECK(pool.Take(Bytes::MiB(4)).size == Bytes::MiB(4));
}

TEST_CASE("a foreign or repeated free is refused, even at an address that is in use again") {
  Pool pool;
  Pool other;
  const Block block = pool.Take(Bytes(256));
  Fails(other.Free(block), StatusCode::kInvalidArgument);
  Fails(pool.Free({block.data + 64, Bytes(64), block.serial}), StatusCode::kInvalidArgument);
  Ok(pool.Free(block));
  Fails(pool.Free(block), StatusCode::kInvalidArgument, {"twice"});
  REQUIRE(pool.Take(Bytes(256)).data == block.data);
  Fails(pool.Free(block), StatusCode::kInvalidArgument);
  CHECK(pool.stats().in_use == Bytes(256));
}

TEST_CASE("random requests are granted whole or not at all, never overlap, and keep the limit") {
  for (unsigned seed = 0; seed < 20; ++seed) {
    std::mt19937 random(seed);
    const Bytes limit = seed % 2 == 0 ? Bytes::MiB(6) : Bytes::Unlimited();
    Pool pool(limit, Bytes::MiB(8));
    std::vector<Block> live;
    int refusals = 0;
    for (int turn = 0; turn < 400; ++turn) {
      std::vector<Bytes> sizes(1 + random() % 3);
      for (Bytes& size : sizes) size = Bytes(random() % (1U << (6 + random() % 16)));
      std::vector<Block> blocks(sizes.size());
      const Status granted = turn % 4 == 0
                                 ? pool.AllocateContiguous(sizes, Lifetime::kTransient, blocks)
                                 : pool.Allocate(sizes, Lifetime::kTransient, blocks);
      for (size_t i = 0; granted.ok() && i < blocks.size(); ++i) {
        REQUIRE(blocks[i].size >= sizes[i]);
        live.push_back(blocks[i]);
      }
      refusals += static_cast<int>(!granted.ok());
      std::ranges::sort(live, {}, &Block::data);
      Bytes total;
      for (const Block& block : live) total += block.size;
      REQUIRE(std::ranges::adjacent_find(live, [](auto& a, auto& b) {
                return a.data + a.size.count() > b.data;
              }) == live.end());
      REQUIRE(pool.stats().in_use == total);
      while (!live.empty() && random() % 2 == 0) {
        std::swap(live[random() % live.size()], live.back());
        Ok(pool.Free(live.back()));
        live.pop_back();
      }
    }
    CHECK(refusals > 0);
    CHECK(pool.stats().peak_reserved <= limit);
    for (const Block& block : live) Ok(pool.Free(block));
    CHECK(pool.Take(Bytes::MiB(6)).data != nullptr);
  }
}

}  // namespace
}  // namespace greenroom::test
