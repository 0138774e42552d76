#include "session/executable/compiled_stage.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "graph/kernel_ops/kernel_ops.h"
#include "program/resize_plan.h"
#include "scheduler/memory/budgets.h"

namespace greenroom {
namespace {

// A constant result is kept on the host, outside the budget, up to this size.
constexpr Bytes kLargestKeptResult = Bytes::KiB(4);
// With no budget, a plan serves sizes that take up to this many times its memory, or less than the
// floor. Beyond that, other streams and another stacking may be better.
constexpr std::uint64_t kMostGrowth = 4;
constexpr Bytes kFloorForGrowth = Bytes::MiB(4);
constexpr size_t kMostPlans = 8;

// Points within the symbols' ranges: all of them if they are few, and otherwise a fixed sample that
// is densest near the upper ends, where a larger workspace would not fit.
void AddProbes(Symbols& table, std::vector<SizeValues>& sizes) {
  constexpr std::int64_t kProbes = 512;
  const auto width = [](Dim symbol) { return HighestOf(symbol) - LowestOf(symbol) + 1; };
  std::int64_t points = 1;
  for (const Dim symbol : table.symbols()) points = SaturatedProduct(points, width(symbol));
  std::minstd_rand random;  // NOLINT(cert-msc*): the same ranges always get the same plan.
  for (std::int64_t probe = 1; probe < std::min(points, kProbes); ++probe) {
    Dims point;
    for (std::int64_t rest = probe; const Dim symbol : table.symbols()) {
      const double share = std::pow(static_cast<double>(random() % 1024) / 1024, 3);
      const auto drawn = static_cast<std::int64_t>(share * static_cast<double>(width(symbol)));
      point.push_back(HighestOf(symbol) - (points <= kProbes ? rest % width(symbol) : drawn));
      rest /= width(symbol);
    }
    if (auto values = table.EvaluateTied(point)) sizes.push_back(*std::move(values));
  }
}

}  // namespace

Result<std::unique_ptr<CompiledStage>> CompiledStage::Compile(const ProgramContext& context,
                                                              const Request& request) {
  auto stage = std::make_unique<CompiledStage>(context);
  Status built = stage->Build(request, /*generalizes=*/true);
  if (stage->missed_example_) {
    stage = std::make_unique<CompiledStage>(context);
    built = stage->Build(request, /*generalizes=*/false);
  }
  GR_TRY(built);
  return stage;
}

Status CompiledStage::Build(const Request& request, bool generalizes) {
  GR_ASSIGN(signature_, Signature::For(request.expected, request.inputs));
  const Dims example = signature_.Bind(request.inputs).value_or(Dims());
  const auto compile = [&](GraphScheduler& scheduler) -> Result<std::unique_ptr<Executor>> {
    if (request.frugal) scheduler.BeFrugal();
    GR_ASSIGN(Graph graph, scheduler.SpecializeStage(request.stage, signature_, generalizes));
    NoteOutputs(graph);
    host_outputs_.resize(graph.outputs.size());
    if (!request.writes_every_output) {
      GR_TRY(TakeHostOutputs(graph));
      if (graph.outputs.empty() && std::ranges::none_of(graph.nodes, &Node::HasSideEffects)) {
        GR_TRY(SizesToPlan(example).status());
        return nullptr;
      }
    }
    return scheduler.CompileStage(std::move(graph), [&] { return SizesToPlan(example); }, open_);
  };
  GR_ASSIGN(latest_, PlannedProgram::Create(context_, compile));
  plans_ = {latest_};
  return {};
}

void CompiledStage::NoteOutputs(const Graph& graph) {
  for (const auto& [name, value] : graph.outputs) {
    InputSpec& spec = outputs_.emplace_back(name, graph.type(value).dtype);
    for (const Dim dim : graph.shape(value)) {
      spec.dims.push_back(dim.is_fixed() ? dim.hint() : InputSpec::kUnknown);
      spec.dim_names.push_back(dim.is_fixed() ? "" : graph.symbols->ToString(dim));
    }
  }
}

// Shape arithmetic then crosses from one stage to the next without a kernel.
Status CompiledStage::TakeHostOutputs(Graph& graph) {
  const IdVector<ValueId, NodeId> producers = graph.Producers();
  std::vector<Graph::Output> computed;
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    const ValueId value = graph.outputs[i].value;
    const Tensor* const data = graph.constant(value);
    const Node* const node = producers[value].valid() ? &graph.nodes[producers[value]] : nullptr;
    if (data != nullptr && data->type().bytes() <= kLargestKeptResult) {
      GR_ASSIGN(host_outputs_[i].constant, data->Dense());
    } else if (node != nullptr && node->op == kernel_op::kSizes) {
      host_outputs_[i] = {std::nullopt, node->Sizes("values"), graph.type(value)};
    } else {
      computed.push_back(std::move(graph.outputs[i]));
    }
  }
  graph.outputs = std::move(computed);
  return {};
}

