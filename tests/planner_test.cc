#include "memory/plan/planner.h"

#include <algorithm>
#include <chrono>
#include <limits>
#include <random>

#include "memory/plan/plan_verifier.h"
#include "memory/plan/solver/first_fit.h"
#include "memory/plan/solver/valley_search.h"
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

constexpr std::uint64_t kEndless = std::numeric_limits<std::uint64_t>::max();

std::uint64_t PeakLive(const std::vector<LiveRange>& buffers) {
  std::uint64_t peak = 0;
  for (const LiveRange& born : buffers) {
    std::uint64_t live = 0;
    for (const auto& [lower, upper, size] : buffers)
      if (lower <= born.lower && born.lower < upper) live += size.count();
    peak = std::max(peak, live);
  }
  return peak;
}

Placement CheckedPlan(const std::vector<LiveRange>& buffers, const SearchLimits& limits = {}) {
  Placement plan = PlanOffsets(buffers, Bytes(1), limits);
  REQUIRE(plan.offsets.size() == buffers.size());
  REQUIRE_FALSE(AnyOverlap(buffers, plan.offsets));
  Bytes top;
  for (size_t i = 0; i < buffers.size(); ++i)
    top = std::max(top, plan.offsets[i] + buffers[i].size);
  REQUIRE(plan.arena == top);
  REQUIRE(plan.lower_bound.count() == PeakLive(buffers));
  return plan;
}

// Exactly `height` bytes are live whenever a buffer is born, which often cannot be packed into
// that.
std::vector<LiveRange> Crowded(std::mt19937& random, size_t count, size_t height, size_t life) {
  std::vector<LiveRange> buffers;
  std::vector<size_t> freed(count * life + life + 1);
  for (size_t time = 0, room = height; buffers.size() < count; room += freed[++time]) {
    while (room > 0 && buffers.size() < count) {
      const size_t size = std::min<size_t>(room, 1 + random() % (height / 2));
      buffers.push_back({time, time + 1 + random() % life, Bytes(size)});
      freed[buffers.back().upper] += size;
      room -= size;
    }
  }
  return buffers;
}

// Tries every offset for each buffer after those that `offsets` has.
bool FitsByTrial(const std::vector<LiveRange>& buffers, std::vector<Bytes> offsets, Bytes height) {
  const size_t next = offsets.size();
  if (next == buffers.size()) return true;
  const auto& [lower, upper, size] = buffers[next];
  for (offsets.emplace_back(); offsets[next] + size <= height; offsets[next] += Bytes(1)) {
    bool free = true;
    for (size_t i = 0; free && i < next; ++i) {
      free = buffers[i].upper <= lower || upper <= buffers[i].lower ||
             offsets[i] + buffers[i].size <= offsets[next] || offsets[next] + size <= offsets[i];
    }
    if (free && FitsByTrial(buffers, offsets, height)) return true;
  }
  return false;
}

// Cuts a rectangle into pieces from the bottom up, so that they interlock.
std::vector<LiveRange> CutRectangle(std::mt19937& random, size_t width, size_t height) {
  std::vector<LiveRange> pieces;
  std::vector<size_t> cut(width);
  while (true) {
    const auto first = std::ranges::min_element(cut);
    const size_t bottom = *first;
    if (bottom == height) break;
    const auto last = std::find_if(first, cut.end(), [&](size_t y) { return y != bottom; });
    const size_t length = std::min<size_t>(last - first, 1 + random() % (width / 2));
    const size_t lower = (random() % 2 == 0 ? first : last - length) - cut.begin();
    size_t top = std::min<size_t>(height, bottom + 1 + random() % (height / 4));
    if (lower > 0 && cut[lower - 1] > bottom && random() % 2 == 0) top = cut[lower - 1];
    std::fill_n(cut.begin() + lower, length, top);
    pieces.push_back({lower, lower + length, Bytes(top - bottom)});
  }
  std::ranges::shuffle(pieces, random);
  return pieces;
}

solver::Problem ProblemOf(const std::vector<LiveRange>& buffers) {
  std::vector<solver::Item> items;
  for (const auto& [lower, upper, size] : buffers)
    items.push_back({{lower, upper}, size.count(), items.size()});
  return solver::Problem(items);
}

std::vector<Bytes> OffsetsById(const solver::Problem& problem, const solver::Packing& packing) {
  std::vector<Bytes> offsets(problem.items.size());
  for (size_t i = 0; i < offsets.size(); ++i)
    offsets[problem.items[i].id] = Bytes(packing.offsets[i]);
  return offsets;
}

