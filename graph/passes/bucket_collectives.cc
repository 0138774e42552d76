#include <algorithm>
#include <limits>
#include <tuple>
#include <utility>

#include "base/text.h"
#include "graph/ir/digest.h"
#include "graph/kernel_ops/collective_ops.h"
#include "graph/passes/data_parallel.h"

namespace greenroom {
namespace {

// From this size on, a collective's delay counts for less than a copy of its tensor.
constexpr Bytes kLargeCollective = Bytes::MiB(1);

// A level's nodes have equally many collectives on their longest path from the inputs, so none of
// them depends on one of the level's collectives.
std::vector<std::vector<Node>> TakeLevels(Graph& graph) {
  IdVector<ValueId, size_t> depth(graph.values.size());
  std::vector<std::vector<Node>> levels;
  for (Node& node : std::exchange(graph.nodes, {})) {
    size_t level = 0;
    Node::ForEachDependency(node, [&](ValueId value) { level = std::max(level, depth[value]); });
    for (const ValueId output : node.outputs) depth[output] = level + (IsCollective(node) ? 1 : 0);
    levels.resize(std::max(levels.size(), level + 1));
    levels[level].push_back(std::move(node));
  }
  return levels;
}

class Bucketer {
 public:
  Bucketer(Graph& graph, Bytes size) : graph_(graph), size_(size), awaited_(graph.values.size()) {}

  // Returns the buckets' nodes.
  std::vector<NodeId> Run() {
    for (std::vector<Node>& level : TakeLevels(graph_)) {
      std::vector<Node> collectives;
      for (Node& node : level) {
        if (IsCollective(node)) {
          collectives.push_back(std::move(node));
        } else {
          Append(std::move(node));
        }
      }
      std::ranges::stable_sort(collectives, {}, [&](const Node& node) {
        return std::pair(Awaited(node), ReadyAt(node));
      });
      for (Bucket& bucket : Fill(std::move(collectives))) {
        bucket.node.attributes["members"] = static_cast<std::int64_t>(bucket.members.value());
        buckets_.emplace_back(graph_.nodes.size());
        Append(std::move(bucket.node));
      }
    }
    return std::move(buckets_);
  }

 private:
  struct Bucket {
    Node node;
    Bytes size;
    Digest members;
    size_t last = 0;  // The place of its last member among the level's collectives.
  };

  // The last bucket that the node waits for, counted from 1.
  size_t Awaited(const Node& node) const {
    size_t latest = 0;
    Node::ForEachDependency(node,
                            [&](ValueId value) { latest = std::max(latest, awaited_[value]); });
    return latest;
  }

  void Append(Node node) {
    const size_t awaited = IsCollective(node) ? buckets_.size() : Awaited(node);
    for (const ValueId output : node.outputs) awaited_[output] = awaited;
    node.attributes.erase(kReadyAt);
    graph_.nodes.Add(std::move(node));
  }

  // Gives the buckets in the order in which they become complete.
  std::vector<Bucket> Fill(std::vector<Node> collectives) const {
    std::vector<Bucket> buckets;
    std::map<std::tuple<std::string, DType, std::int64_t, std::int64_t>, std::optional<size_t>>
        open;
    for (size_t place = 0; Node& node : collectives) {
      const TensorType& type = graph_.type(node.outputs[0]);
      const DType carried = node.op == kernel_op::kBroadcast ? DType::kUint8 : type.dtype;
      std::optional<size_t>& shared =
          open[{node.op, carried, node.Int("reduction"), node.Int("root")}];
      // The parts of several tensors for one rank would not lie together, and those of a gathered
      // tensor have to be copied out of a bucket that it shares.
      const bool is_alone = node.op == kernel_op::kReduceScatter ||
                            (node.op == kernel_op::kAllGather && type.bytes() >= kLargeCollective);
      const bool is_new = is_alone || !shared || buckets[*shared].size + type.bytes() > size_;
      if (is_new)
        buckets.push_back({{.name = node.name, .op = node.op, .attributes = node.attributes}});
      if (is_new && !is_alone) shared = buckets.size() - 1;
      Bucket& bucket = is_new ? buckets.back() : buckets[*shared];
      bucket.node.inputs.push_back(node.inputs[0]);
      bucket.node.outputs.push_back(node.outputs[0]);
      bucket.node.after.insert(bucket.node.after.end(), node.after.begin(), node.after.end());
      bucket.size += type.bytes();
      bucket.members.Add(node.name);
      bucket.last = place++;
    }
    std::ranges::sort(buckets, {}, &Bucket::last);
    return buckets;
  }

  Graph& graph_;
  const Bytes size_;
  IdVector<ValueId, size_t> awaited_;
  std::vector<NodeId> buckets_;
};

}  // namespace

std::int64_t ReadyAt(const Node& node) {
  return node.attributes.contains(kReadyAt) ? node.Int(kReadyAt)
                                            : std::numeric_limits<std::int64_t>::max();
}

Bytes BytesSent(const Graph& graph, int ranks) {
  std::uint64_t sent = 0;
  for (const Node& node : graph.nodes) {
    if (!IsCollective(node)) continue;
    for (const ValueId value : node.op == kernel_op::kAllGather ? node.outputs : node.inputs) {
      const std::uint64_t passes = node.op == kernel_op::kAllReduce ? 2 : 1;
      sent += passes * graph.type(value).bytes().count() * (ranks - 1) / ranks;
    }
  }
  return Bytes(sent);
}

size_t BucketCollectives(Graph& graph, Bytes size, const std::string& backend) {
  const std::vector<NodeId> buckets = Bucketer(graph, size).Run();
  for (size_t number = 0; const NodeId id : buckets) {
    Node& node = graph.nodes[id];
    const size_t others = node.inputs.size() - 1;
    node.name = Format("bucket {} of {}: {}{}", ++number, buckets.size(), node.name,
                       others > 0 ? Format(" and {} more", others) : "");
    node.attributes["backend"] = backend;
  }
  return buckets.size();
}

}  // namespace greenroom
