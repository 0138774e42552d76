#include "scheduler/memory/share_buffers.h"

#include <algorithm>

namespace greenroom {
namespace {

template <class Owner>
IdVector<BufferId, Uses> UsesBy(const TaskGraph& graph, const Schedule& schedule,
                                const Owner& owner_of) {
  IdVector<BufferId, Uses> uses(graph.buffers.size());
  for (size_t launch = 0; launch < schedule.launches.size(); ++launch) {
    graph.tasks[schedule.launches[launch]].ForEachBuffer([&](BufferId id) {
      Uses& list = uses[owner_of(id)];
      if (list.empty() || list.back() != launch) list.push_back(launch);
    });
  }
  return uses;
}

}  // namespace

// Buffers that overwrite each other form a chain. It lies where its last buffer does, which may be
// a group or the caller's output; or in its first, if that is a donated input.
Sharing ShareBuffers(const TaskGraph& graph, const Schedule& schedule, const HappensBefore& order) {
  const auto uses = UsesBy(graph, schedule, std::identity());
  Sharing sharing;
  sharing.overwrites.resize(graph.buffers.size());
  IdVector<BufferId, BufferId> first_of;
  for (const BufferId id : graph.buffers.ids()) first_of.Add(id);
  IdVector<BufferId, BufferId> last_of = first_of;  // By the first.

  for (size_t launch = 0; launch < schedule.launches.size(); ++launch) {
    const Task& task = graph.tasks[schedule.launches[launch]];
    for (const Reuse& reuse : task.reuses) {
      const BufferId in = task.inputs[reuse.input].buffer;
      const BufferId out = task.outputs[reuse.output].buffer;
      const Buffer& old = graph.buffers[in];
      const auto over = [&](size_t use) { return use == launch || order.Before(use, launch); };
      if (!(old.plain() || old.donated) || old.device != graph.buffers[out].device ||
          last_of[first_of[in]] != in || sharing.overwrites[out].valid() ||
          (graph.buffers[first_of[in]].donated && graph.buffers[out].group.valid()) ||
          uses[in].back() != launch || !std::ranges::all_of(uses[in], over)) {
        continue;
      }
      sharing.overwrites[out] = in;
      first_of[out] = first_of[in];
      last_of[first_of[in]] = out;
    }
  }
  for (const BufferId first : first_of)
    sharing.homes.Add(graph.Outermost(graph.buffers[first].donated ? first : last_of[first]));
  sharing.uses = UsesBy(graph, schedule, [&](BufferId id) { return sharing.homes[id].buffer; });
  return sharing;
}

}  // namespace greenroom
