// Walks ensembles of decision trees.

#include <algorithm>
#include <cmath>

#include "device/cpu/tabular/tabular_kernels.h"
#include "graph/kernel_ops/kernel_ops.h"
#include "graph/kernel_ops/tabular_ops.h"

namespace greenroom::cpu {
namespace {

// Each tree takes this many rows in turn, so that its nodes stay in the cache.
constexpr std::int64_t kRowBlock = 128;

struct Forest {
  Tensor splits;
  Tensor votes;
  Tensor members;
  Dims roots;
  Reduction reduction;
  std::int64_t features;
  std::int64_t targets;

  bool Holds(const TreeSplit& split, double x) const {
    if (split.nan_is_true && std::isnan(x)) return true;
    switch (split.test) {
      case SplitTest::kLessOrEqual:
        return x <= split.threshold;
      case SplitTest::kLess:
        return x < split.threshold;
      case SplitTest::kGreaterOrEqual:
        return x >= split.threshold;
      case SplitTest::kGreater:
        return x > split.threshold;
      case SplitTest::kEqual:
        return x == split.threshold;
      case SplitTest::kNotEqual:
        return x != split.threshold;
      case SplitTest::kMember:
        break;
    }
    const double* member = members.data<double>() + split.first_member;
    while (!std::isnan(*member) && *member != x) ++member;
    return *member == x;
  }

  // A maximum or a minimum is NaN until its first vote.
  void Count(const TreeVote* vote, double* scores) const {
    for (; vote->target >= 0; ++vote) {
      double& score = scores[vote->target];
      if (reduction == Reduction::kSum) score += vote->weight;
      if (reduction == Reduction::kMax) score = std::fmax(score, vote->weight);
      if (reduction == Reduction::kMin) score = std::fmin(score, vote->weight);
    }
  }

  template <class T>
  void Score(const T* x, std::int64_t rows, double* scores) const {
    const std::span all(scores, rows * targets);
    const auto* const nodes = splits.data<TreeSplit>();
    const auto* const leaves = votes.data<TreeVote>();
    std::ranges::fill(all, reduction == Reduction::kSum ? 0 : std::nan(""));
    for (const std::int64_t root : roots) {
      for (std::int64_t row = 0; row < rows; ++row) {
        std::int64_t link = root;
        while (link >= 0) {
          const TreeSplit& split = nodes[link];
          link = Holds(split, x[row * features + split.feature]) ? split.if_true : split.if_false;
        }
        Count(leaves + ~link, scores + row * targets);
      }
    }
    if (reduction != Reduction::kSum)
      std::ranges::replace_if(all, [](double score) { return std::isnan(score); }, 0);
  }
};

template <class T>
Result<BuiltKernel> BuildTrees(const KernelRequest& request, const Context& context) {
  const Node& node = request.node;
  const std::int64_t rows = request.input(0).dims[0];
  Forest forest{node.Table("splits"),
                node.Table("votes"),
                node.Table("members"),
                node.Ints("roots"),
                static_cast<Reduction>(node.Int("reduction")),
                request.input(0).dims[1],
                request.output().dims[1]};
  KernelPlan plan = DensePlan(request, "scalar");
  const WorkSplit split(context, rows,
                        30 * static_cast<double>(rows) * static_cast<double>(forest.roots.size()),
                        plan);
  return MakeKernel(std::move(plan), [split, forest = std::move(forest)](const LaunchArgs& args) {
    split.Run([&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t row = begin; row < end; row += kRowBlock) {
        forest.Score(args.in<T>(0) + row * forest.features, std::min(kRowBlock, end - row),
                     args.out<double>() + row * forest.targets);
      }
    });
    return Status();
  });
}

}  // namespace

KernelDef TreeEnsembleKernel() {
  return {TakesWideFloat, BuildFloat<BuildTrees<float>, BuildTrees<double>>};
}

}  // namespace greenroom::cpu
