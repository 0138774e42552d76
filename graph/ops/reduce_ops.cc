// Ops that combine the elements along axes.

#include <algorithm>
#include <cmath>

#include "graph/ir/op_context.h"
#include "graph/kernel_ops/kernel_ops.h"
#include "graph/kernel_ops/signal_ops.h"
#include "graph/ops/families.h"
#include "graph/ops/operands.h"
#include "graph/tensor/element.h"

namespace greenroom {
namespace {

// What `reduction` gives for no elements.
Tensor IdentityOf(Reduction reduction, DType dtype) {
  if (reduction == Reduction::kMean) return Tensor::Scalar(std::nan(""), dtype);
  if (reduction != Reduction::kMax && reduction != Reduction::kMin) {
    return Tensor::Scalar(reduction == Reduction::kProduct ? 1 : 0, dtype);
  }
  const bool lowest = reduction == Reduction::kMax;
  if (dtype == DType::kBool) return Tensor::Scalar(lowest ? 0 : 1, dtype);
  const Tensor result = Tensor::Scalar(lowest ? -HUGE_VAL : HUGE_VAL, dtype);
  VisitElementType(dtype, [&]<class T>(T) {
    if constexpr (std::is_integral_v<T>) {
      *result.data<T>() = lowest ? std::numeric_limits<T>::min() : std::numeric_limits<T>::max();
    }
  });
  return result;
}

// Reduces `x` over `axes`, which stay with size 1.
ValueId Reduce(Emitter& emit, Reduction reduction, ValueId x, const Dims& axes) {
  if (!emit.status().ok()) return {};
  const SymbolicType input = emit.type(x);
  SymbolicType output = input;
  for (const std::int64_t axis : axes) output.dims[axis] = 1;
  if (KnownEqual(output.dims, input.dims)) return x;
  if (std::ranges::any_of(axes, [&](std::int64_t axis) { return input.dims[axis] == 0; })) {
    return emit.Expand(emit.Constant(IdentityOf(reduction, input.dtype)), output.dims);
  }
  return emit.Kernel(kernel_op::kReduce, {x},
                     {{"reduction", static_cast<std::int64_t>(reduction)}, {"axes", axes}}, output);
}

Status ReturnReduced(OpContext& op, ValueId reduced, const Dims& axes) {
  if (op.Int("keepdims", 1) != 0) return op.Return(reduced);
  Shape dims = op.dims(0);
  for (size_t i = axes.size(); i-- > 0;) dims.erase(dims.begin() + axes[i]);
  return op.Return(op.emit().Reshape(reduced, dims));
}

using ReduceBody = std::function<ValueId(OpContext& op, ValueId x, const Dims& axes)>;

OpDef ReduceOp(std::string name, const ReduceBody& body) {
  const auto lower = [=](OpContext& op) {
    const size_t rank = op.dims(0).size();
    GR_ASSIGN(const std::optional<Dims> asked, op.InputOrAttribute(1, "axes"));
    GR_ASSIGN(Dims axes, NormalizeAxes(asked.value_or(Dims()), rank));
    if (op.Int("noop_with_empty_axes", 0) == 0 && axes.empty()) axes = AllAxes(rank);
    std::ranges::sort(axes);
    return ReturnReduced(op, op.emit().Cast(body(op, op.in(0), axes), op.dtype(0)), axes);
  };
  return {std::move(name), 1, 2, lower, 1};
}

ReduceBody Just(Reduction reduction) {
  return [=](OpContext& op, ValueId x, const Dims& axes) {
    return Reduce(op.emit(), reduction, x, axes);
  };
}

ValueId Sum(OpContext& op, ValueId x, const Dims& axes) {
  return Reduce(op.emit(), Reduction::kSum, x, axes);
}

ValueId SumOfSquares(OpContext& op, ValueId x, const Dims& axes) {
  return Sum(op, op.Op("Mul", {x, x}), axes);
}

ValueId L1(OpContext& op, ValueId x, const Dims& axes) { return Sum(op, op.Op("Abs", {x}), axes); }

ValueId L2(OpContext& op, ValueId x, const Dims& axes) {
  return op.Op("Sqrt", {SumOfSquares(op, AsWideFloat(op, x), axes)});
}

ValueId LogSum(OpContext& op, ValueId x, const Dims& axes) {
  return op.Op("Log", {Sum(op, AsWideFloat(op, x), axes)});
}

ValueId LogSumExp(OpContext& op, ValueId x, const Dims& axes) {
  x = AsWideFloat(op, x);
  Emitter& emit = op.emit();
  ValueId shift = Reduce(emit, Reduction::kMax, x, axes);
  shift = op.Op("Where", {op.Op("IsInf", {shift}), emit.Scalar(0, emit.dtype(x)), shift});
  return op.Op("Add", {LogSum(op, op.Op("Exp", {op.Op("Sub", {x, shift})}), axes), shift});
}

OpDef GlobalPool(std::string name, Reduction reduction) {
  return {std::move(name), 1, 1, [=](OpContext& op) {
            const Dims spatial = DimsBetween(AllAxes(op.dims(0).size()), 2);
            return op.Return(Reduce(op.emit(), reduction, op.in(0), spatial));
          }};
}

OpDef ArgReduce(std::string name, Reduction reduction) {
  return {std::move(name), 1, 1, [=](OpContext& op) {
            Shape dims = op.dims(0);
            GR_ASSIGN(const std::int64_t axis, NormalizeAxis(op.Int("axis", 0), dims.size()));
            GR_REQUIRE(dims[axis] > 0, "axis {} is empty", axis);
            dims[axis] = 1;
            const Attributes attributes = {{"reduction", static_cast<std::int64_t>(reduction)},
                                           {"axis", axis},
                                           {"select_last_index", op.Int("select_last_index", 0)}};
            return ReturnReduced(op,
                                 op.emit().Kernel(kernel_op::kArgReduce, {op.in(0)}, attributes,
                                                  {DType::kInt64, dims}),
                                 {axis});
          }};
}

Status Accumulate(OpContext& op, std::string_view kernel) {
  Emitter& emit = op.emit();
  const Shape dims = op.dims(0);
  GR_ASSIGN(const Dims asked, op.StaticInts(1));
  GR_REQUIRE(asked.size() == 1, "it takes one axis");
  GR_ASSIGN(const std::int64_t axis, NormalizeAxis(asked[0], dims.size()));
  const bool reverse = op.Int("reverse", 0) != 0;
  const auto directed = [&](ValueId x) {
    return reverse ? emit.Slice(x, axis, dims[axis] - 1, dims[axis], -1) : x;
  };
  return op.Return(
      directed(emit.Kernel(kernel, {directed(op.in(0))},
                           {{"axis", axis}, {"exclusive", op.Int("exclusive", 0)}}, op.type(0))));
}

}  // namespace

std::vector<OpDef> ReduceOps() {
  return {
      ReduceOp("ReduceSum", Sum),
      ReduceOp("ReduceMean", Just(Reduction::kMean)),
      ReduceOp("ReduceProd", Just(Reduction::kProduct)),
      ReduceOp("ReduceMax", Just(Reduction::kMax)),
      ReduceOp("ReduceMin", Just(Reduction::kMin)),
      ReduceOp("ReduceSumSquare", SumOfSquares),
      ReduceOp("ReduceL1", L1),
      ReduceOp("ReduceL2", L2),
      ReduceOp("ReduceLogSum", LogSum),
      ReduceOp("ReduceLogSumExp", LogSumExp),
      GlobalPool("GlobalAveragePool", Reduction::kMean),
      GlobalPool("GlobalMaxPool", Reduction::kMax),
      ArgReduce("ArgMax", Reduction::kMax),
      ArgReduce("ArgMin", Reduction::kMin),
      {"CumSum", 2, 2, [](OpContext& op) { return Accumulate(op, kernel_op::kCumSum); }, 1},
      {"CumProd", 2, 2, [](OpContext& op) { return Accumulate(op, kernel_op::kCumProd); }, 1},
  };
}

}  // namespace greenroom
