// Counts the n-grams of a pool in rows of tokens.

#include <algorithm>
#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "device/cpu/signal/signal_kernels.h"

namespace greenroom::cpu {
namespace {

// The pool as a tree of prefixes. Prefix 0 is the empty one.
class NgramTree {
 public:
  explicit NgramTree(const Node& node) : once_(node.Int("once") != 0) {
    const std::int64_t* item = node.Ints("items").data();
    const Dims& sizes = node.Ints("sizes");
    const Dims& columns = node.Ints("columns");
    const auto& weights = std::get<std::vector<float>>(node.attributes.find("weights")->second);
    for (size_t ngram = 0; ngram < sizes.size(); ++ngram) {
      size_t prefix = 0;
      for (std::int64_t i = 0; i < sizes[ngram]; ++i) {
        prefix = longer_.try_emplace({prefix, *item++}, longer_.size() + 1).first->second;
      }
      entries_.resize(longer_.size() + 1);
      entries_[prefix] = {columns[ngram], weights[ngram]};
    }
  }

  // Counts the n-grams whose items lie `distance` apart. Single items count only at distance 1.
  void Count(const std::int64_t* row, std::int64_t length, std::int64_t distance,
             float* counts) const {
    for (std::int64_t start = 0; start < length; ++start) {
      size_t prefix = 0;
      for (std::int64_t at = start; at < length; at += distance) {
        const auto found = longer_.find({prefix, row[at]});
        if (found == longer_.end()) break;
        prefix = found->second;
        const auto [column, weight] = entries_[prefix];
        if (column >= 0 && (at > start || distance == 1))
          counts[column] = once_ ? weight : counts[column] + weight;
      }
    }
  }

 private:
  struct Entry {
    std::int64_t column = -1;  // None, for a prefix that is no n-gram.
    float weight = 0;
  };

  bool once_;
  std::map<std::pair<size_t, std::int64_t>, size_t> longer_;  // By a prefix and the next item.
  std::vector<Entry> entries_;                                // By prefix.
};

Result<BuiltKernel> BuildNGrams(const KernelRequest& request, const Context& context) {
  KernelPlan plan = DensePlan(request, "scalar");
  const std::int64_t rows = request.input(0).dims[0];
  const std::int64_t length = request.input(0).dims[1];
  const std::int64_t width = request.output().dims[1];
  const std::int64_t distances = std::min(request.node.Int("max_skip_count"), length) + 1;
  const WorkSplit split(context, rows,
                        50 * static_cast<double>(rows * length) * static_cast<double>(distances),
                        plan);
  return MakeKernel(std::move(plan), [=, tree = NgramTree(request.node)](const LaunchArgs& args) {
    split.RunEach([&](int /*part*/, std::int64_t row) {
      float* const counts = args.out<float>() + row * width;
      std::fill_n(counts, width, 0.0F);
      for (std::int64_t distance = 1; distance <= distances; ++distance)
        tree.Count(args.in<std::int64_t>(0) + row * length, length, distance, counts);
    });
    return Status();
  });
}

}  // namespace

KernelDef CountNgramsKernel() { return {Always, BuildNGrams}; }

}  // namespace greenroom::cpu