// The upper ends of the ranges if every symbol has one, and otherwise the example's.
Result<std::vector<SizeValues>> CompiledStage::SizesToPlan(const Dims& symbols) {
  Symbols& table = *signature_.symbols();
  std::optional<SizeValues> values = table.Evaluate(symbols);
  // A guard that came after the move to typical sizes holds for those.
  missed_example_ = !values;
  if (!values) return Failed("its sizes fail a guard of their own compilation");
  Dims highest;
  for (const Dim symbol : table.symbols()) {
    const DimRange range{LowestOf(symbol), HighestOf(symbol)};
    if (range.lowest < 0 || !range.is_bounded()) return std::vector{*std::move(values)};
    highest.push_back(range.highest);
  }
  std::optional<SizeValues> largest = table.EvaluateTied(highest);
  covers_ranges_ = largest.has_value();
  std::vector<SizeValues> sizes;
  sizes.push_back(largest ? *std::move(largest) : *std::move(values));
  if (covers_ranges_ && has_budget()) AddProbes(table, sizes);
  return sizes;
}

bool CompiledStage::has_budget() const {
  return context_.devices.front()->allocator()->stats().limit != Bytes::Unlimited();
}

Result<std::shared_ptr<const StageProgram>> CompiledStage::Resize(std::span<const Tensor> inputs,
                                                                  PlannedPrograms& retired) {
  std::optional<Dims> symbols = signature_.Bind(inputs);
  if (!symbols) return nullptr;
  if (latest_program_ != nullptr && *symbols == latest_symbols_) return latest_program_;
  const std::optional<SizeValues> values = signature_.symbols()->Evaluate(*symbols);
  if (!values) return nullptr;

  auto program = std::make_shared<StageProgram>();
  for (const auto& [constant, sizes, type] : host_outputs_) {
    program->constants.push_back(constant);
    if (!sizes) continue;
    GR_ASSIGN(program->constants.back(), SizesAsTensor((*values)(*sizes), type));
  }
  if (open_.tasks.symbols != nullptr) {
    GR_ASSIGN(program->sizes, Place(*values, retired));
  }
  if (latest_->executor() != nullptr) program->executor = {latest_, latest_->executor()};
  latest_symbols_ = *std::move(symbols);
  return latest_program_ = std::move(program);
}

// It makes the plan that it chooses the latest.
Result<std::shared_ptr<const Sizes>> CompiledStage::Place(const SizeValues& values,
                                                          PlannedPrograms& retired) {
  GR_ASSIGN(const ResizedKernels kernels,
            ResizeKernels(*open_.tasks.recipes, values, context_.devices));
  for (const std::shared_ptr<PlannedProgram>& plan : plans_) {
    const Program& program = plan->executor()->program();
    auto sizes = std::make_shared<const Sizes>(greenroom::Resize(program, values, kernels));
    GR_ASSIGN(const bool suits, Suits(program, *sizes));
    if (!suits) continue;
    latest_ = plan;
    return sizes;
  }
  GR_ASSIGN(latest_, PlannedProgram::Create(context_, [&](GraphScheduler& scheduler) {
              return scheduler.PlanAgain(open_, values);
            }));
  // Under a budget, the plan for smaller sizes may be the faster one for those.
  while (plans_.size() >= (has_budget() ? kMostPlans : 1)) {
    retired.push_back(std::move(plans_.back()));
    plans_.pop_back();
  }
  plans_.push_back(latest_);
  std::ranges::stable_sort(plans_, {}, [](const auto& plan) { return plan->report()->slowdown; });
  return std::make_shared<const Sizes>(
      greenroom::Resize(latest_->executor()->program(), values, kernels));
}

Result<bool> CompiledStage::Suits(const Program& program, const Sizes& sizes) const {
  const Bytes planned = program.planned.step_footprint;
  if (sizes.step_footprint <= planned) return true;
  const DeviceLease& device = *context_.devices.front();
  if (!has_budget() &&
      sizes.step_footprint > std::max(Bytes(planned.count() * kMostGrowth), kFloorForGrowth))
    return false;
  GR_ASSIGN(const MemoryLimit limit, MemoryLimitOn(device, sizes.step_footprint, {}));
  return limit.Fits({.step_footprint = sizes.step_footprint});
}

void CompiledStage::Trim(PlannedPrograms& retired) {
  if (covers_ranges_) return;
  std::ranges::remove_copy(plans_, std::back_inserter(retired), latest_);
  plans_ = {latest_};
}

std::string CompiledStage::DescribeGuards() const {
  constexpr size_t kMostShown = 100;
  const Symbols& table = *signature_.symbols();
  if (table.symbols().empty()) return "";
  std::string text = "Open sizes\n";
  for (const Dim symbol : table.symbols()) {
    const DimRange range{LowestOf(symbol), HighestOf(symbol)};
    text += "  " + Printable(table.ToString(symbol));
    if (range.lowest >= 0 && range.is_bounded())
      text += Format(", from {} to {}", range.lowest, range.highest);
    text += '\n';
  }
  std::vector<std::string> guards = table.DescribeGuards();
  if (guards.size() > kMostShown) guards[kMostShown] = "...";
  guards.resize(std::min(guards.size(), kMostShown + 1));
  if (!guards.empty()) text += "Guards, outside which it is compiled again\n";
  for (const std::string& guard : guards) text += "  " + Printable(guard) + "\n";
  return text;
}

}  // namespace greenroom