TEST_CASE("small plans are the best there are, and the search ends when it has proven that") {
  int above_bound = 0;
  for (unsigned seed = 0; seed < 1000; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    const auto buffers = Crowded(random, 16 + seed % 10, 6 + seed % 3, 4);
    const Placement plan = CheckedPlan(buffers, {.work = kEndless});
    if (plan.arena == plan.lower_bound) continue;
    ++above_bound;
    CHECK_FALSE(FitsByTrial(buffers, {}, plan.arena - Bytes(1)));
  }
  CHECK(above_bound > 10);
}

TEST_CASE("the exact search agrees with trial and error, also around pinned buffers") {
  int impossible = 0;
  for (unsigned seed = 0; seed < 600; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    auto buffers = Crowded(random, 11, 6 + seed % 3, 4);
    const size_t height = 6 + seed % 3 + seed % 2;
    std::vector<Bytes> pinned;
    for (size_t pin = 0; pin < seed % 5; ++pin) {
      std::swap(buffers[pin], buffers[pin + random() % (buffers.size() - pin)]);
      pinned.emplace_back(random() % (height + 1 - buffers[pin].size.count()));
      if (!AnyOverlap({buffers.begin(), buffers.begin() + pin + 1}, pinned)) continue;
      pinned.pop_back();
      break;
    }
    const solver::Problem problem = ProblemOf(buffers);
    std::vector<solver::Pin> pins;
    for (size_t i = 0; i < buffers.size(); ++i)
      if (problem.items[i].id < pinned.size())
        pins.push_back({i, pinned[problem.items[i].id].count()});
    solver::Effort effort(kEndless, std::nullopt);
    solver::Random draws(seed);
    const auto outcome =
        solver::ValleySearch(problem, pins, draws, effort).Attempt(height, kEndless);
    REQUIRE(outcome.packing.has_value() == FitsByTrial(buffers, pinned, Bytes(height)));
    REQUIRE(outcome.packing.has_value() != outcome.impossible);
    impossible += static_cast<int>(outcome.impossible);
    if (outcome.impossible) continue;
    const std::vector<Bytes> offsets = OffsetsById(problem, *outcome.packing);
    CHECK(outcome.packing->height <= height);
    CHECK(std::equal(pinned.begin(), pinned.end(), offsets.begin()));
    CHECK_FALSE(AnyOverlap(buffers, offsets));
  }
  CHECK(impossible > 50);
}

TEST_CASE("first fit gives each buffer the lowest offset that the earlier ones leave") {
  for (unsigned seed = 0; seed < 10; ++seed) {
    std::mt19937 random(seed);
    const solver::Problem problem = ProblemOf(Crowded(random, 200, 40, 10 + 10 * seed));
    const auto order =
        solver::IndicesSortedBy(problem.items.size(), [&](size_t) { return random(); });
    std::vector<std::vector<bool>> taken(problem.sections(), std::vector<bool>(400));
    std::vector<solver::Height> expected(order.size());
    for (const size_t i : order) {
      const solver::Item& item = problem.items[i];
      for (size_t y = 0; y < expected[i] + item.size; ++y) {
        for (size_t s = item.begin; s < item.end; ++s)
          if (taken[s][y]) expected[i] = y + 1;
      }
      for (size_t s = item.begin; s < item.end; ++s)
        std::fill_n(taken[s].begin() + expected[i], item.size, true);
    }
    solver::Effort effort(kEndless, std::nullopt);
    CHECK(PlaceFirstFit(problem, order, effort)->offsets == expected);
  }
}

TEST_CASE("the pieces of a rectangle are put together again, forwards and backwards in time") {
  int beyond_first_placement = 0;
  for (unsigned seed = 0; seed < 20; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    auto pieces = CutRectangle(random, 24, 1000);
    beyond_first_placement +=
        static_cast<int>(CheckedPlan(pieces, {.work = 0}).arena > Bytes(1000));
    CHECK(CheckedPlan(pieces).arena == Bytes(1000));
    for (LiveRange& piece : pieces) piece = {~piece.upper, ~piece.lower, piece.size};
    CHECK(CheckedPlan(pieces).arena == Bytes(1000));
  }
  CHECK(beyond_first_placement > 10);
}

