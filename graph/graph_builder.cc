#include "graph/graph_builder.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "base/errors.h"
#include "graph/inference/type_inference.h"
#include "graph/ir/graph.h"
#include "graph/ir/op_def.h"
#include "graph/ir/op_library.h"
#include "graph/training/trainable.h"

namespace greenroom {
namespace {

Node CustomNode(const CustomOp& op, Attributes attributes, std::string name) {
  return {.name = std::move(name),
          .op = op.name,
          .attributes = std::move(attributes),
          .def = DefineCustomOp(op)};
}

}  // namespace

struct GraphBuilder::State {
  Graph graph;
  Status error;
  std::set<std::string> unknown_ops;
  std::vector<std::pair<ValueId, ValueId>> control_edges;
  int opset = kNewestOpset;
  size_t imported_nodes = 0;
  std::map<std::string, ValueId> imported_values;
  std::map<ValueId, ValueId> replacements;
  std::optional<TypeInference> inference;  // From the first call that needs types.

  // What `node` reads for its input `value`.
  ValueId Rewired(NodeId node, ValueId value) const {
    const auto found = replacements.find(value);
    return node.index() < imported_nodes && found != replacements.end() ? found->second : value;
  }

  TypeInference& Types() {
    if (!inference)
      inference.emplace(graph, [this](NodeId node, ValueId value) { return Rewired(node, value); });
    return *inference;
  }

  ValueId Resolve(Ref ref, bool optional = false) {
    if (ref.owner_ == this) return ValueId(ref.index_);
    if (ref.owner_ != nullptr)
      error.Update(InvalidArgument("a value belongs to another GraphBuilder"));
    if (!optional) error.Update(InvalidArgument("an empty Ref stands where a value is required"));
    return {};
  }

  Ref AddStored(std::string name, ValueKind kind, Result<Tensor> data) {
    error.Update(data.status());
    const ValueId id = graph.AddConstant(std::move(name), data.ok() ? *std::move(data) : Tensor());
    graph.values[id].kind = kind;
    return {this, id.index()};
  }

  // Gives `node` its name, operands and definition. That stays null for an op that is unknown.
  Status Complete(Node& node, const std::vector<Ref>& inputs, size_t outputs) {
    if (node.name.empty()) node.name = Format("{}_{}", node.op, graph.nodes.size());
    node.opset = opset;
    for (const Ref input : inputs) node.inputs.push_back(Resolve(input, /*optional=*/true));
    for (size_t i = 0; i < outputs; ++i) node.outputs.push_back(graph.AddComputed(node.name));
    if (node.def != nullptr) return {};
    Result<std::shared_ptr<const OpDef>> def = DefinitionFor(node);
    if (!def.ok()) return def.status().In(node.Describe());
    node.def = *std::move(def);
    return {};
  }

  std::vector<Ref> Append(Node node) {
    std::vector<Ref> results;
    for (const ValueId output : node.outputs) results.push_back({this, output.index()});
    graph.nodes.Add(std::move(node));
    return results;
  }

  std::vector<Ref> AddNode(Node node, const std::vector<Ref>& inputs, size_t outputs) {
    error.Update(Complete(node, inputs, outputs));
    if (node.def == nullptr) unknown_ops.insert(Printable(node.op));
    return Append(std::move(node));
  }

