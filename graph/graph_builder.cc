#include "graph/graph_builder.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/errors.h"
#include "graph/ir/graph.h"
#include "graph/ir/op_def.h"
#include "graph/training/trainable.h"

namespace greenroom {

struct GraphBuilder::State {
  Graph graph;
  Status error;
  std::set<std::string> unknown_ops;
  std::vector<std::pair<ValueId, ValueId>> control_edges;
  int opset = kNewestOpset;
  size_t imported_nodes = 0;
  std::map<std::string, ValueId> imported_values;
  std::map<ValueId, ValueId> replacements;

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

  std::vector<Ref> AddNode(Node node, const std::vector<Ref>& inputs, size_t outputs) {
    if (node.name.empty()) node.name = Format("{}_{}", node.op, graph.nodes.size());
    node.opset = opset;
    if (node.def == nullptr) unknown_ops.insert(Printable(node.op));
    for (const Ref input : inputs) node.inputs.push_back(Resolve(input, /*optional=*/true));
    std::vector<Ref> results;
    for (size_t i = 0; i < outputs; ++i) {
      node.outputs.push_back(graph.AddComputed(node.name));
      results.push_back({this, node.outputs.back().index()});
    }
    graph.nodes.Add(std::move(node));
    return results;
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
  state_->replacements[state_->Resolve(value)] = state_->Resolve(replacement);
}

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
  return state_->AddNode(
      {.name = std::move(name), .op = op, .attributes = std::move(attributes), .def = FindOp(op)},
      inputs, outputs);
}

std::vector<GraphBuilder::Ref> GraphBuilder::Custom(const CustomOp& op,
                                                    const std::vector<Ref>& inputs, size_t outputs,
                                                    Attributes attributes, std::string name) {
  return state_->AddNode({.name = std::move(name),
                          .op = op.name,
                          .attributes = std::move(attributes),
                          .def = DefineCustomOp(op)},
                         inputs, outputs);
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
      for (ValueId& input : graph.nodes[NodeId(i)].inputs) {
        const auto found = state_->replacements.find(input);
        if (found != state_->replacements.end()) input = found->second;
      }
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
