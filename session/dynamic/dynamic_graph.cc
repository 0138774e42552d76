#include "session/dynamic/dynamic_graph.h"

#include <algorithm>
#include <mutex>
#include <optional>
#include <set>
#include <utility>

#include "device/collective/communicator.h"
#include "graph/flow/plan.h"
#include "graph/ir/op_def.h"
#include "scheduler/build/evaluator.h"
#include "scheduler/graph_scheduler.h"
#include "session/output_specs.h"

namespace greenroom {
namespace {

// The inputs that are left to runs.
Result<std::vector<InputSpec>> OpenInputs(const Model& model, const CompileOptions& options) {
  GR_ASSIGN(
      std::vector<InputSpec> inputs,
      NarrowInputs(model.inputs(), {options.dims, options.input_shapes, options.constant_inputs}));
  for (const InputSpec& input : inputs) {
    if (input.is_sequence && options.constant_inputs.contains(input.name))
      return InvalidArgument("input {} is a sequence, and cannot be a constant",
                             Quoted(input.name));
  }
  std::erase_if(
      inputs, [&](const InputSpec& input) { return options.constant_inputs.contains(input.name); });
  return inputs;
}

bool HasFixedShape(const InputSpec& spec) {
  return spec.has_rank && !spec.is_sequence && !spec.is_optional && !spec.key_dtype &&
         std::ranges::count(spec.dims, InputSpec::kUnknown) == 0;
}

TensorType DeclaredType(const InputSpec& spec) {
  return {spec.dtype, spec.has_rank ? spec.dims : Dims{InputSpec::kUnknown}};
}

// Parts cannot recompute or swap together, and pass their tensors through the host.
bool MayIsolate(const Devices& devices) {
  return devices.size() == 1 && devices.front()->allocator()->stats().limit == Bytes::Unlimited();
}

// Stages do not know the model's outputs, so the collectives go in before it is cut.
Status AverageOutputs(Graph& graph, const std::set<std::string>& names) {
  const std::string op = "ai.greenroom.AllReduce";
  for (const std::string& name : names) {
    const auto output = std::ranges::find(graph.outputs, name, &Graph::Output::name);
    if (output == graph.outputs.end())
      return InvalidArgument("there is no output {} to average", Quoted(name));
    const ValueId own = std::exchange(output->value, graph.AddComputed(name));
    graph.nodes.Add({.name = "exchange for " + name,
                     .op = op,
                     .inputs = {own},
                     .outputs = {output->value},
                     .attributes = {{"reduction", std::string("mean")}},
                     .def = FindOp(op),
                     .opset = kNewestOpset});
  }
  return {};
}

void DescribeStatements(const FlowBlock& block, const std::string& indent, std::string& text) {
  for (const Statement& statement : block.statements) {
    text += indent +
            (statement.stage == nullptr
                 ? statement.node.Describe()
                 : Format("a stage of {} nodes", statement.stage->nodes.size())) +
            "\n";
    for (const Statement::Body& body : statement.bodies) {
      if (&body != statement.bodies.data()) text += indent + "else\n";
      DescribeStatements(*body.block, indent + "  ", text);
    }
  }
}

}  // namespace

Result<bool> DynamicGraph::IsNeeded(const Model& model, const CompileOptions& options) {
  if (options.cached_shapes == 0) return InvalidArgument("cached_shapes must be at least 1");
  if (HasFlow(model.graph())) return true;
  if (!options.dynamic_shapes) return false;
  GR_ASSIGN(const std::vector<InputSpec> inputs, OpenInputs(model, options));
  return std::ranges::any_of(
      inputs, [](const InputSpec& spec) { return spec.decides_shapes || !HasFixedShape(spec); });
}

Result<std::unique_ptr<DynamicGraph>> DynamicGraph::Create(
    const std::shared_ptr<EngineState>& engine, const std::shared_ptr<WeightStore>& weights,
    const Devices& devices, const Model& model, const CompileOptions& options) {
  GR_ASSIGN(std::vector<InputSpec> inputs, OpenInputs(model, options));
  CompileOptions for_stages = options;
  // A later stage may still need the input, and a run need not overwrite what it is given.
  for (const std::string& name : std::exchange(for_stages.donated_inputs, {})) {
    if (std::ranges::count(inputs, name, &InputSpec::name) == 0)
      return InvalidArgument("there is no input {} to donate", Quoted(name));
  }
  GR_ASSIGN(const Evaluator evaluator, MakeEvaluator(devices.back()->device()));
  std::optional<Graph> averaged;
  if (options.data_parallel && !options.averaged_outputs.empty())
    GR_TRY(AverageOutputs(averaged.emplace(model.graph()),
                          std::exchange(for_stages.averaged_outputs, {})));
  GR_ASSIGN(auto block,
            PlanBlocks(averaged ? *averaged : model.graph(), options.constant_inputs, evaluator));
  auto graph = std::make_unique<DynamicGraph>(engine, weights, devices, std::move(block),
                                              std::move(inputs), for_stages);
  for (const InputSpec& spec : graph->executor.inputs())
    graph->inputs.push_back({spec.name, DeclaredType(spec)});
  // A graph that was built in code declares nothing of its outputs.
  const auto& declared = graph->block->output_specs;
  const std::vector<InputSpec> inferred =
      std::ranges::all_of(declared, [](const auto& spec) { return spec.has_value(); })
          ? std::vector<InputSpec>()
          : OutputSpecs(model, graph->executor.inputs(), options.constant_inputs);
  for (size_t i = 0; const std::string& name : model.output_names()) {
    const InputSpec spec =
        declared[i].value_or(inferred.empty() ? InputSpec{.has_rank = false} : inferred[i]);
    graph->outputs.push_back({name, DeclaredType(spec)});
    ++i;
  }
  for (const Value& value : model.graph().values) {
    if (value.kind == ValueKind::kVariable) graph->variables.push_back({value.name, value.type});
  }
  GR_TRY(graph->executor.Link());
  {
    const std::scoped_lock lock(weights->placing);
    weights->place_variables[graph.get()] = [own = graph.get()] { return own->PlaceVariables(); };
  }
  std::vector<Tensor> types;
  for (const InputSpec& spec : graph->executor.inputs()) {
    if (!HasFixedShape(spec)) return graph;
    GR_TRY(CheckInputType(spec, {spec.dtype, spec.dims}));
    types.emplace_back(spec.dtype, Layout::Dense(spec.dims), nullptr);
  }
  GR_TRY(graph->CompileFirstStage(types));
  return graph;
}

DynamicGraph::DynamicGraph(const std::shared_ptr<EngineState>& engine,
                           const std::shared_ptr<WeightStore>& weights, const Devices& devices,
                           std::shared_ptr<const FlowBlock> block, std::vector<InputSpec> inputs,
                           const CompileOptions& options)
    : block(std::move(block)),
      cache(engine, weights, options, *this->block, MayIsolate(devices)),
      executor(
          engine->runtime, this->block, std::move(inputs), cache, devices,
          /*takes_turns=*/options.communicator != nullptr && options.communicator->ranks() > 1),
      weights_(weights),
      variables_alone_(engine) {}

DynamicGraph::~DynamicGraph() {
  const std::scoped_lock lock(weights_->placing);
  weights_->place_variables.erase(this);
}

Status DynamicGraph::PlaceVariables() {
  const auto is_placed = [&](const TensorInfo& variable) {
    return weights_->variables.Find(variable.name).has_value();
  };
  if (std::ranges::all_of(variables, is_placed)) return {};
  Graph graph;
  for (const Value& value : block->statements.front().stage->values) {
    if (value.kind == ValueKind::kVariable) graph.values.Add(value);
  }
  graph.outputs.push_back({"nothing", graph.AddConstant("nothing", Tensor::Scalar(0))});
  const CompileOptions options;
  return variables_alone_.Compile(weights_, options, [&](GraphScheduler& scheduler) {
    return scheduler.CompileStage(std::move(graph));
  });
}

Status DynamicGraph::CompileFirstStage(const std::vector<Tensor>& inputs) {
  GR_TRY(CheckInputCount(executor.inputs(), inputs.size()));
  if (block->statements.empty() || block->statements.front().stage == nullptr) return {};
  const Statement& statement = block->statements.front();
  IdVector<RegisterId, size_t> ports(block->registers);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (block->inputs[i].valid()) ports[block->inputs[i]] = i;
  }
  std::vector<Tensor> taken;
  for (const Source& source : statement.inputs) {
    const size_t port = ports[source.place];
    const bool is_read = statement.stage->input_specs[taken.size()].decides_shapes;
    if (is_read && inputs[port].data() == nullptr) return {};
    GR_TRY(CheckInputType(executor.inputs()[port], inputs[port].type()));
    GR_ASSIGN(taken.emplace_back(), is_read ? inputs[port].Dense() : inputs[port]);
  }
  return cache.Find(*statement.stage, taken, /*whole=*/false).status();
}

std::string DynamicGraph::Describe() const {
  std::string text = "statements, of which each stage is compiled for the shapes that it meets:\n";
  DescribeStatements(*block, "  ", text);
  for (const auto& program : cache.Latest())
    text += "\n" + DescribeAsText(program->executor->program(), program->compiled.report);
  return text;
}

}  // namespace greenroom
