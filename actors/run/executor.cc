#include "actors/run/executor.h"

#include <algorithm>

#include "actors/run/bindings.h"
#include "actors/step/collective_actor.h"
#include "actors/step/copy_actor.h"
#include "actors/step/data_source_actor.h"
#include "actors/step/interop.h"
#include "actors/step/kernel_actor.h"
#include "actors/step/loop_count_actor.h"
#include "actors/step/output_actor.h"
#include "actors/step/step_state.h"
#include "base/errors.h"

namespace greenroom {
namespace {

Status DeadlinePassed() { return {StatusCode::kDeadlineExceeded, "the run's deadline passed"}; }

}  // namespace

Status CheckRunOptions(const RunOptions& options) {
  if (options.steps.value_or(1) < 1)
    return InvalidArgument("steps is {}; a run has at least one", options.steps.value_or(1));
  return options.deadline && *options.deadline <= Timer::Clock::now() ? DeadlinePassed() : Status();
}

void Publish(ActorRuntime& runtime, Run& run) {
  if (run.alarm) runtime.timer().Cancel(*run.alarm);
  run.outcome = run.status();
  run.inputs.clear();
  run.sizes.reset();
  if (!run.outcome.ok()) {
    run.outputs.clear();
    if (run.queue != nullptr)
      run.queue->Close(run.outcome);  // Or its producer would block for ever.
  }
  run.done = true;
  run.queued = true;
  if (run.on_done) return run.on_done();
  runtime.workers()->WakeWaiters();
}

void Await(WorkerPool& workers, const Run& run, FunctionRef<void()> start) {
  workers.WorkUntil(run.done, run.owner, start);
}

Executor::Executor(ActorRuntime& runtime, std::shared_ptr<WeightStore> weights,
                   std::unique_ptr<const Program> program, bool record_trace)
    : runtime_(runtime),
      weights_(std::move(weights)),
      program_(std::move(program)),
      trace_(record_trace ? std::make_unique<Trace>() : nullptr),
      queue_(program_->takes_turns() ? weights_->turns : own_queue_) {
  for (const auto& device : program_->devices) {
    memory_managers_.push_back(runtime.MemoryManagerFor(device->allocator()));
  }
}

Status Executor::Link() {
  GR_TRY(AddStepLocked());
  weights_->steps.push_back(step_footprint_);
  for (const auto& device : program_->devices) {
    GR_TRY(device->Enter());
    device->AddInterruptHook([this, name = device->name()] { Interrupt(name); });
    if (device == program_->devices.front()) {
      device->AddWriteBackHook(
          [this] { return shutting_down_ ? Status() : variables().WriteBack(); });
    }
    device->Leave();
  }
  return {};
}

Executor::~Executor() {
  shutting_down_ = true;
  const std::vector<std::shared_ptr<Run>> runs = StopAdmitting();
  for (const auto& run : runs) run->Abort({StatusCode::kCancelled, "the session was destroyed"});
  for (const auto& run : runs) Await(*runtime_.workers(), *run, [] {});
  for (const auto& device : program_->devices) std::ignore = device->Close();
  runtime_.workers()->Drain(turns_);
}

Status Executor::AddStepLocked() {
  const Program& program = *program_;
  auto step = std::make_unique<StepState>(program, *this, *runtime_.workers(), trace_.get());
  const auto collective = std::ranges::find(program.segments, true, &Segment::collective);
  for (const StreamId id : program.streams.ids()) {
    GR_ASSIGN(step->streams.emplace_back(),
              collective != program.segments.end() && collective->stream == id
                  ? CollectiveActor::MakeStream(program, *collective)
                  : program.devices[program.streams[id]]->device().CreateStream());
  }
  if (program.accelerated) {
    GR_ASSIGN(step->side_stream, program.devices.front()->device().CreateStream());
  }
  for (const Slot& slot : program.slots) step->blocks.Add({slot.base});
  if (program.spill_memory.valid()) step->spill = std::make_unique<Spill>(program);
  step->events.resize(program.segments.size());
  step->releases_seen.resize(program.slots.size());
  step->frees_left.resize(program.devices.size());

  const auto spawn = [&](std::unique_ptr<Actor> actor) {
    return runtime_.system().Spawn(std::move(actor), &turns_);
  };
  step->data_source = spawn(std::make_unique<DataSourceActor>(*step));
  step->output = spawn(std::make_unique<OutputActor>(*step));
  step->loop_count = spawn(std::make_unique<LoopCountActor>(*step));
  for (const SegmentId id : program.segments.ids()) {
    if (program.segments[id].collective) {
      step->segments.Add(spawn(std::make_unique<CollectiveActor>(*step, id)));
      continue;
    }
    const std::optional<Transfer>& transfer = program.segments[id].transfer;
    step->segments.Add(transfer ? spawn(std::make_unique<CopyActor>(*step, id, *transfer))
                                : spawn(std::make_unique<KernelActor>(*step, id)));
  }
  for (const auto& manager : memory_managers_) step->memory_managers.Add(*manager);
  steps_.push_back(std::move(step));
  idle_.push_back(steps_.back().get());
  return {};
}

// Null if the run has to wait its turn.
Result<StepState*> Executor::TakeStepLocked() {
  if (queue_.running >= (program_->takes_turns() ? 1 : kMostOverlappingRuns)) return nullptr;
  if (idle_.empty()) GR_TRY(CatchExceptions([&] { return AddStepLocked(); }));
  ++queue_.running;
  StepState* const step = idle_.back();
  idle_.pop_back();
  return step;
}

Status Executor::Admit(Run& run) {
  GR_TRY(CheckInterop(*program_, run));
  const Sizes& sizes = run.sizes != nullptr ? *run.sizes : program_->planned;
  GR_TRY(CheckBindings(*program_, sizes, run));
  if (run.queue == nullptr) GR_TRY(ConformInputs(*program_, sizes, run.inputs));
  GR_TRY(CheckRunOptions(run.options));
  for (size_t entered = 0; const auto& device : program_->devices) {
    if (Status open = device->Enter(); !open.ok()) {
      while (entered > 0) program_->devices[DeviceId(--entered)]->Leave();
      return open;
    }
    ++entered;
  }
  return {};
}

void Watch(ActorRuntime& runtime, const std::shared_ptr<Run>& run) {
  if (const auto& deadline = run->options.deadline) {
    run->alarm = runtime.timer().Set(*deadline, [weak = std::weak_ptr(run)] {
      if (const std::shared_ptr<Run> late = weak.lock()) late->Abort(DeadlinePassed());
    });
  }
  if (run->options.cancellation.stop_possible()) {
    run->on_cancel.emplace(run->options.cancellation, [weak = std::weak_ptr(run)] {
      if (const std::shared_ptr<Run> unwanted = weak.lock()) unwanted->Abort(Cancelled());
    });
  }
}

void Executor::Submit(const std::shared_ptr<Run>& run) {
  if (const Status admitted = CatchExceptions([&] { return Admit(*run); }); !admitted.ok()) {
    run->Fail(admitted);
    return Publish(runtime_, *run);
  }
  run->Attach([this, &waiting = *run] { Rouse(waiting); });
  run->Fail(CatchExceptions([&] {
    Watch(runtime_, run);
    return Status();
  }));

  std::unique_lock lock(queue_.mutex);
  // A run that fails later is found by Rouse, and a release that begins later by its hook.
  if (run->queue != nullptr && interrupted_) run->Fail(Unavailable("the device was released"));
  const Result<StepState*> step = run->failed() ? run->status() : TakeStepLocked();
  if (!step.ok()) {
    lock.unlock();
    run->Fail(step.status());
    run->Detach();
    return Complete(*run);
  }
  if (*step == nullptr) return queue_.waiting.push_back({this, run});
  (*step)->run = run;
  lock.unlock();
  (*step)->Send((*step)->data_source, Message::Kind::kStart);
}

void Executor::Rouse(const Run& run) {
  std::unique_lock lock(queue_.mutex);
  for (const auto& step : steps_) {
    if (step->run.get() != &run) continue;
    step->data_source.Send({});
    step->RouseMemoryManagers();
  }
  const auto queued = std::ranges::find(
      queue_.waiting, &run, [](const RunQueue::Entry& entry) { return entry.run.get(); });
  if (queued == queue_.waiting.end()) return;
  const std::shared_ptr<Run> unstarted = std::move(queued->run);
  queue_.waiting.erase(queued);
  ++turns_;  // Nothing else keeps the executor from being destroyed until Complete is through.
  lock.unlock();
  Complete(*unstarted);
  --turns_;
}

void Executor::Finish(StepState& step) {
  step.run->Fail(step.prefetcher.Release());
  step.run->Detach();
  std::unique_lock lock(queue_.mutex);
  const std::shared_ptr<Run> run = std::move(step.run);
  idle_.push_back(&step);
  --queue_.running;
  StepState* next = nullptr;
  if (!queue_.waiting.empty()) {
    auto& [executor, waiting] = queue_.waiting.front();
    next = *executor->TakeStepLocked();  // It has an idle one: ours, or its only one.
    next->run = std::move(waiting);
    ++executor->turns_;  // Another executor must outlast the sending too.
    queue_.waiting.pop_front();
  }
  lock.unlock();
  Complete(*run);
  if (next == nullptr) return;
  std::atomic<int>& turns = next->executor.turns_;
  next->Send(next->data_source, Message::Kind::kStart);
  --turns;
}

bool Executor::IsIdle() const {
  const std::scoped_lock lock(queue_.mutex);
  return idle_.size() == steps_.size() &&
         std::ranges::count(queue_.waiting, this, &RunQueue::Entry::executor) == 0;
}

void Executor::Complete(Run& run) {
  Publish(runtime_, run);
  for (const auto& device : program_->devices) device->Leave();
}

std::vector<std::shared_ptr<Run>> Executor::StopAdmitting() {
  const std::scoped_lock lock(queue_.mutex);
  interrupted_ = true;
  std::vector<std::shared_ptr<Run>> runs;
  for (const auto& [executor, run] : queue_.waiting) {
    if (executor == this) runs.push_back(run);
  }
  for (const auto& step : steps_) {
    if (step->run != nullptr) runs.push_back(step->run);
  }
  return runs;
}

void Executor::Interrupt(const DeviceName& device) {
  for (const auto& run : StopAdmitting()) {
    if (run->queue != nullptr) run->Abort(Unavailable("{} was released", device.ToString()));
  }
}

}  // namespace greenroom
