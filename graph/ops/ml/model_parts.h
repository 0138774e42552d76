// What the definitions of ai.onnx.ml share.
#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

#include "graph/ir/op_context.h"

namespace greenroom {

// The type that these models sum in.
inline constexpr DType kWide = DType::kFloat64;

// The first of these attributes that the node has, as a vector. It reads them all.
std::optional<Tensor> FindList(OpContext& op, std::initializer_list<std::string> names);
// The attribute `name`, or `name`_as_tensor.
std::vector<double> Numbers(OpContext& op, const std::string& name);
ValueId NumbersAs(OpContext& op, const std::vector<double>& numbers, const Dims& dims, DType dtype);

// Input 0 as a matrix with a row for each sample.
Result<ValueId> Samples(OpContext& op, DType dtype);
// Adds a number to each column, unless there are none.
ValueId PlusOffsets(OpContext& op, ValueId scores, const std::vector<double>& offsets);
ValueId ReduceRows(OpContext& op, std::string_view reduction, ValueId matrix);

// Numbered as in ONNX's TreeEnsemble.
enum class PostTransform : std::uint8_t { kNone, kSoftmax, kLogistic, kSoftmaxZero, kProbit };
Result<PostTransform> ReadPostTransform(OpContext& op);
ValueId Transformed(OpContext& op, ValueId scores, PostTransform transform);

// Two columns from the second class's: 1 - s and s for a probability, or else -s and s.
ValueId BothClasses(OpContext& op, ValueId score, bool is_probability);
// For each row, the label of its highest score, or of the first of those.
ValueId BestLabels(OpContext& op, const Tensor& labels, ValueId scores);

}  // namespace greenroom
