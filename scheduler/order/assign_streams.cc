#include "scheduler/order/assign_streams.h"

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
      const size_t parent = ParentOf(task);
      // Skew-binary jumps, which reach any ancestor in logarithmic time.
      const TreeNode& above = nodes_[parent];
      const TreeNode& far = nodes_[above.jump];
      const bool doubles = above.depth - far.depth == far.depth - nodes_[far.jump].depth;
      nodes_.push_back({parent, doubles ? far.jump : parent, above.depth + 1, 1,
                        task.uses_all_threads || task.collective ? 0 : task.nanoseconds});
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

  // An edge from an ancestor of another predecessor adds no order. It is passed over, or a value
  // that every task of a branch reads would break the branch up.
  size_t ParentOf(const Task& task) const {
    size_t deepest = 0;
    for (const TaskId before : task.predecessors) {
      if (nodes_[before.index() + 1].depth > nodes_[deepest].depth) deepest = before.index() + 1;
    }
    size_t parent = deepest;
    for (const TaskId before : task.predecessors) {
      const size_t node = before.index() + 1;
      if (CommonAncestor(deepest, node) != node) parent = CommonAncestor(parent, node);
    }
    return parent;
  }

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

// The streams with a fixed job come first, and the compute streams follow.
constexpr size_t kUploads = 0;
constexpr size_t kDownloads = 1;
constexpr size_t kHostKernels = 2;
constexpr size_t kCollectives = 3;
constexpr size_t kFirstCompute = 4;

StreamId FixedStream(const Task& task) {
  if (task.collective) return StreamId(kCollectives);
  if (task.transfer)
    return StreamId(task.transfer->direction == CopyDirection::kHostToDevice ? kUploads
                                                                             : kDownloads);
  return task.device == kPrimaryDevice ? StreamId() : StreamId(kHostKernels);
}

// List scheduling. A task follows its latest predecessor, unless its branch is long enough to be
// worth a hand-off and can start sooner elsewhere.
class Simulation {
 public:
  // It uses up to `streams` compute streams. A task that uses all threads has `threads`.
  Simulation(const TaskGraph& graph, const DominatorTree& tree, std::vector<TaskId> order,
             int streams, int threads)
      : graph_(graph),
        tree_(tree),
        threads_(threads),
        order_(std::move(order)),
        free_at_(kFirstCompute + streams),
        done_at_(graph.tasks.size()),
        stream_of_(graph.tasks.size()) {
    for (const TaskId id : order_) Place(id);
  }

  double length() const { return std::ranges::max(free_at_); }

  // The streams that got work, numbered in the order of their first tasks.
  StreamAssignment Assignment() const {
    StreamAssignment result{order_, stream_of_};
    IdVector<StreamId, StreamId> renumbered(free_at_.size());
    for (const TaskId id : order_) {
      StreamId& stream = renumbered[stream_of_[id]];
      if (!stream.valid()) stream = result.streams.Add(graph_.tasks[id].device);
      result.stream_of[id] = stream;
    }
    if (result.streams.empty()) result.streams.Add(kPrimaryDevice);
    return result;
  }

 private:
  double StartOn(const Task& task, StreamId stream) const {
    double start =
        std::max(free_at_[stream], stream.index() > kFirstCompute ? kHandOffNanoseconds : 0);
    for (const TaskId before : task.predecessors) {
      start = std::max(start,
                       done_at_[before] + (stream_of_[before] == stream ? 0 : kHandOffNanoseconds));
    }
    return start;
  }

  StreamId ComputeStream(TaskId id) const {
    const Task& task = graph_.tasks[id];
    StreamId stream(kFirstCompute);
    double latest = -1;
    for (const TaskId before : task.predecessors) {
      if (stream_of_[before].index() < kFirstCompute || done_at_[before] <= latest) continue;
      latest = done_at_[before];
      stream = stream_of_[before];
    }
    if (task.uses_all_threads || tree_.SerialWork(id) < 2 * kHandOffNanoseconds) return stream;
    for (const StreamId other : free_at_.ids() | std::views::drop(kFirstCompute)) {
      if (StartOn(task, other) + kHandOffNanoseconds < StartOn(task, stream)) stream = other;
    }
    return stream;
  }

  void Place(TaskId id) {
    const Task& task = graph_.tasks[id];
    const StreamId fixed = FixedStream(task);
    const StreamId stream = stream_of_[id] = fixed.valid() ? fixed : ComputeStream(id);
    if (task.uses_all_threads && !fixed.valid()) {
      done_at_[id] = std::max(StartOn(task, stream), length()) + task.nanoseconds / threads_;
      std::fill(free_at_.begin() + kFirstCompute, free_at_.end(), done_at_[id]);
    } else {
      done_at_[id] = free_at_[stream] = StartOn(task, stream) + task.nanoseconds;
    }
  }

  const TaskGraph& graph_;
  const DominatorTree& tree_;
  const int threads_;
  const std::vector<TaskId> order_;
  IdVector<StreamId, double> free_at_;
  IdVector<TaskId, double> done_at_;
  IdVector<TaskId, StreamId> stream_of_;
};

}  // namespace

StreamAssignment AssignStreams(const TaskGraph& graph, int compute_streams) {
  const DominatorTree tree(graph);
  std::vector<TaskId> as_given;
  for (const TaskId id : graph.tasks.ids()) as_given.push_back(id);
  const Simulation plain(graph, tree, std::move(as_given), 1, compute_streams);
  if (compute_streams == 1) return plain.Assignment();
  const Simulation spread(graph, tree, tree.BranchOrder(), std::min(compute_streams, kMostStreams),
                          compute_streams);
  return (spread.length() < kWorthwhileFraction * plain.length() ? spread : plain).Assignment();
}

}  // namespace greenroom
