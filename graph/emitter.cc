#include "graph/emitter.h"

#include <algorithm>

#include "base/errors.h"
#include "graph/kernel_ops.h"

namespace greenroom {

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
  Dims shape;
  for (const ValueId input : inputs) {
    std::optional<Dims> joined = BroadcastDims(shape, dims(input));
    if (!joined) {
      return Fail(InvalidArgument("the shapes {} and {} do not broadcast", ToString(shape),
                                  ToString(dims(input))));
    }
    shape = *std::move(joined);
  }
  Expression expression{ComputeTypeFor(dtype(inputs.back())), inputs.size(), {instruction}};
  return Emit({.op = std::string(kernel_op::kElementwise),
               .inputs = std::move(inputs),
               .expression = std::move(expression)},
              {output, std::move(shape)});
}

ValueId Emitter::Assign(ValueId variable, ValueId value) {
  if (!status_.ok()) return {};
  const bool is_variable = graph_.values[variable].kind == ValueKind::kVariable;
  const auto [entry, first] = is_latest_.try_emplace(variable, is_variable);
  if (!std::exchange(entry->second, false)) {
    return Fail(first ? InvalidArgument("input 0 is neither a variable nor the result of an Assign")
                      : InvalidArgument("the variable was already assigned; to assign it again, "
                                        "pass the result of that Assign"));
  }
  const ValueId updated =
      Emit({.op = std::string(kernel_op::kElementwise),
            .inputs = {variable, value},
            .expression = {ComputeTypeFor(dtype(value)), 2, {{Opcode::kIdentity, {1}}}},
            .in_place = true},
           type(variable));
  is_latest_[updated] = true;
  return updated;
}

bool Emitter::Folds(const Node& node, const TensorType& output) {
  Bytes stored;
  Bytes broadcast;  // A kernel may need these spelt out.
  for (const ValueId input : node.inputs) {
    if (!input.valid()) continue;
    const Tensor* const data = constant(input);
    if (data == nullptr) return false;
    (data->layout().IsDenseInSomeOrder() ? stored : broadcast) += data->type().bytes();
  }
  const Bytes largest = std::max(output.bytes(), broadcast);
  if (largest <= Bytes::KiB(64)) return true;  // Shapes are computed from these.
  // A result much larger than what it comes from is cheaper to compute than to keep.
  if (output.bytes() > std::max(Bytes::MiB(64), stored + stored) || largest > fold_allowance_)
    return false;
  fold_allowance_ -= output.bytes();
  return true;
}

ValueId Emitter::Emit(Node node, TensorType output) {
  if (Status checked = output.Check(); !checked.ok()) Fail(std::move(checked));
  if (graph_.nodes.size() >= kMaxNodes || graph_.values.size() >= 4 * kMaxNodes) {
    Fail(InvalidArgument("the graph expands to more than the limit of {} nodes", kMaxNodes));
  }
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
  if (folds) {
    Result<Tensor> folded = evaluator_(graph_, node);
    if (folded.ok()) {
      graph_.values[result].kind = ValueKind::kConstant;
      graph_.values[result].data = *std::move(folded);
      return result;
    }
    // What a kernel refuses at compile time, such as an index out of range, is the model's fault.
    const Status& error = folded.status();
    if (error.code() == StatusCode::kFailed) return Fail(InvalidArgument("{}", error.message()));
    if (error.code() != StatusCode::kUnsupported) return Fail(error);
  }
  node.after = after_;
  graph_.nodes.Add(std::move(node));
  return result;
}

}  // namespace greenroom
