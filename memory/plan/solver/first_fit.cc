#include "memory/plan/solver/first_fit.h"

#include <bit>

namespace greenroom::solver {
namespace {

constexpr size_t kMostPieces = size_t{1} << 23;

struct Piece {
  Height bottom;
  Height top;
};

// Disjoint pieces, from the lowest up. Those that touch are merged, so a dense packing has few.
using Pieces = std::vector<Piece>;

// What is taken, by blocks of consecutive sections. A query reads one merged list for each block,
// and single items only in the blocks where it begins and ends.
class Occupancy {
 public:
  Occupancy(size_t sections, Effort& effort)
      : shift_(std::max(3, static_cast<int>(std::bit_width(sections)) / 2)),
        blocks_((sections >> shift_) + 1),
        effort_(effort) {}

  size_t pieces() const { return pieces_; }

  Height LowestFit(const Item& item) {
    cursors_.clear();
    size_t edges = 0;
    for (size_t b = item.begin >> shift_; b <= (item.end - 1) >> shift_; ++b) {
      const Block& block = blocks_[b];
      if (item.Contains(SpanOf(b))) {
        Watch(block.ever);
        continue;
      }
      Watch(block.always);
      Pieces& met = edges_[edges++];
      met.resize(block.visitors.size() + 1);
      size_t count = 0;
      for (const auto& [piece, span] : block.visitors) {
        met[count] = piece;
        count += static_cast<size_t>(span.begin < item.end) & (item.begin < span.end);
      }
      Watch({met.data(), count});
      effort_.Spend(40 + block.visitors.size());
    }
    Height offset = 0;
    size_t steps = 0;
    for (size_t at = 0, agreed = 0; agreed < cursors_.size(); ++agreed, ++steps) {
      auto& [next, end] = cursors_[at];
      for (; next != end && next->bottom < offset + item.size; ++next, ++steps) {
        if (next->top <= offset) continue;
        offset = next->top;
        agreed = 0;
      }
      if (++at == cursors_.size()) at = 0;
    }
    effort_.Spend(2 * steps);
    return offset;
  }

  void Take(Span span, Piece piece) {
    for (size_t b = span.begin >> shift_; b <= (span.end - 1) >> shift_; ++b) {
      Block& block = blocks_[b];
      Merge(block.ever, piece);
      if (span.Contains(SpanOf(b))) {
        Merge(block.always, piece);
        continue;
      }
      const auto above = std::ranges::partition_point(
          block.visitors, [&](const Visitor& other) { return other.piece.bottom <= piece.bottom; });
      effort_.Spend(40 + (block.visitors.end() - above) / 2);
      block.visitors.insert(above, {piece, span});
    }
  }

 private:
  struct Visitor {
    Piece piece;
    Span span;
  };
  struct Block {
    Pieces always;                  // Taken by items that live through the whole block.
    Pieces ever;                    // Taken at any time in it.
    std::vector<Visitor> visitors;  // The items that live in a part of it, from the lowest up.
  };

  Span SpanOf(size_t block) const { return {block << shift_, (block + 1) << shift_}; }

  void Watch(std::span<const Piece> pieces) {
    if (!pieces.empty()) cursors_.emplace_back(pieces.data(), pieces.data() + pieces.size());
  }

  void Merge(Pieces& pieces, Piece piece) {
    const auto first =
        std::ranges::partition_point(pieces, [&](Piece other) { return other.top < piece.bottom; });
    auto last = first;
    for (; last != pieces.end() && last->bottom <= piece.top; ++last)
      piece = {std::min(piece.bottom, last->bottom), std::max(piece.top, last->top)};
    effort_.Spend(12 + (pieces.end() - last) / 8);
    pieces_ = pieces_ + 1 - (last - first);
    if (first == last) {
      pieces.insert(first, piece);
    } else {
      *first = piece;
      pieces.erase(first + 1, last);
    }
  }

  int shift_;
  std::vector<Block> blocks_;
  Effort& effort_;
  size_t pieces_ = 0;
  std::vector<std::pair<const Piece*, const Piece*>> cursors_;
  Pieces edges_[2];
};

}  // namespace

std::optional<Packing> PlaceFirstFit(const Problem& problem, std::span<const size_t> order,
                                     Effort& effort) {
  Occupancy occupancy(problem.sections(), effort);
  std::vector<Height> offsets(problem.items.size());
  for (const size_t i : order) {
    if (effort.Exhausted() || occupancy.pieces() > kMostPieces) return std::nullopt;
    const Item& item = problem.items[i];
    offsets[i] = occupancy.LowestFit(item);
    occupancy.Take(item, {offsets[i], offsets[i] + item.size});
  }
  return Packing(problem, std::move(offsets));
}

}  // namespace greenroom::solver
