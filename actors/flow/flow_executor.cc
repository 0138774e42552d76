#include "actors/flow/flow_executor.h"

#include <algorithm>

#include "actors/flow/run_actor.h"
#include "actors/run/executor.h"
#include "base/errors.h"

namespace greenroom {

Status CheckInputCount(const std::vector<InputSpec>& specs, size_t count) {
  if (count == specs.size()) return {};
  std::vector<std::string> names;
  names.reserve(specs.size());
  for (const InputSpec& spec : specs) names.push_back(Quoted(spec.name));
  return InvalidArgument("the session takes {} inputs ({}), and {} were given", names.size(),
                         Join(names), count);
}

Status CheckInputType(const InputSpec& spec, const TensorType& type) {
  if (const Status checked = type.Check(); !checked.ok())
    return checked.In("input " + Quoted(spec.name));
  const auto allows = [](std::int64_t declared, std::int64_t size) {
    return declared == InputSpec::kUnknown || declared == size;
  };
  // The tensors of a sequence may differ, whatever one shape a file declares for them.
  const bool fits =
      !spec.has_rank || spec.is_sequence || std::ranges::equal(spec.dims, type.dims, allows);
  if (!fits || type.dtype != spec.dtype) {
    return InvalidArgument("input {} is {}, and the model expects {}{}", Quoted(spec.name),
                           type.ToString(), NameOf(spec.dtype), spec.ShapeToString());
  }
  for (size_t axis = 0; axis < spec.ranges.size() && !spec.is_sequence; ++axis) {
    const DimRange range = spec.ranges[axis];
    if (range.Holds(type.dims[axis])) continue;
    return InvalidArgument("input {} is {}, and its dimension {} must be from {} to {}",
                           Quoted(spec.name), type.ToString(), Quoted(spec.dim_names[axis]),
                           range.lowest, range.highest);
  }
  return {};
}

FlowExecutor::FlowExecutor(ActorRuntime& runtime, std::shared_ptr<const FlowBlock> block,
                           std::vector<InputSpec> inputs, StagePrograms& programs,
                           std::vector<std::shared_ptr<DeviceLease>> devices, bool takes_turns)
    : runtime_(runtime),
      block_(std::move(block)),
      inputs_(std::move(inputs)),
      programs_(programs),
      devices_(std::move(devices)),
      host_(std::make_unique<HostTensors>(devices_.back()->allocator(), devices_.front(),
                                          [&programs] { return programs.Shrink(1); })),
      takes_turns_(takes_turns) {}

Status FlowExecutor::Link() {
  for (const auto& device : devices_) {
    GR_TRY(device->Enter());
    device->AddInterruptHook([this, name = device->name()] {
      for (const auto& run : StopAdmitting()) {
        // A loop, like a queue, might never end.
        if (run->queue != nullptr || !block_->is_one_stage)
          run->Abort(Unavailable("{} was released", name.ToString()));
      }
    });
    device->Leave();
  }
  return {};
}

FlowExecutor::~FlowExecutor() {
  const std::vector<std::shared_ptr<Run>> runs = StopAdmitting();
  for (const auto& run : runs) run->Abort({StatusCode::kCancelled, "the session was destroyed"});
  for (const auto& run : runs) Await(*runtime_.workers(), *run, [] {});
  for (const auto& device : devices_) std::ignore = device->Close();
  runtime_.workers()->Drain(turns_);
}

void FlowExecutor::Submit(const std::shared_ptr<Run>& run) {
  const Status admitted = CatchExceptions([&] { return Admit(run); });
  if (admitted.ok()) return;
  run->Fail(admitted);
  run->Detach();
  run->values.reset();
  Publish(runtime_, *run);
}

Status FlowExecutor::Admit(const std::shared_ptr<Run>& run) {
  GR_TRY(run->status());
  GR_TRY(CheckRunOptions(run->options));
  Watch(runtime_, run);
  if (takes_turns_) run->Attach([this, &waiting = *run] { Withdraw(waiting); });
  std::unique_lock lock(mutex_);
  if (interrupted_)
    return Unavailable("the session's device was released; compile the model again");
  if (takes_turns_ && idle_.size() < trees_.size()) {
    GR_TRY(run->status());  // One that fails later is found by Withdraw.
    waiting_.push_back(run);
    return {};
  }
  if (idle_.empty()) {
    auto flow = std::make_unique<Flow>(runtime_, programs_, *host_, turns_);
    RunActor* const root = flow->Spawn<RunActor>(*this);
    trees_.push_back({std::move(flow), root});
    idle_.reserve(trees_.size());
    idle_.push_back(root);
  }
  RunActor* const root = idle_.back();
  idle_.pop_back();
  root->Bind(run);
  lock.unlock();
  root->Start();
  return {};
}

void FlowExecutor::Finish(RunActor& tree) {
  std::unique_lock lock(mutex_);
  const bool goes_on = !waiting_.empty();
  const std::shared_ptr<Run> run = tree.Bind(goes_on ? waiting_.front() : nullptr);
  if (goes_on) {
    waiting_.pop_front();
  } else {
    idle_.push_back(&tree);
  }
  lock.unlock();
  Publish(runtime_, *run);
  if (goes_on) tree.Start();
}

void FlowExecutor::Withdraw(const Run& run) {
  std::unique_lock lock(mutex_);
  const auto queued =
      std::ranges::find_if(waiting_, [&](const auto& each) { return each.get() == &run; });
  if (queued == waiting_.end()) return;
  const std::shared_ptr<Run> unstarted = std::move(*queued);
  waiting_.erase(queued);
  ++turns_;  // Nothing else keeps the executor from being destroyed until Publish is through.
  lock.unlock();
  unstarted->values.reset();
  Publish(runtime_, *unstarted);
  --turns_;
}

std::vector<std::shared_ptr<Run>> FlowExecutor::StopAdmitting() {
  const std::scoped_lock lock(mutex_);
  interrupted_ = true;
  std::vector<std::shared_ptr<Run>> runs(waiting_.begin(), waiting_.end());
  for (const Tree& tree : trees_) {
    if (tree.flow->run != nullptr) runs.push_back(tree.flow->run);
  }
  return runs;
}

}  // namespace greenroom