TEST_CASE("a training step and a long chain reach their bounds within the default work") {
  std::mt19937 random(1);
  std::vector<LiveRange> step;
  constexpr size_t kLayers = 300;
  for (size_t layer = 0; layer < kLayers; ++layer) {
    const size_t backward = 4 * kLayers - 3 * layer;
    const Bytes size(64 * (1 + random() % 500));
    step.push_back({layer, backward + random() % 6, size});
    step.push_back({backward, backward + 4 + random() % 8, size});
    step.push_back({backward + 1, 5 * kLayers + layer, Bytes(64 * (1 + random() % 400))});
  }
  const Placement trained = CheckedPlan(step);
  CHECK(trained.arena.count() * 100 <= trained.lower_bound.count() * 101);

  std::vector<LiveRange> chain;
  for (size_t i = 0; i < 20'000; ++i) chain.push_back({i, i + 2, Bytes(1 + random() % 1000)});
  const Placement plan = PlanOffsets(chain, Bytes(1));
  CHECK(plan.arena == plan.lower_bound);
  size_t overlaps = 0;
  for (size_t i = 1; i < chain.size(); ++i)
    overlaps +=
        AnyOverlap({chain[i - 1], chain[i]}, {plan.offsets[i - 1], plan.offsets[i]}) ? 1 : 0;
  CHECK(overlaps == 0);
}

TEST_CASE("limits end the search, and a limit on work always gives the same plan") {
  std::mt19937 random(2);
  const auto buffers = Crowded(random, 600, 10'000, 12);
  const Placement first = CheckedPlan(buffers, {.work = 0});
  const Placement better = CheckedPlan(buffers, {.work = 10'000'000});
  REQUIRE(better.arena < first.arena);
  REQUIRE(better.arena > better.lower_bound);

  CHECK(CheckedPlan(buffers, {.work = 10'000'000, .threads = 2}).offsets == better.offsets);
  auto reordered = buffers;
  std::ranges::shuffle(reordered, random);
  CHECK(CheckedPlan(reordered, {.work = 10'000'000}).arena == better.arena);

  CHECK(CheckedPlan(buffers, {.capacity = first.arena, .work = kEndless}).offsets == first.offsets);
  const auto within = [&](double seconds, Bytes capacity) {
    return CheckedPlan(buffers, {capacity, kEndless, std::chrono::duration<double>(seconds), 2});
  };
  CHECK(within(0.05, Bytes()).arena <= first.arena);
  for (const double none : {0.0, -1.0, std::numeric_limits<double>::quiet_NaN()})
    CHECK(within(none, Bytes()).offsets == first.offsets);
  CHECK(within(std::numeric_limits<double>::infinity(), better.arena).arena <= better.arena);
}

TEST_CASE("empty and extreme buffers get room of their own, and an overflow is reported") {
  CHECK(PlanOffsets({}, kAlignment).arena == Bytes());
  constexpr size_t kLast = std::numeric_limits<size_t>::max();
  const std::vector<LiveRange> odd = {{3, 3, Bytes(1)},
                                      {3, 0, Bytes()},
                                      {0, kLast, Bytes(65)},
                                      {kLast, kLast, Bytes(1)},
                                      {kLast, kLast, Bytes(1)}};
  const Placement plan = PlanOffsets(odd, kAlignment);
  CHECK(plan.arena == Bytes(256));
  CHECK(plan.offsets[0] != plan.offsets[1]);
  CHECK(plan.offsets[3] != plan.offsets[4]);
  CHECK(PlanOffsets(odd, Bytes()).arena == Bytes(67));

  std::mt19937 random(3);
  auto huge = Crowded(random, 40, 16, 4);
  for (LiveRange& buffer : huge) buffer.size = Bytes((buffer.size.count() << 56) + random() % 2);
  CHECK(CheckedPlan(huge, {.work = 1'000'000}).arena < Bytes::Unlimited());
  huge.push_back({0, 1, Bytes(kEndless - 1)});
  CHECK(PlanOffsets(huge, kAlignment).arena == Bytes::Unlimited());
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
    Placement plan = PlanOffsets(buffers, kAlignment, {.work = 100'000});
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
  const auto updated_by = [](size_t launch) {
    return VerifiedBuffer{
        .name = "weight", .size = Bytes(64), .uses = {0, 1, 2}, .given = true, .updates = {launch}};
  };
  for (const size_t launch : {0, 1})
    Fails(verify({updated_by(launch)}), StatusCode::kFailed, {"in use while it is updated"});
  Ok(verify({updated_by(2)}));
  segments[1].predecessors = {0};
  Ok(verify({left, right}));
}

}  // namespace
}  // namespace greenroom::test
