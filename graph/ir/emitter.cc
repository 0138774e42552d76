#include "graph/ir/emitter.h"

#include <algorithm>

#include "base/errors.h"
#include "graph/ir/custom_op.h"
#include "graph/kernel_ops/kernel_ops.h"
#include "graph/kernel_ops/storage_types.h"

namespace greenroom {

constexpr Bytes kAlwaysFolded = Bytes::KiB(64);  // Shapes are computed from these.

void Emitter::BeginNode(std::string name, std::vector<ValueId> after) {
  name_ = std::move(name);
  after_ = std::move(after);
  std::erase_if(after_, [&](ValueId v) { return graph_.values[v].kind != ValueKind::kComputed; });
}

ValueId Emitter::Fail(Status error) {
  status_.Update(std::move(error));
  return {};
}

TensorType Emitter::type(ValueId value) const {
  return value.valid() ? graph_.type(value) : TensorType();
}

DType Emitter::dtype(ValueId value) const {
  return value.valid() ? graph_.type(value).dtype : DType::kFloat32;
}

ValueId Emitter::Constant(Result<Tensor> tensor) {
  if (!tensor.ok()) return Fail(tensor.status());
  return graph_.AddConstant(name_, *std::move(tensor));
}

ValueId Emitter::Fill(double value, const TensorType& type) {
  return Expand(Constant(Tensor::Scalar(value, type.dtype)), type.dims);
}

ValueId Emitter::Kernel(std::string_view op, std::vector<ValueId> inputs, Attributes attributes,
                        TensorType output) {
  return Emit(
      {.op = std::string(op), .inputs = std::move(inputs), .attributes = std::move(attributes)},
      std::move(output));
}

ValueId Emitter::Reshape(ValueId value, Dims dims) {
  if (dims == this->dims(value)) return value;
  return Kernel(kernel_op::kReshape, {value}, {}, {dtype(value), std::move(dims)});
}

ValueId Emitter::Expand(ValueId value, Dims dims) {
  if (dims == this->dims(value)) return value;
  return Kernel(kernel_op::kExpand, {value}, {}, {dtype(value), std::move(dims)});
}

ValueId Emitter::Transpose(ValueId value, const Dims& permutation) {
  if (!status_.ok() || std::ranges::is_sorted(permutation)) return value;
  return Kernel(kernel_op::kTranspose, {value}, {{"perm", permutation}},
                {dtype(value), Layout::Dense(dims(value)).Transposed(permutation).dims});
}

ValueId Emitter::Slice(ValueId value, size_t axis, std::int64_t start, std::int64_t count,
                       std::int64_t step) {
  TensorType output = type(value);
  if (!status_.ok() || (count == output.dims[axis] && step == 1)) return value;
  output.dims[axis] = count;
  return Kernel(kernel_op::kSlice, {value},
                {{"axis", static_cast<std::int64_t>(axis)}, {"start", start}, {"step", step}},
                std::move(output));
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
  Dims shape;
  for (const ValueId input : inputs) {
    std::optional<Dims> joined = BroadcastDims(shape, dims(input));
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
  std::vector<TensorType> types(node.in_place);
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
  std::vector<ValueId> updated = EmitUnfolded(std::move(node), types);
  for (const ValueId value : updated) is_latest_[value] = true;
  return updated;
}

std::vector<ValueId> Emitter::Kernels(std::string_view op, std::vector<ValueId> inputs,
                                      Attributes attributes,
                                      const std::vector<TensorType>& outputs) {
  return EmitUnfolded(
      {.op = std::string(op), .inputs = std::move(inputs), .attributes = std::move(attributes)},
      outputs);
}

std::vector<ValueId> Emitter::Custom(std::string_view name, std::vector<ValueId> inputs,
                                     std::shared_ptr<const BoundCustomKernel> kernel) {
  const std::vector<TensorType> outputs = kernel->kernel.outputs;
  // The prefix keeps it apart from the kernel ops.
  return EmitUnfolded({.op = Format("custom {}", Printable(name)),
                       .inputs = std::move(inputs),
                       .custom = std::move(kernel)},
                      outputs);
}

// An empty output reaches its readers as a constant, as everywhere.
std::vector<ValueId> Emitter::EmitUnfolded(Node node, const std::vector<TensorType>& outputs) {
  for (const TensorType& output : outputs) CheckLimits(output);
  Fail(CheckStorageTypes(graph_, node, outputs));
  if (!status_.ok()) return std::vector<ValueId>(outputs.size());
  std::vector<ValueId> results;
  bool computes = false;
  for (const TensorType& output : outputs) {
    node.outputs.push_back(graph_.AddComputed(name_, output));
    const bool empty = ElementCount(output.dims) == 0;
    results.push_back(empty ? Constant(Tensor::Allocate(output)) : node.outputs.back());
    computes |= !empty;
  }
  node.name = name_;
  node.after = after_;
  if (node.custom != nullptr && node.custom->has_side_effects) {
    if (last_side_effect_.valid()) node.after.push_back(last_side_effect_);
    last_side_effect_ = node.outputs[0];
    computes = true;
  }
  if (computes && !(IsSmallAndConstant(node) && Fold(node))) graph_.nodes.Add(std::move(node));
  return results;
}

void Emitter::CheckLimits(const TensorType& output) {
  if (Status checked = output.Check(); !checked.ok()) Fail(std::move(checked));
  if (graph_.nodes.size() >= kMaxNodes || graph_.values.size() >= 4 * kMaxNodes) {
    Fail(InvalidArgument("the graph expands to more than the limit of {} nodes", kMaxNodes));
  }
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
         std::ranges::all_of(node.outputs, small) &&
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

ValueId Emitter::Emit(Node node, TensorType output) {
  CheckLimits(output);
  Fail(CheckStorageTypes(graph_, node, {&output, 1}));
  if (!status_.ok()) return {};
  if (ElementCount(output.dims) == 0) return Constant(Tensor::Allocate(output));

  if (const Tensor* const data = constant(node.inputs[0]); data != nullptr && IsView(node)) {
    if (auto layout = ViewLayout(node, data->layout(), output.dims)) {
      return Constant(data->View(*std::move(layout)));
    }
    if (Folds(node, output)) return Reshape(Constant(data->Clone()), output.dims);
  }
  const bool folds = !IsView(node) && Folds(node, output);
  const ValueId result = graph_.AddComputed(name_, std::move(output));
  node.name = name_;
  node.outputs = {result};
  if (folds && Fold(node)) return result;
  if (!status_.ok()) return {};
  node.after = after_;
  graph_.nodes.Add(std::move(node));
  return result;
}

}  // namespace greenroom
