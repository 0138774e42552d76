#include "actors/step/memory_aware_actor.h"

#include <algorithm>

#include "actors/step/interop.h"
#include "base/errors.h"

namespace greenroom {
namespace {

DeviceId DeviceOf(const Program& program, SegmentId segment) {
  return program.streams[program.segments[segment].stream];
}

}  // namespace

MemoryAwareActor::MemoryAwareActor(StepState& step, SegmentId id)
    : step_(step), id_(id), segment_(step.program.segments[id]) {
  const Program& program = step.program;
  // A rank exchanges only what it has computed without error, and uses only what has arrived whole.
  const auto is_alike = [&](SegmentId next) {
    return program.segments[next].collective == segment_.collective;
  };
  const bool stays_on_device = std::ranges::all_of(segment_.successors, [&](SegmentId next) {
    return !is_alike(next) || DeviceOf(program, next) == DeviceOf(program, id);
  });
  for (const SegmentId next : segment_.successors) {
    const bool early = stays_on_device && is_alike(next) && !segment_.awaited_to_completion;
    (early ? early_ : late_).push_back(next);
    signals_ |= early && program.segments[next].stream != segment_.stream;
  }
  opens_stream_ = !segment_.collective && DeviceOf(program, id).index() == 0 &&
                  std::ranges::none_of(segment_.predecessors, [&](SegmentId earlier) {
                    return program.segments[earlier].stream == segment_.stream;
                  });
}

void MemoryAwareActor::Receive(const Message& message) {
  if (message.kind == Message::Kind::kArrow) return OnArrow();
  if (message.kind == Message::Kind::kAllocated) return OnMemoryAllocFinish();
  if (DelaysQueuing()) NoteSegmentQueued(step_);
  Finish(late_);
}

void MemoryAwareActor::OnArrow() {
  if (++arrows_ < segment_.predecessors.size()) {
    if (step_.progress.DropToken() == Progress::State::kStalled) step_.RouseMemoryManagers();
    return;
  }
  arrows_ = granted_ = 0;
  if (step_.run->failed()) return FinishAtOnce();
  SendMemoryAllocReq();
}

void MemoryAwareActor::SendMemoryAllocReq() {
  Log(Trace::Kind::kRequest);
  step_.memory_managers[segment_.requests[granted_].device].Send(
      {Message::Kind::kAllocate, &step_, id_, granted_});
}

void MemoryAwareActor::OnMemoryAllocFinish() {
  Log(Trace::Kind::kCallback);
  if (step_.run->failed()) return FinishAtOnce();
  if (++granted_ < segment_.requests.size()) return SendMemoryAllocReq();
  if (segment_.nanoseconds > kWakeNanoseconds) step_.workers.ShareBacklog();
  Stream& stream = *step_.streams[segment_.stream];
  step_.run->Fail(CatchExceptions([&] { return Launch(stream); }));
  if (stream.synchronous()) return FinishAtOnce();
  AwaitDevice(stream);
}

Status MemoryAwareActor::Launch(Stream& stream) {
  if (stream.synchronous()) return LaunchOn(stream);
  if (step_.ready != nullptr && opens_stream_) GR_TRY(stream.Wait(step_.ready));
  for (const SegmentId earlier : segment_.predecessors) {
    if (step_.events[earlier] != nullptr && !segment_.collective &&
        step_.program.segments[earlier].stream != segment_.stream &&
        DeviceOf(step_.program, earlier) == DeviceOf(step_.program, id_)) {
      GR_TRY(stream.Wait(step_.events[earlier]));
    }
  }
  GR_TRY(LaunchOn(stream));
  const bool completes = segment_.successors.empty() && SignalsHost(step_.run->options.interop);
  if (!completes && !signals_) return {};
  GR_ASSIGN(step_.events[id_], stream.Record());
  return {};
}

// The actor keeps its token and its memory meanwhile, but no thread.
void MemoryAwareActor::AwaitDevice(Stream& stream) {
  if (!DelaysQueuing()) NoteSegmentQueued(step_);
  stream.WhenComplete([this](const Status& status) {
    // At once, so that nothing which the stream completes later can launch on what this left.
    if (!status.ok()) {
      const Program& program = step_.program;
      const std::string device = program.devices[DeviceOf(program, id_)]->name().ToString();
      step_.run->Fail(status.In(Format("{} on {}", program.Describe(segment_), device)));
    }
    step_.Send(step_.segments[id_], Message::Kind::kCompleted);
  });
  step_.progress.AddTokens(early_.size());
  SendArrows(early_);
}

void MemoryAwareActor::FinishAtOnce() {
  NoteSegmentQueued(step_);
  Finish(segment_.successors);
}

// Frees go first, so that the successors' requests can use what they return.
void MemoryAwareActor::Finish(const std::vector<SegmentId>& targets) {
  const size_t messages = segment_.releases.size() + targets.size();
  if (messages > 1) step_.progress.AddTokens(messages - 1);
  SendMemoryFreeReq();
  SendArrows(targets);
}

void MemoryAwareActor::SendMemoryFreeReq() {
  Log(Trace::Kind::kFree);
  for (std::uint32_t i = 0; i < segment_.releases.size(); ++i) {
    step_.memory_managers[segment_.releases[i].device].Send({Message::Kind::kFree, &step_, id_, i});
  }
}

void MemoryAwareActor::SendArrows(const std::vector<SegmentId>& targets) {
  for (const SegmentId next : targets) step_.Send(step_.segments[next], Message::Kind::kArrow);
}

void MemoryAwareActor::Log(Trace::Kind kind) const {
  if (step_.trace != nullptr) step_.trace->Mark(kind, id_.index());
}

}  // namespace greenroom
