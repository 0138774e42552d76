#include "graph/ir/op_context.h"

#include <algorithm>

namespace greenroom {

namespace {

// In one program, which works only if the sizes fold.
Result<std::vector<ValueId>> MeasureAndLower(Emitter& emitter, OpCall call, int nesting) {
  const auto [first, second] = SplitAtMeasure(*call.def);
  GR_ASSIGN(
      const std::vector<ValueId> measured,
      OpContext::Lower(emitter,
                       {first.get(), call.opset, call.inputs, call.attributes, call.def->measures},
                       nesting + 1));
  if (emitter.constant(measured[0]) == nullptr)
    return Unsupported(
        "its sizes depend on data, so it runs only in a session, and one without variables or "
        "gradients");
  call.inputs.resize(call.def->max_inputs);
  call.inputs.insert(call.inputs.end(), measured.begin(), measured.end());
  call.def = second.get();
  return OpContext::Lower(emitter, call, nesting + 1);
}

}  // namespace

Result<std::vector<ValueId>> OpContext::Lower(Emitter& emitter, const OpCall& call, int nesting) {
  GR_TRY(emitter.status());
  const OpDef& def = *call.def;
  GR_REQUIRE(nesting <= kMaxNesting, "functions nest deeper than the limit of {}", kMaxNesting);
  GR_REQUIRE(call.inputs.size() <= def.max_inputs, "it has {} inputs and takes at most {}",
             call.inputs.size(), def.max_inputs);
  OpContext context(emitter, call, nesting);
  const size_t required = def.max_inputs == OpDef::kMany
                              ? std::max(def.required_inputs, call.inputs.size())
                              : def.required_inputs;
  for (size_t i = 0; i < required; ++i) GR_REQUIRE(context.has(i), "input {} is missing", i);

  if (def.measure) return MeasureAndLower(emitter, call, nesting);
  const Status lowered = def.lower(context);
  GR_TRY(emitter.status());  // It came first, and may be what upset the definition.
  GR_TRY(lowered);
  for (const auto& [name, attribute] : call.attributes) {
    if (!context.read_.contains(&attribute)) {
      return Unsupported("the attribute {} is not supported", Quoted(name));
    }
  }
  context.outputs_.resize(call.output_count);
  return std::move(context.outputs_);
}

Status OpContext::RequireSameType(size_t first, size_t end) const {
  for (size_t i = first + 1; i < std::min(end, inputs().size()); ++i) {
    GR_REQUIRE(!has(i) || dtype(i) == dtype(first), "input {} is {} and input {} is {}", first,
               NameOf(dtype(first)), i, NameOf(dtype(i)));
  }
  return {};
}

Status OpContext::RequireFloat() const {
  GR_REQUIRE(IsFloat(dtype(0)), "it takes floating-point input, not {}", NameOf(dtype(0)));
  return {};
}

Result<Tensor> OpContext::StaticInput(size_t i) const {
  GR_REQUIRE(has(i), "input {} is missing", i);
  const Tensor* const known = emitter_.constant(in(i));
  Result<Tensor> data = known != nullptr ? *known : emitter_.sizes().Fix(in(i));
  if (data.status().code() == StatusCode::kUnsupported)
    return Unsupported("input {} decides a shape, and {}", i, data.status().message());
  GR_TRY(data.status());
  GR_REQUIRE(data->size() <= std::int64_t{kMaxNodes}, "input {} is far too long: {}", i,
             data->type().ToString());
  return data;
}

Result<Dims> OpContext::StaticInts(size_t i) const {
  GR_ASSIGN(const Tensor data, StaticInput(i));
  GR_REQUIRE(IsInteger(data.dtype()) && data.dims().size() <= 1,
             "input {} must be a list of integers, not {}", i, data.type().ToString());
  return data.ToIntegers();
}

Result<std::optional<Dims>> OpContext::InputOrAttribute(size_t i, std::string_view name) {
  if (!has(i)) return Find<Dims>(name);
  GR_ASSIGN(Dims values, StaticInts(i));
  return std::optional(std::move(values));
}

Result<Shape> OpContext::StaticSizes(size_t i) const {
  std::optional<Shape> sizes = emitter_.sizes().Find(in(i));
  if (sizes && dims(i).size() <= 1) return *std::move(sizes);
  GR_ASSIGN(const Dims fixed, StaticInts(i));
  return Shape(fixed);
}

Result<std::optional<Shape>> OpContext::SizesOrAttribute(size_t i, std::string_view name) {
  if (!has(i)) return std::optional<Shape>(Find<Dims>(name));
  GR_ASSIGN(Shape values, StaticSizes(i));
  return std::optional(std::move(values));
}

const Attribute* OpContext::Read(std::string_view name) {
  const auto found = call_.attributes.find(name);
  if (found == call_.attributes.end()) return nullptr;
  read_.insert(&found->second);
  return &found->second;
}

const Attributes& OpContext::ReadAllAttributes() {
  for (const auto& [name, attribute] : call_.attributes) read_.insert(&attribute);
  return call_.attributes;
}

std::int64_t OpContext::Int(std::string_view name, std::int64_t otherwise) {
  return Find<std::int64_t>(name).value_or(otherwise);
}

float OpContext::Float(std::string_view name, float otherwise) {
  return Find<float>(name).value_or(otherwise);
}

std::string OpContext::String(std::string_view name, std::string_view otherwise) {
  return Find<std::string>(name).value_or(std::string(otherwise));
}

Dims OpContext::Ints(std::string_view name, Dims otherwise) {
  return Find<Dims>(name).value_or(std::move(otherwise));
}

Result<std::vector<ValueId>> OpContext::Call(const OpCall& call) {
  return Lower(emitter_, call, nesting_ + 1);
}

ValueId OpContext::Op(std::string_view name, std::vector<ValueId> inputs, Attributes attributes) {
  const auto outputs =
      Call({FindOp(name).get(), kNewestOpset, std::move(inputs), std::move(attributes)});
  return outputs.ok() ? outputs->front() : emitter_.Fail(outputs.status());
}

Status OpContext::Return(std::vector<ValueId> outputs) {
  outputs_ = std::move(outputs);
  return emitter_.status();
}

Result<std::int64_t> NormalizeAxis(std::int64_t axis, size_t rank) {
  const auto count = static_cast<std::int64_t>(rank);
  GR_REQUIRE(axis >= -count && axis < count, "axis {} is out of range for rank {}", axis, rank);
  return axis < 0 ? axis + count : axis;
}

Result<Dims> NormalizeAxes(Dims axes, size_t rank) {
  std::set<std::int64_t> seen;
  for (std::int64_t& axis : axes) {
    GR_ASSIGN(axis, NormalizeAxis(axis, rank));
    GR_REQUIRE(seen.insert(axis).second, "axis {} is named twice", axis);
  }
  return axes;
}

Dims DimsBetween(const Dims& dims, size_t begin, size_t end) {
  end = std::min(end, dims.size());
  return {dims.data() + std::min(begin, end), dims.data() + end};
}

Dims Concatenated(Dims front, const Dims& back) {
  for (const std::int64_t dim : back) front.push_back(dim);
  return front;
}

}  // namespace greenroom
