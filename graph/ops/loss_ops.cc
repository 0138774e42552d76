// Losses. Each takes a prediction and labels, and gives the mean, or with reduction "none" the loss
// of each label.

#include "graph/ir/op_context.h"
#include "graph/kernel_ops/training_ops.h"
#include "graph/ops/families.h"
#include "graph/ops/operands.h"

namespace greenroom {
namespace {

Shape WithoutOnes(Shape dims) {
  std::erase_if(dims, [](Dim dim) { return KnownEqual(dim, 1); });
  return dims;
}

// Labels never broadcast: those of [n] against a prediction of [n, 1] would give n * n losses.
Result<ValueId> LabelsOf(OpContext& op, const Shape& dims) {
  GR_REQUIRE(WithoutOnes(op.dims(1)) == WithoutOnes(dims) || op.dims(1) == dims,
             "labels of {} do not fit a prediction of {}", ToString(op.dims(1)),
             ToString(op.dims(0)));
  return op.emit().Reshape(op.in(1), dims);
}

// `counted` says which labels the mean is over; it is invalid for all.
Status ReturnLoss(OpContext& op, ValueId losses, ValueId counted = {}) {
  Emitter& emit = op.emit();
  const std::string reduction = op.String("reduction", "mean");
  if (reduction == "none") return op.Return(emit.Reshape(losses, op.dims(1)));
  GR_REQUIRE(reduction == "mean", "reduction is {}, and must be mean or none", Quoted(reduction));
  const auto sum = [&](ValueId x) { return op.Op("ReduceSum", {x}, {{"keepdims", 0}}); };
  const ValueId count = counted.valid() ? sum(emit.Cast(counted, DType::kInt64))
                                        : IntegerScalar(op, ElementCount(op.dims(1)));
  const ValueId divisor =
      emit.Cast(op.Op("Max", {count, IntegerScalar(op, 1)}), emit.dtype(losses));
  return op.Return(op.Op("Div", {sum(losses), divisor}));
}

Status CrossEntropyLoss(OpContext& op) {
  Emitter& emit = op.emit();
  const Shape dims = op.dims(0);
  GR_REQUIRE(!dims.empty(), "the prediction is a scalar, and has no classes");
  GR_REQUIRE(IsInteger(op.dtype(1)), "the labels are {}, and must be integers",
             NameOf(op.dtype(1)));
  GR_ASSIGN(const ValueId labels, LabelsOf(op, DimsBetween(dims, 0, dims.size() - 1)));
  const Dim rows = ElementCount(op.dims(1));
  const ValueId targets = emit.Cast(emit.Reshape(labels, {rows}), DType::kInt64);
  const std::int64_t ignored = op.Int("ignore_index", -100);
  const ValueId losses =
      op.Op(OwnOpName(kernel_op::kCrossEntropy),
            {emit.Reshape(op.in(0), {rows, dims.back()}), targets}, {{"ignore_index", ignored}});
  return ReturnLoss(op, losses,
                    op.Op("Not", {op.Op("Equal", {targets, IntegerScalar(op, ignored)})}));
}

// With a label for each element.
OpDef OfElements(std::string_view name, ValueId (*loss)(OpContext&, ValueId z, ValueId y)) {
  const auto lower = [=](OpContext& op) {
    GR_TRY(op.RequireFloat());
    GR_ASSIGN(const ValueId labels, LabelsOf(op, op.dims(0)));
    const ValueId z = op.emit().Unrounded(op.in(0));
    return ReturnLoss(op, loss(op, z, op.emit().Cast(labels, op.emit().dtype(z))));
  };
  return {OwnOpName(name), 2, 2, lower};
}

ValueId SquaredError(OpContext& op, ValueId z, ValueId y) {
  const ValueId error = op.Op("Sub", {z, y});
  return op.Op("Mul", {error, error});
}

ValueId BinaryCrossEntropy(OpContext& op, ValueId z, ValueId y) {
  return op.Op("Sub", {op.Op("Softplus", {z}), op.Op("Mul", {z, y})});
}

}  // namespace

std::vector<OpDef> LossOps() {
  return {{OwnOpName("CrossEntropyLoss"), 2, 2, CrossEntropyLoss},
          OfElements("BinaryCrossEntropyLoss", BinaryCrossEntropy),
          OfElements("SquaredErrorLoss", SquaredError)};
}

}  // namespace greenroom
