#include "scheduler/assign_streams.h"

#include <algorithm>
#include <ranges>

namespace greenroom {
namespace {

constexpr int kMostStreams = 16;
// What it costs to pass work to another thread, with the messages around it.
constexpr double kHandOffNanoseconds = 15'000;
// Streams cost memory and messages, so a small gain is not taken.
constexpr double kWorthwhileFraction = 0.85;

// A task's subtree is its branch: all that can be reached only through it. Node 0 stands for the
// graph's inputs, and task i is node i + 1.
class DominatorTree {
 public:
  explicit DominatorTree(const TaskGraph& graph) : nodes_(1) {
    for (const Task& task : graph.tasks) {
      size_t parent = task.predecessors.empty() ? 0 : task.predecessors[0].index() + 1;
      for (const TaskId other : task.predecessors)
        parent = CommonAncestor(parent, other.index() + 1);
      // Skew-binary jumps, which reach any ancestor in logarithmic time.
      const TreeNode& above = nodes_[parent];
      const TreeNode& far = nodes_[above.jump];
      const bool doubles = above.depth - far.depth == far.depth - nodes_[far.jump].depth;
      nodes_.push_back({parent, doubles ? far.jump : parent, above.depth + 1, 1,
                        task.uses_all_threads ? 0 : task.nanoseconds});
    }
    for (size_t node = nodes_.size(); node-- > 1;) {
      nodes_[nodes_[node].parent].size += nodes_[node].size;
      nodes_[nodes_[node].parent].serial_work += nodes_[node].serial_work;
    }
  }

  // The time of the branch's tasks that leave threads idle.
  double SerialWork(TaskId task) const { return nodes_[task.index() + 1].serial_work; }

  // An order that can run, in which every branch is contiguous.
  std::vector<TaskId> BranchOrder() const {
    std::vector<TaskId> order(nodes_.size() - 1);
    std::vector<size_t> next_place(nodes_.size());
    for (size_t node = 1; node < nodes_.size(); ++node) {
      size_t& place = next_place[nodes_[node].parent];
      order[place] = TaskId(node - 1);
      next_place[node] = place + 1;
      place += nodes_[node].size;
    }
    return order;
  }

 private:
  struct TreeNode {
    size_t parent = 0;
    size_t jump = 0;
    size_t depth = 0;
    size_t size = 1;
    double serial_work = 0;
  };

  size_t CommonAncestor(size_t a, size_t b) const {
    if (nodes_[a].depth < nodes_[b].depth) std::swap(a, b);
    while (nodes_[a].depth > nodes_[b].depth) {
      a = nodes_[nodes_[a].jump].depth >= nodes_[b].depth ? nodes_[a].jump : nodes_[a].parent;
    }
    while (a != b) {
      const bool leaps = nodes_[a].jump != nodes_[b].jump;
      a = leaps ? nodes_[a].jump : nodes_[a].parent;
      b = leaps ? nodes_[b].jump : nodes_[b].parent;
    }
    return a;
  }

  std::vector<TreeNode> nodes_;
};

double Duration(const Task& task, int threads) {
  return task.nanoseconds / (task.uses_all_threads ? threads : 1);
}

// List scheduling. A task follows its latest predecessor, unless its branch is long enough to be
// worth a hand-off and can start sooner elsewhere.
class Simulation {
 public:
  Simulation(const TaskGraph& graph, int threads)
      : graph_(graph),
        threads_(threads),
        tree_(graph),
        free_at_(std::min(threads, kMostStreams)),
        done_at_(graph.tasks.size()) {
    result_.order = tree_.BranchOrder();
    result_.stream_of.resize(graph.tasks.size());
    for (const TaskId id : result_.order) Place(id);
  }

  double length() const { return std::ranges::max(free_at_); }
  StreamAssignment Take() { return std::move(result_); }

 private:
  double StartOn(const Task& task, StreamId stream) const {
    double start = std::max(free_at_[stream], stream.index() == 0 ? 0 : kHandOffNanoseconds);
    for (const TaskId before : task.predecessors) {
      start = std::max(start, done_at_[before] +
                                  (result_.stream_of[before] == stream ? 0 : kHandOffNanoseconds));
    }
    return start;
  }

  void Place(TaskId id) {
    const Task& task = graph_.tasks[id];
    StreamId stream(0);
    if (!task.predecessors.empty()) {
      stream = result_.stream_of[std::ranges::max(task.predecessors, {},
                                                  [&](TaskId t) { return done_at_[t]; })];
    }
    double start = StartOn(task, stream);
    if (!task.uses_all_threads && tree_.SerialWork(id) >= 2 * kHandOffNanoseconds) {
      // The streams in use, and one more.
      for (const StreamId other : free_at_.ids() | std::views::take(result_.streams.size() + 1)) {
        if (const double sooner = StartOn(task, other); sooner + kHandOffNanoseconds < start) {
          stream = other;
          start = sooner;
        }
      }
    }
    if (task.uses_all_threads) start = std::max(start, length());
    done_at_[id] = free_at_[stream] = start + Duration(task, threads_);
    if (task.uses_all_threads) std::ranges::fill(free_at_, done_at_[id]);
    result_.stream_of[id] = stream;
    result_.streams.resize(std::max(result_.streams.size(), stream.index() + 1), kPrimaryDevice);
  }

  const TaskGraph& graph_;
  const int threads_;
  const DominatorTree tree_;
  IdVector<StreamId, double> free_at_;
  IdVector<TaskId, double> done_at_;
  StreamAssignment result_;
};

}  // namespace

StreamAssignment AssignStreams(const TaskGraph& graph, size_t device_count, int threads) {
  StreamAssignment plain;
  double length = 0;
  for (const TaskId id : graph.tasks.ids()) {
    plain.order.push_back(id);
    plain.stream_of.emplace_back(graph.tasks[id].device.index());
    length += Duration(graph.tasks[id], threads);
  }
  for (size_t device = 0; device < device_count; ++device) plain.streams.emplace_back(device);
  if (device_count > 1 || threads == 1) return plain;
  Simulation simulation(graph, threads);
  return simulation.length() < kWorthwhileFraction * length ? simulation.Take() : plain;
}

}  // namespace greenroom
