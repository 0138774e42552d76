#include "memory/planner.h"

#include <random>

#include "memory/plan_verifier.h"
#include "tests/support/expect.h"

namespace greenroom::test {
namespace {

constexpr Bytes kAlignment(64);

bool AnyOverlap(const std::vector<LiveRange>& buffers, const std::vector<Bytes>& offsets) {
  for (size_t i = 0; i < buffers.size(); ++i) {
    for (size_t j = 0; j < i; ++j) {
      if (buffers[i].lower < buffers[j].upper && buffers[j].lower < buffers[i].upper &&
          offsets[i] < offsets[j] + buffers[j].size && offsets[j] < offsets[i] + buffers[i].size) {
        return true;
      }
    }
  }
  return false;
}

TEST_CASE(
    "random plans are safe, and the verifier agrees with a pairwise check when they are spoilt") {
  int rejected = 0;
  for (unsigned seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    std::vector<LiveRange> buffers(1 + random() % 60);
    for (LiveRange& buffer : buffers) {
      buffer.lower = random() % 50;
      buffer = {buffer.lower, buffer.lower + 1 + random() % 12, Bytes(1 + random() % 5000)};
    }
    Placement plan = PlanOffsets(buffers, kAlignment);
    const auto verify = [&] {
      std::vector<VerifiedBuffer> placed;
      for (const auto& [lower, upper, size] : buffers)
        placed.push_back({"b", plan.offsets[placed.size()], size, {lower, upper - 1}});
      return VerifyPlan(std::vector<VerifiedSegment>{{.end = 70}}, placed, plan.arena + Bytes(5000),
                        kAlignment);
    };
    REQUIRE_FALSE(AnyOverlap(buffers, plan.offsets));
    for (size_t i = 0; i < buffers.size(); ++i)
      REQUIRE(plan.offsets[i] + buffers[i].size <= plan.arena);
    CHECK(plan.lower_bound <= plan.arena);
    CHECK(plan.arena.count() <= plan.lower_bound.count() * 3 / 2);
    Ok(verify());

    plan.offsets[random() % buffers.size()] = plan.offsets[random() % buffers.size()];
    REQUIRE(verify().ok() != AnyOverlap(buffers, plan.offsets));
    rejected += static_cast<int>(!verify().ok());
  }
  CHECK(rejected > 50);
}

TEST_CASE("the verifier follows the arrows, not the numbering") {
  // Launch 0 and launch 1 are on different streams, and launch 2 joins them.
  std::vector<VerifiedSegment> segments = {{1, 0, {}}, {2, 1, {}}, {3, 0, {0, 1}}};
  const auto verify = [&](const std::vector<VerifiedBuffer>& buffers) {
    return VerifyPlan(segments, buffers, Bytes(128), kAlignment);
  };
  const VerifiedBuffer left{"left", Bytes(0), Bytes(64), {0}};
  const VerifiedBuffer right{"right", Bytes(0), Bytes(64), {1}};
  Fails(verify({left, right}), StatusCode::kFailed, {"\"right\" overlaps \"left\""});
  Ok(verify({right, {"joined", Bytes(0), Bytes(64), {2}}}));
  Fails(verify({{"early", Bytes(0), Bytes(64), {0, 1}}}), StatusCode::kFailed,
        {"before it is written"});
  Fails(verify({{"odd", Bytes(8), Bytes(64), {0}}}), StatusCode::kFailed, {"misaligned"});
  Fails(verify({{"long", Bytes(64), Bytes(65), {0}}}), StatusCode::kFailed, {"outside"});
  segments[1].predecessors = {0};
  Ok(verify({left, right}));
}

}  // namespace
}  // namespace greenroom::test
