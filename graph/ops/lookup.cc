#include "graph/ops/lookup.h"

#include <algorithm>
#include <cmath>

#include "graph/kernel_ops/tabular_ops.h"

namespace greenroom {
namespace {

template <class T>
bool Precedes(const T& a, const T& b) {
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(a) || std::isnan(b)) return !std::isnan(a);
  }
  return a < b;
}

// Sorts `keys`, with the last of equal ones first, and returns where each was.
template <class T>
Dims Sort(std::vector<T>& keys) {
  Dims order = AllAxes(keys.size());
  std::ranges::reverse(order);
  std::ranges::stable_sort(order, Precedes<T>, [&](std::int64_t i) -> const T& { return keys[i]; });
  std::vector<T> sorted;
  sorted.reserve(keys.size());
  for (const std::int64_t i : order) sorted.push_back(std::move(keys[i]));
  keys = std::move(sorted);
  return order;
}

}  // namespace

ValueId PositionsIn(OpContext& op, const Tensor& keys, ValueId x, bool required) {
  Emitter& emit = op.emit();
  const bool are_strings = keys.dtype() == DType::kString;
  if (are_strings != (emit.dtype(x) == DType::kString)) {
    return emit.Fail(InvalidArgument("its keys are {}, and its input is {}", NameOf(keys.dtype()),
                                     NameOf(emit.dtype(x))));
  }
  Dims positions;
  const auto sorted = [&](auto values) {
    positions = Sort(values);
    return values;
  };
  const Dims count = {keys.size()};
  const Result<Tensor> table = [&] {
    if (are_strings) return Tensor::FromStrings(count, sorted(keys.ToStrings()));
    return IsFloat(keys.dtype()) ? Tensor::From(count, sorted(keys.ToDoubles()))
                                 : Tensor::From(count, sorted(keys.ToIntegers()));
  }();
  if (!table.ok()) return emit.Fail(table.status());
  positions.push_back(keys.size());
  const ValueId found = emit.Kernel(kernel_op::kLookup, {emit.Cast(x, table->dtype())},
                                    {{"keys", *table}, {"required", std::int64_t{required}}},
                                    {DType::kInt64, emit.dims(x)});
  return op.Op("Gather", {emit.Constant(Tensor::From({keys.size() + 1}, positions)), found});
}

}  // namespace greenroom
