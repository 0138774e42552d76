// Ensembles of decision trees. Where ONNX leaves the scores of two classes open, they are ONNX
// Runtime's.

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "graph/kernel_ops/kernel_ops.h"
#include "graph/kernel_ops/tabular_ops.h"
#include "graph/ops/choice.h"
#include "graph/ops/families.h"
#include "graph/ops/ml/model_parts.h"

namespace greenroom {
namespace {

// Numbered as in TreeEnsemble.
enum class Aggregate : std::uint8_t { kAverage, kSum, kMin, kMax };

struct Forest {
  std::vector<TreeSplit> splits;
  std::vector<TreeVote> votes;
  std::vector<double> members;
  Dims roots;

  std::int32_t NextLeaf() const { return ~static_cast<std::int32_t>(votes.size()); }
};

bool InRange(const Dims& indices, std::int64_t count) {
  return std::ranges::all_of(indices, [&](std::int64_t i) { return i >= 0 && i < count; });
}

// Whether splits can be taken away, from those that nothing links to on, until none is left.
bool HasNoCycle(const std::vector<TreeSplit>& splits) {
  std::vector<size_t> parents(splits.size());
  for (const TreeSplit& split : splits) {
    for (const std::int32_t link : {split.if_true, split.if_false}) {
      if (link >= 0) ++parents[link];
    }
  }
  std::vector<size_t> taken;
  for (size_t i = 0; i < splits.size(); ++i) {
    if (parents[i] == 0) taken.push_back(i);
  }
  for (size_t i = 0; i < taken.size(); ++i) {
    for (const std::int32_t link : {splits[taken[i]].if_true, splits[taken[i]].if_false}) {
      if (link >= 0 && --parents[link] == 0) taken.push_back(link);
    }
  }
  return taken.size() == splits.size();
}

template <class T>
Result<Tensor> AsBytes(const std::vector<T>& items) {
  const auto bytes = std::as_bytes(std::span(items));
  return Tensor::FromBytes({DType::kUint8, {std::ssize(bytes)}}, bytes);
}

Result<ValueId> Scores(OpContext& op, const Forest& forest, std::int64_t targets,
                       Aggregate aggregate) {
  Emitter& emit = op.emit();
  GR_ASSIGN(const ValueId x, Samples(op, op.dtype(0) == DType::kFloat32 ? DType::kFloat32 : kWide));
  GR_TRY(emit.status());
  const Shape dims = emit.dims(x);
  GR_REQUIRE(!forest.roots.empty() && HasNoCycle(forest.splits), "its nodes are not trees");
  for (const TreeSplit& split : forest.splits) {
    GR_REQUIRE(split.feature >= 0 && split.feature < dims[1],
               "a node reads feature {}, and the input has {}", split.feature, dims[1]);
  }
  for (const TreeVote& vote : forest.votes)
    GR_REQUIRE(vote.target < targets, "a leaf has target {} of {}", vote.target, targets);
  constexpr Reduction kReductions[] = {Reduction::kSum, Reduction::kSum, Reduction::kMin,
                                       Reduction::kMax};
  Attributes attributes = {
      {"roots", forest.roots},
      {"reduction", static_cast<std::int64_t>(kReductions[static_cast<size_t>(aggregate)])}};
  GR_ASSIGN(attributes["splits"], AsBytes(forest.splits));
  GR_ASSIGN(attributes["votes"], AsBytes(forest.votes));
  GR_ASSIGN(attributes["members"], Tensor::From({std::ssize(forest.members)}, forest.members));
  ValueId y = emit.Kernel(kernel_op::kTreeEnsemble, {x}, attributes, {kWide, {dims[0], targets}});
  if (aggregate == Aggregate::kAverage)
    y = op.Op("Div", {y, emit.Scalar(static_cast<double>(forest.roots.size()), kWide)});
  return y;
}

// What both forms list for each node. The links are left to them.
Result<std::vector<TreeSplit>> ReadSplits(OpContext& op, const std::vector<double>& thresholds) {
  const Dims features = op.Ints("nodes_featureids", {});
  Dims nan_is_true = op.Ints("nodes_missing_value_tracks_true", {});
  nan_is_true.resize(features.size());
  op.Ignore("nodes_hitrates");
  op.Ignore("nodes_hitrates_as_tensor");
  GR_REQUIRE(features.size() == thresholds.size(), "it has {} features and {} thresholds",
             features.size(), thresholds.size());
  std::vector<TreeSplit> splits(features.size());
  for (size_t i = 0; i < splits.size(); ++i) {
    const std::int64_t feature = std::clamp<std::int64_t>(features[i], -1, INT32_MAX);
    splits[i] = {.threshold = thresholds[i],
                 .feature = static_cast<std::int32_t>(feature),
                 .nan_is_true = nan_is_true[i] != 0};
  }
  return splits;
}

// The older form, in which nodes have ids and leaves are nodes. `prefix` names the leaves' lists.
Result<Forest> ReadNumberedNodes(OpContext& op, const std::string& prefix) {
  using Key = std::pair<std::int64_t, std::int64_t>;
  static constexpr auto kTests = std::to_array<std::string_view>(
      {"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"});
  GR_ASSIGN(const std::vector<TreeSplit> nodes, ReadSplits(op, Numbers(op, "nodes_values")));
  const std::vector modes = FindList(op, {"nodes_modes"}).value_or(Tensor()).ToStrings();
  const Dims trees = op.Ints("nodes_treeids", {});
  const Dims ids = op.Ints("nodes_nodeids", {});
  const Dims if_true = op.Ints("nodes_truenodeids", {});
  const Dims if_false = op.Ints("nodes_falsenodeids", {});
  for (const size_t size :
       {modes.size(), trees.size(), ids.size(), if_true.size(), if_false.size()})
    GR_REQUIRE(size == nodes.size(), "the lists of its nodes differ in length");
  const Dims vote_trees = op.Ints(prefix + "_treeids", {});
  const Dims vote_ids = op.Ints(prefix + "_nodeids", {});
  const Dims targets = op.Ints(prefix + "_ids", {});
  const std::vector<double> weights = Numbers(op, prefix + "_weights");
  for (const size_t size : {vote_trees.size(), vote_ids.size(), targets.size()})
    GR_REQUIRE(size == weights.size(), "the lists of its leaves differ in length");
  GR_REQUIRE(InRange(targets, INT32_MAX), "a leaf has no valid target");
  std::multimap<Key, TreeVote> votes;
  for (size_t i = 0; i < weights.size(); ++i)
    votes.emplace(Key(vote_trees[i], vote_ids[i]), TreeVote{weights[i], targets[i]});

  Forest forest;
  std::map<Key, std::int32_t> links;
  std::set<std::int64_t> rooted;
  for (size_t i = 0; i < nodes.size(); ++i) {
    const bool is_leaf = modes[i] == "LEAF";
    const Key key(trees[i], ids[i]);
    const auto link = is_leaf ? forest.NextLeaf() : static_cast<std::int32_t>(forest.splits.size());
    GR_REQUIRE(links.emplace(key, link).second, "tree {} has node {} twice", trees[i], ids[i]);
    if (rooted.insert(trees[i]).second) forest.roots.push_back(link);
    if (is_leaf) {
      for (auto [vote, end] = votes.equal_range(key); vote != end; ++vote)
        forest.votes.push_back(vote->second);
      forest.votes.emplace_back();
      continue;
    }
    const auto* const test = std::ranges::find(kTests, modes[i]);
    GR_REQUIRE(test != kTests.end(), "a node's mode is {}", Quoted(modes[i]));
    forest.splits.emplace_back(nodes[i]).test = static_cast<SplitTest>(test - kTests.begin());
  }
  for (size_t i = 0, next = 0; i < nodes.size(); ++i) {
    if (modes[i] == "LEAF") continue;
    const auto yes = links.find({trees[i], if_true[i]});
    const auto no = links.find({trees[i], if_false[i]});
    GR_REQUIRE(yes != links.end() && no != links.end(), "node {} of tree {} lacks a child", ids[i],
               trees[i]);
    forest.splits[next].if_true = yes->second;
    forest.splits[next++].if_false = no->second;
  }
  return forest;
}

Status Regressor(OpContext& op) {
  GR_ASSIGN(const PostTransform transform, ReadPostTransform(op));
  GR_ASSIGN(
      const Aggregate aggregate,
      ReadChoice(op, "aggregate_function", {"AVERAGE", "SUM", "MIN", "MAX"}, Aggregate::kSum));
  GR_ASSIGN(const Forest forest, ReadNumberedNodes(op, "target"));
  GR_ASSIGN(const ValueId scores, Scores(op, forest, op.Int("n_targets", 1), aggregate));
  const ValueId y = Transformed(op, PlusOffsets(op, scores, Numbers(op, "base_values")), transform);
  return op.Return(op.emit().Cast(y, DType::kFloat32));
}

Status Classifier(OpContext& op) {
  Emitter& emit = op.emit();
  GR_ASSIGN(const PostTransform transform, ReadPostTransform(op));
  const std::optional<Tensor> labels = FindList(op, {"classlabels_strings", "classlabels_int64s"});
  GR_REQUIRE(labels, "it has no class labels");
  GR_ASSIGN(Forest forest, ReadNumberedNodes(op, "class"));
  std::set<std::int64_t> scored;
  bool is_probability = transform == PostTransform::kNone;
  for (const TreeVote& vote : forest.votes) {
    if (vote.target >= 0) scored.insert(vote.target);
    is_probability &= vote.weight >= 0;
  }
  // Of two classes, the leaves may score the second alone, under either number.
  const bool is_binary = labels->size() == 2 && scored.size() == 1;
  std::vector<double> base = Numbers(op, "base_values");
  if (is_binary) {
    for (TreeVote& vote : forest.votes) vote.target = std::min<std::int64_t>(vote.target, 0);
    if (base.size() == 2) base.erase(base.begin() + (*scored.begin() == 0 ? 1 : 0));
  }
  GR_ASSIGN(ValueId scores, Scores(op, forest, is_binary ? 1 : labels->size(), Aggregate::kSum));
  scores = PlusOffsets(op, scores, base);
  if (is_binary) scores = BothClasses(op, scores, is_probability);
  // Ties are decided in the precision of the scores that the caller sees.
  scores = emit.Cast(scores, DType::kFloat32);
  return op.Return({BestLabels(op, *labels, scores), Transformed(op, scores, transform)});
}

Status Ensemble(OpContext& op) {
  GR_TRY(op.RequireFloat());
  const std::int64_t transform = op.Int("post_transform", 0);
  const std::int64_t aggregate = op.Int("aggregate_function", 1);
  GR_REQUIRE(InRange({transform}, 5) && InRange({aggregate}, 4),
             "post_transform is {} and aggregate_function is {}", transform, aggregate);
  Forest forest{.members = Numbers(op, "membership_values"), .roots = op.Ints("tree_roots", {})};
  forest.members.push_back(std::nan(""));
  GR_ASSIGN(forest.splits, ReadSplits(op, Numbers(op, "nodes_splits")));
  const std::vector<double> weights = Numbers(op, "leaf_weights");
  const Dims targets = op.Ints("leaf_targetids", {});
  const Dims modes = FindList(op, {"nodes_modes"}).value_or(Tensor()).ToIntegers();
  const std::int64_t count = std::ssize(forest.splits);
  GR_REQUIRE(targets.size() == weights.size() && InRange(targets, INT32_MAX) &&
                 std::ssize(modes) == count && InRange(modes, 7) && InRange(forest.roots, count),
             "its leaves, modes and roots do not fit its {} nodes", count);
  for (size_t i = 0; i < weights.size(); ++i)
    forest.votes.insert(forest.votes.end(), {{weights[i], targets[i]}, {}});
  for (const auto& [side, link] :
       {std::pair("true", &TreeSplit::if_true), std::pair("false", &TreeSplit::if_false)}) {
    const Dims ids = op.Ints(Format("nodes_{}nodeids", side), {});
    const Dims is_leaf = op.Ints(Format("nodes_{}leafs", side), {});
    GR_REQUIRE(std::ssize(ids) == count && std::ssize(is_leaf) == count,
               "the lists of its nodes differ in length");
    for (std::int64_t i = 0; i < count; ++i) {
      GR_REQUIRE(InRange({ids[i]}, is_leaf[i] != 0 ? std::ssize(weights) : count),
                 "node {} lacks a child", i);
      forest.splits[i].*link = static_cast<std::int32_t>(is_leaf[i] != 0 ? ~(2 * ids[i]) : ids[i]);
    }
  }
  size_t member = 0;
  for (std::int64_t i = 0; i < count; ++i) {
    TreeSplit& split = forest.splits[i];
    split.test = static_cast<SplitTest>(modes[i]);
    if (split.test != SplitTest::kMember) continue;
    GR_REQUIRE(member < forest.members.size(), "node {} has no membership_values", i);
    split.first_member = static_cast<std::int32_t>(member);
    while (!std::isnan(forest.members[member])) ++member;
    ++member;
  }
  GR_ASSIGN(const ValueId scores,
            Scores(op, forest, op.Int("n_targets", 1), static_cast<Aggregate>(aggregate)));
  return op.Return(
      op.emit().Cast(Transformed(op, scores, static_cast<PostTransform>(transform)), op.dtype(0)));
}

}  // namespace

std::vector<OpDef> TreeOps() {
  return {{MlOpName("TreeEnsemble"), 1, 1, Ensemble},
          {MlOpName("TreeEnsembleClassifier"), 1, 1, Classifier},
          {MlOpName("TreeEnsembleRegressor"), 1, 1, Regressor}};
}

}  // namespace greenroom
