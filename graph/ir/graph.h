// The graph, in static single assignment form.
//
// A Model's graph holds ONNX ops, and only its constants and variables have types. Specialize turns
// it into a kernel graph: every value has a type, and every node is a view or one of the kernel ops
// of kernel_ops.h.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/id.h"
#include "graph/ir/attributes.h"
#include "graph/ir/expression.h"
#include "graph/ir/model.h"
#include "graph/shape/dim.h"
#include "graph/tensor/tensor.h"

namespace greenroom {

struct BoundCustomKernel;
struct Graph;
struct OpDef;
struct Precompiled;
class Symbols;
using ValueId = Id<struct ValueTag>;
using NodeId = Id<struct NodeTag>;

inline constexpr size_t kMaxNodes = 5'000'000;

enum class ValueKind : std::uint8_t { kComputed, kInput, kConstant, kVariable };

struct Value {
  std::string name;
  ValueKind kind = ValueKind::kComputed;
  TensorType type;             // With the hints of the sizes that are open.
  std::optional<Tensor> data;  // A constant's value, or a variable's first.
  Shape open_dims;             // Empty if none is.

  void SetType(const SymbolicType& symbolic);
};

// Attributes that are lists of sizes.
using SizeAttributes = std::vector<std::pair<std::string, Shape>>;

// A branch of an If or the body of a loop. Its last `captures` inputs stand for values of the scope
// around it, which are the node's inputs from `first_capture` on.
struct Subgraph {
  std::shared_ptr<const Graph> graph;
  size_t first_capture = 0;
  size_t captures = 0;
};

struct Node {
  std::string name;
  std::string op;
  std::vector<ValueId> inputs;  // An invalid id is an optional input that was left out.
  std::vector<ValueId> outputs;
  std::vector<ValueId> after;  // Control edges: the node starts once these are computed.
  Attributes attributes;

  // In a Model's graph.
  std::shared_ptr<const OpDef> def;
  int opset = 0;
  std::vector<Subgraph> subgraphs;

  // In a kernel graph.
  Expression expression;           // The work of an Elementwise node, or the epilogue of a product.
  SizeAttributes open_attributes;  // `attributes` has their hints.
  // This many leading outputs each overwrite the input at their index: a variable's current value.
  size_t in_place = 0;
  std::shared_ptr<const BoundCustomKernel> custom;  // The host's kernel, if it is a custom op.

  // Whether it runs even if nothing reads its outputs.
  bool HasSideEffects() const;

  // The attributes of a kernel op, which are always present.
  std::int64_t Int(std::string_view key) const { return Get<std::int64_t>(key); }
  float Float(std::string_view key) const { return Get<float>(key); }
  const Dims& Ints(std::string_view key) const { return Get<Dims>(key); }
  Shape Sizes(std::string_view key) const;
  const Tensor& Table(std::string_view key) const { return Get<Tensor>(key); }

  std::string OpLabel() const;   // Conv+Add+Relu
  std::string Describe() const;  // node "layer1.conv" (Conv+Add+Relu)

  // Calls `visit` with a reference to each data and control input.
  template <class Self, class Visitor>
  static void ForEachDependency(Self& node, const Visitor& visit) {
    for (auto& value : node.inputs) {
      if (value.valid()) visit(value);
    }
    for (auto& value : node.after) visit(value);
  }

 private:
  template <class T>
  const T& Get(std::string_view key) const {
    return std::get<T>(attributes.find(key)->second);
  }
};

struct Graph {
  struct Output {
    std::string name;
    ValueId value;
  };

  IdVector<ValueId, Value> values;
  IdVector<NodeId, Node> nodes;  // In an order that can run, once validated.
  std::vector<ValueId> inputs;
  std::vector<InputSpec> input_specs;         // One for each of `inputs`.
  std::vector<std::string> defaulted_inputs;  // As in Model.
  std::vector<Output> outputs;
  // Empty, or one for each of `outputs`, as far as a file declares them.
  std::vector<std::optional<InputSpec>> output_specs;
  std::shared_ptr<Symbols> symbols;                // Of a kernel graph's open sizes, or null.
  std::shared_ptr<const Precompiled> precompiled;  // Null unless it is a saved executable's.
  ModelMetadata metadata;

  // Hints may choose among rewrites. Whether one is right must be asked of the shapes.
  const TensorType& type(ValueId value) const { return values[value].type; }
  Shape shape(ValueId value) const;
  SymbolicType symbolic_type(ValueId value) const { return {type(value).dtype, shape(value)}; }
  bool is_open(ValueId value) const { return value.valid() && !values[value].open_dims.empty(); }
  // Whether that is known.
  bool SameShape(ValueId a, ValueId b) const;
  bool SameType(ValueId a, ValueId b) const {
    return type(a).dtype == type(b).dtype && SameShape(a, b);
  }
  // Whether a size of its operands or attributes is.
  bool IsOpen(const Node& node) const;
  // Guards every open size of the node to its hint.
  void Fix(const Node& node) const;
  // Null unless `value` is a constant.
  const Tensor* constant(ValueId value) const;

  ValueId AddConstant(std::string name, Tensor data);
  ValueId AddComputed(std::string name, TensorType type = {});
  ValueId AddSymbolic(std::string name, const SymbolicType& type);

  IdVector<ValueId, NodeId> Producers() const;
  // How many data edges, control edges and graph outputs name each value.
  IdVector<ValueId, std::uint32_t> UseCounts() const;
};

bool HasVariables(const Graph& graph);
// Among the values that have types, the inputs and the attributes.
bool HasStrings(const Graph& graph);

}  // namespace greenroom
