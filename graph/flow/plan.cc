#include "graph/flow/plan.h"

#include <algorithm>
#include <limits>

#include "graph/flow/check_statements.h"
#include "graph/flow/cut.h"
#include "graph/flow/prepare.h"
#include "graph/gradients/backward.h"
#include "graph/ir/op_context.h"
#include "graph/ir/validate.h"
#include "graph/passes/flow_unroller.h"

namespace greenroom {
namespace {

bool HasGradients(const Graph& graph) {
  return std::ranges::count(graph.nodes, kGradientOp, &Node::op) > 0;
}

// When a value is there, counted in stages that are over.
struct Arrival {
  size_t for_kernels = 0;
  size_t for_host = 0;
  // It follows from constants and shapes, so that compilation has it as soon as kernels would.
  bool folds = false;

  size_t for_compilation() const { return folds ? for_kernels : for_host; }
};

// Arithmetic on such an input is folded, so that it need not be a stage of its own.
bool HoldsSizes(const InputSpec& spec) {
  if (!spec.decides_shapes || !spec.has_rank || spec.dims.size() > 1) return false;
  return spec.dims.empty() ||
         (IsInteger(spec.dtype) && spec.dims[0] >= 0 && spec.dims[0] <= std::int64_t{2 * kMaxRank});
}

void DelayWeights(const Graph& graph, IdVector<NodeId, size_t>& positions) {
  constexpr size_t kUnread = std::numeric_limits<size_t>::max();
  IdVector<ValueId, size_t> first_read(graph.values.size(), kUnread);
  for (size_t i = graph.nodes.size(); i-- > 0;) {
    const Node& node = graph.nodes[NodeId(i)];
    size_t& position = positions[NodeId(i)];
    if (DequantizesWeights(graph, node) && node.outputs.size() == 1 && node.outputs[0].valid()) {
      const size_t read = first_read[node.outputs[0]];
      if (read != kUnread && read % 2 == 1) position = read;
    }
    Node::ForEachDependency(node,
                            [&](ValueId v) { first_read[v] = std::min(first_read[v], position); });
  }
}

// Each node goes as early as it can. Stage i is at position 2i + 1, and the host's statements
// between.
IdVector<NodeId, size_t> EarliestPositions(const Graph& graph, bool is_model) {
  IdVector<ValueId, Arrival> arrivals(graph.values.size());
  for (const ValueId id : graph.values.ids()) arrivals[id].folds = graph.constant(id) != nullptr;
  for (size_t i = 0; is_model && i < graph.inputs.size(); ++i)
    arrivals[graph.inputs[i]].folds = HoldsSizes(graph.input_specs[i]);
  IdVector<NodeId, size_t> positions;
  positions.reserve(graph.nodes.size());
  size_t last_effect = 0;
  for (const Node& node : graph.nodes) {
    const OpDef& def = *node.def;
    const bool on_host = def.kind == OpDef::Kind::kFlow;
    const bool has_effects = HasEffects(node);
    size_t stage = has_effects ? (last_effect + (on_host ? 1 : 0)) / 2 : 0;
    bool folds = def.kind == OpDef::Kind::kPure;
    for (const ValueId value : node.after)
      stage = std::max(stage, on_host ? arrivals[value].for_host : arrivals[value].for_kernels);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (!node.inputs[i].valid()) continue;
      const Arrival& input = arrivals[node.inputs[i]];
      if (on_host) {
        stage = std::max(stage, input.for_host);
      } else if (def.IsStatic(i)) {
        stage = std::max(stage, input.for_compilation());
      } else {
        stage = std::max(stage, input.for_kernels);
        folds &= input.folds || def.reads_only_shapes;
      }
    }
    for (const ValueId output : node.outputs) {
      if (output.valid()) arrivals[output] = {stage, on_host ? stage : stage + 1, folds};
    }
    positions.Add(2 * stage + (on_host ? 0 : 1));
    if (has_effects) last_effect = positions.back();
  }
  DelayWeights(graph, positions);
  return positions;
}

FlowBlock AsOneStage(Graph graph) {
  MarkInputsThatDecideShapes(graph);
  FlowBlock block{
      .input_specs = graph.input_specs, .output_specs = graph.output_specs, .is_one_stage = true};
  block.output_specs.resize(graph.outputs.size());
  Statement& statement = block.statements.emplace_back();
  while (block.inputs.size() < graph.inputs.size()) {
    block.inputs.emplace_back(block.registers++);
    statement.inputs.push_back({block.inputs.back(), true});
  }
  while (block.outputs.size() < graph.outputs.size()) {
    statement.outputs.emplace_back(block.registers++);
    block.outputs.push_back({statement.outputs.back(), true});
  }
  statement.stage = std::make_shared<Graph>(std::move(graph));
  return block;
}

// For a graph whose subgraphs are unrolled, and so are not prepared on their own.
void AddRunCountersThroughout(Graph& graph) {
  AddRunCounters(graph);
  for (Node& node : graph.nodes) {
    for (Subgraph& body : node.subgraphs) {
      auto own = std::make_shared<Graph>(*body.graph);
      AddRunCountersThroughout(*own);
      body.graph = std::move(own);
    }
  }
}

void MakeConstant(Graph& graph, ValueId input, const Tensor& data) {
  Value& value = graph.values[input];
  value = {value.name, ValueKind::kConstant, data.type(), data};
}

struct Folding {
  const Evaluator& evaluator;
  Bytes allowance = Bytes::Unlimited();
};

Status Prepare(Graph& graph, Folding& folding) {
  AddRunCounters(graph);
  BypassIdentities(graph);
  DropUnusedNodes(graph);
  GR_TRY(SplitMeasuredNodes(graph));
  FoldConstantNodes(graph, folding.evaluator, folding.allowance);
  DropUnusedNodes(graph);
  return {};
}

Result<std::shared_ptr<const FlowBlock>> WithBodies(FlowBlock block, Folding& folding);

// The constants that it captures move inside, where kernels can pack them.
Result<Statement::Body> PlanBody(const Subgraph& body, std::vector<Source>& inputs,
                                 Folding& folding) {
  Graph graph = *body.graph;
  if (HasVariables(graph)) return Unsupported("a subgraph cannot have variables");
  if (HasGradients(graph)) return Unsupported("a subgraph cannot have gradients");
  for (size_t i = 0; i < body.captures; ++i) {
    std::optional<Tensor>& constant = inputs[body.first_capture + i].constant;
    if (!constant) continue;
    MakeConstant(graph, graph.inputs[graph.inputs.size() - body.captures + i], *constant);
    constant.reset();
  }
  GR_TRY(Prepare(graph, folding));
  GR_ASSIGN(auto block,
            WithBodies(CutAt(graph, EarliestPositions(graph, /*is_model=*/false)), folding));
  return Statement::Body{std::move(block), body.first_capture, body.captures};
}

Result<std::shared_ptr<const FlowBlock>> WithBodies(FlowBlock block, Folding& folding) {
  const auto complete = [&](Statement& statement) -> Status {
    for (const Subgraph& body : std::exchange(statement.node.subgraphs, {})) {
      GR_ASSIGN(statement.bodies.emplace_back(), PlanBody(body, statement.inputs, folding));
    }
    return CheckStatement(statement);
  };
  for (Statement& statement : block.statements) {
    if (statement.kind == Statement::Kind::kStage) continue;
    if (const Status status = complete(statement); !status.ok())
      return status.In(statement.node.Describe());
  }
  return std::make_shared<const FlowBlock>(std::move(block));
}

}  // namespace

