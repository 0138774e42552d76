#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "base/function_ref.h"
#include "base/status.h"
#include "graph/ir/evaluator.h"
#include "graph/ir/graph.h"
#include "graph/ir/size_folder.h"

namespace greenroom {

// What a graph is lowered for.
struct Target {
  int ranks = 1;                       // How many processes take part in its collectives.
  bool has_quantized_kernels = false;  // Those of quantized_ops.h.
};

// Appends kernel ops to a graph, and folds those whose inputs are constants or sizes.
//
// A result that is empty in some runs needs no guard, since its kernel is then left out. An operand
// that can be empty while the results are not gets one, except in Concat.
//
// The first error is kept and turns every later call into one that returns an invalid id, so a
// definition can chain calls and check once. An invalid id has the type of a scalar.
class Emitter {
 public:
  Emitter(Graph& graph, Evaluator evaluator, Target target = {})
      : graph_(graph), evaluator_(std::move(evaluator)), target_(target) {}
  Emitter(const Emitter&) = delete;
  Emitter& operator=(const Emitter&) = delete;

  // From now on, a result that is empty at the hints is guarded to be so.
  void GuardEmptyResults() { guards_empties_ = true; }
  bool IsEmpty(const Shape& dims) const;

  const Graph& graph() const { return graph_; }
  const Target& target() const { return target_; }
  int ranks() const { return target_.ranks; }

  // What `emit` gives, but if `weights` is a constant matrix, with no kernel folded. Quantised
  // weights then stay small, until a pass knows what reads them.
  ValueId WithoutFoldingWeights(ValueId weights, FunctionRef<ValueId()> emit);

  // What is emitted from now on takes the name and the control edges of this node.
  void BeginNode(std::string name, std::vector<ValueId> after);
  void Rename(std::string name) { name_ = std::move(name); }

  // Folded results lie on the host until compilation ends, outside any budget. So the large ones
  // may take 256 MiB in all, plus twice the constants that the model stores, which are reported
  // here.
  void NoteStoredConstant(Bytes size) { fold_allowance_ += size + size; }

  const Status& status() const { return status_; }
  ValueId Fail(Status error);

  // By value, because emitting moves the graph's values.
  SymbolicType type(ValueId value) const { return {dtype(value), dims(value)}; }
  DType dtype(ValueId value) const;
  Shape dims(ValueId value) const { return value.valid() ? graph_.shape(value) : Shape(); }
  const Tensor* constant(ValueId value) const { return graph_.constant(value); }
  const SizeFolder& sizes() const { return sizes_; }

  ValueId Constant(Result<Tensor> tensor);
  ValueId Fill(double value, const SymbolicType& type);
  ValueId Scalar(double value, DType dtype) { return Fill(value, {dtype, {}}); }
  // A tensor of integers or bool, whose elements are `values`.
  ValueId Sizes(const Shape& values, const TensorType& type);

  // The caller has checked the arguments of these. `sizes` are further attributes.
  ValueId Kernel(std::string_view op, std::vector<ValueId> inputs, Attributes attributes,
                 const SymbolicType& output, SizeAttributes sizes = {});
  // A kernel op with several outputs. It is folded only if all its operands are small.
  std::vector<ValueId> Kernels(std::string_view op, std::vector<ValueId> inputs,
                               Attributes attributes, const std::vector<SymbolicType>& outputs,
                               SizeAttributes sizes = {});
  std::vector<ValueId> Custom(std::string_view name, std::vector<ValueId> inputs,
                              std::shared_ptr<const BoundCustomKernel> kernel);
  ValueId Reshape(ValueId value, Shape dims);
  ValueId Expand(ValueId value, Shape dims);
  ValueId Transpose(ValueId value, const Dims& permutation);
  ValueId Slice(ValueId value, size_t axis, Dim start, Dim count, std::int64_t step = 1);
  ValueId Cast(ValueId value, DType to);
  // A 16-bit float as float32, for an op of several steps, between which it would round or
  // overflow.
  ValueId Unrounded(ValueId value);

  // Checks that the inputs broadcast. It computes in a type that holds the last input's.
  ValueId Elementwise(Instruction instruction, std::vector<ValueId> inputs, DType output);
  // Likewise for several steps, with no rounding and no tensor between them. Registers are numbered
  // as in an Expression.
  ValueId Formula(std::vector<Instruction> steps, std::vector<ValueId> inputs, DType output);
  // Overwrites `variable`, which must be the latest value of one, and returns the new value.
  ValueId Assign(ValueId variable, ValueId value);
  // A kernel op that likewise overwrites its first `variables` inputs.
  std::vector<ValueId> Update(std::string_view op, std::vector<ValueId> inputs, size_t variables);

 private:
  void Check(const Node& node, std::span<const SymbolicType> outputs);
  void GuardEmptyOperands(const Node& node, std::span<const SymbolicType> outputs) const;
  ValueId Empty(const SymbolicType& type);
  std::vector<ValueId> EmitWithOutputs(Node node, const std::vector<SymbolicType>& outputs);
  std::vector<ValueId> EmitUpdate(Node node);
  ValueId Emit(Node node, const SymbolicType& output);
  ValueId EmitOnSizes(Node node, const TensorType& output, SizeFolder::Numbers elements);
  ValueId Append(Node node, const SymbolicType& output);
  void Append(Node node);
  bool Folds(const Node& node, const TensorType& output);
  bool IsSmallAndConstant(const Node& node) const;
  // Turns the outputs into constants, unless the evaluator leaves the node for run time.
  bool Fold(const Node& node);

  Graph& graph_;
  Evaluator evaluator_;
  SizeFolder sizes_{graph_, evaluator_};
  Target target_;
  bool folds_ = true;
  bool guards_empties_ = false;
  Status status_;
  Bytes fold_allowance_ = Bytes::MiB(256);
  std::string name_;
  std::vector<ValueId> after_;
  ValueId last_side_effect_;
  std::map<ValueId, bool> is_latest_;  // For the values that Assign has read or made.
};

}  // namespace greenroom
