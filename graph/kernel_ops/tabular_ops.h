// The kernel ops for strings, categories and classical machine learning, beside those of
// kernel_ops.h and with the same promises.
#pragma once

#include <cstdint>
#include <string_view>

namespace greenroom {
namespace kernel_op {

// (x) -> int64: the position of each element among `keys`, or else their number, which with
// `required` is an error. `keys` ascend, with a NaN last, and are strings, int64 or float64 as x
// is.
inline constexpr std::string_view kLookup = "Lookup";
// (a, b) -> bool, for strings of one shape.
inline constexpr std::string_view kStringEqual = "StringEqual";
// (strings) -> int64, uint64 or float64. It fails on a string that is no such number.
inline constexpr std::string_view kParseNumber = "ParseNumber";

// (float32 or float64 [rows, features]) -> float64 [rows, targets]: the votes of the leaves that a
// row reaches from `roots`, joined by `reduction`, which is a sum, a maximum or a minimum. `splits`
// and `votes` are bytes, of TreeSplits and TreeVotes, and `members` is float64.
inline constexpr std::string_view kTreeEnsemble = "TreeEnsemble";

// (float64 [rows, pairs]) -> [rows, classes]: the probabilities of the classes, from that of the
// first in each pair i < j, by the second method of Wu, Lin and Weng (2004).
inline constexpr std::string_view kCoupleProbabilities = "CoupleProbabilities";

}  // namespace kernel_op

// Numbered as in ONNX's TreeEnsemble.
enum class SplitTest : std::uint8_t {
  kLessOrEqual,
  kLess,
  kGreaterOrEqual,
  kGreater,
  kEqual,
  kNotEqual,
  kMember,
};

// A link is the index of a split, or the complement of the index of a leaf's first vote.
struct TreeSplit {
  double threshold = 0;
  std::int32_t feature = 0;
  std::int32_t if_true = 0;
  std::int32_t if_false = 0;
  std::int32_t first_member = 0;  // They end at a NaN.
  SplitTest test = SplitTest::kLessOrEqual;
  bool nan_is_true = false;
};

// A leaf's votes end at one whose target is negative.
struct TreeVote {
  double weight = 0;
  std::int64_t target = -1;
};

}  // namespace greenroom
