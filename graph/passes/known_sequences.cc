#include "graph/passes/known_sequences.h"

#include <algorithm>

#include "graph/ops/operands.h"

namespace greenroom {
namespace {

using Values = KnownSequences::Values;

// A loop that appends makes a longer sequence in each iteration.
constexpr std::int64_t kMostItems = std::int64_t{1} << 26;

Status CheckParts(Dim count) {
  GR_REQUIRE(count.hint() <= std::int64_t{kMaxNodes}, "it makes more than the limit of {} tensors",
             kMaxNodes);
  return {};
}

}  // namespace

Status KnownSequences::RequireTensors(const Values& values) const {
  GR_REQUIRE(std::ranges::all_of(values, [&](ValueId value) { return IsTensor(value); }),
             "a sequence or an empty optional stands where a tensor is needed");
  return {};
}

Result<ValueId> KnownSequences::Make(Values items) {
  GR_TRY(RequireTensors(items));
  for (const ValueId item : items) {
    GR_REQUIRE(emit_.dtype(item) == emit_.dtype(items[0]), "a sequence of {} cannot hold {}",
               NameOf(emit_.dtype(items[0])), emit_.type(item).ToString());
  }
  spent_ += std::ssize(items);
  if (spent_ > kMostItems)
    return Unsupported("the model's sequences hold more than the limit of {} tensors in all",
                       kMostItems);
  const ValueId sequence = emit_.Scalar(0, DType::kBool);
  GR_TRY(emit_.status());
  items_[sequence] = std::move(items);
  return sequence;
}

Result<const Values*> KnownSequences::Items(ValueId sequence) const {
  const auto found = items_.find(sequence);
  GR_REQUIRE(found != items_.end(), "something else stands where a sequence is needed");
  return &found->second;
}

Result<std::int64_t> KnownSequences::Number(ValueId value, std::string_view what) const {
  GR_TRY(RequireTensors({value}));
  const Tensor* const constant = emit_.constant(value);
  const Result<Tensor> known = constant != nullptr ? *constant : emit_.sizes().Fix(value);
  if (known.status().code() == StatusCode::kUnsupported) {
    return Unsupported(
        "{} depends on data, and in a model with variables or gradients it must follow from "
        "constants and shapes",
        what);
  }
  GR_TRY(known.status());
  GR_REQUIRE(known->size() == 1 && (IsInteger(known->dtype()) || known->dtype() == DType::kBool),
             "{} is {}", what, known->type().ToString());
  return known->ToIntegers()[0];
}

Result<Values> KnownSequences::Unstack(ValueId whole, std::int64_t axis) {
  GR_TRY(RequireTensors({whole}));
  Shape dims = emit_.dims(whole);
  GR_ASSIGN(axis, NormalizeAxis(axis, dims.size()));
  GR_TRY(CheckParts(dims[axis]));
  Values items(dims[axis].Fix());
  dims.erase(dims.begin() + axis);
  for (size_t i = 0; i < items.size(); ++i)
    items[i] = emit_.Reshape(emit_.Slice(whole, axis, i, 1), dims);
  GR_TRY(emit_.status());
  return items;
}

Result<ValueId> KnownSequences::Stack(OpContext& op, Values items, std::int64_t axis) const {
  GR_TRY(RequireTensors(items));
  for (ValueId& item : items) item = op.Op("Unsqueeze", {item, IntegerList(op, {axis})});
  return op.Op("Concat", std::move(items), {{"axis", axis}});
}

Result<Values> KnownSequences::Split(OpContext& op) {
  GR_TRY(RequireTensors(op.inputs()));
  GR_ASSIGN(const std::int64_t axis, NormalizeAxis(op.Int("axis", 0), op.dims(0).size()));
  if (op.Int("keepdims", 1) == 0 && !op.has(1)) return Unstack(op.in(0), axis);
  const Dim total = op.dims(0)[axis];
  GR_ASSIGN(Shape sizes, op.has(1) ? op.StaticSizes(1) : Shape{1});
  if (op.dims(1).empty()) {
    const Dim each = sizes[0];
    GR_REQUIRE(each > 0, "split is {}", each);
    const Dim count = total == 0 ? 0 : (total - 1) / each + 1;
    GR_TRY(CheckParts(count));
    sizes.assign(count.Fix(), each);
    if (!sizes.empty()) sizes.back() = total - each * (sizes.size() - 1);
  }
  Values parts;
  Dim start = 0;
  for (const Dim size : sizes) {
    GR_REQUIRE(size >= 0 && size <= total - start, "the parts do not add up to {}", total);
    parts.push_back(emit_.Slice(op.in(0), axis, start, size));
    start += size;
  }
  GR_REQUIRE(start == total, "the parts do not add up to {}", total);
  return parts;
}

Result<ValueId> KnownSequences::OnOptional(const std::string& name, OpContext& op) {
  op.Ignore("type");
  const bool has_element = op.has(0) && op.in(0) != nothing_;
  if (name == "OptionalHasElement") return emit_.Scalar(has_element ? 1 : 0, DType::kBool);
  if (has_element) return op.in(0);
  GR_REQUIRE(name == "Optional", "the optional is empty");
  if (!nothing_.valid()) nothing_ = emit_.Scalar(0, DType::kBool);
  return nothing_;
}

Result<ValueId> KnownSequences::OnSequence(const std::string& name, OpContext& op) {
  if (name == "SequenceEmpty") op.Ignore("dtype");
  if (name == "SequenceEmpty" || name == "SequenceConstruct") return Make(op.inputs());
  if (name == "SplitToSequence") {
    GR_ASSIGN(Values parts, Split(op));
    return Make(std::move(parts));
  }
  GR_ASSIGN(const Values* const items, Items(op.in(0)));
  const std::int64_t size = std::ssize(*items);
  if (name == "SequenceLength") return IntegerScalar(op, size);
  if (name == "ConcatFromSequence") {
    GR_REQUIRE(size > 0, "the sequence is empty");
    const std::int64_t axis = op.Int("axis", 0);
    if (op.Int("new_axis", 0) != 0) return Stack(op, *items, axis);
    return op.Op("Concat", *items, {{"axis", axis}});
  }
  const bool inserts = name == "SequenceInsert";
  const std::int64_t last = inserts ? size : size - 1;
  const ValueId given = op.in(inserts ? 2 : 1);
  GR_ASSIGN(std::int64_t position, given.valid() ? Number(given, "its position") : last);
  GR_REQUIRE(position >= -size && position <= last,
             "position {} is out of range for a sequence of {}", position, size);
  if (position < 0) position += size;
  if (name == "SequenceAt") return (*items)[position];
  Values changed = *items;
  if (inserts) {
    changed.insert(changed.begin() + position, op.in(1));
  } else {
    changed.erase(changed.begin() + position);
  }
  return Make(std::move(changed));
}

Status KnownSequences::Lower(const std::string& name, OpContext& op) {
  GR_ASSIGN(const ValueId result,
            name.starts_with("Optional") ? OnOptional(name, op) : OnSequence(name, op));
  return op.Return(result);
}

}  // namespace greenroom
