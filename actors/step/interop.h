// Orders a step with the work of a host that uses the same accelerator. See DeviceInterop.
#pragma once

#include "actors/step/step_state.h"

namespace greenroom {

// Refuses what `program` cannot honour.
Status CheckInterop(const Program& program, const Run& run);

// Whether the host hears of the step's end on the device.
inline bool SignalsHost(const DeviceInterop& interop) {
  return interop.completion_event != nullptr || interop.joins_stream;
}

// Before the first arrows: sets step.ready to an event after the host's stream and event and the
// copies of inputs, if there are any.
Status AwaitHostWork(StepState& step);

// Each segment calls it once, when it has queued its work or skipped it. The last one records the
// completion event and tells the caller.
void NoteSegmentQueued(StepState& step);

}  // namespace greenroom
