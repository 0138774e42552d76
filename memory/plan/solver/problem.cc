#include "memory/plan/solver/problem.h"

#include <tuple>

namespace greenroom::solver {

Problem::Problem(std::vector<Item> timed) : items(std::move(timed)) {
  const auto births = IndicesSortedBy(items.size(), [&](size_t i) { return items[i].begin; });
  const auto last = [&](size_t i) { return items[i].end - 1; };
  const auto deaths = IndicesSortedBy(items.size(), last);
  Height live = 0;
  size_t born = 0;
  for (const size_t dying : deaths) {
    const size_t born_before = born;
    for (; born < items.size() && items[births[born]].begin <= last(dying); ++born) {
      items[births[born]].begin = load.size();
      live += items[births[born]].size;
    }
    if (born > born_before) {
      first_at.push_back(born_before);
      load.push_back(live);
      bound = std::max(bound, live);
    }
    items[dying].end = load.size();
    live -= items[dying].size;
  }
  first_at.push_back(items.size());
  std::ranges::sort(items, [](const Item& a, const Item& b) {
    return std::tie(a.begin, b.end, b.size, a.id) < std::tie(b.begin, a.end, a.size, b.id);
  });
}

Packing::Packing(const Problem& problem, std::vector<Height> item_offsets)
    : offsets(std::move(item_offsets)) {
  for (size_t i = 0; i < offsets.size(); ++i)
    height = std::max(height, offsets[i] + problem.items[i].size);
}

}  // namespace greenroom::solver
