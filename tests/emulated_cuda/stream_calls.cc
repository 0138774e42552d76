// Streams, events and host functions.
#include "tests/emulated_cuda/call.h"
#include "tests/emulated_cuda/capture.h"

namespace greenroom::cuda::emulated {
namespace {

struct Event : Object {
  int device = 0;
  bool recorded = false;
  Clock clock;  // Empty, and so complete, until it is recorded.
  CapturePoint captured;
};

void Query(Call& call, int device, const Clock& clock) {
  call.RefuseIfLost(device);
  if (call.machine.finished.Covers(clock)) {
    call.machine.known_to_host.Join(clock);
  } else {
    call.result = CUDA_ERROR_NOT_READY;
  }
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): the original moves on during the wait.
void Synchronize(Call& call, int device, Clock clock) {
  call.Await(clock);
  Query(call, device, clock);
}

const StreamState& ObservedStream(Call& call, CUstream handle) {
  StreamState& stream = call.Stream(handle);
  RefuseIfCaptured(stream.captured, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                   "the stream is being captured");
  RefuseIfUnsafe(call.machine);
  call.machine.OrderWithDefaultStream(stream);
  return stream;
}

const Event& ObservedEvent(Call& call, CUevent handle) {
  call.Device();
  const Event& event = *call.Find<Event>(handle);
  RefuseIfCaptured(event.captured, CUDA_ERROR_CAPTURED_EVENT,
                   "the event was last recorded in a capture");
  RefuseIfUnsafe(call.machine);
  return event;
}

void CreateStream(Call& call, CUstream* result, unsigned flags) {
  const int device = call.Device();
  RequireValue(flags <= CU_STREAM_NON_BLOCKING, "the flags are unknown");
  CUstream& handle = Out(result);
  handle = call.Add<CUstream>(call.machine.AddStream(device, flags == CU_STREAM_DEFAULT));
}

void DestroyStream(Call& call, CUstream handle) {
  call.DeviceEvenIfLost();
  RefuseIfCaptured(call.Find<StreamState>(handle)->captured, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                   "the stream is being captured");
  Machine::RetireStream(*call.Remove<StreamState>(handle));
}

void QueryStream(Call& call, CUstream handle) {
  const StreamState& stream = ObservedStream(call, handle);
  Query(call, stream.device, stream.clock);
}

void SynchronizeStream(Call& call, CUstream handle) {
  const StreamState& stream = ObservedStream(call, handle);
  ++call.machine.counters.stream_synchronizations;
  Synchronize(call, stream.device, stream.clock);
}

void WaitForEvent(Call& call, CUstream stream_handle, CUevent handle, unsigned flags) {
  StreamState& stream = call.OwnStream(stream_handle);
  const auto event = call.Find<Event>(handle);
  RequireValue(flags == CU_EVENT_WAIT_DEFAULT, "only the default flags are emulated");
  ++call.machine.counters.event_waits;
  if (call.machine.ignored_wait.Fires() || !event->recorded) return;
  if (stream.captured.capture != nullptr || event->captured.capture != nullptr) {
    return CaptureWait(stream, event->captured);
  }
  stream.clock.Join(event->clock);
}

void LaunchHostFunction(Call& call, CUstream handle, CUhostFn function, void* data) {
  StreamState& stream = call.OwnStream(handle);
  RequireValue(function != nullptr, "the function is null");
  call.Submit(stream, {Work::Kind::kHostFunction, "a host function", [=] { function(data); }});
  ++call.machine.counters.host_functions;
}

void CreateEvent(Call& call, CUevent* result, unsigned flags) {
  auto event = std::make_shared<Event>();
  event->device = call.Device();
  RequireValue(flags < 2 * CU_EVENT_INTERPROCESS, "the flags are unknown");
  RequireValue((flags & CU_EVENT_INTERPROCESS) == 0 || (flags & CU_EVENT_DISABLE_TIMING) != 0,
               "an interprocess event must have timing disabled");
  CUevent& handle = Out(result);
  handle = call.Add<CUevent>(std::move(event));
}

void DestroyEvent(Call& call, CUevent handle) {
  call.DeviceEvenIfLost();
  call.Remove<Event>(handle);
}

void RecordEvent(Call& call, CUevent handle, CUstream stream_handle) {
  StreamState& stream = call.OwnStream(stream_handle);
  const auto event = call.Find<Event>(handle);
  Require(event->device == stream.device, CUDA_ERROR_INVALID_HANDLE,
          "the event and the stream belong to different contexts");
  if (stream.captured.capture != nullptr) {
    RefuseIfInvalidated(*stream.captured.capture);
  } else {
    call.Submit(stream, {});  // So that even on an idle stream it completes only later.
  }
  event->recorded = true;
  event->clock = stream.clock;
  event->captured = stream.captured;
}

void QueryEvent(Call& call, CUevent handle) {
  const Event& event = ObservedEvent(call, handle);
  Query(call, event.device, event.clock);
}

void SynchronizeEvent(Call& call, CUevent handle) {
  const Event& event = ObservedEvent(call, handle);
  ++call.machine.counters.event_synchronizations;
  Synchronize(call, event.device, event.clock);
}

}  // namespace

void BindStreamCalls(Api& api) {
  GR_BIND(cuStreamCreate, CreateStream);
  GR_BIND(cuStreamDestroy, DestroyStream);
  GR_BIND(cuStreamQuery, QueryStream);
  GR_BIND(cuStreamSynchronize, SynchronizeStream);
  GR_BIND(cuStreamWaitEvent, WaitForEvent);
  GR_BIND(cuLaunchHostFunc, LaunchHostFunction);
  GR_BIND(cuEventCreate, CreateEvent);
  GR_BIND(cuEventDestroy, DestroyEvent);
  GR_BIND(cuEventRecord, RecordEvent);
  GR_BIND(cuEventQuery, QueryEvent);
  GR_BIND(cuEventSynchronize, SynchronizeEvent);
}

}  // namespace greenroom::cuda::emulated
