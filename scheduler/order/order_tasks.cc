#include "scheduler/order/order_tasks.h"

#include <algorithm>
#include <numeric>
#include <queue>
#include <span>
#include <tuple>

namespace greenroom {
namespace {

using Order = std::vector<TaskId>;

// Holding this little more is not worth waiting for: such tasks compute what updates wait for.
constexpr Bytes kNegligible(256);

// A list for each owner, end to end, so that the passes over a large graph read little memory.
template <class Owner, class Item>
struct Lists {
  std::vector<Item> items;
  std::vector<std::uint32_t> starts = {0};

  void Add(Item item) { items.push_back(item); }
  void EndList() { starts.push_back(static_cast<std::uint32_t>(items.size())); }
  size_t size() const { return starts.size() - 1; }
  std::span<const Item> operator[](Owner owner) const {
    return {items.data() + starts[owner.index()], items.data() + starts[owner.index() + 1]};
  }

  // For each of `count` items, its owners in ascending order.
  Lists<Item, Owner> Inverse(size_t count) const {
    Lists<Item, Owner> inverse{std::vector<Owner>(items.size()),
                               std::vector<std::uint32_t>(count + 1)};
    for (const Item item : items) ++inverse.starts[item.index() + 1];
    std::partial_sum(inverse.starts.begin(), inverse.starts.end(), inverse.starts.begin());
    std::vector<std::uint32_t> next = inverse.starts;
    for (size_t owner = 0; owner < size(); ++owner) {
      for (const Item item : (*this)[Owner(owner)])
        inverse.items[next[item.index()]++] = Owner(owner);
    }
    return inverse;
  }
};

class Orderer {
 public:
  explicit Orderer(const TaskGraph& graph) {
    IdVector<BufferId, BufferId> roots;  // Invalid for what is not counted.
    for (const BufferId id : graph.buffers.ids()) {
      const BufferId root = graph.Outermost(id).buffer;
      const Buffer& buffer = graph.buffers[root];
      roots.Add(buffer.kind == Buffer::Kind::kTransient && buffer.device == kPrimaryDevice
                    ? root
                    : BufferId());
      sizes_.Add(graph.buffers[id].size);
    }
    IdVector<BufferId, TaskId> last_user(graph.buffers.size());
    for (const TaskId id : graph.tasks.ids()) {
      for (const TaskId before : graph.tasks[id].predecessors) predecessors_.Add(before);
      graph.tasks[id].ForEachBuffer([&](BufferId part) {
        const BufferId root = roots[part];
        if (root.valid() && std::exchange(last_user[root], id) != id) touched_.Add(root);
      });
      predecessors_.EndList();
      touched_.EndList();
    }
    successors_ = predecessors_.Inverse(graph.tasks.size());
    users_ = touched_.Inverse(graph.buffers.size());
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
    for (TaskId id(0); id.index() < touched_.size(); id = TaskId(id.index() + 1)) {
      const auto is_held = [&](BufferId buffer) -> bool { return done[users_[buffer].front()]; };
      if (!successors_[id].empty() && (all || std::ranges::none_of(touched_[id], is_held)))
        continue;
      for (stack = {{id, 0}}; !stack.empty();) {
        auto& [task, next] = stack.back();
        const std::span<const TaskId> before = predecessors_[task];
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
      waits[base[place]] = predecessors_[base[place]].size();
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
  Bytes Size(BufferId buffer) const { return sizes_[buffer]; }

  IdVector<BufferId, Bytes> sizes_;
  Lists<TaskId, BufferId> touched_;  // Outermost, and counted.
  Lists<TaskId, TaskId> predecessors_;
  Lists<TaskId, TaskId> successors_;
  Lists<BufferId, TaskId> users_;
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
