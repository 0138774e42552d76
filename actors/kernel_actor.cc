#include "actors/kernel_actor.h"

#include <algorithm>

#include "base/errors.h"

namespace greenroom {

KernelActor::KernelActor(Step& step, SegmentId id) : MemoryAwareActor(step, id) {
  size_t most = 0;
  for (size_t i = segment().begin; i < segment().end; ++i) {
    const greenroom::Launch& launch = step.program.launches[i];
    most = std::max<size_t>(most, launch.inputs + launch.outputs + 1);
  }
  pointers_.resize(most);
}

Status KernelActor::LaunchOn(Stream& stream) {
  const Step& state = step();
  const Program& program = state.program;
  const Run& run = *state.run;
  void** const pointers = pointers_.data();
  size_t index = segment().begin;
  const auto launches = [&]() -> Status {
    for (const size_t end = segment().end; index < end && !run.failed(); ++index) {
      const auto& [kernel, first_address, inputs, outputs] = program.launches[index];
      const Address* const addresses = &program.addresses[first_address];
      for (size_t i = 0; i <= inputs + outputs; ++i) pointers[i] = state.Resolve(addresses[i]);
      const LaunchArgs args{
          stream, {pointers, inputs}, {pointers + inputs, outputs}, pointers[inputs + outputs]};
      const auto begin = state.trace != nullptr ? Trace::Clock::now() : Trace::Clock::time_point();
      GR_TRY(kernel->Launch(args));
      if (state.trace != nullptr) state.trace->Span(Trace::Kind::kLaunch, index, begin);
    }
    return {};
  };
  if (index == segment().end) return {};
  const Status status =
      stream.Launch(program.launch_infos[index].name, [&] { return CatchExceptions(launches); });
  index = std::min(index, segment().end - 1);
  return status.ok() ? status : status.In(program.launch_infos[index].Describe());
}

}  // namespace greenroom