bool HasFlow(const Graph& model) {
  return !std::ranges::all_of(model.input_specs, &InputSpec::is_tensor) ||
         std::ranges::any_of(model.nodes, [](const Node& node) {
           return node.def->kind == OpDef::Kind::kFlow || node.def->measure;
         });
}

Result<std::shared_ptr<const FlowBlock>> PlanBlocks(const Graph& model,
                                                    const std::map<std::string, Tensor>& constants,
                                                    const Evaluator& evaluator) {
  Graph graph = model;
  graph.inputs.clear();
  graph.input_specs.clear();
  for (size_t i = 0; i < model.inputs.size(); ++i) {
    if (const auto found = constants.find(model.input_specs[i].name); found != constants.end()) {
      GR_ASSIGN(const Tensor copy, found->second.Clone());
      MakeConstant(graph, model.inputs[i], copy);
    } else {
      graph.inputs.push_back(model.inputs[i]);
      graph.input_specs.push_back(model.input_specs[i]);
    }
  }
  if (MustBeOneProgram(graph)) {
    if (const auto input = std::ranges::find_if_not(graph.input_specs, &InputSpec::is_tensor);
        input != graph.input_specs.end()) {
      return Unsupported(
          "input {} is no tensor, as those of a model with variables or gradients must be",
          Quoted(input->name));
    }
    AddRunCountersThroughout(graph);
    return std::make_shared<const FlowBlock>(AsOneStage(std::move(graph)));
  }
  Folding folding{evaluator};
  GR_TRY(Prepare(graph, folding));
  const IdVector<NodeId, size_t> positions = EarliestPositions(graph, /*is_model=*/true);
  if (!HasFlow(graph) && std::ranges::all_of(positions, [](size_t at) { return at == 1; }))
    return std::make_shared<const FlowBlock>(AsOneStage(std::move(graph)));
  // Each subgraph has the limits of a graph on folding, and all of them together have this one.
  folding.allowance = Bytes::MiB(1024);
  return WithBodies(CutAt(graph, positions), folding);
}

}  // namespace greenroom
