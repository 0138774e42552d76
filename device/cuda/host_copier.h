#pragma once

#include <vector>

#include "device/cuda/context.h"
#include "device/cuda/host_jobs.h"
#include "device/cuda/pinned_pool.h"

namespace greenroom::cuda {

// One stream's copies between the host and the device. The driver may block a caller that hands it
// pageable memory, so such a copy goes piece by piece through a pinned buffer, which host jobs fill
// and drain. The stream's order alone keeps the pieces from overwriting each other.
//
// For the stream's caller, with the context current. It must live until the stream's work has
// ended.
class HostCopier {
 public:
  HostCopier(Context& context, CUstream stream, const PinnedPool& pinned, HostJobs& jobs)
      : context_(context), stream_(stream), pinned_(pinned), jobs_(jobs) {}
  HostCopier(const HostCopier&) = delete;
  HostCopier& operator=(const HostCopier&) = delete;
  ~HostCopier();

  Status Upload(std::byte* to, const std::byte* from, Bytes size);
  Status Download(std::byte* to, const std::byte* from, Bytes size);

  // The stream now waits for other work, which may write the source of a later upload.
  void NoteWait() { may_run_ahead_ = false; }

 private:
  Status Prepare(Bytes size);
  Status Grow(Bytes size);
  Status ToDevice(std::byte* to, const std::byte* pinned, size_t size);
  Status FromDevice(std::byte* pinned, const std::byte* from, size_t size);

  Context& context_;
  CUstream stream_;
  const PinnedPool& pinned_;
  HostJobs& jobs_;

  Block buffer_;
  Bytes largest_;                // The largest copy that the buffer was sized for.
  std::vector<Block> outgrown_;  // Earlier buffers, until the stream is seen idle.
  // While no queued work writes host memory, and it reads only the first `ahead_` bytes of the
  // buffer, the caller can fill the rest itself, which saves the latency of a host job.
  bool may_run_ahead_ = false;
  Bytes ahead_;
};

}  // namespace greenroom::cuda
