#include "tests/emulated_cuda/emulator.h"

#include <mutex>

#include "tests/emulated_cuda/call.h"
#include "tests/emulated_cuda/machine.h"

namespace greenroom::cuda {
namespace {

using emulated::Countdown;
using emulated::Machine;

void Arm(Machine& machine, Countdown& countdown, int nth, int times = 1) {
  const std::lock_guard lock(machine.mutex);
  countdown = {times > 0 ? nth : 0, times};
}

}  // namespace

EmulatedCuda::EmulatedCuda(const EmulatorOptions& options)
    : machine_(std::make_unique<Machine>(options)) {
  emulated::BindContextCalls(api_);
  emulated::BindMemoryCalls(api_);
  emulated::BindStreamCalls(api_);
  emulated::BindGraphCalls(api_);
  emulated::BindLaunchCalls(api_);
  emulated::BindCublasCalls(api_);
  emulated::BindCudnnCalls(api_);
  emulated::BindNvrtcCalls(api_);
}

EmulatedCuda::~EmulatedCuda() = default;

const Api& EmulatedCuda::api() const { return api_; }

std::vector<std::string> EmulatedCuda::violations() const {
  const std::lock_guard lock(machine_->mutex);
  return machine_->violations;
}

EmulatorCounters EmulatedCuda::counters() const {
  const std::lock_guard lock(machine_->mutex);
  EmulatorCounters counters = machine_->counters;
  counters.live_handles =
      static_cast<std::int64_t>(machine_->objects.size() + machine_->reservations.size());
  for (const emulated::DeviceState& device : machine_->devices) {
    counters.live_handles += device.references;
    counters.live_device_bytes += static_cast<std::int64_t>(device.used_bytes);
  }
  return counters;
}

void EmulatedCuda::FailAllocation(int nth, int times) {
  Arm(*machine_, machine_->failed_allocation, nth, times);
}

void EmulatedCuda::FailHostAllocation(int nth, int times) {
  Arm(*machine_, machine_->failed_host_allocation, nth, times);
}

void EmulatedCuda::FailMap(int nth, int times) { Arm(*machine_, machine_->failed_map, nth, times); }

void EmulatedCuda::FailSetAccess(int nth, int times) {
  Arm(*machine_, machine_->failed_set_access, nth, times);
}

void EmulatedCuda::FailLaunch(int nth) { Arm(*machine_, machine_->failed_launch, nth); }

void EmulatedCuda::LoseContextAtKernel(int nth) { Arm(*machine_, machine_->lost_context, nth); }

void EmulatedCuda::IgnoreEventWait(int nth) { Arm(*machine_, machine_->ignored_wait, nth); }

void EmulatedCuda::HoldStreams() {
  const std::lock_guard lock(machine_->mutex);
  machine_->held = true;
}

void EmulatedCuda::ReleaseStreams() {
  const std::lock_guard lock(machine_->mutex);
  machine_->held = false;
  machine_->WakeStreams();
}

void EmulatedCuda::WaitUntilIdle() {
  std::unique_lock lock(machine_->mutex);
  machine_->progress.wait(lock, [&] { return machine_->counters.pending_operations == 0; });
}

}  // namespace greenroom::cuda
