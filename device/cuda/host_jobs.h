#pragma once

#include <deque>
#include <functional>
#include <mutex>

#include "device/cuda/context.h"

namespace greenroom::cuda {

// Host code that runs in one stream's order, on a thread of the driver's. The driver drops host
// functions when the context is lost, so the jobs are owned here and not by their calls. It must
// live until the stream's work has ended.
class HostJobs {
 public:
  HostJobs(Context& context, CUstream stream) : context_(context), stream_(stream) {}

  // For the stream's caller, with the context current. `job` must not call CUDA or throw.
  Status Queue(std::function<void()> job);
  // For any thread, once the device is lost. When it returns, no job runs or will run, so the
  // memory that they refer to may go.
  void Abandon();

 private:
  static void CUDA_CB RunNext(void* self);

  Context& context_;
  CUstream stream_;
  std::mutex running_;  // Held while a job runs; taken before mutex_.
  bool abandoned_ = false;
  std::mutex mutex_;
  std::deque<std::function<void()>> jobs_;
};

}  // namespace greenroom::cuda
