#pragma once

#include <cstdint>
#include <deque>
#include <mutex>

#include "device/cuda/host_jobs.h"
#include "device/cuda/launch_target.h"
#include "device/cuda/pinned_pool.h"

namespace greenroom::cuda {

// One stream's IndexFault, and the errors that it stands for.
//
// A batch is the work between two completion notices. Recordings freeze the fault's address, so
// all batches share it, and it has to be read and cleared after one batch and before the next.
// The completion thread does that. If the next batch is queued sooner, a host job stands between
// the two, and whichever comes first does it.
//
// Take is for the completion thread; the rest is for the stream's caller, with the context current.
// It must live until the stream's work has ended.
class FaultWatch {
 public:
  FaultWatch(Context& context, const PinnedPool& pinned, HostJobs& jobs)
      : context_(context), pinned_(pinned), jobs_(jobs) {}
  FaultWatch(const FaultWatch&) = delete;
  FaultWatch& operator=(const FaultWatch&) = delete;
  ~FaultWatch();

  // Before kernels are queued or captured, and outside the capture.
  Status Prepare();
  IndexFault* device_address() const { return on_device_; }

  // Ends a batch that may have raised the fault, and returns its number.
  std::uint64_t CloseBatch() { return ++closed_; }
  // The error of `batch`, whose work has ended. Once for each batch, in order.
  Status Take(std::uint64_t batch);

 private:
  void Collect(std::uint64_t batch);

  Context& context_;
  const PinnedPool& pinned_;
  HostJobs& jobs_;
  Block block_;
  IndexFault* on_device_ = nullptr;
  std::uint64_t closed_ = 0;
  std::uint64_t fenced_ = 0;

  std::mutex mutex_;
  std::uint64_t collected_ = 0;
  std::deque<IndexFault> findings_;  // Of the batches that are collected and not taken.
};

}  // namespace greenroom::cuda
