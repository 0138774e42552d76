#include "memory/plan/solver/skyline.h"

#include <bit>
#include <limits>

namespace greenroom::solver {
namespace {

constexpr size_t kNone = std::numeric_limits<size_t>::max();
constexpr Height kWall = std::numeric_limits<Height>::max();

// The items that are still to place, in a k-d tree over their begins and ends.
class Waiting {
 public:
  Waiting(const Problem& problem, std::span<const size_t> order, Effort& effort)
      : leaves_(std::bit_ceil(order.size())),
        nodes_(2 * leaves_),
        leaf_of_(order.size()),
        effort_(effort) {
    for (size_t rank = 0; rank < order.size(); ++rank) {
      const Item& item = problem.items[order[rank]];
      nodes_[leaves_ + rank] = {rank, item, item.begin, item.end};
    }
    Arrange(leaves_, leaves_, true);
    for (size_t leaf = leaves_; leaf < leaves_ + order.size(); ++leaf)
      leaf_of_[nodes_[leaf].rank] = leaf;
    for (size_t node = leaves_ - 1; node > 0; --node) Refresh(node);
    effort_.Spend(order.size() * std::bit_width(leaves_) * 12);
  }

  // Removes the earliest item within `span`, and gives its rank in the order, or kNone.
  size_t TakeWithin(Span span) {
    size_t rank = kNone;
    Find(1, span, rank);
    if (rank == kNone) return rank;
    nodes_[leaf_of_[rank]] = {};
    for (size_t node = leaf_of_[rank] / 2; node > 0; node /= 2) Refresh(node);
    effort_.Spend(std::bit_width(leaves_) * 5);
    return rank;
  }

 private:
  struct Node {
    size_t rank = kNone;  // The earliest below this node,
    Span span;            // and where that one lives.
    size_t last_begin = 0;
    size_t first_end = kNone;
  };

  void Arrange(size_t first, size_t width, bool by_begin) {
    const size_t last = std::min(first + width, leaves_ + leaf_of_.size());
    if (first + 1 >= last) return;
    const size_t middle = first + width / 2;
    if (middle < last) {
      std::nth_element(nodes_.data() + first, nodes_.data() + middle, nodes_.data() + last,
                       [&](const Node& a, const Node& b) {
                         return by_begin ? a.span.begin < b.span.begin : a.span.end < b.span.end;
                       });
    }
    Arrange(first, width / 2, !by_begin);
    Arrange(middle, width / 2, !by_begin);
  }

  void Refresh(size_t node) {
    const Node& left = nodes_[2 * node];
    const Node& right = nodes_[2 * node + 1];
    const Node& earlier = left.rank < right.rank ? left : right;
    nodes_[node] = {earlier.rank, earlier.span, std::max(left.last_begin, right.last_begin),
                    std::min(left.first_end, right.first_end)};
  }

  void Find(size_t node, Span span, size_t& rank) {
    effort_.Spend(5);
    const Node& here = nodes_[node];
    if (here.rank >= rank || here.last_begin < span.begin || here.first_end > span.end) return;
    if (span.Contains(here.span)) {
      rank = here.rank;
      return;
    }
    const size_t earlier = 2 * node + (nodes_[2 * node].rank == here.rank ? 0 : 1);
    Find(earlier, span, rank);
    Find(earlier ^ 1, span, rank);
  }

  size_t leaves_;
  std::vector<Node> nodes_;
  std::vector<size_t> leaf_of_;
  Effort& effort_;
};

struct Stretch {
  size_t end;
  Height height;
};

}  // namespace

std::optional<Packing> PlaceOnSkyline(const Problem& problem, std::span<const size_t> order,
                                      Effort& effort) {
  Waiting waiting(problem, order, effort);
  std::vector<Height> offsets(order.size());
  // Valleys do not affect each other, so the leftmost serves as well as the lowest. `behind`
  // descends towards it, and `ahead` holds the rest of the skyline, the nearest stretch last.
  std::vector<Stretch> behind = {{0, kWall}};
  std::vector<Stretch> ahead = {{kNone, kWall}, {problem.sections(), 0}};
  for (size_t placed = 0; placed < order.size();) {
    if (effort.Exhausted()) return std::nullopt;
    effort.Spend(10);
    const Stretch here = ahead.back();
    ahead.pop_back();
    if (behind.back().height <= here.height) {
      const Stretch previous = behind.back();
      behind.pop_back();
      ahead.push_back(here);
      if (previous.height < here.height) ahead.push_back(previous);
      continue;
    }
    if (ahead.back().height <= here.height) {
      if (ahead.back().height < here.height) behind.push_back(here);
      continue;
    }
    const Span valley{behind.back().end, here.end};
    const size_t rank = waiting.TakeWithin(valley);
    if (rank == kNone) {
      ahead.push_back({here.end, std::min(behind.back().height, ahead.back().height)});
      continue;
    }
    const Item& item = problem.items[order[rank]];
    offsets[order[rank]] = here.height;
    ++placed;
    if (item.end < valley.end) ahead.push_back(here);
    ahead.push_back({item.end, here.height + item.size});
    if (item.begin > valley.begin) ahead.push_back({item.begin, here.height});
  }
  return Packing(problem, std::move(offsets));
}

}  // namespace greenroom::solver
