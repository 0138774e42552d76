#include "graph/passes/shard_views.h"

#include <algorithm>
#include <utility>

#include "graph/kernel_ops/kernel_ops.h"

namespace greenroom {
namespace {

ValueId Concat(Emitter& emit, std::vector<ValueId> parts, size_t axis, const TensorType& type) {
  return emit.Kernel(kernel_op::kConcat, std::move(parts),
                     {{"axis", static_cast<std::int64_t>(axis)}}, type);
}

}  // namespace

ValueId StackShards(Emitter& emit, ValueId whole, const Shard& shard, int ranks) {
  TensorType type = emit.type(whole).Fix();
  const auto axis = static_cast<std::ptrdiff_t>(shard.axis);
  const std::int64_t length = std::exchange(type.dims[axis], shard.count * ranks);
  if (const std::int64_t apart = length / shard.count; apart < ranks) {
    std::vector parts(1 + ranks - apart,
                      emit.Slice(whole, shard.axis, length - shard.count, shard.count));
    parts[0] = emit.Slice(whole, shard.axis, 0, apart * shard.count);
    whole = Concat(emit, std::move(parts), shard.axis, type);
  }
  type.dims[axis] = shard.count;
  type.dims.insert(type.dims.begin() + axis, ranks);
  Dims order = AllAxes(type.dims.size());
  std::rotate(order.begin(), order.begin() + axis, order.begin() + axis + 1);
  return emit.Transpose(emit.Reshape(whole, type.dims), order);
}

ValueId JoinShards(Emitter& emit, ValueId stacked, const Shard& shard, const TensorType& whole) {
  Dims order = AllAxes(whole.dims.size() + 1);
  std::rotate(order.begin(), order.begin() + 1,
              order.begin() + 1 + static_cast<std::ptrdiff_t>(shard.axis));
  Dims dims = whole.dims;
  const std::int64_t length =
      std::exchange(dims[shard.axis], shard.count * emit.dims(stacked).Fix()[0]);
  const ValueId all = emit.Reshape(emit.Transpose(stacked, order), dims);
  const std::int64_t rest = length % shard.count;
  const ValueId front = emit.Slice(all, shard.axis, 0, length - rest);
  if (rest == 0) return front;
  const ValueId back = emit.Slice(all, shard.axis, length - rest + shard.count - rest, rest);
  return Concat(emit, {front, back}, shard.axis, whole);
}

}  // namespace greenroom
