#include "session/executable/stage_table.h"

#include <algorithm>

namespace greenroom {

StageTable::StageTable(const ProgramContext& context, const FlowBlock& model,
                       const std::vector<InputSpec>& inputs, KeptWeights weights)
    : context_(context),
      sole_stage_(model.is_one_stage ? model.statements.front().stage.get() : nullptr),
      weights_(std::move(weights)) {
  for (const InputSpec& spec : inputs) expected_.emplace(spec.name, spec);
  Expect(model);
}

void StageTable::Expect(const FlowBlock& block) {
  for (const InputSpec& spec : block.input_specs) {
    if (spec.has_rank) expected_.emplace(spec.name, spec);
  }
  for (const Statement& statement : block.statements) {
    for (const Statement::Body& body : statement.bodies) Expect(*body.block);
  }
}

Result<std::shared_ptr<const StageProgram>> StageTable::Resize(const Graph& stage,
                                                               std::span<const Tensor> inputs) {
  const std::scoped_lock lock(mutex_);
  // Building a kernel uses the device, which must not be released meanwhile.
  DeviceLease& device = *context_.devices.front();
  GR_TRY(device.Enter());
  auto program = CatchExceptions([&] { return ResizeLocked(stage, inputs); });
  device.Leave();
  DropRetired();
  return program;
}

Result<std::shared_ptr<const StageProgram>> StageTable::ResizeLocked(
    const Graph& stage, std::span<const Tensor> inputs) {
  const auto [entry, is_new] = stages_.try_emplace(&stage);
  if (is_new) order_.push_back(&stage);
  Compilations& known = entry->second;
  Result<std::shared_ptr<const StageProgram>> program = nullptr;
  auto serving = known.begin();
  for (; serving != known.end(); ++serving) {
    program = (*serving)->Resize(inputs, retired_);
    if (!program.ok() || *program != nullptr) break;
  }
  const auto lacks_memory = [&] { return program.status().code() == StatusCode::kOutOfMemory; };
  if (serving == known.end()) {
    program = Compile(stage, inputs, /*frugal=*/false);
  } else {
    known.splice(known.begin(), known, serving);
    if (lacks_memory() && known.front()->could_be_leaner())
      program = Compile(stage, inputs, /*frugal=*/true);
  }
  // Other compilations may be what leaves no room; or weights that could be in the swap store.
  const bool could_swap = context_.weights->has_swap_directory || context_.devices.size() > 1;
  const bool is_alone = serving != known.end() && stages_.size() == 1 && !could_swap;
  for (const size_t kept : {1, 0}) {
    if (lacks_memory() && !(kept == 0 && is_alone) && ShrinkLocked(kept))
      program = Compile(stage, inputs, /*frugal=*/true);
  }
  return program;
}

Result<std::shared_ptr<const StageProgram>> StageTable::Compile(const Graph& stage,
                                                                std::span<const Tensor> inputs,
                                                                bool frugal) {
  std::vector<InputSpec> expected = stage.input_specs;
  for (InputSpec& spec : expected) {
    const auto known = expected_.find(spec.name);
    if (known == expected_.end() || known->second.is_sequence) continue;
    const bool decides_shapes = spec.decides_shapes;
    spec = known->second;
    spec.decides_shapes = decides_shapes;
  }
  GR_ASSIGN(
      std::unique_ptr<CompiledStage> compiled,
      CompiledStage::Compile(context_, {stage, expected, inputs, &stage == sole_stage_, frugal}));
  GR_ASSIGN(std::shared_ptr<const StageProgram> program, compiled->Resize(inputs, retired_));
  if (program == nullptr) return Failed("the inputs fail a guard of their own compilation");
  ++compilations_;
  weights_.DropPages();
  if (&stage != sole_stage_) {
    for (const InputSpec& spec : compiled->outputs()) expected_.insert_or_assign(spec.name, spec);
  }
  std::vector<std::string> news;
  for (const std::string& op : compiled->latest()->report()->host_fallbacks) {
    if (fallbacks_.insert(op).second) news.push_back(op);
  }
  WarnOfFallbacks(context_.engine->logger, context_.devices.front()->name(), news);
  Compilations& known = stages_[&stage];
  known.push_front(std::move(compiled));
  Retire(known, context_.options.cached_shapes);
  return program;
}

void StageTable::Retire(Compilations& compilations, size_t kept) {
  for (; compilations.size() > kept; compilations.pop_back())
    std::ranges::copy(compilations.back()->plans(), std::back_inserter(retired_));
}

// An executor waits for its own actors when it goes, so none of them may be the one to drop it.
void StageTable::DropRetired() {
  std::erase_if(retired_, [](const std::shared_ptr<PlannedProgram>& plan) {
    return plan.use_count() == 1 && (plan->executor() == nullptr || plan->executor()->IsIdle());
  });
}

bool StageTable::Shrink(size_t kept) {
  const std::scoped_lock lock(mutex_);
  return ShrinkLocked(kept);
}

bool StageTable::ShrinkLocked(size_t kept) {
  bool had_more = false;
  for (auto& [stage, compilations] : stages_) {
    had_more |= compilations.size() > kept;
    Retire(compilations, kept);
    for (const auto& compiled : compilations) compiled->Trim(retired_);
  }
  DropRetired();
  return had_more;
}

bool StageTable::CoversRanges(const Graph& stage) const {
  const std::scoped_lock lock(mutex_);
  const auto known = stages_.find(&stage);
  return known != stages_.end() && !known->second.empty() && known->second.front()->covers_ranges();
}

size_t StageTable::compilations() const {
  const std::scoped_lock lock(mutex_);
  return compilations_;
}

std::vector<const CompiledStage*> StageTable::LatestLocked() const {
  std::vector<const CompiledStage*> latest;
  for (const Graph* const stage : order_) {
    const Compilations& known = stages_.at(stage);
    if (!known.empty() && known.front()->latest()->executor() != nullptr)
      latest.push_back(known.front().get());
  }
  return latest;
}

PlannedPrograms StageTable::Latest() const {
  const std::scoped_lock lock(mutex_);
  PlannedPrograms programs;
  for (const CompiledStage* const stage : LatestLocked()) programs.push_back(stage->latest());
  return programs;
}

std::string StageTable::Describe() const {
  const std::scoped_lock lock(mutex_);
  std::string text;
  for (const CompiledStage* const stage : LatestLocked()) {
    const PlannedProgram& plan = *stage->latest();
    text +=
        "\n" + stage->DescribeGuards() + DescribeAsText(plan.executor()->program(), *plan.report());
  }
  return text;
}

PlannedPrograms StageTable::All() const {
  const std::scoped_lock lock(mutex_);
  PlannedPrograms programs;
  for (const Graph* const stage : order_) {
    for (const auto& compiled : stages_.at(stage)) {
      std::ranges::copy_if(compiled->plans(), std::back_inserter(programs),
                           [](const auto& plan) { return plan->executor() != nullptr; });
    }
  }
  return programs;
}

}  // namespace greenroom
