#include "graph/ir/emitter.h"

#include <algorithm>

#include "base/errors.h"
#include "graph/ir/custom_op.h"
#include "graph/kernel_ops/kernel_ops.h"
#include "graph/kernel_ops/storage_types.h"

namespace greenroom {
namespace {

constexpr Bytes kAlwaysFolded = Bytes::KiB(64);  // Shapes are computed from these.

Node KernelNode(std::string_view op, std::vector<ValueId> inputs, Attributes attributes,
                SizeAttributes sizes) {
  Node node{
      .op = std::string(op), .inputs = std::move(inputs), .attributes = std::move(attributes)};
  for (auto& [name, list] : sizes) {
    node.attributes[name] = list.hint();
    list = Simplified(std::move(list));
    if (!list.is_fixed()) node.open_attributes.emplace_back(name, std::move(list));
  }
  return node;
}

}  // namespace

void Emitter::BeginNode(std::string name, std::vector<ValueId> after) {
  name_ = std::move(name);
  after_ = std::move(after);
  std::erase_if(after_, [&](ValueId v) { return graph_.values[v].kind != ValueKind::kComputed; });
}

ValueId Emitter::Fail(Status error) {
  status_.Update(std::move(error));
  return {};
}

bool Emitter::IsEmpty(const Shape& dims) const {
  return std::ranges::any_of(dims, [&](Dim dim) {
    return dim.hint() == 0 && (guards_empties_ ? dim == 0 : KnownEqual(dim, 0));
  });
}

ValueId Emitter::WithoutFoldingWeights(ValueId weights, FunctionRef<ValueId()> emit) {
  const bool is_matrix = constant(weights) != nullptr && dims(weights).size() > 1;
  const bool folded = std::exchange(folds_, folds_ && !is_matrix);
  const ValueId result = emit();
  folds_ = folded;
  return result;
}

DType Emitter::dtype(ValueId value) const {
  return value.valid() ? graph_.type(value).dtype : DType::kFloat32;
}

ValueId Emitter::Constant(Result<Tensor> tensor) {
  if (!tensor.ok()) return Fail(tensor.status());
  return graph_.AddConstant(name_, *std::move(tensor));
}

ValueId Emitter::Fill(double value, const SymbolicType& type) {
  return Expand(Constant(Tensor::Scalar(value, type.dtype)), type.dims);
}

ValueId Emitter::Sizes(const Shape& values, const TensorType& type) {
  if (Simplified(values).is_fixed()) return Constant(SizesAsTensor(values.hint(), type));
  const ValueId result = Append(
      KernelNode(kernel_op::kSizes, {Scalar(0, DType::kInt64)}, {}, {{"values", values}}), type);
  SizeFolder::Numbers elements;
  for (const Dim value : values) elements.push_back({value});
  sizes_.Remember(result, std::move(elements));
  return result;
}

ValueId Emitter::Kernel(std::string_view op, std::vector<ValueId> inputs, Attributes attributes,
                        const SymbolicType& output, SizeAttributes sizes) {
  return Emit(KernelNode(op, std::move(inputs), std::move(attributes), std::move(sizes)), output);
}

ValueId Emitter::Reshape(ValueId value, Shape dims) {
  if (KnownEqual(dims, this->dims(value))) return value;
  return Kernel(kernel_op::kReshape, {value}, {}, {dtype(value), std::move(dims)});
}

ValueId Emitter::Expand(ValueId value, Shape dims) {
  if (KnownEqual(dims, this->dims(value))) return value;
  return Kernel(kernel_op::kExpand, {value}, {}, {dtype(value), std::move(dims)});
}

ValueId Emitter::Transpose(ValueId value, const Dims& permutation) {
  if (!status_.ok() || std::ranges::is_sorted(permutation)) return value;
  const Shape from = dims(value);
  Shape to;
  for (const std::int64_t axis : permutation) to.push_back(from[axis]);
  return Kernel(kernel_op::kTranspose, {value}, {{"perm", permutation}}, {dtype(value), to});
}

ValueId Emitter::Slice(ValueId value, size_t axis, Dim start, Dim count, std::int64_t step) {
  SymbolicType output = type(value);
  if (!status_.ok() || (step == 1 && KnownEqual(count, output.dims[axis]))) return value;
  output.dims[axis] = count;
  return Kernel(kernel_op::kSlice, {value},
                {{"axis", static_cast<std::int64_t>(axis)}, {"step", step}}, output,
                {{"start", Shape{start}}});
}

ValueId Emitter::Cast(ValueId value, DType to) {
  if (dtype(value) == to) return value;
  return Elementwise({to == DType::kBool ? Opcode::kNotZero : Opcode::kIdentity}, {value}, to);
}

ValueId Emitter::Unrounded(ValueId value) {
  return IsFloat(dtype(value)) ? Cast(value, ComputeTypeFor(dtype(value))) : value;
}

ValueId Emitter::Elementwise(Instruction instruction, std::vector<ValueId> inputs, DType output) {
  return Formula({instruction}, std::move(inputs), output);
}

ValueId Emitter::Formula(std::vector<Instruction> steps, std::vector<ValueId> inputs,
                         DType output) {
  Shape shape;
  for (const ValueId input : inputs) {
    std::optional<Shape> joined = BroadcastDims(shape, dims(input));
    if (!joined) {
      return Fail(InvalidArgument("the shapes {} and {} do not broadcast", ToString(shape),
                                  ToString(dims(input))));
    }
    shape = *std::move(joined);
  }
  Expression expression{ComputeTypeFor(dtype(inputs.back())), inputs.size(), std::move(steps)};
  return Emit({.op = std::string(kernel_op::kElementwise),
               .inputs = std::move(inputs),
               .expression = std::move(expression)},
              {output, std::move(shape)});
}

ValueId Emitter::Assign(ValueId variable, ValueId value) {
  return EmitUpdate({.op = std::string(kernel_op::kElementwise),
                     .inputs = {variable, value},
                     .expression = {ComputeTypeFor(dtype(value)), 2, {{Opcode::kIdentity, {1}}}},
                     .in_place = 1})[0];
}

std::vector<ValueId> Emitter::Update(std::string_view op, std::vector<ValueId> inputs,
                                     size_t variables) {
  return EmitUpdate({.op = std::string(op), .inputs = std::move(inputs), .in_place = variables});
}

std::vector<ValueId> Emitter::EmitUpdate(Node node) {
  std::vector<SymbolicType> types(node.in_place);
  for (size_t i = 0; i < node.in_place && status_.ok(); ++i) {
    const ValueId variable = node.inputs[i];
    types[i] = type(variable);
    const bool is_variable = graph_.values[variable].kind == ValueKind::kVariable;
    const auto [entry, first] = is_latest_.try_emplace(variable, is_variable);
    if (std::exchange(entry->second, false)) continue;
    Fail(first ? InvalidArgument("input {} is neither a variable nor the result of an Assign", i)
               : InvalidArgument("the variable was already assigned; to assign it again, "
                                 "pass the result of that Assign"));
  }
  std::vector<ValueId> updated = EmitWithOutputs(std::move(node), types);
  for (const ValueId value : updated) is_latest_[value] = true;
  return updated;
}

std::vector<ValueId> Emitter::Kernels(std::string_view op, std::vector<ValueId> inputs,
                                      Attributes attributes,
                                      const std::vector<SymbolicType>& outputs,
                                      SizeAttributes sizes) {
  return EmitWithOutputs(KernelNode(op, std::move(inputs), std::move(attributes), std::move(sizes)),
                         outputs);
}

std::vector<ValueId> Emitter::Custom(std::string_view name, std::vector<ValueId> inputs,
                                     std::shared_ptr<const BoundCustomKernel> kernel) {
  const std::vector<SymbolicType> outputs(kernel->kernel.outputs.begin(),
                                          kernel->kernel.outputs.end());
  // The prefix keeps it apart from the kernel ops.
  return EmitWithOutputs({.op = Format("custom {}", Printable(name)),
                          .inputs = std::move(inputs),
                          .custom = std::move(kernel)},
                         outputs);
}

// A view of a constant, or a constant, so that no kernel has to make it.
ValueId Emitter::Empty(const SymbolicType& type) {
  if (Simplified(type.dims).is_fixed()) return Constant(Tensor::Allocate(type.hint()));
  return Append({.op = std::string(kernel_op::kExpand), .inputs = {Scalar(0, type.dtype)}}, type);
}

std::vector<ValueId> Emitter::EmitWithOutputs(Node node, const std::vector<SymbolicType>& outputs) {
  Check(node, outputs);
  if (!status_.ok()) return std::vector<ValueId>(outputs.size());
  GuardEmptyOperands(node, outputs);
  std::vector<ValueId> results;
  bool computes = false;
  for (const SymbolicType& output : outputs) {
    node.outputs.push_back(graph_.AddSymbolic(name_, output));
    const bool empty = IsEmpty(output.dims);
    results.push_back(empty ? Empty(output) : node.outputs.back());
    computes |= !empty;
  }
  node.name = name_;
  if (node.custom != nullptr && node.custom->has_side_effects) {
    if (last_side_effect_.valid()) node.after.push_back(last_side_effect_);
    last_side_effect_ = node.outputs[0];
    computes = true;
  }
  if (computes && !(IsSmallAndConstant(node) && Fold(node))) Append(std::move(node));
  return results;
}

void Emitter::Check(const Node& node, std::span<const SymbolicType> outputs) {
  for (const SymbolicType& output : outputs) {
    if (Status checked = output.Check(); !checked.ok()) Fail(std::move(checked));
  }
  if (graph_.nodes.size() >= kMaxNodes || graph_.values.size() >= 4 * kMaxNodes) {
    Fail(InvalidArgument("the graph expands to more than the limit of {} nodes", kMaxNodes));
  }
  Fail(CheckStorageTypes(graph_, node, outputs));
}

void Emitter::GuardEmptyOperands(const Node& node, std::span<const SymbolicType> outputs) const {
  if (graph_.symbols == nullptr || IsView(node) || node.op == kernel_op::kElementwise ||
      node.op == kernel_op::kConcat)
    return;
  const auto guard = [&](const Shape& operand) {
    for (const Dim dim : operand) {
      const auto has_it = [&](const SymbolicType& output) {
        return std::ranges::any_of(output.dims, [&](Dim own) { return KnownEqual(own, dim); });
      };
      if (!dim.is_fixed() && !std::ranges::all_of(outputs, has_it)) std::ignore = dim == 0;
    }
  };
  for (const ValueId input : node.inputs) guard(dims(input));
  for (const SymbolicType& output : outputs) guard(output.dims);
}

bool Emitter::Folds(const Node& node, const TensorType& output) {
  Bytes stored;
  Bytes broadcast;  // A kernel may need these spelt out.
  for (const ValueId input : node.inputs) {
    if (!input.valid()) continue;
    const Tensor* const data = constant(input);
    if (data == nullptr) return false;
    if (data->layout().IsDenseInSomeOrder()) {
      stored += DequantizedSize(data->type());
    } else {
      broadcast += data->type().bytes();
    }
  }
  const Bytes largest = std::max(output.bytes(), broadcast);
  if (largest <= kAlwaysFolded) return true;
  // A result much larger than what it comes from is cheaper to compute than to keep.
  if (output.bytes() > std::max(Bytes::MiB(64), stored + stored) || largest > fold_allowance_)
    return false;
  fold_allowance_ -= output.bytes();
  return true;
}

bool Emitter::IsSmallAndConstant(const Node& node) const {
  const auto small = [&](ValueId value) { return graph_.type(value).bytes() <= kAlwaysFolded; };
  return node.in_place == 0 && node.custom == nullptr && !node.inputs.empty() &&
         !graph_.IsOpen(node) && std::ranges::all_of(node.outputs, small) &&
         std::ranges::all_of(node.inputs, [&](ValueId input) {
           return !input.valid() || (constant(input) != nullptr && small(input));
         });
}

bool Emitter::Fold(const Node& node) {
  Result<std::vector<Tensor>> folded = evaluator_(graph_, node);
  for (size_t i = 0; folded.ok() && i < node.outputs.size(); ++i) {
    graph_.values[node.outputs[i]].kind = ValueKind::kConstant;
    graph_.values[node.outputs[i]].data = std::move((*folded)[i]);
  }
  // What a kernel refuses at compile time, such as an index out of range, is the model's fault.
  const Status& error = folded.status();
  if (error.code() == StatusCode::kFailed) {
    Fail(InvalidArgument("{}", error.message()));
  } else if (error.code() != StatusCode::kUnsupported) {
    Fail(error);
  }
  return folded.ok();
}

ValueId Emitter::Emit(Node node, const SymbolicType& output) {
  Check(node, {&output, 1});
  if (!status_.ok()) return {};
  if (IsEmpty(output.dims)) return Empty(output);
  GuardEmptyOperands(node, {&output, 1});
  if (graph_.symbols != nullptr &&
      (!node.open_attributes.empty() || !Simplified(output.dims).is_fixed()))
    return Append(std::move(node), output);

  TensorType fixed = output.hint();
  if (const Tensor* const data = constant(node.inputs[0]); data != nullptr && IsView(node)) {
    if (auto layout = ViewLayout(node, data->layout(), fixed.dims)) {
      return Constant(data->View(*std::move(layout)));
    }
    if (Folds(node, fixed)) return Reshape(Constant(data->Clone()), output.dims);
  }
  if (graph_.symbols != nullptr && folds_) {
    if (std::optional<SizeFolder::Numbers> elements = sizes_.Fold(node, fixed))
      return EmitOnSizes(std::move(node), fixed, *std::move(elements));
  }
  const bool folds = folds_ && !IsView(node) && Folds(node, fixed);
  const ValueId result = graph_.AddComputed(name_, std::move(fixed));
  node.name = name_;
  node.outputs = {result};
  if (folds && Fold(node)) return result;
  if (!status_.ok()) return {};
  Append(std::move(node));
  return result;
}

// Floats that are open keep their node, for the kernels that may read them.
ValueId Emitter::EmitOnSizes(Node node, const TensorType& output, SizeFolder::Numbers elements) {
  Shape values;
  for (const auto& [value, real] : elements)
    values.push_back(IsFloat(output.dtype) && !real ? Real(RealOp::kFromInteger, value) : value);
  if (!IsFloat(output.dtype)) return Sizes(values, output);
  if (values.is_fixed()) {
    const Dims bits = values.hint();
    return Cast(
        Constant(Tensor::FromBytes({DType::kFloat64, output.dims}, std::as_bytes(std::span(bits)))),
        output.dtype);
  }
  const ValueId result = Append(std::move(node), output);
  sizes_.Remember(result, std::move(elements));
  return result;
}

ValueId Emitter::Append(Node node, const SymbolicType& output) {
  const ValueId result = graph_.AddSymbolic(name_, output);
  node.name = name_;
  node.outputs = {result};
  Append(std::move(node));
  return result;
}

void Emitter::Append(Node node) {
  node.after.insert(node.after.begin(), after_.begin(), after_.end());
  const NodeId id = graph_.nodes.Add(std::move(node));
  if (graph_.symbols != nullptr) sizes_.NoteOrigin(id);
}

}  // namespace greenroom
