#include "memory/plan/live_profile.h"

#include <algorithm>
#include <bit>

namespace greenroom {
namespace {

// Calls `visit` with the fewest nodes that cover the range.
template <class Visitor>
void Cover(size_t leaves, size_t lower, size_t upper, const Visitor& visit) {
  for (lower += leaves, upper += leaves; lower < upper; lower /= 2, upper /= 2) {
    if (lower % 2 == 1) visit(lower++);
    if (upper % 2 == 1) visit(--upper);
  }
}

}  // namespace

std::vector<Bytes> LiveBytes(std::span<const LiveRange> buffers, size_t times) {
  std::vector<Bytes> born(times);
  std::vector<Bytes> dying(times);
  for (const auto& [lower, upper, size] : buffers) {
    if (lower >= upper) continue;
    born[lower] += size;
    dying[upper - 1] += size;
  }
  std::vector<Bytes> live(times);
  Bytes carried;
  for (size_t time = 0; time < times; ++time) {
    live[time] = carried + born[time];
    carried = live[time] - dying[time];
  }
  return live;
}

Bytes PeakLiveBytes(std::span<const LiveRange> buffers, size_t times) {
  return times == 0 ? Bytes() : std::ranges::max(LiveBytes(buffers, times));
}

LiveProfile::LiveProfile(size_t times)
    : leaves_(std::bit_ceil(std::max<size_t>(times, 1))), added_(2 * leaves_), most_(2 * leaves_) {}

void LiveProfile::Add(size_t lower, size_t upper, std::int64_t bytes) {
  if (lower >= upper) return;
  Cover(leaves_, lower, upper, [&](size_t node) {
    added_[node] += bytes;
    most_[node] += bytes;
  });
  for (const size_t end : {lower, upper - 1}) {
    for (size_t node = (end + leaves_) / 2; node > 0; node /= 2)
      most_[node] = added_[node] + std::max(most_[2 * node], most_[2 * node + 1]);
  }
}

std::int64_t LiveProfile::Peak(size_t lower, size_t upper) const {
  std::int64_t peak = 0;
  Cover(leaves_, lower, upper, [&](size_t node) {
    std::int64_t most = most_[node];
    for (node /= 2; node > 0; node /= 2) most += added_[node];
    peak = std::max(peak, most);
  });
  return peak;
}

}  // namespace greenroom
