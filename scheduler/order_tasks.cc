#include "scheduler/order_tasks.h"

#include <algorithm>
#include <queue>
#include <tuple>

namespace greenroom {
namespace {

using Order = std::vector<TaskId>;

// Holding this little more is not worth waiting for: such tasks compute what updates wait for.
constexpr Bytes kNegligible(256);

class Orderer {
 public:
  explicit Orderer(const TaskGraph& graph)
      : graph_(graph),
        touched_(graph.tasks.size()),
        successors_(graph.tasks.size()),
        users_(graph.buffers.size()) {
    for (const TaskId id : graph.tasks.ids()) {
      for (const TaskId before : graph.tasks[id].predecessors) successors_[before].push_back(id);
      graph.tasks[id].ForEachBuffer([&](BufferId part) {
        const BufferId root = graph.Outermost(part).buffer;
        const Buffer& buffer = graph.buffers[root];
        if (buffer.kind != Buffer::Kind::kTransient || buffer.device != kPrimaryDevice) return;
        if (!users_[root].empty() && users_[root].back() == id) return;
        users_[root].push_back(id);
        touched_[id].push_back(root);
      });
    }
  }

  // The peak, and the sum over all times.
  std::pair<Bytes, double> Cost(const Order& order) const {
    IdVector<BufferId, size_t> seen(users_.size());
    std::pair<Bytes, double> cost;
    Bytes live;
    for (const TaskId id : order) {
      for (const BufferId buffer : touched_[id]) live += seen[buffer] == 0 ? Size(buffer) : Bytes();
      cost = {std::max(cost.first, live), cost.second + static_cast<double>(live.count())};
      for (const BufferId buffer : touched_[id])
        live -= ++seen[buffer] == users_[buffer].size() ? Size(buffer) : Bytes();
    }
    return cost;
  }

  // The given order, except that a task waits until one that follows it is due. With `all`, every
  // task does; otherwise only those that no earlier task holds memory for, such as a weight's cast.
  Order Postponed(bool all) const {
    Order order;
    IdVector<TaskId, bool> done(touched_.size());
    std::vector<std::pair<TaskId, size_t>> stack;
    for (const TaskId id : graph_.tasks.ids()) {
      const auto is_held = [&](BufferId buffer) -> bool { return done[users_[buffer].front()]; };
      if (!successors_[id].empty() && (all || std::ranges::none_of(touched_[id], is_held)))
        continue;
      for (stack = {{id, 0}}; !stack.empty();) {
        auto& [task, next] = stack.back();
        const std::vector<TaskId>& before = graph_.tasks[task].predecessors;
        if (next == before.size()) {
          done[task] = true;
          order.push_back(task);
          stack.pop_back();
        } else if (const TaskId other = before[next++]; !done[other]) {
          stack.emplace_back(other, 0);
        }
      }
    }
    return order;
  }

  // `base`, except that a task which frees as much as it takes runs as soon as it can.
  Order Hastened(const Order& base) const {
    IdVector<TaskId, size_t> rank(base.size());
    IdVector<TaskId, size_t> waits(base.size());
    IdVector<TaskId, bool> done(base.size());
    IdVector<BufferId, size_t> seen(users_.size());
    std::priority_queue<size_t, std::vector<size_t>, std::greater<>> urgent;
    const auto consider = [&](TaskId id) {
      if (done[id] || waits[id] > 0) return;
      Bytes taken;
      Bytes freed = kNegligible;
      for (const BufferId buffer : touched_[id]) {
        if (seen[buffer] == 0) taken += Size(buffer);
        if (seen[buffer] + 1 == users_[buffer].size()) freed += Size(buffer);
      }
      if (taken <= freed) urgent.push(rank[id]);
    };
    for (size_t place = 0; place < base.size(); ++place) {
      rank[base[place]] = place;
      waits[base[place]] = graph_.tasks[base[place]].predecessors.size();
      consider(base[place]);
    }
    Order order;
    for (size_t next = 0; order.size() < base.size();) {
      const TaskId id = base[urgent.empty() ? next++ : urgent.top()];
      if (!urgent.empty()) urgent.pop();
      if (done[id]) continue;
      done[id] = true;
      order.push_back(id);
      for (const BufferId buffer : touched_[id]) ++seen[buffer];
      for (const BufferId buffer : touched_[id]) {
        if (seen[buffer] + 1 == users_[buffer].size())
          std::ranges::for_each(users_[buffer], consider);
      }
      for (const TaskId after : successors_[id]) {
        --waits[after];
        consider(after);
      }
    }
    return order;
  }

 private:
  Bytes Size(BufferId buffer) const { return graph_.buffers[buffer].size; }

  const TaskGraph& graph_;
  IdVector<TaskId, std::vector<BufferId>> touched_;  // Outermost, and counted.
  IdVector<TaskId, std::vector<TaskId>> successors_;
  IdVector<BufferId, std::vector<TaskId>> users_;
};

}  // namespace

OrderOutcome OrderTasks(TaskGraph& graph) {
  const Orderer orderer(graph);
  struct Candidate {
    Order order;
    Bytes peak;
    double sum = 0;
  };
  std::vector<Candidate> candidates(1);
  for (const TaskId id : graph.tasks.ids()) candidates[0].order.push_back(id);
  for (const Order& base : {candidates[0].order, orderer.Postponed(false), orderer.Postponed(true)})
    candidates.push_back({orderer.Hastened(base)});
  Bytes lowest = Bytes::Unlimited();
  for (auto& [order, peak, sum] : candidates) {
    std::tie(peak, sum) = orderer.Cost(order);
    lowest = std::min(lowest, peak);
  }
  // Running the negligible tasks early may add a little to the peak.
  const Bytes tolerated = lowest + Bytes(lowest.count() / 256);
  const auto best = std::ranges::min_element(candidates, {}, [&](const Candidate& candidate) {
    return std::pair(candidate.peak > tolerated, candidate.sum);
  });
  if (best != candidates.begin()) graph.Reorder(best->order);
  return {candidates[0].peak, best->peak};
}

}  // namespace greenroom
