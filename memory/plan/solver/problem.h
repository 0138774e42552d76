#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

namespace greenroom::solver {

// A size or an offset, in units of the sizes' greatest common divisor.
using Height = std::uint64_t;

// The sections from `begin` up to, and not including, `end`.
struct Span {
  size_t begin = 0;
  size_t end = 0;

  size_t length() const { return end - begin; }
  bool SameSpan(Span other) const { return begin == other.begin && end == other.end; }
  bool Overlaps(Span other) const { return begin < other.end && other.begin < end; }
  bool Contains(Span other) const { return begin <= other.begin && other.end <= end; }
  Span Hull(Span other) const { return {std::min(begin, other.begin), std::max(end, other.end)}; }
};

struct Item : Span {
  Height size = 0;
  size_t id = 0;  // The caller's name for it.
};

// Items to pack, with time reduced to sections: the moments at which a set of items is live that
// no other moment's set includes. Never changed once built, so threads may share it.
struct Problem {
  // `timed` has any times, but no empty span or size, and sizes whose sum does not overflow.
  // An end of 0 stands for one past the largest time.
  explicit Problem(std::vector<Item> timed);

  size_t sections() const { return load.size(); }

  std::vector<Item> items;       // By begin, then the longest first, then the largest.
  std::vector<size_t> first_at;  // For each section and the end, the first item not begun before.
  std::vector<Height> load;      // The size that is live in each section.
  Height bound = 0;              // The largest load.
};

// An offset for each of a problem's items.
struct Packing {
  Packing(const Problem& problem, std::vector<Height> item_offsets);

  std::vector<Height> offsets;
  Height height = 0;
};

// Ties keep their order, so the result does not depend on the standard library.
template <class Key>
std::vector<size_t> IndicesSortedBy(size_t count, const Key& key) {
  std::vector<std::pair<decltype(key(count)), size_t>> keyed(count);
  for (size_t i = 0; i < count; ++i) keyed[i] = {key(i), i};
  std::sort(keyed.begin(), keyed.end());
  std::vector<size_t> indices(count);
  for (size_t i = 0; i < count; ++i) indices[i] = keyed[i].second;
  return indices;
}

}  // namespace greenroom::solver
