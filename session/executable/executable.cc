#include "session/executable/executable.h"

#include <algorithm>

#include "graph/flow/plan.h"

namespace greenroom {
namespace {

// The inputs that are left to runs.
Result<std::vector<InputSpec>> OpenInputs(const Model& model, const CompileOptions& options) {
  GR_ASSIGN(std::vector<InputSpec> inputs,
            NarrowInputs(model.inputs(), {options.dims, options.input_shapes,
                                          options.constant_inputs, options.dim_ranges}));
  for (const InputSpec& input : inputs) {
    if (input.is_sequence && options.constant_inputs.contains(input.name))
      return InvalidArgument("input {} is a sequence, and cannot be a constant",
                             Quoted(input.name));
  }
  std::erase_if(
      inputs, [&](const InputSpec& input) { return options.constant_inputs.contains(input.name); });
  return inputs;
}

bool IsFixed(const InputSpec& spec) {
  return spec.has_rank && !spec.decides_shapes &&
         std::ranges::count(spec.dims, InputSpec::kUnknown) == 0;
}

std::vector<TensorInfo> Infos(const std::vector<Program::Port>& ports) {
  std::vector<TensorInfo> infos;
  infos.reserve(ports.size());
  for (const Program::Port& port : ports) infos.push_back({port.name, port.type});
  return infos;
}

// With no symbols and one stage, nothing can call for the model again. So it is let go, and each
// weight is freed once it is packed.
class SoleProgram final : public Executable {
 public:
  explicit SoleProgram(std::shared_ptr<PlannedProgram> plan) : plan_(std::move(plan)) {
    const Program& program = plan_->executor()->program();
    ports_ = {Infos(program.inputs), Infos(program.outputs), Infos(program.variables),
              std::vector<bool>(program.inputs.size()), /*are_fixed=*/true};
  }

  void Submit(const std::shared_ptr<Run>& run) override {
    if (run->values) run->Fail(TakeTensors(*run));
    plan_->executor()->Submit(run);
  }
  Status Prepare(const std::vector<Tensor>& /*inputs*/) override { return {}; }
  void Trim() override {}
  size_t compilations() const override { return 1; }
  PlannedPrograms Latest() const override { return {plan_}; }
  PlannedPrograms All() const override { return {plan_}; }
  std::string Describe() const override {
    return DescribeAsText(plan_->executor()->program(), *plan_->report());
  }

 private:
  const std::shared_ptr<PlannedProgram> plan_;
};

}  // namespace

Result<std::unique_ptr<Executable>> Executable::Create(ProgramContext context, Model model) {
  const CompileOptions& options = context.options;
  if (options.cached_shapes == 0) return InvalidArgument("cached_shapes must be at least 1");
  if (!options.state.empty()) return MakeStatefulExecutable(std::move(context), std::move(model));
  GR_ASSIGN(std::vector<InputSpec> inputs, OpenInputs(model, options));
  const bool may_stay_open = options.dynamic_shapes || !options.dim_ranges.empty();
  if (HasFlow(model.graph()) || (may_stay_open && !std::ranges::all_of(inputs, IsFixed)))
    return MakeStagedExecutable(std::move(context), model, std::move(inputs));
  GR_ASSIGN(auto plan, PlannedProgram::Create(context, [&](GraphScheduler& scheduler) {
              return scheduler.Compile(std::move(model));
            }));
  WarnOfFallbacks(context.engine->logger, context.devices.front()->name(),
                  plan->report()->host_fallbacks);
  return std::make_unique<SoleProgram>(std::move(plan));
}

Status Executable::TakeTensors(Run& run) {
  if (!run.values) return {};
  std::vector<RunValue> values = *std::exchange(run.values, std::nullopt);
  for (RunValue& value : values) {
    auto* const tensor = std::get_if<Tensor>(&value);
    if (tensor == nullptr) return InvalidArgument("input {} must be a tensor", run.inputs.size());
    run.inputs.push_back(std::move(*tensor));
  }
  return {};
}

}  // namespace greenroom
