#include "memory/plan/solver/parts.h"

#include <span>

namespace greenroom::solver {
namespace {

// Each level reads all of its items again, so this keeps the time linear.
constexpr int kDeepest = 64;

void Split(std::span<const Item> items, Height base, int depth, std::vector<Height>& offsets,
           std::vector<Part>& parts) {
  while (!items.empty()) {
    Span hull = items.front();
    size_t count = 1;
    for (; count < items.size() && items[count].begin < hull.end; ++count)
      hull = hull.Hull(items[count]);
    const std::span<const Item> group = items.first(count);
    items = items.subspan(count);

    size_t peeled = 0;
    Height top = base;
    for (; peeled < count && group[peeled].Contains(hull); ++peeled) {
      offsets[group[peeled].id] = top;
      top += group[peeled].size;
    }
    const std::span<const Item> rest = group.subspan(peeled);
    if (peeled > 0 && depth < kDeepest) {
      Split(rest, top, depth + 1, offsets, parts);
    } else if (!rest.empty()) {
      parts.push_back({Problem({rest.begin(), rest.end()}), top});
    }
  }
}

}  // namespace

std::vector<Part> SplitIntoParts(const Problem& whole, std::vector<Height>& offsets) {
  std::vector<Part> parts;
  Split(whole.items, 0, 0, offsets, parts);
  return parts;
}

}  // namespace greenroom::solver
