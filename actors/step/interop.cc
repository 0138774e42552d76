#include "actors/step/interop.h"

#include "base/errors.h"

namespace greenroom {
namespace {

Status RecordCompletion(StepState& step) {
  const DeviceInterop& interop = step.run->options.interop;
  for (const SegmentId id : step.program.segments.ids()) {
    if (step.program.segments[id].successors.empty() && step.events[id] != nullptr) {
      GR_TRY(step.side_stream->Wait(step.events[id]));
    }
  }
  if (interop.completion_event != nullptr)
    GR_TRY(step.side_stream->RecordHostEvent(interop.completion_event));
  return interop.stream && interop.joins_stream ? step.side_stream->HoldHostStream(*interop.stream)
                                                : Status();
}

}  // namespace

Status CheckInterop(const Program& program, const Run& run) {
  const DeviceInterop& interop = run.options.interop;
  const bool takes = interop.stream || interop.ready_event != nullptr || interop.inputs_on_device;
  const bool gives = SignalsHost(interop) || !interop.outputs.empty();
  if (!takes && !gives) return {};
  if (!program.accelerated)
    return InvalidArgument("interop is for accelerators, and the session runs on the host");
  if (run.queue != nullptr || run.options.steps.value_or(1) != 1) {
    return InvalidArgument("interop is for runs of one step on direct inputs");
  }
  if (interop.joins_stream && !interop.stream)
    return InvalidArgument("joins_stream needs a stream");
  if (takes && !program.ports_on_device && !program.inputs_only_uploaded) {
    return Unsupported(
        "the host reads an input of this model, so interop cannot supply it unless it is "
        "compiled with device_interop");
  }
  if (gives && !program.ports_on_device && !program.outputs_only_downloaded) {
    return Unsupported(
        "the host writes or reads an output of this model, so interop cannot deliver it unless it "
        "is compiled with device_interop");
  }
  if (!interop.outputs.empty() && interop.outputs.size() != program.outputs.size()) {
    return InvalidArgument("the session has {} outputs, and {} addresses were given",
                           program.outputs.size(), interop.outputs.size());
  }
  for (size_t i = 0; interop.inputs_on_device && i < run.inputs.size(); ++i) {
    if (!run.inputs[i].IsDense())
      return InvalidArgument("input {} is on the device, so it must be dense", i);
  }
  return {};
}

Status AwaitHostWork(StepState& step) {
  const DeviceInterop& interop = step.run->options.interop;
  step.ready = nullptr;
  if (interop.stream) GR_TRY(step.side_stream->WaitForHostStream(*interop.stream));
  if (interop.ready_event != nullptr)
    GR_TRY(step.side_stream->WaitForHostEvent(interop.ready_event));
  if (step.program.ports_on_device) GR_TRY(step.ports.Bind(step));
  if (!interop.stream && interop.ready_event == nullptr && !step.ports.has_copies()) return {};
  GR_ASSIGN(step.ready, step.side_stream->Record());
  return {};
}

void NoteSegmentQueued(StepState& step) {
  Run& run = *step.run;
  if (!SignalsHost(run.options.interop) || ++step.segments_queued < step.program.segments.size())
    return;
  step.segments_queued = 0;
  if (!run.failed()) run.Fail(RecordCompletion(step));
  if (run.failed()) return;  // The caller hears of it when the run has drained.
  run.queued = true;
  step.workers.WakeWaiters();
}

}  // namespace greenroom
