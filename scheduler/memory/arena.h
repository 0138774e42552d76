#pragma once

#include <span>

#include "memory/plan/planner.h"
#include "scheduler/memory/share_buffers.h"
#include "scheduler/order/happens_before.h"

namespace greenroom {

// The most bytes of `owners`, each rounded up to `alignment`, that are live at once when the
// launches run in their numbered order.
Bytes PeakInOrder(const TaskGraph& graph, const Schedule& schedule, const Sharing& sharing,
                  std::span<const BufferId> owners, Bytes alignment);

// A buffer of an arena, or with none the floor or the ceiling of some that are placed together. It
// must lie above those `below` it, which are earlier entries.
struct Stacked {
  BufferId buffer;
  Bytes gap;
  ShortList<std::uint32_t> below;
};

// Places `owners` in one arena, so that two share bytes only if all uses of one happen before the
// other is written. Its bound is PeakInOrder. Unless it is small, what may be used beside another
// stream's work has `gap` spare bytes behind it. If the graph has open sizes, it also says how they
// are `stacked`.
Placement PlanArena(const TaskGraph& graph, const Schedule& schedule, const HappensBefore& order,
                    const Sharing& sharing, std::span<const BufferId> owners, Bytes alignment,
                    Bytes gap, const SearchLimits& limits, std::vector<Stacked>& stacked);

}  // namespace greenroom
