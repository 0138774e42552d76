#include "scheduler/order/overlap_collectives.h"

#include <algorithm>
#include <cstdint>
#include <ranges>
#include <tuple>
#include <vector>

namespace greenroom {

// Phase i consists of what collective i needs, that collective, and what may wait no longer.
void OverlapCollectives(TaskGraph& graph, size_t lag) {
  const auto count = static_cast<size_t>(std::ranges::count(graph.tasks, true, &Task::collective));
  if (count == 0) return;
  lag = std::min(lag, count);

  IdVector<TaskId, size_t> needed_by(graph.tasks.size(), count);  // The first collective to.
  for (size_t number = count; const TaskId id : graph.tasks.ids() | std::views::reverse) {
    if (graph.tasks[id].collective) needed_by[id] = --number;
    for (const TaskId before : graph.tasks[id].predecessors)
      needed_by[before] = std::min(needed_by[before], needed_by[id]);
  }

  enum class Tier : std::uint8_t { kBefore, kCollective, kAfter };
  struct Place {
    size_t phase = 0;
    Tier tier = Tier::kBefore;
    size_t awaited = 0;  // How many collectives must be over.
  };
  IdVector<TaskId, Place> places(graph.tasks.size());
  std::vector<TaskId> order;
  order.reserve(graph.tasks.size());
  for (const TaskId id : graph.tasks.ids()) {
    order.push_back(id);
    Place& place = places[id];
    for (const TaskId before : graph.tasks[id].predecessors) {
      const Place& earlier = places[before];
      const bool exchanges = graph.tasks[before].collective;
      place.phase = std::max(place.phase, earlier.phase + (exchanges ? lag : 0));
      place.awaited = std::max(place.awaited, exchanges ? earlier.phase + 1 : earlier.awaited);
    }
    const size_t latest = needed_by[id];
    if (graph.tasks[id].collective) {
      place = {latest, Tier::kCollective};
    } else if (place.awaited == 0) {
      if (latest < count) place.phase = latest;
    } else {
      place.phase = std::min({place.phase, latest, count - 1});
      if (place.phase != latest) place.tier = Tier::kAfter;
    }
  }
  std::ranges::stable_sort(order, {}, [&](TaskId id) {
    return std::tie(places[id].phase, places[id].tier, places[id].awaited);
  });
  graph.Reorder(order);
}

}  // namespace greenroom
