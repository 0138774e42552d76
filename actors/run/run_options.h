#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <stop_token>
#include <vector>

#include "base/status.h"
#include "graph/tensor/tensor.h"

namespace greenroom {

// For a host that computes on the same accelerator. Handles are the back end's own: on CUDA, a
// cudaStream_t and cudaEvent_t of the device's primary context. It applies to runs of one step.
struct DeviceInterop {
  // The step starts, on the device, after the work on `stream` and after `ready_event`. Leave both
  // alone until the run is queued or done.
  std::optional<void*> stream;
  void* ready_event = nullptr;

  // The inputs' storage is device memory.
  bool inputs_on_device = false;
  // Device memory for each output, row-major. The run then returns no tensors.
  std::vector<void*> outputs;

  // Recorded after the step's last work. See RunHandle::WaitUntilQueued.
  void* completion_event = nullptr;
  // Later work on `stream` waits for the step, on the device. A run that counts as queued has then
  // also passed its checks of indices and labels, so only a lost device can still fail it.
  bool joins_stream = false;
};

struct RunOptions {
  // By default one step on direct inputs, or a step for each batch of a queue until its data ends.
  std::optional<std::int64_t> steps;

  // A run that is late or cancelled launches nothing more. The kernel that is running finishes, and
  // so does a step that has begun to update variables; if that is the last, the run succeeds.
  std::optional<std::chrono::steady_clock::time_point> deadline;
  std::stop_token cancellation;

  // Called after each step, counted from 0, on any thread. An error or an exception ends the run.
  // It may read and write variables, but must not wait for a run, release a device or destroy the
  // session.
  std::function<Status(std::int64_t step, const std::vector<Tensor>& outputs)> on_step;

  DeviceInterop interop;

  // Empty, or host memory for each output, which every step fills and the run returns. A dense one
  // is written in place, and takes nothing from the budget. One may be an input's too.
  std::vector<Tensor> outputs;
};

}  // namespace greenroom
