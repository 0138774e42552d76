#include "actors/flow/block_actor.h"

#include <algorithm>

#include "actors/flow/control_actors.h"
#include "actors/flow/value_ops.h"
#include "actors/run/executor.h"
#include "base/errors.h"
#include "graph/flow/prepare.h"

namespace greenroom {

namespace {

void NoteRanksMet(Flow& flow, const StageProgram& stage, const Run& part) {
  const auto& ranks = stage.executor->program().communicator;
  if (ranks != nullptr && part.outcome.ok()) flow.ranks_met = ranks;
}

}  // namespace

Status BlockActor::OnCall() {
  registers_.resize(block_->registers);
  Store(block_->inputs, std::move(values));
  next_ = 0;
  return Advance();
}

Status BlockActor::OnReturn() {
  FlowValues results;
  if (child_ != nullptr) {
    results = std::move(std::exchange(child_, nullptr)->values);
  } else {
    flow().SetPart(nullptr);
    const std::shared_ptr<Run> part = std::move(part_);
    // Other compilations may hold what is missing, which compilation could not foresee.
    if (part->outcome.code() == StatusCode::kOutOfMemory && spare_inputs_ &&
        flow().programs.Shrink(1)) {
      Submit(*std::exchange(spare_inputs_, std::nullopt));
      return {};
    }
    spare_inputs_.reset();
    GR_TRY(part->outcome);
    NoteRanksMet(flow(), *program_, *part);
    results = StageResults(part.get());
  }
  program_ = nullptr;
  Store(block_->statements[next_++].outputs, std::move(results));
  return Advance();
}

void BlockActor::Clear() {
  if (part_ != nullptr) {
    flow().SetPart(nullptr);
    NoteRanksMet(flow(), *program_, *part_);
    part_->outputs.clear();  // Its executor may hold it for a moment longer.
    // It was aborted with the run's error, and may have added what became of the variables.
    const Status error = flow().run->status();
    const std::string_view message = part_->outcome.message();
    if (const size_t at = error.message().size() + 2;
        message.starts_with(error.message()) && message.size() > at)
      flow().run->Annotate(message.substr(at, message.size() - at - 1));
  }
  if (child_ != nullptr) child_->values.clear();
  part_ = nullptr;
  spare_inputs_.reset();
  child_ = nullptr;
  program_ = nullptr;
  registers_.clear();
}

Status BlockActor::Advance() {
  for (; next_ < block_->statements.size(); ++next_) {
    const Statement& statement = block_->statements[next_];
    FlowValues arguments = Gather(statement.inputs);
    if (statement.kind == Statement::Kind::kStage) {
      GR_ASSIGN(const bool waits, StartStage(statement, std::move(arguments)));
      if (waits) return {};
      Store(statement.outputs, StageResults(nullptr));
      program_ = nullptr;
    } else if (statement.kind == Statement::Kind::kValueOp) {
      Result<FlowValues> results = RunValueOp(statement, std::move(arguments), flow().host);
      if (!results.ok()) return results.status().In(statement.node.Describe());
      Store(statement.outputs, *std::move(results));
    } else {
      ControlActor*& actor = control_actors_[static_cast<size_t>(statement.kind)];
      if (actor == nullptr) actor = SpawnControlActor(flow(), statement.kind);
      actor->Assign(statement);
      Call(*(child_ = actor), std::move(arguments));
      return {};
    }
    GR_TRY(flow().run->status());
  }
  return Answer(Gather(block_->outputs));
}

Result<bool> BlockActor::StartStage(const Statement& statement, FlowValues arguments) {
  const std::vector<InputSpec>& specs = statement.stage->input_specs;
  std::vector<Tensor> inputs(arguments.size());
  std::vector<bool> away(arguments.size());
  const auto take = [&](size_t i, bool may_stay) -> Status {
    const auto* const on_device = std::get_if<DeviceTensor>(&arguments[i]);
    away[i] = on_device != nullptr && may_stay;
    Result<Tensor> tensor = away[i] ? on_device->tensor : AsTensor(std::move(arguments[i]));
    if (tensor.ok()) tensor = flow().host.Dense(*std::move(tensor));
    if (!tensor.ok()) return tensor.status().In("the value " + Quoted(specs[i].name));
    inputs[i] = *std::move(tensor);
    return {};
  };
  for (size_t i = 0; i < inputs.size(); ++i) GR_TRY(take(i, !specs[i].decides_shapes));
  flow().runtime.workers()->ShareBacklog();
  GR_ASSIGN(program_, flow().programs.Resize(*statement.stage, inputs));
  if (program_->executor == nullptr) return false;
  std::vector<Tensor> taken;
  taken.reserve(inputs.size());
  const bool binds = program_->executor->program().ports_on_device;
  on_device_.clear();
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (specs[i].decides_shapes) continue;
    if (away[i] && !binds) GR_TRY(take(i, /*may_stay=*/false));
    taken.push_back(std::move(inputs[i]));
    if (binds) on_device_.push_back(away[i]);
  }
  arguments.clear();
  const auto& nodes = statement.stage->nodes;
  if (flow().host.is_limited() && !block_->is_one_stage && std::ranges::none_of(nodes, HasEffects))
    spare_inputs_ = taken;
  Submit(std::move(taken));
  return true;
}

void BlockActor::Submit(std::vector<Tensor> inputs) {
  const Run& run = *flow().run;
  part_ = std::make_shared<Run>(std::move(inputs), nullptr, RunOptions());
  part_->sizes = program_->sizes;
  if (program_->executor->program().ports_on_device) part_->on_device = on_device_;
  part_->owner = run.owner;
  // The flow may be gone before the sending is through, so it holds its own reference.
  part_->on_done = [actor = self(), owner = run.owner] {
    actor.Send({Message::Kind::kCompleted}, owner);
  };
  flow().SetPart(part_);
  program_->executor->Submit(part_);
}

FlowValues BlockActor::StageResults(Run* part) {
  FlowValues results;
  results.reserve(program_->constants.size());
  for (size_t next = 0; const std::optional<Tensor>& constant : program_->constants) {
    if (constant) {
      results.emplace_back(*constant);
    } else if (part->on_device && (*part->on_device)[next]) {
      results.emplace_back(DeviceTensor{std::move(part->outputs[next++]), &flow().host});
    } else {
      results.emplace_back(std::move(part->outputs[next++]));
    }
  }
  return results;
}

FlowValues BlockActor::Gather(const std::vector<Source>& sources) {
  FlowValues gathered(sources.size());
  for (size_t i = 0; i < sources.size(); ++i) {
    const auto& [place, is_last_use, constant] = sources[i];
    if (constant) gathered[i] = *constant;
    if (!place.valid()) continue;
    gathered[i] = is_last_use ? std::exchange(registers_[place], {}) : registers_[place];
  }
  return gathered;
}

void BlockActor::Store(const std::vector<RegisterId>& places, FlowValues results) {
  for (size_t i = 0; i < places.size(); ++i) {
    if (places[i].valid()) registers_[places[i]] = std::move(results[i]);
  }
}

}  // namespace greenroom