  Result<std::vector<Ref>> TryNode(Node node, const std::vector<Ref>& inputs, size_t outputs) {
    GR_TRY(error);
    if (outputs == 0) return InvalidArgument("an op has at least one output");
    for (const Ref input : inputs) {
      if (input.owner_ != this && input.owner_ != nullptr)
        return InvalidArgument("a value belongs to another GraphBuilder");
    }
    const size_t values = graph.values.size();
    Status checked = CatchExceptions([&]() -> Status {
      GR_TRY(Complete(node, inputs, outputs));
      return Types().Admit(node);
    });
    if (checked.ok()) return Append(std::move(node));
    graph.values.resize(values);
    return checked;
  }
};

GraphBuilder::GraphBuilder() : state_(std::make_unique<State>()) {}
GraphBuilder::GraphBuilder(GraphBuilder&&) noexcept = default;
GraphBuilder& GraphBuilder::operator=(GraphBuilder&&) noexcept = default;
GraphBuilder::~GraphBuilder() = default;

Result<GraphBuilder> GraphBuilder::Import(const Model& model, const ImportOptions& options) {
  return CatchExceptions([&]() -> Result<GraphBuilder> {
    GraphBuilder builder;
    State& state = *builder.state_;
    Graph& graph = state.graph = model.graph();
    for (const Graph::Output& output : graph.outputs)
      state.imported_values.try_emplace(output.name, output.value);
    for (const ValueId id : graph.values.ids())
      state.imported_values.try_emplace(graph.values[id].name, id);
    graph.outputs.clear();
    graph.output_specs.clear();
    graph.precompiled = nullptr;
    if (!graph.nodes.empty())
      state.opset = std::ranges::max_element(graph.nodes, {}, &Node::opset)->opset;
    GR_TRY(MakeTrainable(graph, options.variables, options.training_mode));
    state.imported_nodes = graph.nodes.size();
    return builder;
  });
}

Result<GraphBuilder::Ref> GraphBuilder::Find(const std::string& name) const {
  const auto found = state_->imported_values.find(name);
  if (found == state_->imported_values.end())
    return InvalidArgument("the imported model has no value {}", Quoted(name));
  return Ref(state_.get(), found->second.index());
}

void GraphBuilder::Replace(Ref value, Ref replacement) {
  State& state = *state_;
  const ValueId from = state.Resolve(value);
  const ValueId to = state.Resolve(replacement);
  if (!from.valid() || !to.valid()) return;
  if (state.inference && !state.inference->Interchangeable(state.Rewired(NodeId(0), from), to))
    state.inference.reset();
  state.replacements[from] = to;
}

Result<InputSpec> GraphBuilder::TypeOf(Ref value) const {
  GR_TRY(state_->error);
  if (ValueOf(value) == nullptr) return InvalidArgument("it is no value of this builder");
  return CatchExceptions([&] { return state_->Types().TypeOf(ValueId(value.index_)); });
}

ModelMetadata& GraphBuilder::metadata() { return state_->graph.metadata; }

const Value* GraphBuilder::ValueOf(Ref ref) const {
  return ref.owner_ == state_.get() ? &state_->graph.values[ValueId(ref.index_)] : nullptr;
}

GraphBuilder::Ref GraphBuilder::Input(std::string name, DType dtype, Dims dims,
                                      std::vector<std::string> dim_names) {
  Graph& graph = state_->graph;
  if (!dim_names.empty()) dim_names.resize(dims.size());
  graph.inputs.push_back(graph.values.Add({name, ValueKind::kInput}));
  graph.input_specs.push_back({.name = std::move(name),
                               .dtype = dtype,
                               .dims = std::move(dims),
                               .dim_names = std::move(dim_names)});
  return {state_.get(), graph.inputs.back().index()};
}

GraphBuilder::Ref GraphBuilder::Constant(Result<Tensor> value) {
  return state_->AddStored(Format("constant_{}", state_->graph.values.size()), ValueKind::kConstant,
                           std::move(value));
}

GraphBuilder::Ref GraphBuilder::Variable(std::string name, Result<Tensor> initial) {
  return state_->AddStored(std::move(name), ValueKind::kVariable, std::move(initial));
}

GraphBuilder::Ref GraphBuilder::Op(const std::string& op, const std::vector<Ref>& inputs,
                                   Attributes attributes, std::string name) {
  return OpWithOutputs(op, inputs, 1, std::move(attributes), std::move(name)).front();
}

std::vector<GraphBuilder::Ref> GraphBuilder::OpWithOutputs(const std::string& op,
                                                           const std::vector<Ref>& inputs,
                                                           size_t outputs, Attributes attributes,
                                                           std::string name) {
  return state_->AddNode({.name = std::move(name), .op = op, .attributes = std::move(attributes)},
                         inputs, outputs);
}

Result<std::vector<GraphBuilder::Ref>> GraphBuilder::TryOp(const std::string& op,
                                                           const std::vector<Ref>& inputs,
                                                           size_t outputs, Attributes attributes,
                                                           std::string name) {
  return state_->TryNode({.name = std::move(name), .op = op, .attributes = std::move(attributes)},
                         inputs, outputs);
}

std::vector<GraphBuilder::Ref> GraphBuilder::Custom(const CustomOp& op,
                                                    const std::vector<Ref>& inputs, size_t outputs,
                                                    Attributes attributes, std::string name) {
  return state_->AddNode(CustomNode(op, std::move(attributes), std::move(name)), inputs, outputs);
}

Result<std::vector<GraphBuilder::Ref>> GraphBuilder::TryCustom(const CustomOp& op,
                                                               const std::vector<Ref>& inputs,
                                                               size_t outputs,
                                                               Attributes attributes,
                                                               std::string name) {
  return state_->TryNode(CustomNode(op, std::move(attributes), std::move(name)), inputs, outputs);
}

GraphBuilder::Ref GraphBuilder::Assign(Ref variable, Ref value) {
  return Op("ai.greenroom.Assign", {variable, value});
}

void GraphBuilder::RunAfter(Ref later, Ref earlier) {
  state_->control_edges.emplace_back(state_->Resolve(later), state_->Resolve(earlier));
}

void GraphBuilder::Output(std::string name, Ref value) {
  state_->graph.outputs.push_back({std::move(name), state_->Resolve(value)});
}

Result<Model> GraphBuilder::Build() const {
  GR_TRY(state_->error);
  if (!state_->unknown_ops.empty()) {
    return Unsupported("unsupported ops: {}",
                       Join(std::vector(state_->unknown_ops.begin(), state_->unknown_ops.end())));
  }
  return CatchExceptions([&]() -> Result<Model> {
    Graph graph = state_->graph;
    for (size_t i = 0; i < state_->imported_nodes; ++i) {
      for (ValueId& input : graph.nodes[NodeId(i)].inputs)
        input = state_->Rewired(NodeId(i), input);
    }
    const IdVector<ValueId, NodeId> producers = graph.Producers();
    for (const auto& [later, earlier] : state_->control_edges) {
      if (!producers[later].valid()) {
        return InvalidArgument("{} is not the result of an op, so it cannot wait for one",
                               Quoted(graph.values[later].name));
      }
      graph.nodes[producers[later]].after.push_back(earlier);
    }
    return Model::FromGraph(std::move(graph));
  });
}

}  // namespace greenroom
