// Ops that write at indices, and TopK, which finds them.

#include "graph/ir/op_context.h"
#include "graph/kernel_ops/kernel_ops.h"
#include "graph/ops/families.h"

namespace greenroom {
namespace {

Result<std::int64_t> ReadScatterReduction(OpContext& op) {
  const std::string name = op.String("reduction", "none");
  if (name == "none") return -1;
  constexpr std::pair<std::string_view, Reduction> kNames[] = {{"add", Reduction::kSum},
                                                               {"mul", Reduction::kProduct},
                                                               {"max", Reduction::kMax},
                                                               {"min", Reduction::kMin}};
  for (const auto& [known, reduction] : kNames) {
    if (name == known) return static_cast<std::int64_t>(reduction);
  }
  return InvalidArgument("reduction is {}", Quoted(name));
}

Status EmitScatter(OpContext& op, std::string_view kernel, Attributes attributes) {
  GR_REQUIRE(IsInteger(op.dtype(1)), "the indices are {}", NameOf(op.dtype(1)));
  GR_REQUIRE(op.dtype(2) == op.dtype(0), "the data is {} and the updates are {}",
             NameOf(op.dtype(0)), NameOf(op.dtype(2)));
  GR_ASSIGN(attributes["reduction"], ReadScatterReduction(op));
  if (ElementCount(op.dims(2)) == 0) return op.Return(op.in(0));
  GR_REQUIRE(ElementCount(op.dims(0)) > 0, "no index is in range for data of {}",
             ToString(op.dims(0)));
  Emitter& emit = op.emit();
  return op.Return(emit.Kernel(kernel, {op.in(0), emit.Cast(op.in(1), DType::kInt64), op.in(2)},
                               std::move(attributes), op.type(0)));
}

Status ScatterElements(OpContext& op) {
  const Shape data = op.dims(0);
  const Shape indices = op.dims(1);
  GR_ASSIGN(const std::int64_t axis, NormalizeAxis(op.Int("axis", 0), data.size()));
  bool fits = indices.size() == data.size() && indices == op.dims(2);
  for (std::int64_t i = 0; fits && i < std::ssize(data); ++i) {
    fits = i == axis || indices[i] <= data[i];
  }
  GR_REQUIRE(fits, "indices of {} and updates of {} do not fit data of {}", ToString(indices),
             ToString(op.dims(2)), ToString(data));
  return EmitScatter(op, kernel_op::kScatterElements, {{"axis", axis}});
}

Status ScatterNd(OpContext& op) {
  const Shape data = op.dims(0);
  const Shape indices = op.dims(1);
  GR_REQUIRE(!indices.empty() && indices.back() >= 1 && indices.back() <= std::ssize(data) &&
                 op.dims(2) == Concatenated(DimsBetween(indices, 0, indices.size() - 1),
                                            DimsBetween(data, indices.back().Fix())),
             "indices of {} and updates of {} do not fit data of {}", ToString(indices),
             ToString(op.dims(2)), ToString(data));
  return EmitScatter(op, kernel_op::kScatterNd, {});
}

Status TopK(OpContext& op) {
  GR_REQUIRE(op.dtype(0) != DType::kBool, "it takes numbers");
  Shape dims = op.dims(0);
  GR_ASSIGN(const std::int64_t axis, NormalizeAxis(op.Int("axis", -1), dims.size()));
  Shape k = {op.Int("k", -1)};
  if (op.has(1)) {
    GR_ASSIGN(k, op.StaticSizes(1));
  }
  GR_REQUIRE(k.size() == 1 && k[0] >= 0 && k[0] <= dims[axis], "k is {} for an axis of size {}",
             ToString(k), dims[axis]);
  dims[axis] = k[0];
  op.Ignore("sorted");  // Sorted results serve both settings.
  const auto largest = static_cast<std::int64_t>(op.Int("largest", 1) != 0);
  return op.Return(op.emit().Kernels(kernel_op::kTopK, {op.in(0)},
                                     {{"axis", axis}, {"largest", largest}},
                                     {{op.dtype(0), dims}, {DType::kInt64, dims}}));
}

}  // namespace

std::vector<OpDef> ScatterOps() {
  return {
      {"Scatter", 3, 3, ScatterElements},
      {"ScatterElements", 3, 3, ScatterElements},
      {"ScatterND", 3, 3, ScatterNd},
      {"TopK", 1, 2, TopK, 1},
  };
}

}  // namespace greenroom
