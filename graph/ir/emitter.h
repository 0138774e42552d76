#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "base/status.h"
#include "graph/ir/graph.h"

namespace greenroom {

// Computes the outputs of `node`, a kernel op of `graph` whose inputs are all constants. It returns
// kUnsupported to leave the node for run time.
using Evaluator = std::function<Result<std::vector<Tensor>>(const Graph& graph, const Node& node)>;

// Appends kernel ops to a graph, and folds those whose inputs are constant.
//
// The first error is kept and turns every later call into one that returns an invalid id, so a
// definition can chain calls and check once. An invalid id has the type of a scalar.
class Emitter {
 public:
  Emitter(Graph& graph, Evaluator evaluator, int ranks = 1)
      : graph_(graph), evaluator_(std::move(evaluator)), ranks_(ranks) {}

  // How many processes take part in the graph's collectives.
  int ranks() const { return ranks_; }

  // What is emitted from now on takes the name and the control edges of this node.
  void BeginNode(std::string name, std::vector<ValueId> after);

  // Folded results lie on the host until compilation ends, outside any budget. So the large ones
  // may take 256 MiB in all, plus twice the constants that the model stores, which are reported
  // here.
  void NoteStoredConstant(Bytes size) { fold_allowance_ += size + size; }

  const Status& status() const { return status_; }
  ValueId Fail(Status error);

  // By value, because emitting moves the graph's values.
  TensorType type(ValueId value) const;
  DType dtype(ValueId value) const;
  Dims dims(ValueId value) const { return type(value).dims; }
  const Tensor* constant(ValueId value) const { return graph_.constant(value); }

  ValueId Constant(Result<Tensor> tensor);
  ValueId Fill(double value, const TensorType& type);
  ValueId Scalar(double value, DType dtype) { return Fill(value, {dtype, {}}); }

  // The caller has checked the arguments of these.
  ValueId Kernel(std::string_view op, std::vector<ValueId> inputs, Attributes attributes,
                 TensorType output);
  // A kernel op with several outputs. It is folded only if all its operands are small.
  std::vector<ValueId> Kernels(std::string_view op, std::vector<ValueId> inputs,
                               Attributes attributes, const std::vector<TensorType>& outputs);
  std::vector<ValueId> Custom(std::string_view name, std::vector<ValueId> inputs,
                              std::shared_ptr<const BoundCustomKernel> kernel);
  ValueId Reshape(ValueId value, Dims dims);
  ValueId Expand(ValueId value, Dims dims);
  ValueId Transpose(ValueId value, const Dims& permutation);
  ValueId Slice(ValueId value, size_t axis, std::int64_t start, std::int64_t count,
                std::int64_t step = 1);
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
  void CheckLimits(const TensorType& output);
  std::vector<ValueId> EmitUnfolded(Node node, const std::vector<TensorType>& outputs);
  std::vector<ValueId> EmitUpdate(Node node);
  ValueId Emit(Node node, TensorType output);
  bool Folds(const Node& node, const TensorType& output);
  bool IsSmallAndConstant(const Node& node) const;
  // Turns the outputs into constants, unless the evaluator leaves the node for run time.
  bool Fold(const Node& node);

  Graph& graph_;
  Evaluator evaluator_;
  int ranks_;
  Status status_;
  Bytes fold_allowance_ = Bytes::MiB(256);
  std::string name_;
  std::vector<ValueId> after_;
  ValueId last_side_effect_;
  std::map<ValueId, bool> is_latest_;  // For the values that Assign has read or made.
};

}  // namespace greenroom
