// Matrix products and determinants.

#include "graph/ir/op_context.h"
#include "graph/kernel_ops/kernel_ops.h"
#include "graph/kernel_ops/signal_ops.h"
#include "graph/ops/families.h"

namespace greenroom {
namespace {

Status MatMul(OpContext& op) {
  GR_TRY(op.RequireSameType());
  Shape a = op.dims(0);
  Shape b = op.dims(1);
  const auto mismatch = [&] {
    return InvalidArgument("{} cannot be multiplied by {}", op.type(0).ToString(),
                           op.type(1).ToString());
  };
  if (a.empty() || b.empty() || op.dtype(0) == DType::kBool) return mismatch();
  const bool a_is_vector = a.size() == 1;
  const bool b_is_vector = b.size() == 1;
  if (a_is_vector) a.insert(a.begin(), 1);
  if (b_is_vector) b.push_back(1);
  const Dim rows = a[a.size() - 2];
  const Dim depth = a.back();
  const Dim columns = b.back();
  const Shape b_batch = DimsBetween(b, 0, b.size() - 2);
  const std::optional<Shape> batch = BroadcastDims(DimsBetween(a, 0, a.size() - 2), b_batch);
  if (!batch || b[b.size() - 2] != depth) return mismatch();

  Shape dims = *batch;
  if (!a_is_vector) dims.push_back(rows);
  if (!b_is_vector) dims.push_back(columns);
  Emitter& emit = op.emit();
  if (depth == 0) return op.Return(emit.Fill(0, {op.dtype(0), dims}));

  const size_t rank = batch->size() + 2;
  a.insert(a.begin(), rank - a.size(), 1);
  b.insert(b.begin(), rank - b.size(), 1);
  if (KnownEqual(ElementCount(b_batch), 1)) b = {depth, columns};
  const ValueId product =
      emit.Kernel(kernel_op::kMatMul, {emit.Reshape(op.in(0), a), emit.Reshape(op.in(1), b), {}},
                  {}, {op.dtype(0), Concatenated(*batch, {rows, columns})});
  return op.Return(emit.Reshape(product, dims));
}

Status Gemm(OpContext& op) {
  GR_TRY(op.RequireSameType());
  GR_REQUIRE(op.dims(0).size() == 2 && op.dims(1).size() == 2, "it takes matrices, not {} and {}",
             ToString(op.dims(0)), ToString(op.dims(1)));
  Emitter& emit = op.emit();
  const float alpha = op.Float("alpha", 1);
  const float beta = op.Float("beta", 1);
  const auto in = [&](size_t i) { return alpha == 1 ? op.in(i) : emit.Unrounded(op.in(i)); };
  const auto operand = [&](size_t i, std::string_view transposed) {
    return op.Int(transposed, 0) != 0 ? emit.Transpose(in(i), {1, 0}) : in(i);
  };
  const auto scaled = [&](ValueId x, float factor) {
    if (factor == 1) return x;
    const DType dtype = emit.dtype(x);
    const DType exact = IsFloat(dtype) ? dtype : DType::kFloat64;
    return emit.Cast(op.Op("Mul", {emit.Cast(x, exact), emit.Scalar(factor, exact)}), dtype);
  };
  ValueId result = scaled(op.Op("MatMul", {operand(0, "transA"), operand(1, "transB")}), alpha);
  if (op.has(2) && beta != 0) {
    const Shape dims = emit.dims(result);
    GR_REQUIRE(BroadcastDims(dims, op.dims(2)) == dims, "C is {}, which does not broadcast to {}",
               ToString(op.dims(2)), ToString(dims));
    result = op.Op("Add", {result, scaled(in(2), beta)});
  }
  return op.Return(emit.Cast(result, op.dtype(0)));
}

Status Det(OpContext& op) {
  GR_TRY(op.RequireFloat());
  const Shape dims = op.dims(0);
  GR_REQUIRE(dims.size() >= 2 && dims.back() == dims[dims.size() - 2],
             "{} is not a stack of square matrices", ToString(dims));
  Emitter& emit = op.emit();
  const Shape stack = DimsBetween(dims, 0, dims.size() - 2);
  if (dims.back() == 0) return op.Return(emit.Fill(1, {op.dtype(0), stack}));
  const ValueId y = emit.Kernel(kernel_op::kDeterminant, {emit.Cast(op.in(0), DType::kFloat64)}, {},
                                {DType::kFloat64, stack});
  return op.Return(emit.Cast(y, op.dtype(0)));
}

}  // namespace

std::vector<OpDef> MatrixOps() {
  return {{"MatMul", 2, 2, MatMul}, {"Gemm", 2, 3, Gemm}, {"Det", 1, 1, Det}};
}

}  // namespace greenroom
