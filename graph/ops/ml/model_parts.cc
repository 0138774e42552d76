#include "graph/ops/ml/model_parts.h"

#include <cmath>
#include <numbers>

#include "graph/ops/choice.h"

namespace greenroom {
namespace {

Result<Tensor> AsVector(const Attribute& list) {
  if (const auto* const integers = std::get_if<Dims>(&list))
    return Tensor::From({std::ssize(*integers)}, *integers);
  if (const auto* const floats = std::get_if<std::vector<float>>(&list))
    return Tensor::From({std::ssize(*floats)}, *floats);
  const auto* const tensor = std::get_if<Tensor>(&list);
  GR_REQUIRE(tensor != nullptr && tensor->IsDense(), "it is not a list");
  return tensor->View({{tensor->size()}, {1}, tensor->layout().offset});
}

// Winitzki's approximation of the inverse error function, which ONNX's reference uses.
ValueId Probit(OpContext& op, ValueId p) {
  constexpr double kA = 0.147;
  const auto number = [&](double value) { return op.emit().Scalar(value, op.emit().dtype(p)); };
  const ValueId x = op.Op("Sub", {op.Op("Add", {p, p}), number(1)});
  const ValueId log = op.Op("Log", {op.Op("Sub", {number(1), op.Op("Mul", {x, x})})});
  const ValueId v =
      op.Op("Add", {number(2 / (std::numbers::pi * kA)), op.Op("Mul", {log, number(0.5)})});
  const ValueId inner =
      op.Op("Sqrt", {op.Op("Sub", {op.Op("Mul", {v, v}), op.Op("Div", {log, number(kA)})})});
  const ValueId size = op.Op("Sqrt", {op.Op("Abs", {op.Op("Sub", {inner, v})})});
  return op.Op("Mul", {op.Op("Mul", {op.Op("Sign", {x}), size}), number(std::numbers::sqrt2)});
}

}  // namespace

std::optional<Tensor> FindList(OpContext& op, std::initializer_list<std::string> names) {
  std::vector<Tensor> lists;
  for (const std::string& name : names) {
    const Attribute* const attribute = op.Read(name);
    if (attribute == nullptr) continue;
    Result<Tensor> list = AsVector(*attribute);
    if (!list.ok()) op.emit().Fail(list.status().In("the attribute " + Quoted(name)));
    if (list.ok() && list->size() > 0) lists.push_back(*std::move(list));
  }
  if (lists.empty()) return std::nullopt;
  return std::move(lists.front());
}

std::vector<double> Numbers(OpContext& op, const std::string& name) {
  return FindList(op, {name, name + "_as_tensor"}).value_or(Tensor()).ToDoubles();
}

ValueId NumbersAs(OpContext& op, const std::vector<double>& numbers, const Dims& dims,
                  DType dtype) {
  return op.emit().Cast(op.emit().Constant(Tensor::From(dims, numbers)), dtype);
}

Result<ValueId> Samples(OpContext& op, DType dtype) {
  const Shape dims = op.dims(0);
  GR_REQUIRE(dims.size() == 1 || dims.size() == 2, "{} is neither a sample nor a row for each",
             ToString(dims));
  const ValueId x = op.emit().Cast(op.in(0), dtype);
  return dims.size() == 2 ? x : op.emit().Reshape(x, {1, dims[0]});
}

ValueId PlusOffsets(OpContext& op, ValueId scores, const std::vector<double>& offsets) {
  if (offsets.empty()) return scores;
  return op.Op("Add",
               {scores, NumbersAs(op, offsets, {std::ssize(offsets)}, op.emit().dtype(scores))});
}

ValueId ReduceRows(OpContext& op, std::string_view reduction, ValueId matrix) {
  return op.Op(reduction, {matrix}, {{"axes", Dims{-1}}});
}

Result<PostTransform> ReadPostTransform(OpContext& op) {
  return ReadChoice<PostTransform>(op, "post_transform",
                                   {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"});
}

ValueId Transformed(OpContext& op, ValueId scores, PostTransform transform) {
  if (transform == PostTransform::kNone) return scores;
  if (transform == PostTransform::kSoftmax) return op.Op("Softmax", {scores});
  if (transform == PostTransform::kLogistic) return op.Op("Sigmoid", {scores});
  if (transform == PostTransform::kProbit) return Probit(op, scores);
  const auto number = [&](double value) {
    return op.emit().Scalar(value, op.emit().dtype(scores));
  };
  const ValueId is_zero = op.Op("LessOrEqual", {op.Op("Abs", {scores}), number(1e-7)});
  const ValueId rest = op.Op("Softmax", {op.Op("Where", {is_zero, number(-HUGE_VAL), scores})});
  return op.Op("Where", {is_zero, number(0), rest});
}

ValueId BothClasses(OpContext& op, ValueId score, bool is_probability) {
  const ValueId whole = op.emit().Scalar(is_probability ? 1 : 0, op.emit().dtype(score));
  return op.Op("Concat", {op.Op("Sub", {whole, score}), score}, {{"axis", 1}});
}

ValueId BestLabels(OpContext& op, const Tensor& labels, ValueId scores) {
  const ValueId best = op.Op("ArgMax", {scores}, {{"axis", 1}, {"keepdims", 0}});
  return op.Op("Gather", {op.emit().Constant(labels), best});
}

}  // namespace greenroom
