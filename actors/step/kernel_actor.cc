#include "actors/step/kernel_actor.h"

#include <algorithm>

#include "base/errors.h"

namespace greenroom {

KernelActor::KernelActor(StepState& step, SegmentId id) : MemoryAwareActor(step, id) {
  bool replayable = step.program.records;
  for (size_t i = segment().begin; i < segment().end; ++i) {
    replayable &= step.program.planned.launches[i].kernel->replayable();
    pointers_.resize(std::max(pointers_.size(), step.program.planned.AddressesOf(i).size()));
  }
  // One launch costs no more than one replay, and a trace wants to see each launch.
  if (!step.streams[segment().stream]->synchronous() && segment().end - segment().begin > 1 &&
      step.trace == nullptr && replayable) {
    recordings_.emplace(step.program, segment());
  }
}

Status KernelActor::LaunchOn(Stream& stream) {
  if (segment().begin == segment().end) return {};
  const std::string& name = step().program.launch_infos[segment().begin].name;
  if (const Recording* const recording = recordings_ ? Recorded(stream) : nullptr) {
    if (segment().first_update < segment().end && !step().run->BeginUpdates()) return {};
    const Status replayed = stream.Replay(name, *recording);
    return replayed.ok() ? replayed : replayed.In(step().program.Describe(segment()));
  }
  return stream.Launch(name, [&] { return LaunchEach(stream); });
}

const Recording* KernelActor::Recorded(Stream& stream) {
  RecordingCache::Entry* const entry = recordings_->Find(step());
  if (entry == nullptr) return nullptr;
  if (entry->recording == nullptr) {
    auto captured = stream.Capture([&] { return LaunchEach(stream); });
    if (step().run->failed()) return nullptr;  // The loop stopped short.
    if (!captured.ok() || *captured == nullptr) {
      // Plain launches do the same work, and will report an error that is not the capture's own.
      recordings_.reset();
      return nullptr;
    }
    entry->recording = *std::move(captured);
  }
  return entry->recording.get();
}

Status KernelActor::LaunchEach(Stream& stream) {
  const StepState& state = step();
  const Program& program = state.program;
  Run& run = *state.run;
  void** const pointers = pointers_.data();
  size_t index = segment().begin;
  const Status status = CatchExceptions([&]() -> Status {
    // Linking has checked these indices, and the loop is too hot to check them again.
    const auto* const launches = state.sizes().launches.data();
    const Address* const addresses = state.sizes().addresses.data();
    const auto* const blocks = std::to_address(state.blocks.begin());
    const size_t first_update = segment().first_update;
    for (size_t i = index, end = segment().end; i < end && !run.failed(); index = ++i) {
      if (i == first_update && !run.BeginUpdates()) [[unlikely]]
        break;
      const auto [kernel, first_address, inputs, outputs] = launches[i];
      for (void** next = pointers;
           const Address& address : std::span(addresses + first_address, inputs + outputs + 1))
        *next++ = blocks[address.slot.index()].data + address.offset;
      const LaunchArgs args{
          stream, {pointers, inputs}, {pointers + inputs, outputs}, pointers[inputs + outputs]};
      const auto begin = state.trace != nullptr ? Trace::Clock::now() : Trace::Clock::time_point();
      GR_TRY(kernel->Launch(args));
      if (state.trace != nullptr) state.trace->Span(Trace::Kind::kLaunch, i, begin);
    }
    return {};
  });
  return status.ok() ? status : status.In(program.launch_infos[index].Describe());
}

}  // namespace greenroom
