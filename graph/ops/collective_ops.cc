// The ops of graph/kernel_ops/collective_ops.h. On a single rank each gives its input.

#include "graph/kernel_ops/collective_ops.h"

#include "graph/ir/op_context.h"
#include "graph/kernel_ops/kernel_ops.h"
#include "graph/ops/families.h"

namespace greenroom {
namespace {

Result<Reduction> ReadReduction(OpContext& op) {
  const DType dtype = op.dtype(0);
  GR_REQUIRE(IsFloat(dtype) || dtype == DType::kInt8 || dtype == DType::kUint8 ||
                 dtype == DType::kInt32 || dtype == DType::kInt64,
             "ranks cannot reduce {}; cast it to a float type, int8, uint8, int32 or int64",
             NameOf(dtype));
  const std::string name = op.String("reduction", "sum");
  if (name == "sum") return Reduction::kSum;
  if (name == "max") return Reduction::kMax;
  if (name == "min") return Reduction::kMin;
  GR_REQUIRE(name == "mean", "reduction is {}, and must be sum, mean, max or min", Quoted(name));
  GR_TRY(op.RequireFloat());
  return Reduction::kMean;
}

Result<ValueId> Exchange(Emitter& emit, std::string_view kernel, ValueId input, const Dims& output,
                         Reduction reduction = Reduction::kSum, std::int64_t root = 0) {
  // It would be dropped, and perhaps on this rank alone.
  GR_REQUIRE(ElementCount(emit.type(input).Fix().dims) > 0,
             "ranks cannot exchange an empty tensor");
  return emit.Kernel(kernel, {input},
                     {{"reduction", static_cast<std::int64_t>(reduction)}, {"root", root}},
                     {emit.dtype(input), output});
}

Status AllReduce(OpContext& op) {
  GR_ASSIGN(const Reduction reduction, ReadReduction(op));
  if (op.emit().ranks() == 1) return op.Return(op.in(0));
  GR_ASSIGN(const ValueId reduced,
            Exchange(op.emit(), kernel_op::kAllReduce, op.in(0), op.dims(0).Fix(), reduction));
  return op.Return(reduced);
}

Status AllGather(OpContext& op) {
  Emitter& emit = op.emit();
  Dims dims = op.dims(0).Fix();
  GR_REQUIRE(!dims.empty(), "the input is a scalar, and has no axis to join along");
  if (emit.ranks() == 1) return op.Return(op.in(0));
  GR_ASSIGN(const ValueId stacked,
            Exchange(emit, kernel_op::kAllGather, op.in(0), Concatenated({emit.ranks()}, dims)));
  GR_TRY(emit.status());
  dims[0] *= emit.ranks();
  return op.Return(emit.Reshape(stacked, dims));
}

Status ReduceScatter(OpContext& op) {
  Emitter& emit = op.emit();
  GR_ASSIGN(const Reduction reduction, ReadReduction(op));
  Dims dims = op.dims(0).Fix();
  GR_REQUIRE(!dims.empty() && dims[0] % emit.ranks() == 0,
             "the first axis of {} does not split evenly among {} ranks", ToString(dims),
             emit.ranks());
  if (emit.ranks() == 1) return op.Return(op.in(0));
  dims[0] /= emit.ranks();
  const ValueId stacked = emit.Reshape(op.in(0), Concatenated({emit.ranks()}, dims));
  GR_TRY(emit.status());
  GR_ASSIGN(const ValueId share,
            Exchange(emit, kernel_op::kReduceScatter, stacked, dims, reduction));
  return op.Return(share);
}

Status Broadcast(OpContext& op) {
  Emitter& emit = op.emit();
  const std::int64_t root = op.Int("root", 0);
  GR_REQUIRE(root >= 0 && root < emit.ranks(), "root is {}, and the ranks are 0 to {}", root,
             emit.ranks() - 1);
  if (emit.ranks() == 1) return op.Return(op.in(0));
  GR_ASSIGN(const ValueId taken, Exchange(emit, kernel_op::kBroadcast, op.in(0), op.dims(0).Fix(),
                                          Reduction::kSum, root));
  return op.Return(taken);
}

OpDef Ordered(std::string_view kernel, Status (*lower)(OpContext&)) {
  return {.name = OwnOpName(kernel), .lower = lower, .kind = OpDef::Kind::kOrdered};
}

}  // namespace

std::vector<OpDef> CollectiveOps() {
  return {Ordered(kernel_op::kAllReduce, AllReduce), Ordered(kernel_op::kAllGather, AllGather),
          Ordered(kernel_op::kReduceScatter, ReduceScatter),
          Ordered(kernel_op::kBroadcast, Broadcast)};
}

}  // namespace greenroom
