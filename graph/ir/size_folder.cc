#include "graph/ir/size_folder.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <set>

#include "base/errors.h"
#include "graph/kernel_ops/kernel_ops.h"

namespace greenroom {
namespace {

using Number = SizeFolder::Number;

constexpr std::int64_t kExactInFloat = 1 << 24;
constexpr Bytes kLargestFixed = Bytes::MiB(64);

bool IsFollowed(DType dtype) {
  using enum DType;
  return dtype == kInt64 || dtype == kInt32 || dtype == kBool || dtype == kFloat32 ||
         dtype == kFloat64;
}

Dim Bits(Number x) { return x.real ? x.value : Real(RealOp::kFromInteger, x.value); }

// `x` as an element of `dtype`.
std::optional<Number> Stored(Number x, DType dtype) {
  if (IsFloat(dtype)) {
    if (!x.real && x.value <= kExactInFloat && x.value >= -kExactInFloat) return x;
    return Number{dtype == DType::kFloat32 ? Real(RealOp::kToFloat32, Bits(x)) : Bits(x), true};
  }
  const Dim whole = x.real ? Real(RealOp::kToInteger, x.value) : x.value;
  if (dtype == DType::kInt32 && (whole > INT32_MAX || whole < INT32_MIN)) return std::nullopt;
  return Number{whole};
}

std::optional<Dim> OnIntegers(Opcode opcode, Dim a, Dim b, Dim c) {
  const auto equal = [](Dim x, Dim y) { return IsNatural(x - y) * IsNatural(y - x); };
  // clang-format off
  switch (opcode) {
    case Opcode::kIdentity: case Opcode::kFloor: case Opcode::kCeil: case Opcode::kTrunc:
    case Opcode::kRound: return a;
    case Opcode::kAdd: return a + b;
    case Opcode::kSub: return a - b;
    case Opcode::kMul: case Opcode::kAnd: return a * b;
    case Opcode::kNeg: return -a;
    case Opcode::kAbs: return Max(a, -a);
    case Opcode::kRelu: return Max(a, 0);
    case Opcode::kMin: return Min(a, b);
    case Opcode::kMax: case Opcode::kOr: return Max(a, b);
    case Opcode::kEqual: return equal(a, b);
    case Opcode::kNot: return equal(a, 0);
    case Opcode::kNotZero: return 1 - equal(a, 0);
    case Opcode::kLess: return IsNatural(b - a - 1);
    case Opcode::kLessOrEqual: return IsNatural(b - a);
    case Opcode::kGreater: return IsNatural(a - b - 1);
    case Opcode::kGreaterOrEqual: return IsNatural(a - b);
    case Opcode::kWhere: return a * b + (1 - a) * c;
    case Opcode::kFlooredMod: case Opcode::kTruncatedMod: case Opcode::kDiv: break;
    default: return std::nullopt;
  }
  // clang-format on
  if (b <= 0) return std::nullopt;
  if (opcode == Opcode::kFlooredMod) return a % b;
  const Dim quotient = a >= 0 ? a / b : -(-a / b);
  return opcode == Opcode::kDiv ? quotient : a - quotient * b;
}

std::optional<Number> Apply(Opcode opcode, DType compute, const std::array<Number, 3>& x) {
  const bool whole = std::ranges::none_of(x, &Number::real) &&
                     !(IsFloat(compute) && (opcode == Opcode::kDiv || opcode == Opcode::kSqrt));
  if (whole) {
    const std::optional<Dim> result = OnIntegers(opcode, x[0].value, x[1].value, x[2].value);
    return result ? Stored({*result}, compute) : std::nullopt;
  }
  if (opcode == Opcode::kIdentity) return x[0];
  if (opcode == Opcode::kFloor || opcode == Opcode::kCeil) {
    const RealOp rounding = opcode == Opcode::kFloor ? RealOp::kFloor : RealOp::kCeil;
    return Number{Real(rounding, x[0].value), true};
  }
  static constexpr std::pair<Opcode, RealOp> kOps[] = {{Opcode::kAdd, RealOp::kAdd},
                                                       {Opcode::kSub, RealOp::kSub},
                                                       {Opcode::kMul, RealOp::kMul},
                                                       {Opcode::kDiv, RealOp::kDiv},
                                                       {Opcode::kSqrt, RealOp::kSqrt}};
  const auto* const op = std::ranges::find(kOps, opcode, &std::pair<Opcode, RealOp>::first);
  if (op == std::end(kOps)) return std::nullopt;
  return Stored({Real(op->second, Bits(x[0]), Bits(x[1])), true}, compute);
}

}  // namespace

void SizeFolder::NoteOrigin(NodeId id) {
  const Node& node = graph_.nodes[id];
  const auto is_known = [&](ValueId input) {
    return !input.valid() || graph_.constant(input) != nullptr || origins_.contains(input);
  };
  if (node.custom != nullptr || !std::ranges::all_of(node.inputs, is_known)) return;
  for (const ValueId output : node.outputs) origins_[output] = id;
}

std::optional<Shape> SizeFolder::Find(ValueId value) const {
  const auto known = known_.find(value);
  if (known == known_.end() || !IsInteger(graph_.type(value).dtype)) return std::nullopt;
  Shape sizes;
  for (const Number& number : known->second) sizes.push_back(Simplified(number.value));
  return sizes;
}

std::optional<Dim> SizeFolder::WholeNumber(ValueId value) const {
  const std::optional<Numbers> elements = ElementsOf(value);
  if (!elements || elements->size() != 1 || elements->front().real) return std::nullopt;
  return Simplified(elements->front().value);
}

std::optional<SizeFolder::Numbers> SizeFolder::ElementsOf(ValueId value) const {
  if (const auto known = known_.find(value); known != known_.end()) return known->second;
  const Tensor* const data = graph_.constant(value);
  if (data == nullptr || data->size() > kMostElements || !IsFollowed(data->dtype()))
    return std::nullopt;
  Numbers numbers;
  if (!IsFloat(data->dtype())) {
    for (const std::int64_t x : data->ToIntegers()) numbers.push_back({x});
    return numbers;
  }
  for (const double x : data->ToDoubles()) {
    const bool whole =
        x == std::trunc(x) && std::abs(x) <= kExactInFloat && (x != 0 || !std::signbit(x));
    numbers.push_back(
        {whole ? static_cast<std::int64_t>(x) : std::bit_cast<std::int64_t>(x), !whole});
  }
  return numbers;
}

std::optional<SizeFolder::Numbers> SizeFolder::Fold(const Node& node,
                                                    const TensorType& output) const {
  if (std::ranges::none_of(node.inputs, [&](ValueId input) { return known_.contains(input); }) ||
      !node.open_attributes.empty() || ElementCount(output.dims) > kMostElements ||
      !IsFollowed(output.dtype))
    return std::nullopt;
  if (node.op == kernel_op::kElementwise) return Computed(node, output);
  if (node.op == kernel_op::kReduce) return Reduced(node, output);
  const bool gathers = node.op == kernel_op::kGather && graph_.constant(node.inputs[1]) != nullptr;
  if (IsView(node) || gathers || node.op == kernel_op::kConcat) return Moved(node, output);
  return std::nullopt;
}

// The op moves the elements' positions instead.
std::optional<SizeFolder::Numbers> SizeFolder::Moved(const Node& node,
                                                     const TensorType& output) const {
  Numbers all;
  std::vector<Tensor> inputs;
  for (const ValueId input : node.inputs) {
    if (node.op == kernel_op::kGather && !inputs.empty()) {
      inputs.push_back(*graph_.constant(input));
      break;
    }
    const std::optional<Numbers> elements = ElementsOf(input);
    if (!elements) return std::nullopt;
    Dims positions;
    for (const Number& element : *elements) {
      positions.push_back(std::ssize(all));
      all.push_back(element);
    }
    Result<Tensor> tensor = Tensor::From(graph_.type(input).dims, positions);
    if (!tensor.ok()) return std::nullopt;
    inputs.push_back(*std::move(tensor));
  }
  const Result<std::vector<Tensor>> moved = Evaluate(node, inputs, {{DType::kInt64, output.dims}});
  if (!moved.ok()) return std::nullopt;
  Numbers result;
  for (const std::int64_t position : moved->front().ToIntegers()) result.push_back(all[position]);
  return result;
}

std::optional<SizeFolder::Numbers> SizeFolder::Computed(const Node& node,
                                                        const TensorType& output) const {
  const Expression& expression = node.expression;
  std::vector<Numbers> registers(ElementCount(output.dims));
  for (const ValueId input : node.inputs) {
    const std::optional<Numbers> elements = ElementsOf(input);
    if (!elements) return std::nullopt;
    const Layout walk = Layout::Dense(graph_.type(input).dims).BroadcastTo(output.dims);
    for (std::int64_t i = 0; i < std::ssize(registers); ++i)
      registers[i].push_back((*elements)[walk.PositionOf(i)]);
  }
  Numbers results;
  for (Numbers& own : registers) {
    for (const Instruction& instruction : expression.code) {
      std::array<Number, 3> operands;
      for (size_t i = 0; i < OperandCount(instruction.opcode); ++i)
        operands[i] = own[instruction.operands[i]];
      const std::optional<Number> result = Apply(instruction.opcode, expression.compute, operands);
      if (!result) return std::nullopt;
      own.push_back(*result);
    }
    const std::optional<Number> stored = Stored(own.back(), output.dtype);
    if (!stored) return std::nullopt;
    results.push_back({Simplified(stored->value), stored->real});
  }
  return results;
}

std::optional<SizeFolder::Numbers> SizeFolder::Reduced(const Node& node,
                                                       const TensorType& output) const {
  static constexpr Opcode kOpcodes[] = {Opcode::kAdd, Opcode::kIdentity, Opcode::kMul, Opcode::kMax,
                                        Opcode::kMin};
  const Opcode opcode = kOpcodes[node.Int("reduction")];
  if (ElementCount(output.dims) != 1 || opcode == Opcode::kIdentity ||
      output.dtype != DType::kInt64)
    return std::nullopt;
  const Numbers& elements = known_.at(node.inputs[0]);
  Dim total = elements[0].value;
  for (size_t i = 1; i < elements.size(); ++i)
    total = OnIntegers(opcode, total, elements[i].value, 0).value_or(0);
  return Numbers{{total}};
}

Result<std::vector<Tensor>> SizeFolder::Evaluate(Node node, const std::vector<Tensor>& inputs,
                                                 const std::vector<TensorType>& outputs) const {
  if (ElementCount(outputs[0].dims) == 0 && outputs.size() == 1) {
    GR_ASSIGN(Tensor empty, Tensor::Allocate(outputs[0]));
    return std::vector{std::move(empty)};
  }
  if (IsView(node)) {
    GR_ASSIGN(const Tensor dense, inputs[0].Dense());
    return std::vector{
        dense.View(ViewLayout(node, dense.layout(), outputs[0].dims).value_or(Layout()))};
  }
  Graph scratch;
  const std::vector<ValueId> given = std::exchange(node.inputs, {});
  for (size_t i = 0; i < given.size(); ++i) {
    if (node.op == kernel_op::kConcat && inputs[i].size() == 0) continue;
    node.inputs.push_back(given[i].valid() ? scratch.AddConstant("", inputs[i]) : ValueId());
  }
  node.outputs.clear();
  for (const TensorType& output : outputs) node.outputs.push_back(scratch.AddComputed("", output));
  return evaluator_(scratch, node);
}

Result<Tensor> SizeFolder::Fix(ValueId value) const {
  if (!origins_.contains(value)) return Unsupported("its value is not known at compile time");
  std::set<NodeId> needed;
  for (std::vector<ValueId> left = {value}; !left.empty();) {
    const auto origin = origins_.find(left.back());
    left.pop_back();
    if (origin != origins_.end() && needed.insert(origin->second).second)
      std::ranges::copy(graph_.nodes[origin->second].inputs, std::back_inserter(left));
  }
  std::unordered_map<ValueId, Tensor> found;
  for (const NodeId id : needed) {
    const Node& node = graph_.nodes[id];
    graph_.Fix(node);
    std::vector<Tensor> inputs;
    for (const ValueId input : node.inputs)
      inputs.push_back(graph_.constant(input) != nullptr ? *graph_.constant(input) : found[input]);
    std::vector<TensorType> types;
    for (const ValueId output : node.outputs) {
      if (types.emplace_back(graph_.type(output)).bytes() > kLargestFixed)
        return Unsupported("its value is too large to compute at compile time");
    }
    GR_ASSIGN(const std::vector<Tensor> results, Evaluate(node, inputs, types));
    for (size_t i = 0; i < results.size(); ++i) found[node.outputs[i]] = results[i];
  }
  return found[value];
}

}  // namespace greenroom
