// The ops of ai.onnx.ml that prepare features and labels.

#include <algorithm>
#include <cmath>

#include "graph/ops/choice.h"
#include "graph/ops/families.h"
#include "graph/ops/lookup.h"
#include "graph/ops/ml/model_parts.h"
#include "graph/ops/operands.h"

namespace greenroom {
namespace {

Status ArrayFeatureExtractor(OpContext& op) {
  Emitter& emit = op.emit();
  const Shape dims = op.dims(0);
  const ValueId x = dims.size() == 1 ? emit.Reshape(op.in(0), {1, dims[0]}) : op.in(0);
  return op.Return(
      op.Op("Gather", {x, emit.Reshape(op.in(1), {ElementCount(op.dims(1))})}, {{"axis", -1}}));
}

Status Binarizer(OpContext& op) {
  Emitter& emit = op.emit();
  const DType compared = IsFloat(op.dtype(0)) ? op.dtype(0) : DType::kFloat64;
  const ValueId threshold = emit.Scalar(op.Float("threshold", 0), compared);
  return op.Return(
      emit.Cast(op.Op("Greater", {emit.Cast(op.in(0), compared), threshold}), op.dtype(0)));
}

Status Scaler(OpContext& op) {
  Emitter& emit = op.emit();
  const DType dtype = op.dtype(0) == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32;
  ValueId y = emit.Cast(op.in(0), dtype);
  for (const auto& [name, step] : {std::pair("offset", "Sub"), std::pair("scale", "Mul")}) {
    if (const std::optional<Tensor> list = FindList(op, {name}))
      y = op.Op(step, {y, emit.Cast(emit.Constant(*list), dtype)});
  }
  return op.Return(emit.Cast(y, DType::kFloat32));
}

Status Imputer(OpContext& op) {
  Emitter& emit = op.emit();
  const std::optional<Tensor> values =
      FindList(op, {"imputed_value_floats", "imputed_value_int64s"});
  GR_REQUIRE(values, "it has no values to impute");
  const float replaced_float = op.Float("replaced_value_float", 0);
  const ValueId replaced_integer = IntegerScalar(op, op.Int("replaced_value_int64", 0));
  const ValueId replaced = IsFloat(op.dtype(0)) ? emit.Scalar(replaced_float, op.dtype(0))
                                                : emit.Cast(replaced_integer, op.dtype(0));
  const ValueId missing = IsFloat(op.dtype(0)) && std::isnan(replaced_float)
                              ? op.Op("IsNaN", {op.in(0)})
                              : op.Op("Equal", {op.in(0), replaced});
  return op.Return(
      op.Op("Where", {missing, emit.Cast(emit.Constant(*values), op.dtype(0)), op.in(0)}));
}

Status Normalizer(OpContext& op) {
  enum class Norm : std::uint8_t { kMax, kL1, kL2 };
  GR_ASSIGN(const Norm norm, ReadChoice<Norm>(op, "norm", {"MAX", "L1", "L2"}));
  constexpr std::string_view kReductions[] = {"ReduceMax", "ReduceL1", "ReduceL2"};
  Emitter& emit = op.emit();
  const ValueId x = emit.Cast(op.in(0), DType::kFloat32);
  const ValueId size = ReduceRows(op, kReductions[static_cast<size_t>(norm)], x);
  const ValueId is_zero = op.Op("Equal", {size, emit.Scalar(0, DType::kFloat32)});
  return op.Return(op.Op("Where", {is_zero, x, op.Op("Div", {x, size})}));
}

Status FeatureVectorizer(OpContext& op) {
  Emitter& emit = op.emit();
  const Dims widths = op.Ints("inputdimensions", {});
  GR_REQUIRE(widths.size() == op.inputs().size() && std::ranges::min(widths) >= 0,
             "inputdimensions is {}, for {} inputs", ToString(widths), op.inputs().size());
  std::vector<ValueId> parts;
  for (size_t i = 0; i < widths.size(); ++i) {
    const ValueId rows = op.Op("Flatten", {emit.Cast(op.in(i), DType::kFloat32)},
                               {{"axis", op.dims(i).size() > 1 ? 1 : 0}});
    GR_TRY(emit.status());
    parts.push_back(
        op.Op("Pad", {rows, IntegerList(op, {0, 0, 0, widths[i] - emit.dims(rows)[1]})}));
  }
  return op.Return(op.Op("Concat", parts, {{"axis", 1}}));
}

Status OneHotEncoder(OpContext& op) {
  Emitter& emit = op.emit();
  const std::optional<Tensor> categories = FindList(op, {"cats_int64s", "cats_strings"});
  GR_REQUIRE(categories, "it has no categories");
  const ValueId found =
      PositionsIn(op, *categories, op.in(0), /*required=*/op.Int("zeros", 1) == 0);
  const ValueId column = emit.Reshape(found, Concatenated(op.dims(0), {1}));
  return op.Return(
      emit.Cast(op.Op("Equal", {column, PositionsAlong(op, categories->size())}), DType::kFloat32));
}

// Each element's value among `values`, or the default of their type.
Status Translate(OpContext& op, const Tensor& keys, const Tensor& values) {
  Emitter& emit = op.emit();
  GR_REQUIRE(keys.size() == values.size(), "it has {} keys and {} values", keys.size(),
             values.size());
  const ValueId text =
      emit.Constant(Tensor::FromStrings({}, {op.String("default_string", "_Unused")}));
  const ValueId integer = IntegerScalar(op, op.Int("default_int64", -1));
  const ValueId real = emit.Scalar(op.Float("default_float", -0.0F), DType::kFloat32);
  ValueId otherwise = IsFloat(values.dtype()) ? real : integer;
  if (values.dtype() == DType::kString) otherwise = text;
  if (const auto given = op.Find<Tensor>("default_tensor")) {
    GR_REQUIRE(given->size() == 1, "default_tensor is {}", given->type().ToString());
    otherwise = emit.Constant(*given);
  }
  otherwise = emit.Reshape(emit.Cast(otherwise, values.dtype()), {1});
  const ValueId table = op.Op("Concat", {emit.Constant(values), otherwise}, {{"axis", 0}});
  return op.Return(op.Op("Gather", {table, PositionsIn(op, keys, op.in(0))}));
}

// From the strings to the integers, or back, as the input's type says.
Status TranslateEitherWay(OpContext& op, const Tensor& strings, const Tensor& integers) {
  return op.dtype(0) == DType::kString ? Translate(op, strings, integers)
                                       : Translate(op, integers, strings);
}

Status CategoryMapper(OpContext& op) {
  const std::optional<Tensor> strings = FindList(op, {"cats_strings"});
  const std::optional<Tensor> integers = FindList(op, {"cats_int64s"});
  GR_REQUIRE(strings && integers, "it needs cats_strings and cats_int64s");
  return TranslateEitherWay(op, *strings, *integers);
}

Status LabelEncoder(OpContext& op) {
  if (const std::optional<Tensor> classes = FindList(op, {"classes_strings"})) {
    GR_ASSIGN(const Tensor numbers, Tensor::From(classes->dims(), AllAxes(classes->size())));
    return TranslateEitherWay(op, *classes, numbers);
  }
  const auto list = [&](const std::string& side) {
    return FindList(op, {side + "_strings", side + "_int64s", side + "_floats", side + "_tensor"});
  };
  const std::optional<Tensor> keys = list("keys");
  const std::optional<Tensor> values = list("values");
  GR_REQUIRE(keys && values, "it needs keys and values");
  return Translate(op, *keys, *values);
}

}  // namespace

std::vector<OpDef> FeatureOps() {
  return {
      {MlOpName("ArrayFeatureExtractor"), 2, 2, ArrayFeatureExtractor},
      {MlOpName("Binarizer"), 1, 1, Binarizer},
      {MlOpName("CategoryMapper"), 1, 1, CategoryMapper},
      {MlOpName("FeatureVectorizer"), 1, OpDef::kMany, FeatureVectorizer},
      {MlOpName("Imputer"), 1, 1, Imputer},
      {MlOpName("LabelEncoder"), 1, 1, LabelEncoder},
      {MlOpName("Normalizer"), 1, 1, Normalizer},
      {MlOpName("OneHotEncoder"), 1, 1, OneHotEncoder},
      {MlOpName("Scaler"), 1, 1, Scaler},
  };
}

}  // namespace greenroom
