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
  auto* const pieces = recordings_ && records_ ? recordings_->Find(step()) : nullptr;
  if (pieces == nullptr) return LaunchPlainly(stream, segment().begin, segment().end);
  for (RecordingCache::Piece& piece : *pieces) {
    if (piece.is_recordable && piece.recording == nullptr && records_) Record(stream, piece);
    if (step().run->failed()) return {};
    GR_TRY(piece.recording != nullptr ? Replay(stream, piece)
                                      : LaunchPlainly(stream, piece.begin, piece.end));
  }
  return {};
}

void KernelActor::Record(Stream& stream, RecordingCache::Piece& piece) {
  auto captured = stream.Capture([&] { return LaunchEach(stream, piece.begin, piece.end); });
  if (step().run->failed()) return;  // The loop stopped short.
  // Plain launches do the same work, and will report an error that is not the capture's own.
  records_ = captured.ok() && *captured != nullptr;
  if (records_) piece.recording = *std::move(captured);
}

Status KernelActor::Replay(Stream& stream, const RecordingCache::Piece& piece) {
  if (segment().first_update < piece.end && !step().run->BeginUpdates()) return {};
  const Program& program = step().program;
  const Status replayed = stream.Replay(program.launch_infos[piece.begin].name, *piece.recording);
  return replayed.ok() ? replayed : replayed.In(program.Describe(segment()));
}

Status KernelActor::LaunchPlainly(Stream& stream, size_t begin, size_t end) {
  return stream.Launch(step().program.launch_infos[begin].name,
                       [&] { return LaunchEach(stream, begin, end); });
}

Status KernelActor::LaunchEach(Stream& stream, size_t first, size_t end) {
  const StepState& state = step();
  const Program& program = state.program;
  Run& run = *state.run;
  void** const pointers = pointers_.data();
  size_t index = first;
  const Status status = CatchExceptions([&]() -> Status {
    // Linking has checked these indices, and the loop is too hot to check them again.
    const auto* const launches = state.sizes().launches.data();
    const Address* const addresses = state.sizes().addresses.data();
    const auto* const blocks = std::to_address(state.blocks.begin());
    const size_t first_update = segment().first_update;
    for (size_t i = index; i < end && !run.failed(); index = ++i) {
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
