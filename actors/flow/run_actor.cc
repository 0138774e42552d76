#include "actors/flow/run_actor.h"

#include <limits>

#include "actors/run/bindings.h"
#include "device/collective/communicator.h"
#include "graph/ir/op_context.h"

namespace greenroom {
namespace {

Status CheckTensor(const InputSpec& spec, const Tensor& tensor) {
  GR_TRY(CheckInputType(spec, tensor.type()));
  GR_REQUIRE(tensor.data() != nullptr || tensor.size() == 0, "input {} has no storage",
             Quoted(spec.name));
  return {};
}

Result<FlowValue> Admitted(const InputSpec& spec, const RunValue& value) {
  if (spec.key_dtype) {
    const auto* const map = std::get_if<Sequence>(&value);
    GR_REQUIRE(map != nullptr && map->size() == 2, "input {} must be a map's keys and values",
               Quoted(spec.name));
    GR_TRY(CheckTensor({spec.name, *spec.key_dtype, /*has_rank=*/false}, map->front()));
    GR_TRY(CheckTensor({spec.name, spec.dtype, /*has_rank=*/false}, map->back()));
    return std::make_shared<Sequence>(*map);
  }
  if (const auto* const tensor = std::get_if<Tensor>(&value);
      tensor != nullptr && !spec.is_sequence) {
    GR_TRY(CheckTensor(spec, *tensor));
    return *tensor;
  }
  if (const auto* const sequence = std::get_if<Sequence>(&value);
      sequence != nullptr && spec.is_sequence) {
    for (const Tensor& tensor : *sequence) GR_TRY(CheckTensor(spec, tensor));
    return std::make_shared<Sequence>(*sequence);
  }
  GR_REQUIRE(spec.is_optional && value.index() == 0, "input {} must be a {}", Quoted(spec.name),
             spec.is_sequence ? "sequence" : "tensor");
  return FlowValue();
}

}  // namespace

void RunActor::Start() {
  flow().run->Attach([this] {
    flow().AbortPart();
    self().Send({});
  });
  Send(Message::Kind::kStart);
}

void RunActor::Receive(const Message& message) {
  if (message.kind != Message::Kind::kLookAgain) return FlowActor::Receive(message);
  // That has no owner, so another run's caller may be here, and must not do this run's work.
  if (std::exchange(waits_for_batch_, false)) Send(Message::Kind::kStart);
}

Status RunActor::OnCall() {
  Run& run = *flow().run;
  if (UsesInterop(run.options.interop)) {
    return executor_.block().is_one_stage
               ? InvalidArgument("interop is for runs of one step on direct inputs")
               : Unsupported("interop needs a model that is one program for each shape");
  }
  if (run.queue == nullptr) {
    inputs_ = run.values ? std::exchange(*run.values, {})
                         : std::vector<RunValue>(run.inputs.begin(), run.inputs.end());
    return BeginStep();
  }
  const InputQueue::Next next = run.queue->Pop(this, [this] { self().Send({}); });
  if (next.batch) {
    inputs_.assign(next.batch->begin(), next.batch->end());
    return BeginStep().In(Format("batch {}", run.steps_done));
  }
  waits_for_batch_ = !next.end;
  if (!next.end) return {};
  GR_TRY(*next.end);
  return Answer({});
}

Status RunActor::BeginStep() {
  const std::vector<InputSpec>& specs = executor_.inputs();
  GR_TRY(CheckInputCount(specs, inputs_.size()));
  FlowValues arguments(specs.size());
  for (size_t i = 0; i < specs.size(); ++i) {
    GR_ASSIGN(arguments[i], Admitted(specs[i], inputs_[i]));
  }
  Run& run = *flow().run;
  run.outputs.clear();  // The last step's, whose memory this one can use.
  if (run.values) run.values->clear();
  if (child_ == nullptr) child_ = flow().Spawn<BlockActor>();
  child_->Assign(executor_.block());
  Call(*child_, std::move(arguments));
  return {};
}

Status RunActor::OnReturn() {
  Run& run = *flow().run;
  flow().ranks_met = nullptr;
  GR_TRY(HandOver(std::move(child_->values)));
  if (run.options.on_step) {
    flow().runtime.workers()->ShareBacklog();
    GR_TRY(run.options.on_step(run.steps_done, run.outputs));
  }
  const std::int64_t wanted = run.options.steps.value_or(
      run.queue != nullptr ? std::numeric_limits<std::int64_t>::max() : 1);
  if (++run.steps_done >= wanted) return Answer({});
  return run.queue != nullptr ? OnCall() : BeginStep();
}

Status RunActor::HandOver(FlowValues results) {
  Run& run = *flow().run;
  for (FlowValue& result : results) {
    GR_ASSIGN(RunValue value, Detached(std::move(result)));
    const auto* const tensor = std::get_if<Tensor>(&value);
    GR_REQUIRE(tensor != nullptr || (run.values && run.options.outputs.empty()),
               "output {} is no tensor; run the model with RunValues, and without buffers",
               run.outputs.size());
    run.outputs.push_back(tensor != nullptr ? *tensor : Tensor());
    if (run.values) run.values->push_back(std::move(value));
  }
  if (run.options.outputs.empty()) return {};
  GR_TRY(Deliver(run.outputs, run.options.outputs));
  run.outputs = run.options.outputs;
  if (run.values) run.values->assign(run.outputs.begin(), run.outputs.end());
  return {};
}

// An output may be an input, a constant, another output or a view, and the caller may change it.
Result<RunValue> RunActor::Detached(FlowValue value) const {
  const auto detach = [&](Tensor& tensor) -> Status {
    if (tensor.storage().use_count() == 1 && tensor.IsDense()) return {};
    GR_ASSIGN(tensor, flow().host.Clone(tensor));
    return {};
  };
  if (std::holds_alternative<DeviceTensor>(value)) {
    GR_ASSIGN(value, AsTensor(value));
  }
  if (auto* const tensor = std::get_if<Tensor>(&value)) {
    GR_TRY(detach(*tensor));
    return std::move(*tensor);
  }
  const auto* const shared = std::get_if<SharedSequence>(&value);
  if (shared == nullptr) return RunValue();
  Sequence sequence = shared->use_count() == 1 ? std::move(**shared) : **shared;
  for (Tensor& tensor : sequence) GR_TRY(detach(tensor));
  return sequence;
}

void RunActor::Clear() {
  inputs_.clear();
  waits_for_batch_ = false;
  if (child_ != nullptr) child_->values.clear();
}

Status RunActor::Answer(FlowValues /*results*/) {
  Run& run = *flow().run;
  if (run.queue != nullptr) run.queue->Forget(this);
  run.Detach();
  Clear();
  if (run.failed()) run.values.reset();
  if (const auto ranks = std::exchange(flow().ranks_met, nullptr)) ranks->Break(run.status());
  executor_.Finish(*this);
  return {};
}

}  // namespace greenroom
