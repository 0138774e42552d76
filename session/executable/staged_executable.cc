// The executable of a model whose sizes are open, or which has several stages.

#include <algorithm>
#include <mutex>
#include <optional>
#include <set>
#include <utility>

#include "actors/flow/flow_executor.h"
#include "device/collective/communicator.h"
#include "graph/flow/plan.h"
#include "graph/ir/op_def.h"
#include "scheduler/build/evaluator.h"
#include "session/executable/executable.h"
#include "session/executable/stage_table.h"
#include "session/output_specs.h"

namespace greenroom {
namespace {

TensorType DeclaredType(const InputSpec& spec) {
  return {spec.dtype, spec.has_rank ? spec.dims : Dims{InputSpec::kUnknown}};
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

// Inputs without storage, with each open size at one end of its range, if all have one.
std::optional<std::vector<Tensor>> AtEnd(const std::vector<InputSpec>& specs,
                                         std::int64_t DimRange::* end) {
  std::vector<Tensor> inputs;
  for (const InputSpec& spec : specs) {
    if (!spec.has_rank || spec.is_sequence || spec.is_optional) return std::nullopt;
    Dims dims = spec.dims;
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      if (dims[axis] != InputSpec::kUnknown) continue;
      if (spec.ranges.empty() || !spec.ranges[axis].is_bounded()) return std::nullopt;
      dims[axis] = spec.ranges[axis].*end;
    }
    inputs.emplace_back(spec.dtype, Layout{dims, Dims(dims.size())}, nullptr);
  }
  return inputs;
}

class StagedExecutable final : public Executable {
 public:
  StagedExecutable(ProgramContext context, std::shared_ptr<const FlowBlock> block,
                   const std::vector<InputSpec>& inputs, KeptWeights weights)
      : context_(std::move(context)),
        block_(std::move(block)),
        stages_(context_, *block_, inputs, std::move(weights)),
        flow_(context_.engine->runtime, block_, inputs, stages_, context_.devices,
              /*takes_turns=*/context_.options.communicator != nullptr &&
                  context_.options.communicator->ranks() > 1) {}
  StagedExecutable(const StagedExecutable&) = delete;
  StagedExecutable& operator=(const StagedExecutable&) = delete;
  ~StagedExecutable() override {
    const std::scoped_lock lock(context_.weights->placing);
    context_.weights->place_variables.erase(this);
  }

  Status Open(const Model& model) {
    ListPorts(model);
    GR_TRY(flow_.Link());
    {
      const std::scoped_lock lock(context_.weights->placing);
      context_.weights->place_variables[this] = [this] { return PlaceVariables(); };
    }
    const auto largest = AtEnd(flow_.inputs(), &DimRange::highest);
    Status compiled = largest ? Prepare(*largest) : Status();
    if (compiled.code() != StatusCode::kInvalidArgument || context_.options.dim_ranges.empty())
      return compiled;
    // The upper ends need not go together, as when one size is the sum of two others.
    Status smallest = Prepare(AtEnd(flow_.inputs(), &DimRange::lowest).value_or(*largest));
    if (smallest.code() == StatusCode::kOutOfMemory) return smallest;
    return smallest.ok() && stages_.CoversRanges(first_stage())
               ? smallest
               : compiled.In("at the upper ends of the ranges");
  }

  // A queue's batches may each need another program, so the flow's actors take those runs too.
  void Submit(const std::shared_ptr<Run>& run) override {
    if (!block_->is_one_stage || run->queue != nullptr) return flow_.Submit(run);
    const auto executor = context_.engine->Guarded([&] { return Route(*run); });
    if (executor.ok()) return (*executor)->Submit(run);
    run->Fail(executor.status());
    Publish(context_.engine->runtime, *run);
  }

  Status Prepare(const std::vector<Tensor>& inputs) override {
    GR_TRY(CheckInputCount(flow_.inputs(), inputs.size()));
    if (block_->statements.empty() || block_->statements.front().stage == nullptr) return {};
    IdVector<RegisterId, size_t> ports(block_->registers);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (block_->inputs[i].valid()) ports[block_->inputs[i]] = i;
    }
    std::vector<Tensor> taken;
    for (const Source& source : block_->statements.front().inputs) {
      const size_t port = ports[source.place];
      const bool is_read = first_stage().input_specs[taken.size()].decides_shapes;
      if (is_read && inputs[port].data() == nullptr) return {};
      GR_TRY(CheckInputType(flow_.inputs()[port], inputs[port].type()));
      GR_ASSIGN(taken.emplace_back(), is_read ? inputs[port].Dense() : inputs[port]);
    }
    return stages_.Resize(first_stage(), taken).status();
  }

  void Trim() override { stages_.Shrink(1); }
  size_t compilations() const override { return stages_.compilations(); }
  PlannedPrograms Latest() const override { return stages_.Latest(); }
  PlannedPrograms All() const override { return stages_.All(); }

  std::string Describe() const override {
    std::string text = "Statements\n";
    DescribeStatements(*block_, "  ", text);
    return text + stages_.Describe();
  }

 private:
  const Graph& first_stage() const { return *block_->statements.front().stage; }

