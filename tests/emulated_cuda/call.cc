#include "tests/emulated_cuda/call.h"

#include <atomic>
#include <thread>

#include "base/text.h"
#include "tests/emulated_cuda/capture.h"

namespace greenroom::cuda::emulated {

int Call::Run(const char* name, int execution_failed, void (*body)(Call&, const void*),
              const void* arguments) {
  const auto translated = [&](int code) {
    return code != CUDA_SUCCESS && execution_failed != 0 ? execution_failed : code;
  };
  Machine* machine = LiveMachine();
  if (machine == nullptr) return translated(CUDA_ERROR_DEINITIALIZED);
  Call call(*machine);
  try {
    Require(!InHostFunction(), CUDA_ERROR_NOT_PERMITTED, "a host function may not call CUDA");
    body(call, arguments);
    return translated(call.result);
  } catch (const Refusal& refusal) {
    if (refusal.why != nullptr) machine->Report(Format("{}: {}", name, refusal.why));
    return refusal.from_driver ? translated(refusal.code) : refusal.code;
  }
}

std::vector<int>& Call::ContextStack() const {
  thread_local std::vector<int> stack;
  thread_local std::uint64_t serial = 0;
  if (std::exchange(serial, machine.serial) != machine.serial) stack.clear();
  return stack;
}

namespace {

int CurrentDevice(const Call& call) {
  Require(call.machine.initialized, CUDA_ERROR_NOT_INITIALIZED, "cuInit has not been called");
  const std::vector<int>& stack = call.ContextStack();
  Require(!stack.empty(), CUDA_ERROR_INVALID_CONTEXT, "this thread has no current context");
  Require(call.machine.devices[stack.back()].references > 0, CUDA_ERROR_CONTEXT_IS_DESTROYED,
          "the current context has been released");
  return stack.back();
}

}  // namespace

int Call::Device() const {
  const int device = CurrentDevice(*this);
  RefuseIfLost(device);
  return device;
}

int Call::DeviceEvenIfLost() {
  const int device = CurrentDevice(*this);
  result = machine.devices[device].error;
  return device;
}

void Call::RefuseIfLost(int device) const {
  if (machine.devices[device].error != CUDA_SUCCESS) Refuse(machine.devices[device].error);
}

StreamState& Call::Stream(CUstream handle) const {
  const int device = Device();
  if (handle != nullptr && handle != CU_STREAM_LEGACY && handle != CU_STREAM_PER_THREAD) {
    return *Find<StreamState>(handle);
  }
  DeviceState& state = machine.devices[device];
  StreamState*& stream = handle == CU_STREAM_PER_THREAD
                             ? state.thread_streams[std::this_thread::get_id()]
                             : state.legacy_stream;
  if (stream == nullptr) stream = machine.AddStream(device, true).get();
  if (stream == state.legacy_stream) RefuseImplicitCapture(machine, device);
  return *stream;
}

StreamState& Call::OwnStream(CUstream handle) const {
  StreamState& stream = Stream(handle);
  Require(stream.device == Device(), CUDA_ERROR_INVALID_HANDLE,
          "the stream belongs to another context than the current one");
  return stream;
}

void Call::Submit(StreamState& stream, Work work) const {
  auto shared = std::make_shared<const Work>(std::move(work));
  if (stream.captured.capture != nullptr) return CaptureWork(stream, std::move(shared));
  machine.Enqueue(stream, std::move(shared));
}

void Call::Launch(StreamState& stream, const char* name, std::function<void()> body) const {
  if (machine.failed_launch.Fires()) {
    if (stream.captured.capture != nullptr) stream.captured.capture->invalidated = true;
    Refuse(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES);
  }
  Submit(stream, {Work::Kind::kKernel, name, std::move(body)});
  ++machine.counters.kernel_launches;
}

// NOLINTNEXTLINE(performance-unnecessary-value-param)
void Call::Await(Clock clock) { machine.Await(lock_, clock); }

// The manual says only that such calls may wait, so the host learns nothing from them.
void Call::SynchronizeDevice(int device) {
  ++machine.counters.device_synchronizations;
  Await(machine.Queued(device));
}

std::uintptr_t Call::AddObject(std::shared_ptr<Object> object) const {
  static std::atomic<std::uintptr_t> next = 0x1000;
  const std::uintptr_t handle = next += 16;
  machine.objects[handle] = std::move(object);
  return handle;
}

std::shared_ptr<Object> Call::FindObject(std::uintptr_t handle) const {
  const auto found = machine.objects.find(handle);
  return found == machine.objects.end() ? nullptr : found->second;
}

}  // namespace greenroom::cuda::emulated
