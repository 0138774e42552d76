#include "actors/step/copy_actor.h"

namespace greenroom {

CopyActor::CopyActor(StepState& step, SegmentId id, Transfer transfer)
    : MemoryAwareActor(step, id), transfer_(transfer), id_(id) {
  const Address to = step.program.planned.AddressesOf(segment().begin)[1];
  for (size_t i = 0; i < step.program.outputs.size(); ++i) {
    if (step.program.outputs[i].address.slot == to.slot) output_ = i;
  }
}

Status CopyActor::LaunchOn(Stream& stream) {
  const StepState& state = step();
  const Address from = state.sizes().AddressesOf(segment().begin)[0];
  const Address to = state.sizes().AddressesOf(segment().begin)[1];
  const Bytes size = state.sizes().transfers[id_];
  if (size.empty()) return {};
  const std::vector<void*>& device_outputs = state.run->options.interop.outputs;
  // Where the ports are the host's, a run may still put device memory in their place.
  const bool stands_in = !state.program.ports_on_device;
  const bool from_device = stands_in && state.inputs_on_device &&
                           state.program.slots[from.slot].kind == Slot::Kind::kInput;
  const bool to_device = stands_in && output_ && !device_outputs.empty();
  if (segment().first_update < segment().end && !state.run->BeginUpdates()) return {};
  const Trace::Clock::time_point begin = Trace::Clock::now();
  void* const target = to_device ? device_outputs[*output_] : state.Resolve(to);
  const void* const source = state.Resolve(from);
  Status status;
  if (!transfer_.swaps) {
    status = stream.Copy(
        target, source, size,
        from_device || to_device ? CopyDirection::kDeviceToDevice : transfer_.direction);
  } else if (transfer_.direction == CopyDirection::kDeviceToHost) {
    status = stream.SwapOut(target, source, size);
  } else {
    status = stream.SwapIn(target, source, size);
  }
  if (state.trace != nullptr) state.trace->Span(Trace::Kind::kLaunch, segment().begin, begin);
  return status.ok() ? status : status.In(state.program.launch_infos[segment().begin].Describe());
}

}  // namespace greenroom
