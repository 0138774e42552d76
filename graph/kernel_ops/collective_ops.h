// The kernel ops that exchange tensors between ranks. Each output belongs to the input at its
// index; BucketCollectives gives a node more than one, of one element type but for a Broadcast.
// Each has the attributes `reduction`, a Reduction, and `root`.
#pragma once

#include <string_view>

#include "graph/ir/graph.h"

namespace greenroom {
namespace kernel_op {

inline constexpr std::string_view kAllReduce = "AllReduce";
// An output has one more axis in front, for the ranks.
inline constexpr std::string_view kAllGather = "AllGather";
// The one input has one more axis in front, and each rank gets its index of that.
inline constexpr std::string_view kReduceScatter = "ReduceScatter";
inline constexpr std::string_view kBroadcast = "Broadcast";

}  // namespace kernel_op

inline bool IsCollective(const Node& node) {
  return node.op == kernel_op::kAllReduce || node.op == kernel_op::kAllGather ||
         node.op == kernel_op::kReduceScatter || node.op == kernel_op::kBroadcast;
}

}  // namespace greenroom
