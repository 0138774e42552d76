#include "device/slabs.h"

#include <algorithm>
#include <optional>
#include <utility>

namespace greenroom {

Slabs Slabs::Around(const Layout& given, const Dims& axes, bool innermost) {
  const auto chosen = [&](std::int64_t axis) { return std::ranges::count(axes, axis) > 0; };
  const auto measure = [&](const Dims& order) -> std::optional<Slabs> {
    Slabs slabs{Layout::DenseInOrder(given.dims, order), order};
    bool reached = false;
    for (const std::int64_t axis : order) {
      const std::int64_t size = given.dims[axis];
      if (chosen(axis)) {
        if (slabs.inner > 1) return std::nullopt;
        slabs.length *= size;
        reached = true;
      } else {
        (reached ? slabs.inner : slabs.outer) *= size;
      }
    }
    return innermost && slabs.inner > 1 ? std::nullopt : std::optional(std::move(slabs));
  };
  Dims order = given.MemoryOrder();
  if (std::optional<Slabs> slabs = measure(order)) return *std::move(slabs);
  std::ranges::stable_partition(order, [&](std::int64_t axis) { return !chosen(axis); });
  return measure(order).value_or(Slabs());
}

}  // namespace greenroom