  void ListPorts(const Model& model) {
    for (size_t i = 0; const InputSpec& spec : flow_.inputs()) {
      ports_.inputs.push_back({spec.name, DeclaredType(spec)});
      // A sole stage has the same inputs, and knows which of their readers were dropped as unused.
      ports_.decide_shapes.push_back(
          (block_->is_one_stage ? block_->input_specs[i] : spec).decides_shapes);
      ++i;
    }
    // A graph that was built in code declares nothing of its outputs.
    const auto& declared = block_->output_specs;
    const std::vector<InputSpec> inferred =
        std::ranges::all_of(declared, [](const auto& spec) { return spec.has_value(); })
            ? std::vector<InputSpec>()
            : OutputSpecs(model, flow_.inputs(), context_.options.constant_inputs);
    for (size_t i = 0; const std::string& name : model.output_names()) {
      const InputSpec spec =
          declared[i].value_or(inferred.empty() ? InputSpec{.has_rank = false} : inferred[i]);
      ports_.outputs.push_back({name, DeclaredType(spec)});
      ++i;
    }
    for (const Value& value : model.graph().values) {
      if (value.kind == ValueKind::kVariable) ports_.variables.push_back({value.name, value.type});
    }
  }

  // Gives the run its sizes, and leaves it the inputs that the program takes.
  Result<std::shared_ptr<Executor>> Route(Run& run) {
    GR_TRY(run.status());
    GR_TRY(TakeTensors(run));
    GR_TRY(CheckRunOptions(run.options));
    GR_TRY(CheckInputCount(flow_.inputs(), run.inputs.size()));
    for (size_t i = 0; Tensor& input : run.inputs) {
      const InputSpec& spec = flow_.inputs()[i];
      GR_TRY(CheckInputType(spec, input.type()));
      if (!ports_.decide_shapes[i++]) continue;
      if (input.data() == nullptr && input.size() > 0)
        return InvalidArgument("input {} has no storage", Quoted(spec.name));
      GR_ASSIGN(input, input.Dense());
    }
    GR_ASSIGN(const auto program, stages_.Resize(first_stage(), run.inputs));
    for (size_t i = run.inputs.size(); i-- > 0;) {
      if (ports_.decide_shapes[i])
        run.inputs.erase(run.inputs.begin() + static_cast<std::ptrdiff_t>(i));
    }
    run.sizes = program->sizes;
    return program->executor;
  }

  // For the host's access. Variables get their memory with the first program, which knows what a
  // budget leaves for them; if there has been none yet, they get it now.
  Status PlaceVariables() {
    const auto is_placed = [&](const TensorInfo& variable) {
      return context_.weights->variables.Find(variable.name).has_value();
    };
    if (std::ranges::all_of(ports_.variables, is_placed)) return {};
    Graph graph;
    for (const Value& value : first_stage().values) {
      if (value.kind == ValueKind::kVariable) graph.values.Add(value);
    }
    graph.outputs.push_back({"nothing", graph.AddConstant("nothing", Tensor::Scalar(0))});
    GR_ASSIGN(const Model model, Model::FromGraph(std::move(graph)));
    GR_ASSIGN(variables_alone_,
              PlannedProgram::Create(
                  {context_.engine, context_.weights, context_.devices},
                  [&](GraphScheduler& scheduler) { return scheduler.Compile(model); }));
    return {};
  }

  const ProgramContext context_;
  const std::shared_ptr<const FlowBlock> block_;
  std::shared_ptr<PlannedProgram> variables_alone_;
  StageTable stages_;
  FlowExecutor flow_;
};

}  // namespace

Result<std::unique_ptr<Executable>> MakeStagedExecutable(ProgramContext context, const Model& model,
                                                         std::vector<InputSpec> inputs) {
  CompileOptions& options = context.options;
  GR_ASSIGN(const Evaluator evaluator, MakeEvaluator(context.devices.back()->device()));
  std::optional<Graph> averaged;
  if (options.data_parallel && !options.averaged_outputs.empty())
    GR_TRY(AverageOutputs(averaged.emplace(model.graph()),
                          std::exchange(options.averaged_outputs, {})));
  GR_ASSIGN(auto block,
            PlanBlocks(averaged ? *averaged : model.graph(), options.constant_inputs, evaluator));
  for (const std::string& name : std::exchange(options.donated_inputs, {})) {
    const auto input = std::ranges::find(inputs, name, &InputSpec::name);
    if (input == inputs.end())
      return InvalidArgument("there is no input {} to donate", Quoted(name));
    // A later stage may still need the input, and a run need not overwrite what it is given.
    if (block->is_one_stage && !block->input_specs[input - inputs.begin()].decides_shapes)
      options.donated_inputs.insert(name);
  }
  // The tensors between stages then stay on an accelerator. No plan could make room for them there.
  options.device_interop |=
      !block->is_one_stage &&
      context.devices.front()->allocator()->stats().limit == Bytes::Unlimited();
  KeptWeights weights(model, KeptWeights::Keeper::kSession, context.engine->swap_directory,
                      context.engine->logger);
  auto executable = std::make_unique<StagedExecutable>(std::move(context), std::move(block), inputs,
                                                       std::move(weights));
  GR_TRY(executable->Open(model));
  return executable;
}

}  // namespace greenroom
